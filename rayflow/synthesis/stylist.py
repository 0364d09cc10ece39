"""Gives each pixel of a projection the hints that the generator draws from."""

import math

import numpy as np
import torch
from torch import Tensor

from rayflow.classes import BUILDING, SIDEWALK, SKY
from rayflow.geometry.camera import METRES_PER_PIXEL, PANORAMA_ROWS, Cameras
from rayflow.geometry.march import RANGE_M, Projection, look_up
from rayflow.geometry.trace import interpolated
from rayflow.models.street import conditions
from rayflow.synthesis import patterns
from rayflow.synthesis.patterns import (
    DETAIL_LEVELS,
    FACADE_COLUMNS,
    FACADE_ROWS,
    GRAIN_SIDE,
    STOREY_ROWS,
)
from rayflow.synthesis.scene import Scene

# Ground, road, sidewalk, building, tree and sky.
_GRAIN_STRENGTH = (0.08, 0.03, 0.04, 0.04, 0.3, 0.0)
_GRAIN_PER_METRE = 16
_PERIOD_M = 768  # every pattern repeats within this, which keeps coordinates small
_STOREY_M = 3.1
_CORNICE_M = 0.45


class Stylist:
    """Holds one seed's patterns."""

    def __init__(self, seed: int, device: torch.device) -> None:
        rng = np.random.default_rng([seed, 0])
        self.layouts = patterns.facade_layouts(rng).to(device)
        self.grain = patterns.surface_grain(rng).to(device)
        self.clouds = patterns.sky_grain(rng, PANORAMA_ROWS).to(device)
        self.strength = torch.tensor(_GRAIN_STRENGTH, device=device)
        self.fine_noise = torch.from_numpy(rng.normal(0, 0.08, self.clouds.shape)).to(self.clouds)
        # By whole metres of range: the level of detail at which a texel is about a pixel wide.
        levels = np.clip(np.log2(np.arange(1, RANGE_M + 2) / 7), 0, DETAIL_LEVELS - 1)
        self.levels = torch.from_numpy(levels).int().to(device)

    def conditions(self, scene: Scene, cameras: Cameras, seen: Projection) -> Tensor:
        classes = seen.classes.int()
        window = scene.surface.window
        x_m = seen.x_m + window.left * METRES_PER_PIXEL % _PERIOD_M
        y_m = seen.y_m + window.top * METRES_PER_PIXEL % _PERIOD_M
        z_m = torch.addcmul(cameras.z_m[:, None, None], seen.range_m, seen.elevations_rad.tan())
        flat = (SIDEWALK + 1 - classes).clamp_(0, 1).float()
        walls = look_up(scene.walls, seen.cell)
        along_m = torch.lerp(x_m, y_m, (walls & 1).float())
        level = look_up(self.levels, seen.range_m.clamp(max=RANGE_M).int())

        across = (torch.lerp(along_m, x_m, flat) * _GRAIN_PER_METRE).int() & GRAIN_SIDE - 1
        up = (torch.lerp(z_m, y_m, flat) * _GRAIN_PER_METRE).int() & GRAIN_SIDE - 1
        grain = look_up(self.grain, across.add_(up.add_(level, alpha=GRAIN_SIDE), alpha=GRAIN_SIDE))
        grain = grain.mul_(look_up(self.strength, classes)).add_(self.fine_noise)
        grain = grain.addcmul_(self._clouds(cameras), (classes - (SKY - 1)).clamp_(min=0))

        roof_m = look_up(scene.terrain.relief[1], seen.cell)
        layout = self._layout(walls >> 1, level, along_m, z_m, roof_m) * (seen.classes == BUILDING)

        colour = seen.colour.permute(0, 3, 1, 2).contiguous() / 255
        below = np.s_[..., PANORAMA_ROWS // 2 :, :]
        floor = interpolated(scene.floor, seen.x_m[below], seen.y_m[below], "border")
        colour[below].lerp_(floor, flat[:, None][below])
        return conditions(seen.classes, colour, seen.range_m, layout, grain)

    def _clouds(self, cameras: Cameras) -> Tensor:
        """The sky turned to each camera's heading."""
        columns = self.clouds.shape[1]
        turns = (cameras.heading_rad * (columns / (2 * math.pi))).round().tolist()
        return torch.stack([self.clouds.roll(-int(turn), 1) for turn in turns])

    def _layout(
        self, code: Tensor, level: Tensor, along_m: Tensor, z_m: Tensor, roof_m: Tensor
    ) -> Tensor:
        """Whole storeys from the ground to a cornice under the roof."""
        storeys = (roof_m * (1 / _STOREY_M)).round_().clamp_(min=1)
        row = (
            (z_m * storeys * STOREY_ROWS / (roof_m - _CORNICE_M).clamp_(min=2.6))
            .int()
            .clamp_(min=0)
        )
        # Above the ground floor, the pattern's top two storeys repeat.
        row = torch.minimum(row, (row & FACADE_ROWS // 2 - 1) + FACADE_ROWS // 2)
        column = (along_m * 12).int().add_(code, alpha=37) & FACADE_COLUMNS - 1
        sheet = level.add(code & patterns.STYLES - 1, alpha=DETAIL_LEVELS)
        layout = look_up(
            self.layouts, column.add_(row.add_(sheet, alpha=FACADE_ROWS), alpha=FACADE_COLUMNS)
        )
        cornice = ((z_m - roof_m + _CORNICE_M) * 8).clamp_(0, 1)
        return layout.lerp_(layout.new_full((), -1), cornice)
