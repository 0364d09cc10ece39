"""`trace` as a compiled loop, for CPUs when no gradient is wanted. A test holds the two equal."""

import numba
import numpy as np
import torch
from torch import Tensor

from rayflow.geometry.camera import Cameras
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.trace import IN_SKY, ON_FLOOR, ON_SOLID, WALL_THICKNESS_M

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=True)


@_compiled
def _bilinear(plane: np.ndarray, x: float, y: float) -> float:
    """`plane` at a place in pixels, and 0 beyond its edge."""
    rows, columns = plane.shape
    if not (-1 < x < columns and -1 < y < rows):
        return 0.0
    left, top = int(x + 1) - 1, int(y + 1) - 1
    across, down = x - left, y - top
    if 0 <= left < columns - 1 and 0 <= top < rows - 1:
        upper, lower, column = plane[np.uint32(top)], plane[np.uint32(top + 1)], np.uint32(left)
        above = upper[column] + across * (upper[column + 1] - upper[column])
        return above + down * (lower[column] + across * (lower[column + 1] - lower[column]) - above)
    total = 0.0
    for row in range(max(top, 0), min(top + 2, rows)):
        for edge in range(max(left, 0), min(left + 2, columns)):
            total += plane[row, edge] * (1 - abs(y - row)) * (1 - abs(x - edge))
    return total


@_compiled
def _trace_panorama(
    highest_m: float,
    relief: np.ndarray,
    camera: np.ndarray,
    steps: np.ndarray,
    ranges_m: np.ndarray,
    slopes: np.ndarray,
    range_m: np.ndarray,
    ending: np.ndarray,
    skyline: np.ndarray,
) -> None:
    x_m, y_m, z_m, clearance_m = camera
    covers, tops_m = relief[0], relief[1]
    for row, slope in enumerate(slopes):
        range_m[row] = z_m / -slope if slope < 0 else 0
        ending[row] = ON_FLOOR if slope < 0 else IN_SKY
    rows, columns = covers.shape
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
                nearest = covers[np.uint32(y + 0.5), np.uint32(x + 0.5)]
            if nearest < 0.1 or (nearest < 0.9 and _bilinear(covers, x, y) <= 0.5):
                continue
            start_m, height_m = last_end_m, _bilinear(tops_m, x, y)
            if sample == 0:
                last_height_m = height_m
            elif last_solid != sample - 1:
                before_m, cover, last_cover = ranges_m[sample - 1], _bilinear(covers, x, y), 0.0
                if before_m >= clearance_m:
                    last_cover = _bilinear(covers, x0 + step_x * before_m, y0 + step_y * before_m)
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
    for n in range(len(poses)):
        arguments = relief, poses[n], steps[n], ranges_m, slopes, range_m[n], ending[n], skyline[n]
        _trace_panorama(highest_m, *(tensor.detach().numpy() for tensor in arguments))
    return range_m, ending, skyline
