"""Compares the ground's colours in a photo and in the imagery.

Drives, lawns and bare earth are the same class on many maps, but not the same colour. Each side is
reduced to where it is lighter, greener and warmer than its own average, so exposure, white balance
and season cancel, and the score is their correlation.
"""

import cv2
import numpy as np

from rayflow.classes import PHOTO_CLASSES, SIDEWALK
from rayflow.geometry.march import Projection
from rayflow.geometry.trace import ON_FLOOR
from rayflow.localization.relief import UNMAPPED
from rayflow.localization.view import View

_OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [-0.5, 1, -0.5], [1, 0, -1]], np.float32)
_NOISE = np.array([0.1, 0.02, 0.03], np.float32)  # ground that varies less than this is plain
_WEIGHTS = np.array([0.6, 1.2, 1.2], np.float32)  # shadows move, so lightness counts for less


def ground_rows(rows: int) -> slice:
    """From the horizon down to 30° below it."""
    return slice(rows // 2, rows * 2 // 3)


def _contrasts(rgb: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Colours (B, h, w, 3) and the ground's share (B, h, w), to contrasts (B, 3, h, w)."""
    values = (
        _OPPONENTS @ np.log(rgb.reshape(len(rgb), -1, 3).transpose(0, 2, 1) + np.float32(20))
    ).astype(np.float32)
    weight = ground.reshape(len(rgb), 1, -1).astype(np.float32)
    values = (
        values
        - (values * weight).sum(axis=2, keepdims=True) / (weight.sum(axis=2, keepdims=True) + 1e-3)
    ) * weight
    spread = np.sqrt(np.square(values).mean(axis=2, keepdims=True) + _NOISE[:, None] ** 2)
    return (values / spread).reshape(len(rgb), 3, *rgb.shape[1:3])


def rendered_contrasts(seen: Projection) -> np.ndarray:
    """(B, 3, ground rows, columns)."""
    rows = ground_rows(seen.classes.shape[1])
    ending, kinds = seen.ending.numpy()[:, rows], seen.classes.numpy()[:, rows]
    return _contrasts(seen.colours_of(rows).numpy(), (ending == ON_FLOOR) & (kinds != UNMAPPED))


def colour_scores(view: View, rows: int, camera_height_m: float | None = None) -> np.ndarray:
    """(3, ground rows, columns): what each unit of a rendered contrast adds to the score."""
    ground = view.odds @ (np.arange(PHOTO_CLASSES) <= SIDEWALK).astype(np.float32)
    planes = cv2.merge([*(plane * ground for plane in cv2.split(view.rgb)), ground])
    seen = view.resampled(planes, rows, camera_height_m, ground_rows(rows))
    share = seen[..., 3]
    contrasts = _contrasts((seen[..., :3] / np.maximum(seen[..., 3:], 1e-3))[None], share[None])[0]
    # Scaling to unit spread has inflated a narrow photo; it should count as much as it shows.
    return contrasts * _WEIGHTS[:, None, None] * np.sqrt(share.mean()) / share.size
