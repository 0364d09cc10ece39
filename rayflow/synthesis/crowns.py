"""Tree crowns: a second layer over the terrain, ragged at the edges and open underneath."""

from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rayflow.geometry.camera import Cameras, elevations_rad
from rayflow.geometry.march import Rays, cast, ends_of, look_up
from rayflow.geometry.terrain import Terrain
from rayflow.geometry.trace import ON_SOLID
from rayflow.geometry.window import Window
from rayflow.surface.compose import scrambled
from rayflow.synthesis.noise import noise

IN_CROWN = 3  # a fourth way for a ray to end
TRUNK_M = 3.2
_SIDE, _VOXELS_PER_METRE = 128, 10
_UNDERSIDE_M = 1.9
_OPEN_UNTIL_M = 70  # farther trees reach the ground, as a wood's edge seems to
_FRINGE_M = 0.75


@cache
def _foliage(device: torch.device) -> Tensor:
    """A repeating cube of how near each voxel is to a lit clump of leaves, about -1 to 1.

    It shapes the outline, which belongs to the geometry, so no seed changes it.
    """
    rng = np.random.default_rng(0)
    clumps, leaves = (noise(rng, (_SIDE,) * 3, *band) for band in ((7, 26, 1.6), (1.5, 6, 0.8)))
    lit_from_above = clumps - np.roll(clumps, -3, axis=0)
    field = 0.2 * clumps + 0.24 * lit_from_above + 0.27 * leaves
    return torch.from_numpy(field.clip(-1, 1)).to(device)


def trunks(crown_m: np.ndarray, window: Window) -> np.ndarray:
    """A mask of single pixels, one under each crown's top."""
    rows, columns = np.nonzero(crown_m > TRUNK_M + 1)
    rank = np.zeros_like(crown_m)
    rank[rows, columns] = crown_m[rows, columns] + scrambled(
        rows + window.top, columns + window.left
    ) * np.float32(0.003)
    return (rank > 0) & (rank == cv2.dilate(rank, np.ones((15, 15))))


def with_crowns(
    rays: Rays, crowns: Terrain, cameras: Cameras, origin_m: tuple[float, float]
) -> tuple[Rays, Tensor]:
    """Stops the rays that meet leaves. Also returns how well lit the leaves are, about -1 to 1."""
    rows = rays.range_m.shape[1]
    leafy = cast(crowns, cameras, rows)
    range_m = leafy.range_m.detach()
    slopes = elevations_rad(rows, range_m.device).tan()[:, None]
    x_m, y_m = ends_of(cameras, range_m)
    z_m = torch.addcmul(cameras.z_m[:, None, None], range_m, slopes)
    x, y, z = (
        place_m.mul_(_VOXELS_PER_METRE).int().bitwise_and_(_SIDE - 1)
        for place_m in (x_m.add_(origin_m[0]), y_m.add_(origin_m[1]), z_m.clone())
    )
    foliage = look_up(_foliage(range_m.device), x.add_(y.add_(z, alpha=_SIDE), alpha=_SIDE))

    # Drawing the skyline in from the sides frays a crown's flanks as well as its top.
    reach = rows // 64
    wrapped = F.pad(leafy.skyline.detach()[:, None], (2 * reach, 2 * reach), mode="circular")
    inner = F.avg_pool1d(-F.max_pool1d(-wrapped, 2 * reach + 1, 1), 2 * reach + 1, 1)
    below_top_m = (inner + leafy.skyline.detach()[:, None]).mul_(0.5).sub(slopes).mul_(range_m)
    above_underside_m = z_m.sub_(_UNDERSIDE_M - _FRINGE_M).add_(
        range_m, alpha=_UNDERSIDE_M / _OPEN_UNTIL_M
    )
    inside_m = torch.minimum(below_top_m, above_underside_m).add_(foliage, alpha=1.3)
    nearer = (range_m < rays.range_m) | (rays.range_m == 0)
    stopped = (inside_m > _FRINGE_M) & nearer & (leafy.ending == ON_SOLID)
    # Far away a pixel spans many leaves, whose lights and darks cancel.
    foliage.mul_(range_m.mul(-1 / 110).add_(1).clamp_(min=0.4))
    light = foliage.add_(above_underside_m.mul_(0.14).clamp_(max=0.65)).sub_(0.55)
    return Rays(
        torch.where(stopped, leafy.range_m, rays.range_m),
        torch.maximum(rays.ending, stopped.view(torch.uint8) * IN_CROWN),
        torch.maximum(rays.skyline, leafy.skyline),
    ), light
