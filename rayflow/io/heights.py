"""A height raster, as metres above the local ground on a city's grid."""

import numpy as np
from rasterio.enums import Resampling

from rayflow.errors import InputError
from rayflow.geometry.window import Window
from rayflow.io.grid import Grid
from rayflow.io.raster import Raster
from rayflow.io.store import Location

UNITS_M = {"m": 1.0, "dm": 0.1, "cm": 0.01, "ft": 0.3048}
_UNIT_TAGS = {"metre": "m", "meter": "m", "foot": "ft", "feet": "ft", "us survey foot": "ft"}
_FINE_M = 3.0  # coarser pixels cannot outline a house
_SAMPLE_M = 200
_PLAUSIBLE_M = (-500, 9000)  # anything else is a no-data value that the file does not declare


class Heights:
    def __init__(
        self, location: Location, crs: str | None, grid: Grid, imagery: Window, unit: str | None
    ) -> None:
        self.raster, self.grid = Raster.open(location, crs), grid
        with self.raster.dataset() as dataset:
            if dataset.count > 2:
                raise InputError(f"{location} has {dataset.count} bands; a height raster has one.")
            tag = (dataset.units[0] or "").lower()
            scale, offset, whole_numbers = (
                dataset.scales[0],
                dataset.offsets[0],
                "int" in dataset.dtypes[0],
            )
        unit = unit or _UNIT_TAGS.get(tag, tag if tag in UNITS_M else None)
        self.scale, self.offset = (value * UNITS_M[unit or "m"] for value in (scale, offset))
        self.coarse = self.raster.metres_per_pixel > _FINE_M

        pixels = self.raster.pixels_under(grid, imagery)
        side = min(max(round(_SAMPLE_M / self.raster.metres_per_pixel), 4), 1024)
        sampled = [] if pixels.empty else self.raster.samples([1], pixels, 6, side)
        samples = [known for s in sampled if len(known := (m := self._metres(s[0]))[~np.isnan(m)])]
        if pixels.empty or (not samples and max(pixels.shape) <= 6 * side):
            raise InputError(f"The height raster {location} does not overlap the imagery.")
        self.above_ground = _rests_on_zero(samples)
        raised = np.concatenate([np.zeros(0), *(s[s > 2] for s in samples)])
        # Decimetres read as metres would make every house a skyscraper.
        if self.above_ground and whole_numbers and not unit and scale == 1 and _too_tall(raised):
            raise InputError(
                f"Half of what stands in {location} is over {np.median(raised):.0f} units high. "
                f"Say what the unit is with --dsm-unit ({', '.join(UNITS_M)})."
            )

    def _metres(self, values: np.ndarray) -> np.ndarray:
        metres = values.astype(np.float64) * self.scale + self.offset
        return np.where(
            (metres > _PLAUSIBLE_M[0]) & (metres < _PLAUSIBLE_M[1]), metres, np.nan
        ).astype(np.float32)

    def block(self, window: Window) -> np.ndarray:
        """The file's values in metres, with NaN where it has none."""
        warped = np.full(window.shape, np.nan, np.float32)
        if piece := self.raster.read_under(self.grid, window, [1]):
            values, valid, transform = piece
            # Interpolating a fine raster would turn its walls into ramps.
            resampling = Resampling.bilinear if self.coarse else Resampling.nearest
            metres = np.where(valid, self._metres(values[0]), np.float32(np.nan))
            options = {"src_nodata": np.nan, "dst_nodata": np.nan, "resampling": resampling}
            self.raster.warp(metres, transform, self.grid, window, warped, **options)
        return warped


def _rests_on_zero(samples: list[np.ndarray]) -> bool:
    """Whether the ground is at zero. Level samples, such as the sea, say nothing either way."""
    lows = [np.percentile(sample, 2) for sample in samples]
    telling = [low for low, sample in zip(lows, samples, strict=True) if np.ptp(sample) > 2] or lows
    return not telling or bool(np.mean(np.abs(telling) < 1) >= 0.8)


def _too_tall(raised: np.ndarray) -> bool:
    return len(np.unique(raised)) > 5 and bool(np.median(raised) > 45)
