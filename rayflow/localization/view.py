"""A photo's classes, as a camera saw them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from rayflow.classes import PANORAMA_CLASSES, SIDEWALK, SKY
from rayflow.geometry.camera import azimuths_rad, elevations_rad
from rayflow.geometry.lens import Lens

_GREATEST_TILT_RAD = math.radians(25)
_FAR_GROUND_RAD = math.radians(-1.5)  # where a street's last visible ground usually lies


@dataclass(frozen=True)
class View:
    rgb: np.ndarray  # (H, W, 3) bytes
    odds: np.ndarray  # (H, W, PHOTO_CLASSES): each class's probability
    lens: Lens
    camera_height_m: float

    @cached_property
    def classes(self) -> np.ndarray:
        return self.odds.argmax(axis=2).astype(np.uint8)

    def levelled(self) -> "View":
        """Estimates the pitch from where the ground ends. A full sphere is level already."""
        classes = self.classes
        rows, columns = classes.shape
        ground = cv2.erode((classes <= SIDEWALK).view(np.uint8), np.ones((3, 3))).view(bool)
        (grounded,) = np.nonzero(ground.any(axis=0))
        if self.lens.full_sphere or len(grounded) < columns / 5:
            return self
        tops = (ground.argmax(axis=0)[grounded] - 1) / rows
        _, ground_rad = self.lens.directions((grounded + 0.5) / columns, tops)
        horizon_rad = np.percentile(ground_rad, 90) - _FAR_GROUND_RAD
        (open_above,) = np.nonzero(classes[0] == SKY)
        if len(open_above) > columns / 10:  # the horizon is never above the sky
            bottoms = (classes != SKY).argmax(axis=0)[open_above] / rows
            _, sky_rad = self.lens.directions((open_above + 0.5) / columns, bottoms)
            horizon_rad = min(horizon_rad, np.percentile(sky_rad, 2))
        tilt_rad = float(np.clip(-horizon_rad, -_GREATEST_TILT_RAD, _GREATEST_TILT_RAD))
        return replace(self, lens=replace(self.lens, pitch_rad=self.lens.pitch_rad + tilt_rad))

    def as_panorama(self, rows: int, camera_height_m: float | None = None) -> np.ndarray:
        """Class shares (rows, 2 * rows, PANORAMA_CLASSES), centred on the photo's heading.

        They sum to less than 1 behind vehicles and people, and to 0 outside the photo.
        """
        return self.resampled(self.odds, rows, camera_height_m)[..., :PANORAMA_CLASSES]

    def resampled(
        self,
        planes: np.ndarray,
        rows: int,
        camera_height_m: float | None,
        band: slice = slice(None),
    ) -> np.ndarray:
        """`planes` (H, W, C) of the photo as a `band` of a panorama's rows.

        With `camera_height_m`, the ground is redrawn as if seen from that height.
        """
        fine = 3 * rows
        elevation = elevations_rad(fine).numpy().reshape(rows, 3)[band].reshape(-1, 1)
        lowered = np.arctan(
            np.tan(elevation) * self.camera_height_m / (camera_height_m or self.camera_height_m)
        )
        across, down = self.lens.places(
            azimuths_rad(2 * fine).numpy(), np.where(elevation < 0, lowered, elevation)
        )
        x, y = (
            np.clip(share * side - 0.5, -2, side + 2).astype(np.float32)
            for share, side in zip((across, down), self.odds.shape[1::-1], strict=True)
        )
        remapped = cv2.remap(planes, x, y, cv2.INTER_NEAREST)
        return cv2.resize(remapped, (2 * rows, len(x) // 3), interpolation=cv2.INTER_AREA)
