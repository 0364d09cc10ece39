"""The directions in which a picture's pixels look."""

import math
from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Lens:
    """How a picture of `aspect` (width over height) maps onto directions."""

    fov_deg: float
    aspect: float
    panoramic: bool  # equirectangular, otherwise a pinhole
    pitch_rad: float = 0.0  # the elevation of the centre row

    @property
    def wraps(self) -> bool:
        return self.panoramic and self.fov_deg > 359

    @property
    def full_sphere(self) -> bool:
        return self.wraps and abs(self.aspect - 2) < 0.05

    def directions(self, across: np.ndarray, down: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Azimuth and elevation in radians, of places given as shares of the width and height."""
        right, up = across - 0.5, (0.5 - down) / self.aspect
        fov = math.radians(self.fov_deg)
        if self.panoramic:
            return right * fov, up * fov + self.pitch_rad
        ahead = 0.5 / math.tan(fov / 2)
        cos, sin = math.cos(self.pitch_rad), math.sin(self.pitch_rad)
        up, level = up * cos + ahead * sin, ahead * cos - up * sin
        return np.arctan2(right, level), np.arctan2(up, np.hypot(right, level))

    def places(self, azimuth: np.ndarray, elevation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `directions`. What the picture does not show falls outside 0 to 1."""
        fov = math.radians(self.fov_deg)
        if self.panoramic:
            right, up = np.broadcast_arrays(azimuth / fov, (elevation - self.pitch_rad) / fov)
        else:
            level, rise = np.cos(elevation) * np.cos(azimuth), np.sin(elevation)
            cos, sin = math.cos(self.pitch_rad), math.sin(self.pitch_rad)
            scale = 0.5 / math.tan(fov / 2) / np.maximum(level * cos + rise * sin, 1e-6)
            right = np.cos(elevation) * np.sin(azimuth) * scale
            up = (rise * cos - level * sin) * scale
        return right + 0.5, 0.5 - up * self.aspect

    def view_of(
        self,
        panorama: np.ndarray,
        source: "Lens",
        shape: tuple[int, ...],
        turn_rad: float = 0,
        interpolation: int = cv2.INTER_CUBIC,
    ) -> np.ndarray:
        """What this lens would have taken from a panorama's place, turned to the right."""
        azimuth, elevation = self.pixel_directions(shape)
        across, down = source.places((azimuth + turn_rad + math.pi) % math.tau - math.pi, elevation)
        rows, columns = panorama.shape[:2]
        x, y = across * columns - 0.5, (down * rows - 0.5).clip(0, rows - 1)
        maps = x.astype(np.float32), y.astype(np.float32)
        return cv2.remap(panorama, *maps, interpolation, borderMode=cv2.BORDER_WRAP)

    def pixel_directions(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        shares = ((np.arange(side, dtype=np.float32) + 0.5) / side for side in shape[1::-1])
        return self.directions(*np.meshgrid(*shares))


SPHERE = Lens(360, 2, panoramic=True)
