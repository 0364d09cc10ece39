"""A finished panorama, its files, and what planners measure from it."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from rayflow.classes import BUILDING, SKY, TREE

MEASURES = ("sky_view_factor", "green_share", "building_share")
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 90]
# Depth is smooth along rows, and this is several times quicker than the default search.
_PNG = [
    cv2.IMWRITE_PNG_FILTER,
    cv2.IMWRITE_PNG_FILTER_SUB,
    cv2.IMWRITE_PNG_STRATEGY,
    cv2.IMWRITE_PNG_STRATEGY_RLE,
]


@dataclass(frozen=True)
class Panorama:
    image: np.ndarray  # (H, W, 3) RGB bytes
    classes: np.ndarray  # (H, W) class numbers
    depth_m: np.ndarray  # (H, W) distance along the ray; 0 is sky

    def columns(self) -> dict[str, bytes | float]:
        """The picture as JPEG, classes and centimetres of depth as PNG, and the measures."""
        depth_cm = cv2.multiply(self.depth_m, 100.0, dtype=cv2.CV_16U)
        bgr = cv2.cvtColor(self.image, cv2.COLOR_RGB2BGR)
        return {
            "image": cv2.imencode(".jpg", bgr, _JPEG)[1].tobytes(),
            "classes": cv2.imencode(".png", self.classes, _PNG)[1].tobytes(),
            "depth": cv2.imencode(".png", depth_cm, _PNG)[1].tobytes(),
            **measures_of(self.classes),
        }


@cache
def _row_weights(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's share of the sphere, and of the light that falls on level ground."""
    sines = np.sin(np.linspace(np.pi / 2, -np.pi / 2, rows + 1))
    return -np.diff(sines) / 2, -np.diff(np.maximum(sines, 0) ** 2)


def measures_of(classes: np.ndarray) -> dict[str, float]:
    sphere, skylight = _row_weights(len(classes))
    return {
        name: float(weights @ (classes == number).sum(axis=1, dtype=np.uint16)) / classes.shape[1]
        for name, number, weights in zip(
            MEASURES, (SKY, TREE, BUILDING), (skylight, sphere, sphere), strict=True
        )
    }
