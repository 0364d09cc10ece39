"""Splits examples by place: neighbouring panoramas show the same buildings."""

import hashlib
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from rayflow.datasets.layouts import Item
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.io.grid import Grid
from rayflow.io.pairs import BETWEEN, TEST, TRAIN

APART_M = 64.0  # no nearer, so that the two never stand in one aerial patch
_WELL_APART_M = 160.0  # nor can a training tile's labels reach a test camera's surroundings


def split_by_place(items: list[Item], test_share: float) -> list[Item]:
    """A set's own split stands, if it has both sides. Otherwise one end of the area is tested."""
    given = {item.split for item in items}
    if TEST in given and len(given) > 1 and 0 < test_share < 1:
        return [replace(item, split=item.split or TRAIN) for item in items]
    splits = np.full(len(items), TEST if test_share == 1 else TRAIN, object)
    placed = np.array([item.position is not None for item in items])
    if 0 < test_share < 1:
        if placed.sum() > 1:
            splits[placed] = _by_position(
                [item.position for item in items if item.position], test_share
            )
        # Pictures with no position are taken to be of different places.
        others = sorted(np.flatnonzero(~placed), key=lambda n: _digest(items[n].id))
        splits[others[: min(max(round(test_share * len(others)), 1), len(others) - 1)]] = TEST
    return [replace(item, split=split) for item, split in zip(items, splits, strict=True)]


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _by_position(positions: list[tuple[float, float]], test_share: float) -> np.ndarray:
    lat, lon = np.transpose(positions)
    metres = (
        np.nan_to_num(Grid.around(lat, lon).places(lon, lat), posinf=0, neginf=0) * METRES_PER_PIXEL
    )
    wide, narrow = (_cut(metres, test_share, gap_m) for gap_m in (_WELL_APART_M, APART_M))
    affordable = TEST in wide and 2 * (wide == TRAIN).sum() >= (narrow == TRAIN).sum()
    return wide if affordable else narrow


def _cut(metres: np.ndarray, test_share: float, gap_m: float) -> np.ndarray:
    """Of several directions and sizes, the cut that leaves the most to train on."""
    wanted = max(round(test_share * len(metres)), 1)
    best = np.full(len(metres), TRAIN, object)
    fewest_lost = np.inf
    for angle in np.linspace(0, 2 * np.pi, 8, endpoint=False):
        order = np.argsort(metres @ [np.cos(angle), np.sin(angle)], kind="stable")
        for count in sorted({wanted, wanted + 1, 2 * wanted} if len(metres) < 50 else {wanted}):
            tested = order[:count]
            splits = np.where(KDTree(metres[tested]).query(metres)[0] < gap_m, BETWEEN, TRAIN)
            splits[tested] = TEST
            lost = (splits == BETWEEN).sum() + (count - wanted) / 2
            if (splits == TRAIN).any() and lost < fewest_lost:
                best, fewest_lost = splits.astype(object), lost
    return best
