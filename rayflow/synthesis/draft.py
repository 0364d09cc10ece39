"""The draft: a projection coloured with textures that are fixed to the world.

The generator finishes it. Because a texel belongs to a place and not to a pixel, a building has
the same colour and the same windows from every viewpoint.
"""

import math

import torch
from torch import Tensor

from rayflow.classes import SIDEWALK, TREE
from rayflow.geometry.camera import Cameras
from rayflow.geometry.march import Projection, look_up
from rayflow.geometry.trace import IN_SKY, interpolated
from rayflow.synthesis import atlas
from rayflow.synthesis.atlas import NEUTRAL, level_of, texel_index
from rayflow.synthesis.buildings import STOREY_M
from rayflow.synthesis.crowns import IN_CROWN
from rayflow.synthesis.facades import ROWS, STOREY_ROWS, TEXELS_PER_METRE
from rayflow.synthesis.floor import gains
from rayflow.synthesis.scene import Scene

_NEUTRAL_TINT = NEUTRAL * 0x010101


def _planes(colours: Tensor) -> Tensor:
    """Packed colours (B, H, W) as floats (B, 3, H, W)."""
    shifts = torch.arange(0, 24, 8, dtype=torch.int32, device=colours.device)[:, None, None]
    return (colours[:, None] >> shifts).bitwise_and_(255).float()


def _put(values: Tensor, where: Tensor, others: Tensor | int) -> Tensor:
    """`torch.where` in place for int32, with a mask of 0 and 1. Several times as fast on a CPU."""
    return values.addcmul_(others - values, where)


def _is(numbers: Tensor, number: int) -> Tensor:
    return (numbers - number).abs_().neg_().add_(1).clamp_(min=0)


class Drafter:
    """Holds one seed's textures, for panoramas of `rows` rows."""

    def __init__(self, seed: int, rows: int, device: torch.device) -> None:
        self.atlas = atlas.atlas(seed, rows, device)
        self.gains = torch.from_numpy(gains()).to(device)
        self.pixel_rad = math.pi / rows

    @torch.no_grad()
    def __call__(
        self, scene: Scene, cameras: Cameras, seen: Projection, leaf_light: Tensor | None
    ) -> Tensor:
        """(B, 3, H, W) in [0, 1]."""
        x_m, y_m = seen.x_m + scene.origin_m[0], seen.y_m + scene.origin_m[1]
        ending, classes = seen.ending.int(), seen.classes.int()
        index, overhead = self._walls(scene, cameras, seen, x_m, y_m)
        if leaf_light is not None:
            in_crown = (ending - (IN_CROWN - 1)).clamp_(min=0)
            shade = (leaf_light * 127).add_(128).clamp_(0, 255).int().add_(atlas.LEAVES_START)
            # Trunks take one flat shade.
            shade = _put(shade, 1 - in_crown, atlas.LEAVES_START + 150)
            _put(index, _is(classes, TREE), shade)
            overhead.bitwise_or_(in_crown)
        tint = look_up(scene.tints, seen.cell.add(overhead, alpha=scene.walls.numel()))

        rows = seen.classes.shape[1]
        above, below = (
            (..., slice(rows // 2), slice(None)),
            (..., slice(rows // 2, None), slice(None)),
        )
        sky = _is(ending[above], IN_SKY)
        _put(index[above], sky, self._sky(cameras, rows))
        _put(tint[above], sky, _NEUTRAL_TINT)
        flat = (SIDEWALK + 1 - classes[below]).clamp_(0, 1)
        floor_index, floor_tint = self._floor(scene, seen, x_m[below], y_m[below])
        _put(index[below], flat, floor_index)
        tint = _planes(tint)
        tint[below].lerp_(floor_tint, flat[:, None].float())
        return _planes(look_up(self.atlas, index)).mul_(tint).mul_(1 / (255 * NEUTRAL))

    def _walls(
        self, scene: Scene, cameras: Cameras, seen: Projection, x_m: Tensor, y_m: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each pixel's texel if it shows a building, and whether that is the roof."""
        slopes = seen.elevations_rad.tan()
        z_m = torch.addcmul(cameras.z_m[:, None, None], seen.range_m, slopes)
        walls, eaves_m = look_up(scene.walls, seen.cell), look_up(scene.eaves_m, seen.cell)
        u = torch.lerp(x_m, y_m, (walls & 1).float()).mul_(TEXELS_PER_METRE)
        level_u = level_of(u.roll(1, 2).sub_(u).abs_().mul_(1.5))
        spread = (1 + slopes * slopes) * (1.5 * TEXELS_PER_METRE * self.pixel_rad)
        level_v = level_of(seen.range_m * spread)
        # Storeys stretch a little, so that a whole number of them reaches the eaves.
        up = z_m.div_(eaves_m.clamp_(2, 1e3))
        v = eaves_m.mul_(1 / STOREY_M).round_().mul_(up).mul_(STOREY_ROWS).int()
        # Above the ground floor, the sheet's top two storeys repeat.
        v = torch.minimum(v, (v & ROWS // 2 - 1).add_(ROWS // 2))
        roof = up.int().clamp_(0, 1)
        sheet = _put(walls >> 1, roof, atlas.ROOFING)
        return texel_index(sheet, u.int(), v, level_u, level_v), roof

    def _floor(
        self, scene: Scene, seen: Projection, x_m: Tensor, y_m: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The texel and the tint of each pixel below the horizon, if it shows the ground."""
        half = x_m.shape[1]
        # The maps are smooth along a row, so every other column is sampled and the rest filled in.
        sparse = interpolated(
            scene.floor, seen.x_m[:, half:, ::2], seen.y_m[:, half:, ::2], "border"
        )
        maps = torch.stack([sparse, sparse.roll(-1, 3).lerp_(sparse, 0.5)], dim=4).flatten(3)
        road, lawn = maps[:, 3].int(), maps[:, 4].int()
        gain = look_up(self.gains, lawn.add(road, alpha=256))
        sheet = _put((lawn >> 7).add_(atlas.PAVING), road >> 7, atlas.ASPHALT)
        scale = atlas.FLOOR_TEXELS_PER_METRE
        level = level_of(seen.range_m[:, half:] * (3 * scale * self.pixel_rad))
        index = texel_index(sheet, (x_m * scale).int(), (y_m * scale).int(), level, level)
        return index, maps[:, :3].mul_(gain[:, None])

    def _sky(self, cameras: Cameras, rows: int) -> Tensor:
        """The texels (B, rows / 2, W) of the sky, turned to each camera's heading."""
        steps = torch.arange(2 * rows, dtype=torch.int32, device=self.atlas.device)
        turns = (cameras.heading_rad / self.pixel_rad).round().int()
        columns = (steps + turns[:, None, None]) % (2 * rows)
        return columns + (steps[: rows // 2, None] * (2 * rows) + atlas.SKY_START)
