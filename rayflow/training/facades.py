"""Stands photos of real facades in a panorama, which gives walls with exactly known windows."""

from dataclasses import dataclass

import cv2
import numpy as np

from rayflow.geometry.camera import azimuths_rad, elevations_rad
from rayflow.training.packs import Example

OPENING, TRIM = 1, 2  # values in a facade's layout picture
CAMERA_HEIGHT_M = 2.5
_PIXELS_PER_METRE = 10


@dataclass
class Terrace:
    """A row of houses as the camera sees it. Every field is (H, W, ...)."""

    covers: np.ndarray
    rgb: np.ndarray
    wall_colour: np.ndarray
    layout: np.ndarray
    range_m: np.ndarray


def _elevation_drawing(facades: list[Example], rng: np.random.Generator) -> np.ndarray:
    """Facades side by side on one base line, as (rgb, wall colour, layout, presence) channels."""
    houses = []
    for number in rng.integers(len(facades), size=rng.integers(2, 5)):
        rgb, layout = facades[number].layers["rgb"], facades[number].layers["layout"]
        house = np.ones((*layout.shape, 8), np.float32)
        house[..., :3] = rgb / np.float32(255)
        house[..., 3:6] = np.median(house[::4, ::4, :3][layout[::4, ::4] != OPENING], axis=0)
        house[..., 6] = (layout == OPENING).astype(np.float32) - (layout == TRIM)
        houses.append(house[:, :: rng.choice([-1, 1])])
    rows = max(len(house) for house in houses) + 1
    return np.hstack([np.pad(house, ((rows - len(house), 0), (0, 0), (0, 0))) for house in houses])


def random_terrace(
    facades: list[Example], rows: int, columns: int, rng: np.random.Generator
) -> Terrace:
    """A terrace in the first `columns` columns of a panorama with `rows` rows."""
    drawing = _elevation_drawing(facades, rng)
    distance_m = np.exp(rng.uniform(np.log(4), np.log(25)))
    # Drawn at twice the size and then halved, as a lens would average it.
    off_normal = azimuths_rad(4 * rows).numpy()[: 2 * columns]
    off_normal = off_normal - off_normal.mean() + rng.uniform(-0.9, 0.9)
    range_m = distance_m / np.maximum(np.cos(off_normal), 1e-3)
    up_m = CAMERA_HEIGHT_M + np.tan(elevations_rad(2 * rows).numpy())[:, None] * range_m
    column = (
        drawing.shape[1] * rng.uniform(0.2, 0.8) + range_m * np.sin(off_normal) * _PIXELS_PER_METRE
    )
    column = np.where(np.cos(off_normal) > 1e-3, column, -9)
    row = len(drawing) - up_m * _PIXELS_PER_METRE
    x, y = (np.clip(a, -9, 9999).astype(np.float32) for a in np.broadcast_arrays(column, row))
    halves = [
        cv2.resize(
            cv2.remap(np.ascontiguousarray(part), x, y, cv2.INTER_LINEAR),
            (columns, rows),
            interpolation=cv2.INTER_AREA,
        )
        for part in (drawing[..., :4], drawing[..., 4:])
    ]
    seen = np.concatenate(halves, axis=2)
    presence = seen[..., 7:]
    seen = seen / np.maximum(presence, 1e-3)
    ranges = np.broadcast_to(range_m[::2], (rows, columns))
    return Terrace(presence[..., 0] > 0.5, seen[..., :3], seen[..., 3:6], seen[..., 6], ranges)
