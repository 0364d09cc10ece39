"""Street examples: labelled photos, and model-labelled panoramas."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from rayflow.classes import (
    BUILDING,
    GROUND,
    NO_DATA,
    PHOTO_CLASSES,
    ROAD,
    SIDEWALK,
    SKY,
    TREE,
    bits,
)
from rayflow.datasets.teacher import Teacher, snapped_to_edges
from rayflow.examples import Example
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.settings import CVACT_TILE_M

_ROWS = 256
# The rows of each set that show the street, and not the camera's car, a logo or nothing.
_CLEAN_ROWS = {
    "amsterdam": (0, 146),
    "arcachon": (88, 146),
    "french-cities": (0, 148),
    "poly-haven": (0, _ROWS),
    "cvact": (0, _ROWS),
}


def _read(path: Path, size: tuple[int, int] | None = None) -> np.ndarray:
    picture = Image.open(path).convert("RGB")
    return np.array(picture.resize(size, Image.Resampling.LANCZOS) if size else picture)


def labelled_photos(data: Path) -> Iterator[Example]:
    """CamVid and Stanford Background. One drive and every tenth scene are held out."""
    for source in ("camvid", "stanford-background"):
        table = np.zeros(256, np.uint8)
        table[:PHOTO_CLASSES] = [bits(number) for number in range(PHOTO_CLASSES)]
        if source == "stanford-background":
            table[ROAD] = bits(ROAD, SIDEWALK)
        for number, path in enumerate(sorted((data / "street" / source).glob("*.jpg"))):
            classes = np.array(Image.open(path.with_name(f"{path.stem}_classes.png")))
            layers = {"rgb": _read(path), "allowed": table[classes]}
            held_out = path.name.startswith("Seq05VD") if source == "camvid" else number % 10 == 0
            yield Example(source, layers, held_out)


def panoramas(data: Path, teacher: Teacher) -> Iterator[Example]:
    """Panoramas with the teacher's classes. CVACT's come with their aerial tile."""
    for source in ("amsterdam", "arcachon", "french-cities", "poly-haven"):
        for path in sorted((data / "street" / source).glob("*.jpg")):
            yield _panorama(source, path, teacher)
    for ground, aerial in (
        ("_grdView.jpg", "_satView_polish.jpg"),
        ("_groundview.image.png", "_satview-input.png"),
    ):
        for path in sorted((data / "pairs/cvact").glob(f"*{ground}")):
            example = _panorama("cvact", path, teacher)
            tile = path.with_name(path.name.replace(ground, aerial))
            example.layers["rgb"] = _read(tile, (round(CVACT_TILE_M / METRES_PER_PIXEL),) * 2)
            yield example


def _panorama(source: str, path: Path, teacher: Teacher) -> Example:
    rgb = _read(path, (2 * _ROWS, _ROWS))
    top, bottom = _CLEAN_ROWS[source]
    seen = slice(top, min(bottom + 14, _ROWS))
    detailed = _read(path, (4 * _ROWS, 2 * _ROWS))[2 * seen.start : 2 * seen.stop]
    coarse = teacher.probabilities(detailed, rows=(seen.stop - seen.start) // 9)[:, ::2, ::2]
    odds = snapped_to_edges(coarse, rgb[seen]).numpy()
    elevation_deg = 90 - (np.arange(_ROWS)[seen] + 0.5) * 180 / _ROWS
    odds[SKY, elevation_deg < -2] = 0
    odds[GROUND, elevation_deg < -25] += odds[TREE, elevation_deg < -25]
    odds[BUILDING : TREE + 1, elevation_deg < -25] = 0
    odds[GROUND : SIDEWALK + 1, elevation_deg > 6] = 0
    classes = np.full(rgb.shape[:2], NO_DATA, np.uint8)
    classes[top:bottom] = odds.argmax(axis=0)[: bottom - top]
    return Example(source, {"street": rgb, "street_classes": classes})
