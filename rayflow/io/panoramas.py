"""The panorama dataset: GeoParquet with one row per viewpoint."""

import json
from collections.abc import Sequence

import cv2
import numpy as np
import pyarrow as pa
import shapely

from rayflow.io.points import Points
from rayflow.synthesis.renderer import Panorama

OK, OUTSIDE, INVALID = "ok", "outside_imagery", "invalid_position"
Encoded = tuple[bytes, bytes, bytes]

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
    ],
    metadata=GEOPARQUET,
)
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 90]
# Depth is smooth along rows, and this is several times quicker than the default search.
_PNG = [
    cv2.IMWRITE_PNG_FILTER,
    cv2.IMWRITE_PNG_FILTER_SUB,
    cv2.IMWRITE_PNG_STRATEGY,
    cv2.IMWRITE_PNG_STRATEGY_RLE,
]


def encoded(panorama: Panorama) -> Encoded:
    """The picture as JPEG, and the classes and the depth in centimetres as PNG."""
    depth_cm = np.minimum(panorama.depth_m * 100 + 0.5, 65535).astype(np.uint16)
    return (
        cv2.imencode(".jpg", cv2.cvtColor(panorama.image, cv2.COLOR_RGB2BGR), _JPEG)[1].tobytes(),
        cv2.imencode(".png", panorama.classes, _PNG)[1].tobytes(),
        cv2.imencode(".png", depth_cm, _PNG)[1].tobytes(),
    )


def as_table(points: Points, pictures: Sequence[Encoded | None]) -> pa.Table:
    """A point without pictures gets the reason as its status."""
    refusals = np.where(points.on_earth, OUTSIDE, INVALID)
    geometry = np.where(
        points.on_earth, shapely.to_wkb(shapely.points(points.lon, points.lat)), None
    )
    columns = [
        points.ids,
        [
            OK if picture else str(reason)
            for picture, reason in zip(pictures, refusals, strict=True)
        ],
        *(
            pa.array(values, from_pandas=True)
            for values in (points.lat, points.lon, points.heading_deg)
        ),
        *([picture and picture[layer] for picture in pictures] for layer in range(3)),
        geometry,
    ]
    return pa.table(columns, schema=SCHEMA)
