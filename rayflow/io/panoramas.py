"""The panorama dataset: GeoParquet with one row per viewpoint."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from rayflow.io.points import Points
from rayflow.synthesis.panorama import MEASURES

OK, OUTSIDE, INVALID = "ok", "outside_imagery", "invalid_position"

_GEO = {
    "version": "1.1.0",
    "primary_column": "geometry",
    "columns": {"geometry": {"encoding": "WKB", "geometry_types": ["Point"]}},
}
GEOPARQUET = {"geo": json.dumps(_GEO)}
SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("status", pa.string()),
        ("lat", pa.float64()),
        ("lon", pa.float64()),
        ("heading", pa.float64()),
        ("image", pa.binary()),
        ("classes", pa.binary()),
        ("depth", pa.binary()),
        ("geometry", pa.binary()),
        *((name, pa.float32()) for name in MEASURES),
    ],
    metadata=GEOPARQUET,
)
ROWS_IN_GROUP = 32  # a viewer reads one group for a step


def as_table(points: Points, pictures: Sequence[Mapping[str, Any] | None]) -> pa.Table:
    """`pictures` are `Panorama.columns`. A point without any gets the reason as its status."""
    refusals = np.where(points.on_earth, OUTSIDE, INVALID)
    geometry = shapely.to_wkb(shapely.points(points.lon, points.lat))
    columns = {
        "id": points.ids,
        "status": np.where([picture is None for picture in pictures], refusals, OK),
        "lat": pa.array(points.lat, from_pandas=True),
        "lon": pa.array(points.lon, from_pandas=True),
        "heading": points.heading_deg,
        "geometry": np.where(points.on_earth, geometry, None),
    }
    for name in set(SCHEMA.names) - set(columns):
        columns[name] = [picture and picture[name] for picture in pictures]
    return pa.table(columns, schema=SCHEMA)
