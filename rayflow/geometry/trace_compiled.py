"""`trace` as a compiled loop, for CPUs when no gradient is wanted. A test holds the two equal."""

import math

import numpy as np
import torch
from torch import Tensor

from rayflow.compiled import compiled
from rayflow.geometry.camera import Cameras
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.trace import IN_SKY, ON_FLOOR, ON_SOLID, WALL_THICKNESS_M

_COVER, _TOP = 0, 1


@compiled
def _trace_panorama(
    highest_m: float,
    relief: np.ndarray,
    ranges_m: np.ndarray,
    slopes: np.ndarray,
    camera: np.ndarray,
    steps: np.ndarray,
    range_m: np.ndarray,
    ending: np.ndarray,
    skyline: np.ndarray,
) -> None:
    x_m, y_m, z_m, clearance_m = camera
    _, rows, columns = relief.shape

    # Closures are inlined, whereas passing an array to a function counts a reference to it.
    def pixel(layer: int, row: int, column: int) -> float:
        y, x = np.uint64(row), np.uint64(column)  # a negative one becomes huge
        return relief[layer, y, x] if y < np.uint64(rows) and x < np.uint64(columns) else 0.0

    def bilinear(layer: int, x: float, y: float) -> float:
        left, top = math.floor(x), math.floor(y)
        across, down = x - left, y - top
        upper, lower = pixel(layer, top, left), pixel(layer, top + 1, left)
        above = upper + across * (pixel(layer, top, left + 1) - upper)
        return above + down * (lower + across * (pixel(layer, top + 1, left + 1) - lower) - above)

    for row, slope in enumerate(slopes):
        range_m[row] = z_m / -slope if slope < 0 else 0
        ending[row] = ON_FLOOR if slope < 0 else IN_SKY
    x0, y0 = x_m / METRES_PER_PIXEL - 0.5, y_m / METRES_PER_PIXEL - 0.5
    for column, (step_x, step_y) in enumerate(steps / METRES_PER_PIXEL):
        row = len(slopes) - 1  # the lowest pixel that is still unresolved
        horizon = -z_m / ranges_m[-1]
        last_solid, last_end_m, last_height_m = -2, 0.0, 0.0
        for sample in range(np.searchsorted(ranges_m, clearance_m), len(ranges_m)):
            end_m = float(ranges_m[sample])
            if horizon > 0 and horizon * (end_m - 1) > highest_m - z_m:  # nothing farther shows
                break
            x, y = x0 + step_x * end_m, y0 + step_y * end_m
            # Most samples are far from any wall, which the nearest pixel is enough to tell.
            nearest = 0.5
            if 0 <= x < columns - 1 and 0 <= y < rows - 1:
                nearest = relief[_COVER, np.uint32(y + 0.5), np.uint32(x + 0.5)]
            if nearest < 0.1 or (nearest < 0.9 and bilinear(_COVER, x, y) <= 0.5):
                continue
            start_m, height_m = last_end_m, bilinear(_TOP, x, y)
            if sample == 0:
                last_height_m = height_m
            elif last_solid != sample - 1:
                before_m, cover, last_cover = ranges_m[sample - 1], bilinear(_COVER, x, y), 0.0
                if before_m >= clearance_m:
                    last_cover = bilinear(_COVER, x0 + step_x * before_m, y0 + step_y * before_m)
                end_m -= (cover - 0.5) / (cover - last_cover) * (end_m - before_m)
                start_m, last_height_m = end_m - WALL_THICKNESS_M, 0.0
            if height_m - z_m > horizon * end_m:
                horizon = (height_m - z_m) / end_m
            while row >= 0 and slopes[row] * end_m <= height_m - z_m:
                slope = slopes[row]
                if slope * start_m > -z_m:  # or it has met the floor already
                    gradient = (height_m - last_height_m) / max(end_m - start_m, 1e-3)
                    offset_m = last_height_m - z_m - gradient * start_m
                    to_solid_m = max(offset_m / min(slope - gradient, -1e-6), 0.01)
                    if slope > 0 or to_solid_m < z_m / -slope - 0.01:
                        range_m[row, column], ending[row, column] = to_solid_m, ON_SOLID
                row -= 1
            last_solid, last_end_m, last_height_m = sample, end_m, height_m
        skyline[column] = horizon


def trace_compiled(
    relief: Tensor,
    cameras: Cameras,
    step_x: Tensor,
    step_y: Tensor,
    ranges_m: Tensor,
    slopes: Tensor,
    highest_m: float,
) -> tuple[Tensor, Tensor, Tensor]:
    range_m = relief.new_empty(len(step_x), len(slopes), step_x.shape[1])
    ending, skyline = torch.empty_like(range_m, dtype=torch.uint8), torch.empty_like(step_x)
    poses = torch.stack([cameras.x_m, cameras.y_m, cameras.z_m, cameras.clearance_m], dim=1)
    steps = torch.stack([step_x, step_y], dim=2)
    shared = [tensor.detach().numpy() for tensor in (relief, ranges_m, slopes)]
    for own in zip(*(t.numpy() for t in (poses, steps, range_m, ending, skyline)), strict=True):
        _trace_panorama(highest_m, *shared, *own)
    return range_m, ending, skyline
