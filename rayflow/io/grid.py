"""A city's pixel grid: half a ground metre per pixel, whatever the inputs' CRS."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyproj
from affine import Affine

from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window

WGS84 = "EPSG:4326"
GEOD = pyproj.Geod(ellps="WGS84")
WIDEST_KM = 1000  # at the edge of such a city, a grid metre is 0.4% off


@cache
def transformer(source: str, target: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(source, target, always_xy=True)


@dataclass(frozen=True)
class Grid:
    """A transverse Mercator at true scale. Rows grow southwards from the origin.

    The origin is a whole degree, so that different rasters of one place share their pixels.
    """

    origin_lat: int
    origin_lon: int

    @classmethod
    def around(cls, lat: np.ndarray, lon: np.ndarray) -> "Grid":
        mean_lon = np.angle(np.exp(1j * np.radians(lon)).mean(), deg=True)  # safe across ±180°
        return cls(round(float(np.mean(lat))), round(float(mean_lon)))

    @property
    def crs(self) -> str:
        return f"+proj=tmerc +lat_0={self.origin_lat} +lon_0={self.origin_lon} +datum=WGS84"

    def transform(self, window: Window) -> Affine:
        return Affine.scale(METRES_PER_PIXEL, -METRES_PER_PIXEL) @ Affine.translation(
            window.left, window.top
        )

    def places(self, x: Any, y: Any, crs: str = WGS84) -> np.ndarray:
        """Coordinates in `crs` (longitude first) to (N, 2) fractional rows and columns."""
        east, north = transformer(crs, self.crs).transform(x, y)
        return np.column_stack([-np.asarray(north), east]) / METRES_PER_PIXEL

    def coordinates(self, places: np.ndarray, crs: str = WGS84) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `places`."""
        south, east = places.T * METRES_PER_PIXEL
        x, y = transformer(self.crs, crs).transform(east.tolist(), (-south).tolist())
        return np.array(x), np.array(y)

    def north_rad(self, places: np.ndarray) -> np.ndarray:
        """True north's bearing on the grid, which leans away from the central meridian."""
        lon, lat = self.coordinates(places)
        up, left = (self.places(lon, lat - 1e-4) - places).T
        return np.asarray(np.arctan2(-left, up))


def outline(top: float, left: float, bottom: float, right: float) -> np.ndarray:
    """(N, 2) rows and columns over a rectangle, enough to follow it through a projection."""
    rows, columns = np.meshgrid(np.linspace(top, bottom, 9), np.linspace(left, right, 9))
    return np.column_stack([rows.ravel(), columns.ravel()])
