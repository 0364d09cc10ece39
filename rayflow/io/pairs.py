"""The pairs dataset: one row for each place, seen from above, from the street, or both."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rayflow.examples import Example
from rayflow.io import output
from rayflow.io.pictures import decoded, jpeg, png
from rayflow.store import Location

TILE = 384  # pixels of an aerial picture's side
TRAIN, TEST, BETWEEN = "train", "test", "between"
# Each column of pictures, and the layer of an example that it holds.
_LAYERS = {
    "aerial": "rgb",
    "aerial_classes": "allowed",
    "height": "height_dm",
    "street": "street",
    "street_classes": "street_classes",
}
_LANDMARKS = pa.list_(pa.struct([("x", pa.float64()), ("y", pa.float64()), ("class", pa.uint8())]))
_FLAGS = ("has_aerial", "has_aerial_labels", "has_street")
SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("id", "status", "note", "split")),
        *((name, pa.float64()) for name in ("lat", "lon", "heading", "moved_m", "sky_overlap")),
        *((name, pa.bool_()) for name in ("pose_estimated", *_FLAGS)),
        *((name, pa.binary()) for name in _LAYERS),
        ("aerial_landmarks", _LANDMARKS),
        ("street_landmarks", _LANDMARKS),
    ]
)


def picture_columns(layers: Mapping[str, np.ndarray], aerial_labels: bool) -> dict[str, Any]:
    flags = "rgb" in layers, aerial_labels, "street" in layers
    return dict(zip(_FLAGS, flags, strict=True)) | {
        column: jpeg(layers[name], 95) if layers[name].ndim == 3 else png(layers[name])
        for column, name in _LAYERS.items()
        if name in layers
    }


def example_of(row: Mapping[str, Any]) -> Example:
    layers = {name: decoded(row[column]) for column, name in _LAYERS.items() if row[column]}
    return Example("pairs", layers, row["split"] != TRAIN, row["heading"] or 0)


@dataclass(frozen=True)
class Pairs:
    """A finished dataset. `rows` says where each usable row is, and what it holds."""

    folder: Location
    rows: np.ndarray  # records: part, number, split and the flags
    fingerprint: str

    @classmethod
    def open(cls, folder: Location) -> "Pairs":
        record = output.finished_record(folder, "pairs", "pairs")
        parts = output.read_parts(folder / "pairs", ["status", "split", *_FLAGS])
        rows = [
            (name, number, *(row[column] for column in ("split", *_FLAGS)))
            for name, table in parts.items()
            for number, row in enumerate(table.to_pylist())
            if row["status"] == "ok"
        ]
        kinds = [("part", "U7"), ("number", "i4"), ("split", "U7"), *((f, "?") for f in _FLAGS)]
        digest = hashlib.sha256(repr((record["job"], rows)).encode()).hexdigest()
        return cls(folder, np.array(rows, kinds), digest)

    def having(self, *flags: str, split: str | None) -> np.ndarray:
        wanted = [self.rows[f"has_{flag}"] for flag in flags]
        return self.rows[np.all(wanted, axis=0) & (split is None or self.rows["split"] == split)]

    def read(self, row: np.void) -> dict[str, Any]:
        return output.part(self.folder / "pairs", str(row["part"])).read_row(int(row["number"]))

    @property
    def described(self) -> dict[str, Any]:
        return {"paths": [str(self.folder)], "fingerprint": self.fingerprint}
