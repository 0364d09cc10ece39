"""A height raster, in metres on a city's grid, and what kind of heights it holds."""

import re

import cv2
import numpy as np
import pyproj
from rasterio.enums import Resampling

from rayflow.errors import InputError
from rayflow.geometry.window import Window
from rayflow.io.grid import Grid
from rayflow.io.raster import Raster
from rayflow.store import Location

UNITS_M = {"m": 1.0, "dm": 0.1, "cm": 0.01, "ft": 0.3048}
_UNIT_PATTERNS = {
    "ft": "foot|feet|ft",
    "dm": "^(dm$|decim)",
    "cm": "^(cm$|centim)",
    "m": r"^(m\b|met)",
}
_FINE_M = 3.0  # coarser pixels cannot outline a house
_SAMPLE_M = 200
_PATCHES = 4  # a sample is judged in this many patches a side
# Files often mark missing data without declaring it.
_PLAUSIBLE_M = (-500, 9000)
_FILLERS = (-99, -999, 9999, 32767, 65535)


class Heights:
    """`kind` is "height" (above the ground) or "elevation". Without it, samples decide."""

    def __init__(
        self,
        location: Location,
        crs: str | None,
        grid: Grid,
        imagery: Window,
        unit: str | None,
        kind: str | None,
    ) -> None:
        self.raster, self.grid = Raster.open(location, crs), grid
        with self.raster.dataset() as dataset:
            if dataset.count > 2:
                raise InputError(f"{location} has {dataset.count} bands; a height raster has one.")
            vertical = [axis.unit_name for axis in pyproj.CRS(self.raster.crs).axis_info[2:]]
            unit = unit or _unit_named(dataset.units[0] or "".join(vertical))
            scale, offset = dataset.scales[0], dataset.offsets[0]
            whole_numbers = "int" in dataset.dtypes[0]
        self._scale, self._offset = (value * UNITS_M[unit or "m"] for value in (scale, offset))
        self.coarse = self.raster.metres_per_pixel > _FINE_M
        self._zero_is_missing = False

        pixels = self.raster.pixels_under(grid, imagery)
        side = min(max(round(_SAMPLE_M / self.raster.metres_per_pixel), 2 * _PATCHES), 1024)
        raw = [] if pixels.empty else list(self.raster.samples([1], pixels, 6, side))
        if pixels.empty or (not raw and max(pixels.shape) <= 6 * side):
            raise InputError(f"The height raster {location} does not overlap the imagery.")
        self._zero_is_missing = kind != "height" and _has_zero_collar(
            [self._metres(*sample) for sample in raw]
        )
        samples = [metres for sample in raw if not np.isnan(metres := self._metres(*sample)).all()]
        # Rasters of building heights often have no data wherever there is no building.
        self._missing_is_ground = kind != "elevation" and _are_islands(samples)
        self.above_ground = (
            kind == "height" if kind else self._missing_is_ground or _rests_on_zero(samples)
        )
        # Decimetres read as metres would make every house a skyscraper.
        if (raw and not samples) or (not unit and scale == 1 and _too_tall(samples, whole_numbers)):
            raise InputError(
                f"The values in {location} are too large for metres. "
                f"Say what the unit is with --dsm-unit ({', '.join(UNITS_M)})."
            )

    def _metres(self, values: np.ndarray, valid: np.ndarray) -> np.ndarray:
        metres = values[0].astype(np.float64) * self._scale + self._offset
        valid = valid & (metres > _PLAUSIBLE_M[0]) & (metres < _PLAUSIBLE_M[1])
        fillers = _FILLERS + (0,) * self._zero_is_missing + (255,) * (values.dtype == np.uint8)
        valid &= ~np.isin(values[0], fillers)
        return np.where(valid, metres, np.nan).astype(np.float32)

    def block(self, window: Window) -> np.ndarray:
        """The file's values in metres, with NaN where it has none."""
        warped = np.full(window.shape, np.nan, np.float32)
        if piece := self.raster.read_under(self.grid, window, [1]):
            values, valid, transform = piece
            metres = self._metres(values, valid)
            metres = np.nan_to_num(metres) if self._missing_is_ground else metres
            # Interpolating a fine raster would turn its walls into ramps.
            resampling = Resampling.bilinear if self.coarse else Resampling.nearest
            options = {"src_nodata": np.nan, "dst_nodata": np.nan, "resampling": resampling}
            self.raster.warp(metres, transform, self.grid, window, warped, **options)
        return warped


def _unit_named(name: str) -> str | None:
    return next(
        (unit for unit, like in _UNIT_PATTERNS.items() if re.search(like, name, re.I)), None
    )


def _pooled(samples: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(sample[~np.isnan(sample)] for sample in samples)])


def _has_zero_collar(samples: list[np.ndarray]) -> bool:
    """Whether zeros lie beside a wide stretch of land that is nowhere near zero."""
    values = _pooled(samples)
    wide = any(np.mean(sample > 0) > 0.6 for sample in samples)
    return wide and bool(np.percentile(values[values != 0], 1) > 20)


def _are_islands(samples: list[np.ndarray]) -> bool:
    """Whether the data lies only in separate patches, each as high as a building might be."""
    known = [~np.isnan(sample) for sample in samples]
    if not samples or any(mask.mean() > 0.75 for mask in known):
        return False
    separate = all(
        mask.mean() < 0.25 or cv2.connectedComponents(mask.view(np.uint8))[0] > 3 for mask in known
    )
    return separate and bool(1.5 < np.percentile(_pooled(samples), 2) < 100)


def _rests_on_zero(samples: list[np.ndarray]) -> bool:
    """Whether the ground is at zero. Level patches, such as the sea, say nothing either way."""
    patches = [
        known
        for sample in samples
        for strip in np.array_split(sample, _PATCHES)
        for patch in np.array_split(strip, _PATCHES, axis=1)
        if len(known := _pooled([patch]))
    ]
    telling = [patch for patch in patches if np.ptp(patch) > 2] or patches
    return not telling or bool(
        np.mean([abs(np.percentile(patch, 2)) < 1 for patch in telling]) >= 0.7
    )


def _too_tall(samples: list[np.ndarray], whole_numbers: bool) -> bool:
    """Whether the typical thing is as high as a tower block, and steep like one and not a hill."""
    above = _pooled([sample - np.nanpercentile(sample, 2) for sample in samples])
    raised = above[above > 2]
    # Fractions are seldom kept in a smaller unit, so they need a wall higher than any that stands.
    walls = np.abs(_pooled([np.diff(sample) for sample in samples]))
    steep = (walls > (45 if whole_numbers else 600)).any()
    return len(np.unique(raised)) > 5 and bool(steep and np.median(raised) > 45)
