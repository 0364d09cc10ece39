"""The viewpoints that a user lists."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from rayflow.errors import InputError
from rayflow.io.grid import WGS84, transformer
from rayflow.io.tables import Table, matched_columns, read_table
from rayflow.io.vectors import crs_of, read_features
from rayflow.settings import MOST_VIEWPOINTS
from rayflow.store import Location

POSITION_ALIASES = {"lat": ("latitude", "latdeg"), "lon": ("longitude", "lng", "long", "londeg")}
_ALIASES = POSITION_ALIASES | {"id": ("pointid",), "heading": ("headingdeg", "bearing", "azimuth")}
_VECTOR_SUFFIXES = {
    ".geojson", ".json", ".geojsonl", ".geojsons", ".gpkg", ".sqlite", ".shp", ".zip", ".tab",
    ".fgb", ".kml", ".kmz", ".gpx", ".gml",
}  # fmt: skip


@dataclass(frozen=True)
class Points:
    """Arrays of one length. A position that was left empty is NaN."""

    ids: np.ndarray
    lat: np.ndarray
    lon: np.ndarray
    heading_deg: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: np.ndarray | slice) -> "Points":
        return Points(self.ids[index], self.lat[index], self.lon[index], self.heading_deg[index])

    @property
    def on_earth(self) -> np.ndarray:
        return (np.abs(self.lat) <= 90) & (np.abs(self.lon) <= 360)

    def digest(self) -> str:
        numbers = np.stack([self.lat, self.lon, self.heading_deg]).tobytes()
        return hashlib.sha256(json.dumps(self.ids.tolist()).encode() + numbers).hexdigest()


def read_points(location: Location, crs: str | None) -> Points:
    if location.suffix in _VECTOR_SUFFIXES:
        features = read_features(location, "Point", ("point",), crs)
        table = _located(location, features.geometries, features.crs, features.columns)
    elif (geo := _geoparquet(location, crs)) is not None:
        table = geo
    else:
        table = read_table(location, _ALIASES, ("lat", "lon"))
    if not 0 < len(table.lines) <= MOST_VIEWPOINTS:
        raise InputError(
            f"{location} has {len(table.lines):,} points; a run takes 1 to {MOST_VIEWPOINTS:,}."
        )
    lat, lon, heading_deg = (np.array(table.numbers(name)) for name in ("lat", "lon", "heading"))
    return Points(_ids(table), lat, lon, np.nan_to_num(heading_deg, posinf=0, neginf=0) % 360)


def _ids(table: Table) -> np.ndarray:
    """A point with no id is named by its number, counted from 1."""
    cells = table.columns.get("id", [None] * len(table.lines))
    given = [_as_id(cell) for cell in cells]
    prefix = "row-" if any(given) else ""
    ids = [name or f"{prefix}{number}" for number, name in enumerate(given, 1)]
    name, times = Counter(ids).most_common(1)[0]
    if times > 1:
        raise InputError(
            f"{table.location} uses the id {name!r} {times} times. Each point needs its own."
        )
    return np.array(ids, object)


def _as_id(cell: Any) -> str:
    if isinstance(cell, float):  # whole numbers become floats in a column with gaps
        return "" if np.isnan(cell) else str(cell).removesuffix(".0")
    return "" if cell is None else str(cell)


def _located(location: Location, points: np.ndarray, crs: str, attributes: dict[str, Any]) -> Table:
    names = list(attributes)
    columns = {
        n: attributes[names[i]].tolist()
        for n, i in matched_columns(location, names, _ALIASES).items()
    }
    x, y, _, _ = shapely.bounds(points).T
    lon, lat = transformer(crs, WGS84).transform(x.tolist(), y.tolist())
    return Table(location, columns | {"lat": lat, "lon": lon}, list(range(1, len(points) + 1)))


def _geoparquet(location: Location, crs: str | None) -> Table | None:
    if location.suffix not in (".parquet", ".pq", ".geoparquet"):
        return None
    if location.required().is_folder():
        raise InputError(f"{location} is a folder. Give one Parquet file.")
    with location.parquet() as file:
        schema = file.schema_arrow
    geo = json.loads((schema.metadata or {}).get(b"geo", "{}"))
    # A selection of a GeoParquet file's columns keeps its description, even without the geometry.
    if (name := geo.get("primary_column")) not in schema.names:
        return None
    wanted = [schema.names[i] for i in matched_columns(location, schema.names, _ALIASES).values()]
    table = location.read_table([name, *wanted])
    shapes = (
        shapely.from_wkb(table[name].to_pylist())
        if geo["columns"][name]["encoding"] == "WKB"
        else None
    )
    if shapes is None or (shapely.get_type_id(shapes) > 0).any():
        raise InputError(f"{location} must hold only Point geometries, encoded as WKB.")
    # No entry means degrees, whereas an empty one means that the CRS is not known.
    crs = crs_of(location, geo["columns"][name].get("crs", WGS84), None, crs)
    return _located(
        location, shapes, crs, {n: np.array(table[n].to_pylist(), object) for n in wanted}
    )
