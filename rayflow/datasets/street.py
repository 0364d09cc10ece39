"""Street examples: labelled photos, model-labelled panoramas, and rectified facades."""

from collections.abc import Iterator
from pathlib import Path

import cv2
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
from rayflow.training.facades import OPENING, TRIM
from rayflow.training.packs import Example

_ROWS = 256
# The rows of each set that show the street, and not the camera's car, a logo or nothing.
_CLEAN_ROWS = {
    "amsterdam": (0, 146),
    "arcachon": (88, 146),
    "french-cities": (0, 148),
    "poly-haven": (0, _ROWS),
    "cvact": (0, _ROWS),
}
_CMP_OPENINGS = (3, 4, 8, 12)  # window, door, blind, shop
_CMP_TRIM = (5, 6, 10)  # cornice, sill, moulding


def _read(path: Path, size: tuple[int, int] | None = None) -> np.ndarray:
    picture = Image.open(path).convert("RGB")
    return np.array(picture.resize(size, Image.Resampling.LANCZOS) if size else picture)


def labelled_photos(data: Path) -> Iterator[Example]:
    """CamVid and Stanford Background. One of CamVid's drives is held out."""
    for source in ("camvid", "stanford-background"):
        table = np.zeros(256, np.uint8)
        table[:PHOTO_CLASSES] = [bits(number) for number in range(PHOTO_CLASSES)]
        if source == "stanford-background":
            table[ROAD] = bits(ROAD, SIDEWALK)
        for path in sorted((data / "street" / source).glob("*.jpg")):
            classes = np.array(Image.open(path.with_name(f"{path.stem}_classes.png")))
            layers = {"rgb": _read(path), "allowed": table[classes]}
            yield Example(source, layers, held_out=path.name.startswith("Seq05VD"))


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
            example.layers["aerial"] = _read(tile, (256, 256))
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
    return Example(source, {"rgb": rgb, "classes": classes})


def facades(data: Path) -> Iterator[Example]:
    """CMP's facades at 10 cm a pixel, taking a typical window to be 1.3 by 1.8 m."""
    for path in sorted((data / "street/cmp-facades").glob("*.jpg")):
        parts = np.array(Image.open(path.with_name(f"{path.stem}_parts.png")))
        left, top, width, height = cv2.boundingRect((parts > 1).view(np.uint8))
        box = np.s_[top : top + height, left : left + width]
        rgb, parts = _read(path)[box], parts[box]
        windows = cv2.connectedComponentsWithStats(np.isin(parts, (3, 8)).view(np.uint8))[2][1:]
        unphotographed = (rgb.max(axis=2) < 6).mean()
        if len(windows) < 4 or unphotographed > 0.02:
            continue
        size = np.round(np.array([width * 13, height * 18]) / np.median(windows[:, 2:4], axis=0))
        if size.min() < 60 or size.max() > 450:
            continue
        layout = np.select(
            [np.isin(parts, _CMP_OPENINGS), np.isin(parts, _CMP_TRIM)], [OPENING, TRIM]
        )
        target = size.astype(int).tolist()
        yield Example(
            "cmp-facades",
            {
                "rgb": cv2.resize(rgb, target, interpolation=cv2.INTER_CUBIC),
                "layout": cv2.resize(
                    layout.astype(np.uint8), target, interpolation=cv2.INTER_NEAREST_EXACT
                ),
            },
        )
