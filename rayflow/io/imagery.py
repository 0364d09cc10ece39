"""Aerial imagery, in one file or many, as 8-bit RGB on a city's grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import cv2
import numpy as np
from rasterio.enums import Resampling

from rayflow.errors import InputError, StoreError
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.io.grid import WIDEST_KM, Grid
from rayflow.io.output import RECORD
from rayflow.io.raster import Raster, has_position
from rayflow.store import Location
from rayflow.surface.layers import Layers

COARSEST_M = 1.5
FINEST_M = 0.005
_SUFFIXES = {".tif", ".tiff", ".vrt", ".jp2", ".j2k", ".jpg", ".jpeg", ".png", ".img", ".webp"}
_RGB = ["red", "green", "blue"]
_COLLAR_M = 8  # pure black or white over a square this wide is a collar, not a shadow
_WHITES = (255, 1023, 2047, 4095, 16383, 32767, 65535)


@dataclass(frozen=True)
class _File:
    raster: Raster
    bands: list[int]
    palette: np.ndarray | None  # (N, 4) RGBA
    dtype: str


@dataclass(frozen=True)
class _Tone:
    white: float
    gamma: float


class Mosaic:
    """Where files overlap, the first one named shows."""

    def __init__(
        self,
        locations: Sequence[Location],
        crs: str | None,
        placement: tuple[float, float, float] | None,
    ) -> None:
        paths = [file for location in locations for file in _files(location)]
        if placement and len(paths) > 1:
            raise InputError(f"--center and --gsd place one picture, but {len(paths)} were given.")
        self.files = [_inspected(Raster.open(path, crs, placement)) for path in paths]
        lon, lat = np.array([file.raster.centre for file in self.files]).T
        self.grid = Grid.around(lat, lon)
        self.windows = np.array([file.raster.window_on(self.grid) for file in self.files])
        self.bounds = Window(
            *self.windows[:, :2].min(axis=0).tolist(), *self.windows[:, 2:].max(axis=0).tolist()
        )
        off_grid = any(Window(*window).empty for window in self.windows)
        if off_grid or max(self.bounds.shape) * METRES_PER_PIXEL > WIDEST_KM * 1000:
            raise InputError(
                f"The imagery in {locations[0]} spans more than {WIDEST_KM} km. "
                "Split it into separate jobs."
            )
        # One tone curve for all the files of a type, or their borders would show.
        types = {file.dtype for file in self.files if file.palette is None} - {"uint8"}
        self.tones = {
            kind: _tone([file for file in self.files if file.dtype == kind]) for kind in types
        }

    def block(self, window: Window) -> Layers:
        rgba = np.zeros((4, *window.shape), np.uint8)
        touching = ((self.windows[:, :2] < window[2:]) & (self.windows[:, 2:] > window[:2])).all(
            axis=1
        )
        files = [self.files[number] for number in np.flatnonzero(touching)]
        # A reprojected tile has thin black wedges, so black shows only where no file has better.
        for with_black, file in product((False, True) if len(files) > 1 else (True,), files):
            if (piece := file.raster.read_under(self.grid, window, file.bands)) is None:
                continue
            values, valid, transform = piece
            valid &= with_black | values.any(axis=0) | (file.palette is not None)
            warped = np.zeros_like(rgba)
            options = {"src_alpha": 4, "dst_alpha": 4, "resampling": Resampling.cubic}
            file.raster.warp(
                self._as_rgba(file, values, valid), transform, self.grid, window, warped, **options
            )
            np.copyto(rgba, warped, where=(rgba[3] == 0) & (warped[3] > 0))
            if rgba[3].all():
                break
        return {"rgb": np.ascontiguousarray(rgba[:3].transpose(1, 2, 0)), "valid": rgba[3] > 0}

    def _as_rgba(self, file: _File, values: np.ndarray, valid: np.ndarray) -> np.ndarray:
        if file.palette is not None:
            colours = file.palette.take(values[0], axis=0, mode="clip").transpose(2, 0, 1)
            values, valid = colours[:3], valid & (colours[3] > 0)
        blank = np.asarray((values <= 0).all(axis=0))
        for white in _WHITES:
            if (values[0] == white).any() and white in _corner_fills(
                file.raster, tuple(file.bands)
            ):
                blank |= (values == white).all(axis=0)
        if blank.any():
            side = round(_COLLAR_M / max(file.raster.metres_per_pixel, METRES_PER_PIXEL / 2)) | 1
            collar = cv2.morphologyEx(blank.view(np.uint8), cv2.MORPH_OPEN, np.ones((side, side)))
            valid = valid & (collar == 0)
        if values.dtype != np.uint8:
            tone = self.tones[file.dtype]
            values = (
                np.clip(np.nan_to_num(values.astype(np.float32)) / tone.white, 0, 1) ** tone.gamma
            )
            values = np.round(values * 255).astype(np.uint8)
        return np.concatenate([values, valid[None] * np.uint8(255)])


@lru_cache(maxsize=256)
def _corner_fills(raster: Raster, bands: tuple[int, ...]) -> set[float]:
    """A white collar reaches a corner of its file; an overexposed roof seldom does."""
    whole = Window(0, 0, *raster.shape)
    corners = (
        Window(row, column, row, column).grown(8).overlap(whole)
        for row in (0, whole.bottom)
        for column in (0, whole.right)
    )
    pieces = (raster.read(corner, list(bands))[0] for corner in corners)
    return {piece.max().item() for piece in pieces if piece.min() == piece.max()}


def _files(location: Location) -> list[Location]:
    if not location.required().is_folder():
        return [location]
    files = [location / name for name in location.names() if not name.startswith(".")]
    rasters = [file for file in files if file.suffix in _SUFFIXES]
    if not rasters:
        raise InputError(
            f"{location} holds no imagery ({', '.join(sorted(_SUFFIXES))}) and is not an "
            "ingested city."
        )
    return rasters


def is_imagery(location: Location) -> bool:
    """Whether it is an ingested city or rasters with a position, and not photos."""
    if location.required().is_folder() and (location / RECORD).exists():
        return True
    try:
        return has_position(_files(location)[0]) and location.suffix not in (".csv", ".txt", ".tsv")
    except StoreError:
        raise
    except InputError:
        return False


def _inspected(raster: Raster) -> _File:
    size_m = raster.metres_per_pixel
    if not size_m <= COARSEST_M:
        raise InputError(
            f"{raster.location} is too coarse to show a street: {size_m:,.1f} m per pixel, "
            f"and the limit is {COARSEST_M} m."
        )
    if size_m < FINEST_M:
        raise InputError(
            f"{raster.location} has pixels of {size_m:.2g} m, too small for aerial imagery. "
            "Is its CRS right?"
        )
    with raster.dataset() as dataset:
        meanings = [meaning.name for meaning in dataset.colorinterp]
        described = [str(name).strip().lower() for name in dataset.descriptions]
        dtype = dataset.dtypes[0]
        if meanings[0] == "palette":
            return _File(raster, [1], np.array(list(dataset.colormap(1).values()), np.uint8), dtype)
    if len(meanings) < 3:
        raise InputError(
            f"{raster.location} has {len(meanings)} band(s), but imagery needs red, green and blue."
        )
    # GDAL takes any three bands of bytes for red, green and blue, so a description outranks that.
    names = next((names for names in (described, meanings) if set(_RGB) <= set(names)), _RGB)
    bands = [names.index(name) + 1 for name in _RGB]
    return _File(raster, bands, None, dtype)


def _tone(files: list[_File]) -> _Tone:
    """How to show more than 8 bits, which rarely fill their type's range."""
    chosen = files[:: math.ceil(len(files) / 16)]
    per_side = math.ceil(5 / math.sqrt(len(chosen)))
    samples = [
        s
        for f in chosen
        for s in f.raster.samples(f.bands, Window(0, 0, *f.raster.shape), per_side)
    ]
    values = np.concatenate(
        [np.zeros(0), *(v[valid & (v > 0) & ~np.isin(v, _WHITES)] for v, valid in samples)]
    )
    if not len(values):
        raise InputError(
            f"{files[0].raster.location} seems to be blank: no sampled pixel has a value."
        )
    median, brightest = np.percentile(values, [50, 99.9])
    full_scale = 2.0 ** math.ceil(math.log2(brightest))
    white = full_scale if brightest > 0.7 * full_scale else brightest / 0.92
    # Raw sensor values are linear in light and look dark.
    gamma = math.log(0.35) / math.log(median / white) if median / white < 0.22 else 1.0
    return _Tone(float(white), gamma)
