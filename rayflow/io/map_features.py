"""The user's roads and building footprints, in pixels of a city's grid (x is the column)."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize

from rayflow.classes import BUILDING, ROAD, SIDEWALK
from rayflow.errors import InputError
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.io.grid import Grid
from rayflow.io.vectors import Features, read_features
from rayflow.store import Location
from rayflow.surface.compose import scrambled
from rayflow.surface.layers import MAPPED, Layers, in_decimetres

# OpenStreetMap's kinds of way, with a typical width in metres. A link counts as its road.
_DRIVABLE_M = {
    "motorway": 11, "trunk": 10, "primary": 9, "secondary": 8, "tertiary": 7, "unclassified": 5.5,
    "residential": 5.5, "road": 5.5, "living_street": 4.5, "busway": 4, "service": 3.6,
}  # fmt: skip
_WALKABLE_M = {
    "footway": 1.8,
    "path": 1.5,
    "cycleway": 2.2,
    "steps": 1.8,
    "pedestrian": 4,
    "track": 2.5,
    "bridleway": 2,
}
_STOREY_M = 3.0
_TALLEST_M = 1000
_WIDEST_M = 60
_NO = {"", "0", "0.0", "false", "f", "no", "n", "none", "nan"}
_LENGTH = re.compile(r"\s*(\d+(?:[.,]\d+)?)\s*(ft|feet|')?")


def _numbers(values: np.ndarray | None, count: int, limit: float) -> np.ndarray:
    """Values such as 12, "12,5 m" or "40 ft", in metres. NaN where missing or implausible."""
    numbers = np.full(count, np.nan)
    for index, value in enumerate([] if values is None else values):
        if match := _LENGTH.match(str(value)):
            numbers[index] = float(match[1].replace(",", ".")) * (0.3048 if match[2] else 1)
    return np.where((numbers > 0) & (numbers <= limit), numbers, np.nan)


def _yes(values: np.ndarray) -> np.ndarray:
    return np.array([str(value).strip().lower() not in _NO for value in values], bool)


def _on_imagery(features: Features, location: Location, grid: Grid, bounds: Window) -> Features:
    pixels = shapely.transform(
        features.geometries, lambda xy: grid.places(xy[:, 0], xy[:, 1], features.crs)[:, ::-1]
    )
    left, top, right, bottom = shapely.bounds(pixels).T
    near = (
        (right >= bounds.left)
        & (left <= bounds.right)
        & (bottom >= bounds.top)
        & (top <= bounds.bottom)
    )
    near &= np.isfinite(left + top + right + bottom)
    if not near.any():
        raise InputError(f"Nothing in {location} lies on the imagery. Is its CRS right?")
    return Features(pixels, features.columns, grid.crs).where(near)


@dataclass(frozen=True)
class Shapes:
    """Geometries with one length in metres each: a road's width or a building's height."""

    geometries: np.ndarray
    sizes_m: np.ndarray

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.geometries)

    def near(self, window: Window) -> "Shapes":
        top, left, bottom, right = window.grown(round(_WIDEST_M / METRES_PER_PIXEL))
        found = np.sort(self._tree.query(shapely.box(left, top, right, bottom)))
        return Shapes(self.geometries[found], self.sizes_m[found])

    def digest(self) -> str:
        return hashlib.sha256(
            b"".join([*shapely.to_wkb(self.geometries), self.sizes_m.tobytes()])
        ).hexdigest()


def _burn(
    into: np.ndarray, window: Window, geometries: np.ndarray, values: np.ndarray | int
) -> None:
    if len(geometries):
        pairs = zip(geometries, np.broadcast_to(values, len(geometries)).tolist(), strict=True)
        rasterize(pairs, out=into, transform=Affine.translation(window.left, window.top))


def _kinds_of_way(features: Features) -> list[str]:
    """From the first column that uses OpenStreetMap's words. Without one, all lines are roads."""
    for name in ("highway", "fclass", "class"):
        if (tags := features.column(name)) is not None:
            # A merged street may list several kinds; the first will do.
            kinds = [
                "".join(re.findall(r"[a-z_]+", str(tag).lower())[:1]).removesuffix("_link")
                for tag in tags
            ]
            # A city's own classes may share a word or two with OpenStreetMap's.
            words = set(kinds) - _NO
            familiar = words & (_DRIVABLE_M | _WALKABLE_M).keys()
            own_tags = name == "highway" and all(t is None or str(t).islower() for t in tags)
            if own_tags or (familiar and 2 * len(familiar) >= len(words)):
                return kinds
    return ["road"] * len(features.geometries)


class Roads:
    def __init__(self, location: Location, crs: str | None, grid: Grid, bounds: Window) -> None:
        features = read_features(
            location, "LineString", ("road", "street", "highway", "edge"), crs, (grid, bounds)
        )
        if (tunnel := features.column("tunnel")) is not None:
            features = features.where(~_yes(tunnel))
        features = _on_imagery(features, location, grid, bounds)
        count = len(features.geometries)
        kinds = _kinds_of_way(features)
        drivable = np.array([kind in _DRIVABLE_M for kind in kinds])
        if (stated := features.column("drivable")) is not None:
            drivable = _yes(stated)
        walkable = ~drivable & np.array([kind in _WALKABLE_M for kind in kinds])
        typical_m = [(_DRIVABLE_M | _WALKABLE_M).get(kind, _DRIVABLE_M["road"]) for kind in kinds]
        width_m = _numbers(features.column("width"), count, _WIDEST_M)
        width_m = np.where(np.isnan(width_m), typical_m, width_m)
        self.drivable = Shapes(features.geometries[drivable], width_m[drivable])
        self.walkable = Shapes(features.geometries[walkable], width_m[walkable])
        # Where a file marks its bridges, anything raised over another road is not that road.
        bridge = features.column("bridge")
        decks = drivable if bridge is None else drivable & _yes(bridge)
        self.bridges = Shapes(features.geometries[decks], width_m[decks])

    def digest(self) -> str:
        return "".join(ways.digest() for ways in (self.drivable, self.walkable, self.bridges))

    def draw(self, layers: Layers, window: Window) -> None:
        for every, layer, value in (
            (self.walkable, "marks", SIDEWALK),
            (self.drivable, "marks", ROAD),
            (self.bridges, "bridge", 1),
        ):
            ways = every.near(window)
            strips = shapely.buffer(
                ways.geometries, ways.sizes_m / 2 / METRES_PER_PIXEL, quad_segs=4
            )
            _burn(layers[layer], window, strips, value)


class Buildings:
    def __init__(self, location: Location, crs: str | None, grid: Grid, bounds: Window) -> None:
        features = read_features(
            location, "Polygon", ("building", "footprint"), crs, (grid, bounds)
        )
        # An OpenStreetMap extract has every kind of area, and only its buildings have this tag.
        other_areas = features.columns.keys() & {"landuse", "natural", "leisure", "other_tags"}
        if other_areas and (tag := features.column("building")) is not None:
            features = features.where(_yes(tag))
        features = _on_imagery(features, location, grid, bounds)
        count = len(features.geometries)
        height_m = _numbers(
            features.column("height", "height_m", "building:height"), count, _TALLEST_M
        )
        names = (
            "building:levels",
            "levels",
            "num_floors",
            "floors",
            "storeys",
            "stories",
        )
        levels = _numbers(features.column(*names), count, _TALLEST_M / _STOREY_M)
        height_m = np.nan_to_num(np.where(np.isnan(height_m), levels * _STOREY_M, height_m))
        order = np.argsort(height_m, kind="stable")  # a tower is drawn over its podium
        self.footprints = Shapes(features.geometries[order], height_m[order])
        # A file may cover only a district; beyond it, the network's buildings stay.
        self.extent = shapely.geometrycollections(features.geometries).convex_hull.buffer(20)

    def digest(self) -> str:
        return self.footprints.digest()

    def draw_extent(self, layers: Layers, window: Window) -> None:
        _burn(layers["marks"], window, np.array([self.extent]), MAPPED)

    def draw(self, layers: Layers, window: Window) -> None:
        near = self.footprints.near(window)
        left, top, _, _ = shapely.bounds(near.geometries).T
        numbers = np.zeros(window.shape, np.int32)
        _burn(numbers, window, near.geometries, np.arange(len(near.geometries)) + 1)
        inside = numbers > 0
        layers["marks"][inside] = BUILDING
        layers["roof_dm"][inside] = in_decimetres(near.sizes_m)[numbers[inside] - 1]
        layers["footprint"][inside] = scrambled(top, left)[numbers[inside] - 1]
