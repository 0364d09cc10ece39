"""The horizon march: how far each pixel's ray travels over a height map.

A height map has no overhangs, so each panorama column is a one-dimensional problem: sample the
heights along its bearing and keep the running maximum of their slopes as seen from the camera.
A pixel shows the first sample at which that horizon rises to the pixel's own slope.

This is the tensor form, which has gradients and runs on any device.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from rayflow.geometry.camera import Cameras
from rayflow.geometry.scale import METRES_PER_PIXEL

ON_FLOOR, ON_SOLID, IN_SKY = 0, 1, 2  # where a ray ends
WALL_THICKNESS_M = 0.02  # a wall is a very steep ramp, so one formula meets walls and roofs


def interpolated(planes: Tensor, x_m: Tensor, y_m: Tensor, padding: str) -> Tensor:
    """Map layers (C, h, w) at places (B, H, W), as (B, C, H, W)."""
    rows, columns = planes.shape[1:]
    x = x_m * (2 / (columns * METRES_PER_PIXEL)) - 1
    y = y_m * (2 / (rows * METRES_PER_PIXEL)) - 1
    grid = torch.stack([x, y], dim=-1)
    return F.grid_sample(planes.expand(len(grid), -1, -1, -1), grid, "bilinear", padding, False)


def _previous(values: Tensor) -> Tensor:
    """The first sample precedes itself: a camera on a deck has no wall at its feet."""
    return torch.cat([values[..., :1], values[..., :-1]], dim=-1)


def _first_hits(horizon_rad: Tensor, rows: int) -> Tensor:
    """For each pixel (B, H, W), the first sample whose horizon (B, W, S) reaches it, or S.

    That is the number of samples whose horizon is below the pixel. Counting takes one pass,
    where a binary search for each pixel takes eight.
    """
    first_row = (horizon_rad * (-rows / math.pi) + (rows - 1) / 2).ceil().long()
    counts = first_row.new_zeros(*first_row.shape[:2], rows + 1)
    counts.scatter_add_(2, first_row, torch.ones_like(first_row))
    return (first_row.shape[2] - counts[..., :rows].cumsum(dim=2)).transpose(1, 2).contiguous()


def trace(
    relief: Tensor,
    cameras: Cameras,
    step_x: Tensor,
    step_y: Tensor,
    ranges_m: Tensor,
    slopes: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's range (B, H, W), where its ray ends (B, H, W), and the skyline's slope (B, W).

    `step_x` and `step_y` (B, W) are the columns' directions, `ranges_m` (S,) the samples along
    them, and `slopes` (H,) the rows' rise per metre.
    """
    x_m = cameras.x_m[:, None, None] + step_x[..., None] * ranges_m
    y_m = cameras.y_m[:, None, None] + step_y[..., None] * ranges_m
    z_m = cameras.z_m[:, None, None]
    cover, top_m = interpolated(relief, x_m, y_m, "zeros").unbind(dim=1)
    cover = cover.detach() * (ranges_m >= cameras.clearance_m[:, None, None])
    solid = cover > 0.5
    wall = solid & ~_previous(solid)
    past_wall = (cover - 0.5) / (cover - _previous(cover)).clamp(min=1e-6)
    end_m = ranges_m - wall * past_wall * (ranges_m - _previous(ranges_m))
    start_m = torch.where(wall, end_m - WALL_THICKNESS_M, _previous(end_m))
    height_m = top_m * solid
    horizon = ((height_m - z_m) / end_m).cummax(dim=2).values
    hit = _first_hits(horizon.detach().atan(), len(slopes))

    # Each segment lies on the line: height above the camera = gradient * range + offset.
    gradient = (height_m - _previous(height_m)) / (end_m - start_m).clamp(min=1e-3)
    offset_m = _previous(height_m) - z_m - gradient * start_m
    index = hit.clamp(max=len(ranges_m) - 1)
    gradient, offset_m = (line.transpose(1, 2).gather(1, index) for line in (gradient, offset_m))
    slopes = slopes[:, None]
    to_solid_m = (offset_m / (slopes - gradient).clamp(max=-1e-6)).clamp(min=0.01)
    to_solid_m = to_solid_m.masked_fill(hit == len(ranges_m), math.inf)
    to_floor_m = (z_m / -slopes).masked_fill(slopes > 0, math.inf)
    range_m = torch.minimum(to_solid_m, to_floor_m)
    sky = range_m == math.inf
    ending = torch.where(to_solid_m < to_floor_m - 0.01, ON_SOLID, ON_FLOOR).masked_fill(
        sky, IN_SKY
    )
    return range_m.masked_fill(sky, 0), ending.to(torch.uint8), horizon[..., -1]
