"""Invents a sky. It is the same from every viewpoint, so the weather cannot flicker."""

import cv2
import numpy as np

from rayflow.geometry.camera import azimuths_rad, elevations_rad
from rayflow.synthesis.noise import noise

_ZENITH, _LOW_SKY, _HAZE = np.array([(122, 146, 184), (168, 184, 204), (196, 199, 203)], np.float32)
_LIT_CLOUD, _CLOUD_BASE = np.array([(200, 200, 202), (128, 131, 139)], np.float32)
_SIDE = 512


def sky(rng: np.random.Generator, rows: int, cloudiness: float) -> np.ndarray:
    """A panorama (rows, 2 * rows, 3) that faces north. `cloudiness` runs from 0 to 1."""
    elevation = np.abs(elevations_rad(rows).numpy())[:, None]
    azimuth = azimuths_rad(2 * rows).numpy()
    # A flat layer of cloud, curved a little so that it does not shrink to nothing at the horizon.
    reach = 0.17 * _SIDE * np.cos(elevation) / (np.sin(elevation) + 0.2)
    layer = noise(rng, (_SIDE, _SIDE), 2, 200, 1.8)

    def density(scale: float) -> np.ndarray:
        x, y = (scale * reach * turn(azimuth) for turn in (np.sin, np.cos))
        return cv2.remap(layer, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)

    thickness = density(1) + 4 * (cloudiness - 0.5)
    # Where there is less cloud just above, the light gets through.
    shadow = np.clip(0.2 * thickness + 0.28 * (density(0.95) - density(1)), 0, 1)[..., None]
    cloud = _LIT_CLOUD + shadow * (_CLOUD_BASE - _LIT_CLOUD)
    clear = _LOW_SKY + np.sqrt(np.sin(elevation))[..., None] * (_ZENITH - _LOW_SKY)
    cover = np.clip(0.5 + 0.55 * thickness, 0, 1)[..., None]
    seen = clear + cover * cover * (3 - 2 * cover) * (cloud - clear)
    return np.asarray(seen + np.exp(-7 * elevation)[..., None] * (_HAZE - seen))
