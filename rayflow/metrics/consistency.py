"""Whether neighbouring panoramas show the same world."""

import math

import cv2
import numpy as np

from rayflow.geometry.lens import SPHERE

_SAME_SURFACE = 0.03  # of the depth


def reprojection_error(
    images: tuple[np.ndarray, np.ndarray],
    depths_m: tuple[np.ndarray, np.ndarray],
    step_m: tuple[float, float],
) -> float:
    """The mean difference in grey levels where both panoramas see the same surface, or the sky.

    Both face north from one height, and the second stands `step_m` east and north of the first.
    """
    rows, columns = depths_m[0].shape
    azimuth, elevation = SPHERE.pixel_directions((rows, columns))
    sky = depths_m[0] == 0
    depth_m = np.where(sky, 1e6, depths_m[0])
    level_m, up = depth_m * np.cos(elevation), depth_m * np.sin(elevation)
    east, north = level_m * np.sin(azimuth) - step_m[0], level_m * np.cos(azimuth) - step_m[1]
    across, down = SPHERE.places(np.arctan2(east, north), np.arctan2(up, np.hypot(east, north)))
    x, y = (across * columns - 0.5).astype(np.float32), (down * rows - 0.5).astype(np.float32)
    image, there_m = (
        cv2.remap(layer.astype(np.float32), x, y.clip(0, rows - 1), 1, borderMode=cv2.BORDER_WRAP)
        for layer in (images[1], depths_m[1])
    )
    expected_m = np.sqrt(east**2 + north**2 + up**2) * ~sky
    shared = np.abs(there_m - expected_m) <= _SAME_SURFACE * expected_m
    return float(np.abs(image - images[0])[shared].mean()) if shared.any() else math.nan
