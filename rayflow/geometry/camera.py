"""Camera conventions.

A map's frame has x along its columns (grid east) and y along its rows (grid south), in metres
from its top-left corner. Bearings run clockwise from grid north. A panorama is equirectangular,
with the camera's heading in its centre and the horizon on its middle row.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Cameras:
    """A batch of cameras in a map's frame. Every field has shape (B,)."""

    x_m: Tensor
    y_m: Tensor
    z_m: Tensor
    heading_rad: Tensor
    clearance_m: Tensor  # obstacles nearer than this give way


def azimuths_rad(columns: int, device: torch.device | None = None) -> Tensor:
    """The angle of each column's centre to the right of the heading."""
    return ((torch.arange(columns, device=device) + 0.5) / columns - 0.5) * (2 * math.pi)


def elevations_rad(rows: int, device: torch.device | None = None) -> Tensor:
    """The angle of each row's centre above the horizon, top row first."""
    return (0.5 - (torch.arange(rows, device=device) + 0.5) / rows) * math.pi


def directions(heading_rad: Tensor, columns: int) -> tuple[Tensor, Tensor]:
    """The unit step in x and in y along each column's bearing, both (B, columns)."""
    bearing = heading_rad[:, None] + azimuths_rad(columns, heading_rad.device)
    return bearing.sin(), -bearing.cos()
