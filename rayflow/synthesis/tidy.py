"""Makes measured heights presentable. Localization and the exported maps keep them as they are."""

from dataclasses import replace

import cv2
import numpy as np

from rayflow.classes import BUILDING, GROUND, ROAD, SIDEWALK
from rayflow.surface.compose import LOWEST_M, Surface, is_level

_WIDEST_FOOTWAY = 30  # pixels


def tidied(surface: Surface) -> Surface:
    raised = surface.measured & (surface.height_m >= LOWEST_M)
    if not raised.any():
        return surface
    classes, height_m = surface.classes.copy(), surface.height_m
    carriageway, built = raised & (classes == ROAD), raised & (classes == BUILDING)
    if carriageway.any():
        # The network finds a bridge's carriageway. What lies no higher beside it is its footway.
        deck_m, near = _mean_nearby(height_m, carriageway)
        footway = built & near & (height_m < deck_m + LOWEST_M)
        classes[footway] = np.where(surface.road_odds[footway] > 90, ROAD, SIDEWALK)
        level = carriageway | (footway & (height_m > deck_m - LOWEST_M))
        height_m, built = np.where(level, deck_m, height_m), built & ~footway
    height_m = np.where(built, _upright(height_m), height_m)
    gone = built & (height_m < LOWEST_M)
    classes[gone], height_m[gone] = GROUND, 0
    return replace(surface, classes=classes, height_m=height_m)


def _mean_nearby(values: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over `region` around each pixel, and whether there is any of it."""
    box = (2 * _WIDEST_FOOTWAY + 1,) * 2
    total, count = (
        cv2.boxFilter(layer, -1, box, normalize=False)
        for layer in (values * region, region.astype(np.float32))
    )
    return (total / np.maximum(count, 1)).round(2), count > 0.5


def _upright(height_m: np.ndarray) -> np.ndarray:
    """Stereo heights blur a wall into a ramp. Each pixel on one goes to its top or its foot."""
    top_m, foot_m = (extreme(height_m, np.ones((7, 7))) for extreme in (cv2.dilate, cv2.erode))
    below_m, above_m = top_m - height_m, height_m - foot_m
    # A sharp step in the data, such as a low wing beside a tower, is no ramp.
    beside_step = cv2.dilate(is_level(height_m).view(np.uint8), np.ones((5, 5))).view(bool)
    ramp = (np.minimum(below_m, above_m) > LOWEST_M) & ~beside_step
    return np.where(ramp, np.where(below_m < above_m, top_m, foot_m), height_m)
