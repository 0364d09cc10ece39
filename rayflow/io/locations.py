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
from rayflow.geometry.window import window_of
from rayflow.io.grid import Grid
from rayflow.io.panoramas import GEOPARQUET
from rayflow.io.pictures import png
from rayflow.localization.answer import Answer, Pose, Sighting, distance_m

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
_LIKELIHOOD_PIXELS, _FINEST_LIKELIHOOD = 128, 8
PICTURES = ("preview", "rendered", "aerial", "likelihood")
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
        ("hints", pa.string()),
        *_numbers("photo_width", "photo_height"),
        *((name, pa.binary()) for name in PICTURES),
        *((f"{name}_window", pa.list_(pa.int32())) for name in ("aerial", "likelihood")),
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
        "rendered": None if answer.rendered is None else png(answer.rendered),
        **(_likelihood(*answer.fits) if answer.fits else {}),
    }


def _likelihood(places: np.ndarray, scores: np.ndarray) -> Row:
    """A grey map of the places that were scored: 255 at the best, and 0 where there is none."""
    window = window_of(places).grown(4)
    step = max(-(-max(window.shape) // _LIKELIHOOD_PIXELS), _FINEST_LIKELIHOOD)
    window = window.aligned(step)
    grey = np.zeros(np.floor_divide(window.shape, step), np.uint8)
    shades = np.maximum(255 * np.exp(scores - scores.max()), 1).astype(np.uint8)
    np.maximum.at(grey, tuple(((places - window[:2]) // step).astype(int).T), shades)
    return {"likelihood": png(grey), "likelihood_window": list(window)}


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
