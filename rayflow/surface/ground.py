"""Turns elevation above sea level into height above the local ground.

A progressive morphological filter: ever wider openings shave a hill a little at each step, but
remove a building all at once. The ground is then interpolated under whatever was removed.
"""

import cv2
import numpy as np

from rayflow.geometry.scale import METRES_PER_PIXEL

CELL = 4  # the ground is estimated on cells of this many pixels
_CELL_M = CELL * METRES_PER_PIXEL
_WIDEST = 32  # the widest opening's radius in cells: buildings up to 128 m across are found
_LONGEST_GAP = 2 * _WIDEST
REACH = (3 * _WIDEST + _LONGEST_GAP + 4) * CELL
_MISSING_M = np.float32(1e6)


def height_above_ground(elevation_m: np.ndarray) -> np.ndarray:
    """For a float32 map whose sides are multiples of `CELL`, with NaN where there is no data."""
    rows, columns = elevation_m.shape
    # The median removes lidar's stray low points, which the openings would join into a false floor.
    filled = cv2.medianBlur(np.nan_to_num(elevation_m, nan=float(_MISSING_M)), 5)
    lowest = cv2.erode(filled, np.ones((CELL, CELL), np.uint8), anchor=(0, 0))[::CELL, ::CELL]
    missing = lowest == _MISSING_M
    raised = missing.copy()
    opened = lowest
    for radius in range(1, _WIDEST + 1):
        square = np.ones((2 * radius + 1,) * 2, np.uint8)
        eroded = np.where(missing, -_MISSING_M, cv2.erode(lowest, square))
        wider = np.where(missing, _MISSING_M, cv2.dilate(eroded, square))
        raised |= opened - wider > 1.0 + 0.03 * radius * _CELL_M
        opened = wider
    raised &= ~_climbed(lowest, ~raised)
    # A cell's lowest point lies below its centre on a slope, so use its mean where that is bare.
    mean = cv2.resize(filled, lowest.shape[::-1], interpolation=cv2.INTER_AREA)
    ground = _bridged(np.where(mean - lowest < 0.8, mean, lowest), ~raised, opened)
    ground = np.where(
        missing, cv2.erode(np.where(missing, lowest, ground), np.ones((3, 3))), ground
    )
    return np.maximum(elevation_m - cv2.resize(ground.astype(np.float32), (columns, rows)), 0)


def _climbed(lowest: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """What can be reached from `ground` without meeting a step: steep hills, but not roofs."""
    bends = [cv2.Sobel(lowest, cv2.CV_32F, *order, ksize=1) for order in ((2, 0), (0, 2))]
    smooth = ((np.abs(bends) < 0.4).all(axis=0) & (lowest != _MISSING_M)).astype(np.uint8)
    reached = ground * smooth
    for _ in range(_WIDEST):
        reached = cv2.dilate(reached, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) * smooth
    return reached > 0


def _bridged(values: np.ndarray, known: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Fills gaps linearly along rows and along columns, which is exact on a plane."""
    total, weights = otherwise * 1e-12, np.full(values.shape, 1e-12)
    for axis in (0, 1):
        length = values.shape[axis]
        index = np.indices(values.shape)[axis]
        before = np.maximum.accumulate(np.where(known, index, -length), axis)
        flipped = np.flip(np.where(known, index, 2 * length), axis)
        after = np.flip(np.minimum.accumulate(flipped, axis), axis)
        gap = np.maximum(after - before, 1)
        first, last = (
            np.take_along_axis(values, at.clip(0, length - 1), axis) for at in (before, after)
        )
        weight = ((gap <= _LONGEST_GAP) & (before >= 0) & (after < length)) / gap**2
        total = total + weight * (first + (last - first) * (index - before) / gap)
        weights += weight
        # Under a building that the data's edge cuts, only one side is known.
        for value, away, exists in (
            (first, index - before, before >= 0),
            (last, after - index, after < length),
        ):
            weight = 1e-4 * (exists & (away <= _WIDEST)) / np.maximum(away, 1) ** 2
            total, weights = total + weight * value, weights + weight
    return total / weights
