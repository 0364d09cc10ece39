"""Repeating patterns that are fixed to the world, so that a place looks alike from all around.

They are hints for the generator, which draws the picture: where a facade has its windows, and
where foliage, ground and cloud are lighter or darker.
"""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rayflow.geometry.camera import azimuths_rad, elevations_rad

STYLES = 32
DETAIL_LEVELS = 4  # each is twice as blurred as the last, for walls farther away
FACADE_ROWS, FACADE_COLUMNS = 128, 256
STOREY_ROWS = FACADE_ROWS // 4  # ground floor, then three storeys that repeat
_BAY_COLUMNS = FACADE_COLUMNS // 8
GRAIN_SIDE = 512


def facade_layouts(rng: np.random.Generator) -> Tensor:
    """(STYLES, DETAIL_LEVELS, rows, columns), ground first: 1 on openings, -1 on trim."""
    layouts = np.zeros((STYLES, DETAIL_LEVELS, FACADE_ROWS, FACADE_COLUMNS), np.float32)
    for style in layouts:
        wall = style[0]
        half_width, sill, head = rng.integers([5, 8, 24], [9, 11, 28]).tolist()
        banded, shops = rng.random() < 0.5, rng.random() < 0.25
        for floor in range(0, FACADE_ROWS, STOREY_ROWS):
            if banded and floor:
                wall[floor : floor + 2] = -1
            for bay, middle in enumerate(range(_BAY_COLUMNS // 2, FACADE_COLUMNS, _BAY_COLUMNS)):
                low, half = sill, half_width
                if floor == 0 and (shops or bay % 4 == 1):
                    low, half = (0, 6) if bay % 4 == 1 else (5, 12)
                wall[
                    floor + max(low - 2, 0) : floor + low, middle - half - 1 : middle + half + 1
                ] = -1
                wall[floor + low : floor + head, middle - half : middle + half] = 1
        for level in range(1, DETAIL_LEVELS):
            style[level] = cv2.GaussianBlur(wall, (0, 0), 0.55 * 2**level)
    return torch.from_numpy(layouts)


def _noise(rng: np.random.Generator, shortest: float, longest: float, falloff: float) -> Tensor:
    """A tileable square of unit variance, with wavelengths between the two given in pixels."""
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(GRAIN_SIDE), np.fft.fftfreq(GRAIN_SIDE)))
    band = np.exp(-((frequency * shortest) ** 2)) * -np.expm1(-((frequency * longest) ** 2))
    spectrum = np.fft.rfft2(rng.standard_normal((GRAIN_SIDE, GRAIN_SIDE)))
    noise = np.fft.irfft2(spectrum * band / (frequency + 1e-9) ** falloff)
    return torch.from_numpy(noise / noise.std()).float()


def surface_grain(rng: np.random.Generator) -> Tensor:
    """(DETAIL_LEVELS, GRAIN_SIDE, GRAIN_SIDE)."""
    seed = rng.integers(2**31)
    return torch.stack(
        [
            _noise(np.random.default_rng(seed), 2.2 * 2**level, 40 * 1.4**level, 1.1)
            for level in range(DETAIL_LEVELS)
        ]
    )


def sky_grain(rng: np.random.Generator, rows: int) -> Tensor:
    """A layer of cloud as a panorama (rows, 2 * rows) that faces north."""
    clouds = _noise(rng, 2, 110, 1.7)
    elevation, azimuth = elevations_rad(rows)[:, None].abs(), azimuths_rad(2 * rows)
    reach = 0.3 * elevation.cos() / (elevation.sin() + 0.22)
    grid = torch.stack([reach * azimuth.sin(), reach * azimuth.cos()], dim=-1)
    seen = F.grid_sample(clouds[None, None], grid[None], "bilinear", "reflection", False)[0, 0]
    return (seen.clamp(min=-0.3) * 0.4 - 0.12).tanh() * (elevation * 6).clamp(max=1)
