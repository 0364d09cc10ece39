"""A piece of the surface as tensors, prepared once for all the cameras that stand on it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from rayflow.classes import BUILDING, NO_DATA, SKY, TREE

SOLID_M = 0.5  # anything higher has walls


def _blurred(planes: Tensor) -> Tensor:
    """A binomial blur, about one pixel wide, of (..., H, W)."""
    planes = F.pad(planes, (2, 2, 2, 2))
    for _ in range(4):
        planes = planes[..., 1:, :] + planes[..., :-1, :]
        planes = planes[..., 1:] + planes[..., :-1]
    return planes / 256


def spread(values: Tensor, solid: Tensor) -> Tensor:
    """Lets solid pixels lend their non-negative values to their open neighbours."""
    padded = F.pad(values * solid, (1, 1, 1, 1))
    across = torch.maximum(torch.maximum(padded[:, :-2], padded[:, 1:-1]), padded[:, 2:])
    around = torch.maximum(torch.maximum(across[:-2], across[1:-1]), across[2:])
    return torch.where(solid, values, around)


@dataclass(frozen=True)
class Terrain:
    """Walls follow the 0.5 contour of `cover`, which is smooth where the pixels form stairs."""

    relief: Tensor  # (2, H, W): cover, then the height that a solid there would have
    classes: Tensor  # (3, H, W): the class of a ray that ends on the floor, on a solid, or nowhere
    colour: Tensor  # (H, W): red, green and blue bytes packed into an int32

    @cached_property
    def highest_m(self) -> float:
        return float(self.relief[1].max())

    @classmethod
    def of(cls, height_m: Tensor, classes: Tensor, rgb: Tensor) -> "Terrain":
        """From heights (H, W), and class numbers (H, W) and colours (H, W, 3) as bytes."""
        solid = height_m > SOLID_M
        relief = torch.stack([_blurred(solid.to(height_m.dtype)), spread(height_m, solid)])
        no_floor = (classes == BUILDING) | (classes == TREE) | (classes == NO_DATA)
        # A wall takes the class of what it holds up, not of the pixel at its foot.
        by_ending = [classes * ~no_floor, spread(classes, solid), torch.full_like(classes, SKY)]
        return cls(relief, torch.stack(by_ending), packed(rgb))


def packed(rgb: Tensor) -> Tensor:
    """(..., 3) bytes as one int32 each, so that one look-up fetches a colour."""
    return F.pad(rgb, (0, 1)).view(torch.int32)[..., 0]
