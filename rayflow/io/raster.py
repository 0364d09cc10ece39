"""One georeferenced raster file, read by window onto a city's grid."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyproj
import rasterio
from affine import Affine
from rasterio.enums import Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.warp import reproject

from rayflow.errors import InputError, RayflowError
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window, window_of
from rayflow.io.grid import GEOD, WGS84, Grid, outline, transformer
from rayflow.io.remote import RemoteFiles, failures
from rayflow.store import Location, redacted

# GDAL's result depends slightly on the window it is asked for, so warps are always these blocks.
BLOCK = 256
_GDAL_CACHE_BYTES = 128 << 20
_SAMPLE_SIDE = 192
_ANY_PLANE = rasterio.CRS.from_epsg(3857)
# How a picture is turned for display, by its EXIF orientation.
_UPRIGHT = {
    "2": (-1, 0, 0, 0, 1, 0), "3": (-1, 0, 0, 0, -1, 0), "4": (1, 0, 0, 0, -1, 0),
    "5": (0, 1, 0, 1, 0, 0), "6": (0, -1, 0, 1, 0, 0), "7": (0, -1, 0, -1, 0, 0),
    "8": (0, 1, 0, -1, 0, 0),
}  # fmt: skip


@lru_cache(maxsize=32)
def _dataset(url: str, stamp: str, thread: int) -> DatasetReader:
    # The stamp notices a replaced file, and a dataset must not be shared between threads.
    location = Location(url)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        return rasterio.open(
            location.path, opener=None if location.is_local else RemoteFiles(location)
        )


@contextmanager
def _opened(location: Location, stamp: str) -> Iterator[DatasetReader]:
    failures.pop(threading.get_ident(), None)
    try:
        with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES, GDAL_ERROR_ON_LIBJPEG_WARNING=True):
            yield _dataset(location.url, stamp, threading.get_ident())
        if threading.get_ident() in failures:
            raise OSError  # GDAL may have carried on with part of the file
    except RayflowError:
        raise
    except Exception as error:
        # GDAL turns a store's failure into one of several errors of its own, and remembers it.
        if failure := failures.pop(threading.get_ident(), None):
            _dataset.cache_clear()
            raise failure from None
        if not isinstance(error, RasterioError):
            raise
        cause = redacted(str(error.__cause__ or error))
        raise InputError(f"{location} cannot be read as a raster: {cause}") from None


def has_position(location: Location) -> bool:
    with _opened(location, location.stamp()) as dataset:
        return not dataset.transform.is_identity


def parsed_crs(text: str) -> str:
    try:
        return pyproj.CRS.from_user_input(text).to_wkt()
    except pyproj.exceptions.CRSError:
        raise InputError(f"--crs {text} is not a known CRS. Give one such as EPSG:32633.") from None


def _stamp_with_sidecars(location: Location) -> str:
    """A world file or a VRT's sources are as much the raster as the file that was named."""
    stamp = location.required().stamp()
    if not location.is_local:
        return stamp
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            with rasterio.open(location.path) as dataset:
                others = [
                    Location(file) for file in dataset.files[1:] if not file.startswith("/vsi")
                ]
    except RasterioError:
        return stamp  # reported when the file is opened for use
    # Viewers add statistics and overviews beside a raster without changing it.
    parts = [file.required() for file in others if file.suffix not in (".xml", ".ovr")]
    return ",".join([stamp, *(file.stamp() for file in parts)])


@dataclass(frozen=True)
class Raster:
    location: Location
    stamp: str
    crs: str
    transform: Affine
    shape: tuple[int, int]

    @classmethod
    def open(
        cls,
        location: Location,
        crs: str | None = None,
        placement: tuple[float, float, float] | None = None,
    ) -> "Raster":
        """`crs` serves a file that has none; `placement` (lat, lon, gsd) one with no position."""
        stamp = _stamp_with_sidecars(location)
        with _opened(location, stamp) as dataset:
            own_crs, transform, shape = dataset.crs, dataset.transform, dataset.shape
            unrectified = bool(dataset.gcps[0] or dataset.rpcs)
            upright = _UPRIGHT.get(dataset.tags().get("EXIF_Orientation"), (1, 0, 0, 0, 1, 0))
        if placement and not (transform.is_identity or own_crs is None):
            raise InputError(f"{location} has a position of its own; leave out --center and --gsd.")
        if placement:
            lat, lon, gsd = placement
            centred = Affine(*upright) @ Affine.translation(-shape[1] / 2, -shape[0] / 2)
            return cls(
                location,
                stamp,
                f"+proj=aeqd +lat_0={lat} +lon_0={lon} +datum=WGS84",
                Affine.scale(gsd, -gsd) @ centred,
                shape,
            )
        if transform.is_identity and unrectified:
            raise InputError(
                f"{location} has control points but is not rectified. Warp it first, with gdalwarp."
            )
        if transform.is_identity or transform.is_degenerate:
            raise InputError(
                f"{location} has no position. Give it a world file or, for imagery, "
                "--center LAT,LON and --gsd METRES."
            )
        on_earth = own_crs is not None and (own_crs.is_projected or own_crs.is_geographic)
        if not on_earth and crs is None:
            raise InputError(
                f"{location} has coordinates but no CRS. Name it with --crs, "
                "such as --crs EPSG:32633."
            )
        raster = cls(
            location,
            stamp,
            own_crs.to_wkt() if on_earth else parsed_crs(str(crs)),
            transform,
            shape,
        )
        lon, lat = raster.centre
        if not (abs(lat) <= 90 and abs(lon) <= 360):
            raise InputError(f"{location} lies off the globe in its CRS. Is the CRS right?")
        return raster

    @contextmanager
    def dataset(self) -> Iterator[DatasetReader]:
        with _opened(self.location, self.stamp) as dataset:
            yield dataset

    def _lon_lat(self, row: float, column: float) -> tuple[float, float]:
        lon, lat = transformer(self.crs, WGS84).transform(*self.transform @ (column, row))
        return lon, lat

    @property
    def centre(self) -> tuple[float, float]:
        """Longitude and latitude."""
        return self._lon_lat(self.shape[0] / 2, self.shape[1] / 2)

    @property
    def metres_per_pixel(self) -> float:
        """The geometric mean of a pixel's sides on the ground."""
        row, column = self.shape[0] / 2, self.shape[1] / 2
        down, across = (
            GEOD.inv(*self.centre, *self._lon_lat(*step))[2]
            for step in ((row + 1, column), (row, column + 1))
        )
        return float(np.sqrt(down * across))

    def window_on(self, grid: Grid) -> Window:
        rows, columns = outline(0, 0, *self.shape).T
        return window_of(grid.places(*self.transform @ (columns, rows), self.crs))

    def pixels_under(self, grid: Grid, window: Window) -> Window:
        """The file's own pixels that `window` of the grid covers, with a margin to interpolate."""
        columns, rows = ~self.transform @ grid.coordinates(outline(*window), self.crs)
        return (
            window_of(np.column_stack([rows, columns])).grown(3).overlap(Window(0, 0, *self.shape))
        )

    def read(
        self, pixels: Window, bands: list[int], shrink: int = 1
    ) -> tuple[np.ndarray, np.ndarray, Affine]:
        """Values (bands, h, w), where they are valid (h, w), and their transform."""
        shape = [max(side // shrink, 1) for side in pixels.shape]
        window = ((pixels.top, pixels.bottom), (pixels.left, pixels.right))
        with self.dataset() as dataset:
            indexed = dataset.colorinterp[0].name == "palette"
            resampling = Resampling.nearest if indexed else Resampling.average
            values = dataset.read(
                bands, window=window, out_shape=(len(bands), *shape), resampling=resampling
            )
            masks = dataset.read_masks(bands, window=window, out_shape=(len(bands), *shape))
        valid = masks.any(axis=0) & np.isfinite(values).all(axis=0)
        scale = Affine.scale(pixels.shape[1] / shape[1], pixels.shape[0] / shape[0])
        return values, valid, self.transform @ Affine.translation(pixels.left, pixels.top) @ scale

    def read_under(
        self, grid: Grid, window: Window, bands: list[int]
    ) -> tuple[np.ndarray, np.ndarray, Affine] | None:
        """As `read`, for a window of the grid, and no finer than a warp can use."""
        pixels = self.pixels_under(grid, window.grown(4))
        shrink = max(int(METRES_PER_PIXEL / 2 / self.metres_per_pixel), 1)
        return None if pixels.empty else self.read(pixels, bands, shrink)

    def samples(
        self, bands: list[int], pixels: Window, per_side: int, side: int = _SAMPLE_SIDE
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The values and validity of small windows spread over `pixels`."""
        for row, column in np.ndindex(per_side, per_side):
            top = pixels.top + int((row + 0.5) / per_side * pixels.shape[0])
            left = pixels.left + int((column + 0.5) / per_side * pixels.shape[1])
            values, valid, _ = self.read(
                Window(top, left, top + 1, left + 1).grown(side // 2).overlap(pixels), bands
            )
            if valid.any():
                yield values, valid

    def warp(
        self,
        values: np.ndarray,
        transform: Affine,
        grid: Grid,
        window: Window,
        into: np.ndarray,
        **options: object,
    ) -> None:
        """Resamples what `read` gave onto `window` of the grid."""
        # GDAL may choose another datum shift than pyproj, which places everything else. So it is
        # given no projection, which over one block is affine to a few millimetres.
        places = outline(*window)
        pixels = np.column_stack([(places - window[:2])[:, ::-1], np.ones(len(places))])
        fitted = np.linalg.lstsq(pixels, np.column_stack(grid.coordinates(places, self.crs)))[0]
        reproject(
            values,
            into,
            src_transform=transform,
            src_crs=_ANY_PLANE,
            dst_transform=Affine(*fitted.T.ravel()),
            dst_crs=_ANY_PLANE,
            **options,
        )
