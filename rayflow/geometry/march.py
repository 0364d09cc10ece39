"""The geo-transformation: from a surface and cameras to depth, class and colour panoramas."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rayflow.geometry.camera import Cameras, directions, elevations_rad
from rayflow.geometry.scale import METRES_PER_PIXEL, PANORAMA_ROWS, RANGE_M
from rayflow.geometry.terrain import Terrain
from rayflow.geometry.trace import trace

_FINE_RANGE_M = 48.0  # samples are one pixel apart up to here, and two beyond
_SKYLINE_SOFTNESS_RAD = 0.01


class Rays(NamedTuple):
    range_m: Tensor  # (B, H, W): the horizontal distance; 0 in the sky
    ending: Tensor  # (B, H, W): ON_FLOOR, ON_SOLID or IN_SKY
    skyline: Tensor  # (B, W): its rise per metre


@dataclass(frozen=True)
class Projection:
    """What each pixel of a batch of panoramas shows. Fields are (B, H, W) unless noted."""

    terrain: Terrain
    ending: Tensor
    range_m: Tensor
    x_m: Tensor
    y_m: Tensor
    cell: Tensor  # the flat index of the map pixel that was hit
    classes: Tensor
    skyline_rad: Tensor  # (B, W)

    @cached_property
    def colour(self) -> Tensor:
        """(B, H, W, 3) bytes; meaningless in the sky."""
        return self.colours_of(slice(None))

    def colours_of(self, rows: slice) -> Tensor:
        packed = look_up(self.terrain.colour, self.cell[:, rows])
        return packed[..., None].view(torch.uint8)[..., :3]

    @property
    def elevations_rad(self) -> Tensor:
        """(H, 1)."""
        return elevations_rad(self.classes.shape[1], self.classes.device)[:, None]

    @property
    def depth_m(self) -> Tensor:
        """The distance along the ray; 0 in the sky."""
        return self.range_m * (1 / self.elevations_rad.cos())

    @property
    def sky_share(self) -> Tensor:
        """A soft sky mask, through which a loss on the skyline reaches the heights."""
        return ((self.elevations_rad - self.skyline_rad[:, None]) / _SKYLINE_SOFTNESS_RAD).sigmoid()


def march(
    terrain: Terrain, cameras: Cameras, rows: int = PANORAMA_ROWS, farthest_m: float = RANGE_M
) -> Projection:
    """Projects `terrain` into panoramas of `rows` by `2 * rows` pixels.

    Ranges and the skyline are differentiable with respect to the heights. Past `farthest_m` and
    past the map's edge, flat ground runs to the horizon.
    """
    return project(terrain, cameras, cast(terrain, cameras, rows, farthest_m), farthest_m)


def cast(terrain: Terrain, cameras: Cameras, rows: int, farthest_m: float = RANGE_M) -> Rays:
    """How far each pixel's ray travels."""
    relief = terrain.relief
    fine = torch.arange(0, _FINE_RANGE_M, METRES_PER_PIXEL)
    coarse = torch.arange(_FINE_RANGE_M, farthest_m + 1, 2 * METRES_PER_PIXEL)
    ranges_m = torch.cat([fine, coarse]).to(relief) + 0.05
    slopes = elevations_rad(rows).tan().to(relief)
    rays = relief, cameras, *directions(cameras.heading_rad, 2 * rows), ranges_m, slopes
    if relief.is_cpu and not relief.requires_grad:
        # Imported here so that a GPU host needs no numba.
        from rayflow.geometry.trace_compiled import trace_compiled

        return Rays(*trace_compiled(*rays, terrain.highest_m))
    return Rays(*trace(*rays))


def ends_of(cameras: Cameras, range_m: Tensor) -> tuple[Tensor, Tensor]:
    """The x and y at which rays of `range_m` (B, H, W) end."""
    step_x, step_y = directions(cameras.heading_rad, range_m.shape[2])
    return (
        torch.addcmul(cameras.x_m[:, None, None], range_m, step_x[:, None]),
        torch.addcmul(cameras.y_m[:, None, None], range_m, step_y[:, None]),
    )


def project(
    terrain: Terrain, cameras: Cameras, rays: Rays, farthest_m: float = RANGE_M
) -> Projection:
    """What is there where the rays end."""
    x_m, y_m = ends_of(cameras, rays.range_m.clamp(max=farthest_m))
    map_rows, map_columns = terrain.relief.shape[1:]
    row = (y_m.detach() * (1 / METRES_PER_PIXEL)).clamp_(0, map_rows - 1).int()
    column = (x_m.detach() * (1 / METRES_PER_PIXEL)).clamp_(0, map_columns - 1).int()
    cell = column.add_(row, alpha=map_columns)
    classes = look_up(terrain.classes, cell.add(rays.ending, alpha=map_rows * map_columns))
    return Projection(
        terrain, rays.ending, rays.range_m, x_m, y_m, cell, classes, rays.skyline.atan()
    )


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """The elements of the flattened `table` at `index`, in the shape of `index`."""
    return table.flatten().index_select(0, index.flatten()).view(index.shape)
