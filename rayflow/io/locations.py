"""The locations dataset: GeoParquet with one row per photo, and its summary as CSV."""

import csv
import io
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from rayflow.classes import LANDMARK_CLASSES
from rayflow.io.grid import Grid
from rayflow.io.panoramas import GEOPARQUET
from rayflow.localization.evidence import Answer, Sighting
from rayflow.localization.search import Pose, distance_m

Row = dict[str, Any]
CSV_FILE = "locations.csv"
CSV_COLUMNS = [
    "photo",
    "status",
    "lat",
    "lon",
    "heading",
    "confidence",
    "claim_distance_m",
    "claim_verdict",
    "note",
]
_CLASS_NAMES = {number: name for name, number in LANDMARK_CLASSES.items()}


def _numbers(*names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, pa.float64()) for name in names]


_NAMED_VALUES = pa.list_(pa.struct([("name", pa.string()), *_numbers("value")]))
_SIGHTING = _numbers(
    "photo_x", "photo_y", "photo_bearing", "lat", "lon", "map_bearing", "distance_m", "overlap"
)
SCHEMA = pa.schema(
    [
        ("photo", pa.string()),
        ("status", pa.string()),
        *_numbers("lat", "lon", "heading", "confidence", "score"),
        ("note", pa.string()),
        ("score_parts", _NAMED_VALUES),
        ("checks", _NAMED_VALUES),
        (
            "runners_up",
            pa.list_(pa.struct(_numbers("lat", "lon", "heading", "score", "distance_m"))),
        ),
        ("landmarks", pa.list_(pa.struct([("class", pa.string()), *_SIGHTING]))),
        *_numbers("claim_lat", "claim_lon", "claim_distance_m", "claim_score"),
        ("claim_verdict", pa.string()),
        *_numbers("fov", "pitch", "camera_height"),
        ("fov_source", pa.string()),
        ("panoramic", pa.bool_()),
        ("photo_sha256", pa.string()),
        ("classes", pa.binary()),
        ("geometry", pa.binary()),
    ],
    metadata=GEOPARQUET,
)


def _position(grid: Grid, place: np.ndarray) -> Row:
    (lon,), (lat,) = grid.coordinates(place[None])
    return {"lat": float(lat), "lon": float(lon)}


def _true_bearing(grid: Grid, place: np.ndarray, bearing_rad: float) -> float:
    return math.degrees(bearing_rad - grid.north_rad(place[None])[0]) % 360


def _pose(grid: Grid, pose: Pose) -> Row:
    heading = _true_bearing(grid, pose.place, pose.heading_rad)
    return _position(grid, pose.place) | {"heading": heading, "score": pose.score}


def _sighting(grid: Grid, pose: Pose, sighting: Sighting, size: tuple[int, int]) -> Row:
    row: Row = {
        "class": _CLASS_NAMES[sighting.kind],
        "photo_x": sighting.photo_xy[0] * size[0],
        "photo_y": sighting.photo_xy[1] * size[1],
        "photo_bearing": _true_bearing(
            grid, pose.place, pose.heading_rad + sighting.photo_azimuth_rad
        ),
        "overlap": sighting.overlap,
    }
    if sighting.place is not None:
        south, east = sighting.place - pose.place
        row["map_bearing"] = _true_bearing(grid, pose.place, math.atan2(east, -south))
        row["distance_m"] = float(distance_m(sighting.place, pose.place))
        row |= _position(grid, sighting.place)
    return row


def answer_columns(grid: Grid, answer: Answer, photo_size: tuple[int, int]) -> Row:
    best = answer.pose
    row = _pose(grid, best)
    return row | {
        "confidence": answer.confidence,
        "score_parts": [{"name": name, "value": value} for name, value in answer.parts.items()],
        "checks": [{"name": name, "value": value} for name, value in answer.checks.items()],
        "runners_up": [
            _pose(grid, pose) | {"distance_m": float(distance_m(pose.place, best.place))}
            for pose in answer.runners_up
        ],
        "landmarks": [_sighting(grid, best, sighting, photo_size) for sighting in answer.sightings],
        "geometry": shapely.Point(row["lon"], row["lat"]).wkb,
    }


def as_csv(rows: Iterable[Row]) -> bytes:
    def cell(name: str, value: Any) -> Any:
        if isinstance(value, float):
            return f"{value:.{7 if name in ('lat', 'lon') else 3}f}"
        # A spreadsheet would run this as a formula.
        return (
            f"'{value}" if value and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
        )

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(CSV_COLUMNS)
    writer.writerows([cell(name, row[name]) for name in CSV_COLUMNS] for row in rows)
    return text.getvalue().encode()
