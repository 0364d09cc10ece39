"""The inverse geo-transformation: from a panorama's pixels back onto the map."""

import torch
from torch import Tensor

from rayflow.geometry.scale import METRES_PER_PIXEL


def splat(values: Tensor, x_m: Tensor, y_m: Tensor, weight: Tensor, size: int) -> Tensor:
    """Sums `values` (B, C, H, W) onto a square map, at the places (B, H, W) that they show.

    Returns (B, C + 1, size, size): the weighted sums and, last, the sum of the weights.
    """
    column, row = (x_m / METRES_PER_PIXEL).floor().long(), (y_m / METRES_PER_PIXEL).floor().long()
    inside = (column >= 0) & (column < size) & (row >= 0) & (row < size)
    weight = (weight * inside)[:, None]
    weighted = torch.cat([values * weight, weight], dim=1).flatten(2)
    cell = ((row * size + column) * inside).flatten(1)[:, None].expand_as(weighted)
    sums = weighted.new_zeros(*weighted.shape[:2], size * size).scatter_add(2, cell, weighted)
    return sums.unflatten(2, (size, size))
