"""A piece of the surface as tensors, prepared once for all the cameras that stand on it."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rayflow.classes import BUILDING, GROUND, NO_DATA, SKY, TREE

SOLID_M = 0.5  # anything higher has walls
_ON_FLOOR = np.arange(256, dtype=np.uint8)
_ON_FLOOR[[BUILDING, TREE, NO_DATA]] = GROUND


def _suits_opencv(plane: Tensor) -> bool:
    """Its filters are several times as fast on a CPU, but have no gradients."""
    return plane.is_cpu and not plane.requires_grad


def _blurred(planes: Tensor) -> Tensor:
    """A binomial blur, about one pixel wide, of (H, W)."""
    if _suits_opencv(planes):
        blur = cv2.GaussianBlur(planes.numpy(), (5, 5), 0, borderType=cv2.BORDER_CONSTANT)
        return torch.from_numpy(blur)
    planes = F.pad(planes, (2, 2, 2, 2))
    for _ in range(4):
        planes = planes[..., 1:, :] + planes[..., :-1, :]
        planes = planes[..., 1:] + planes[..., :-1]
    return planes / 256


def _spread(values: Tensor, solid: Tensor) -> Tensor:
    """Lets solid pixels lend their non-negative values to their open neighbours."""
    if _suits_opencv(values):
        plane, mask = values.numpy(), solid.numpy().view(np.uint8)
        lent = cv2.dilate(cv2.copyTo(plane, mask), np.ones((3, 3)))
        return torch.from_numpy(cv2.copyTo(plane, mask, lent))
    padded = F.pad(values * solid, (1, 1, 1, 1))
    across = torch.maximum(torch.maximum(padded[:, :-2], padded[:, 1:-1]), padded[:, 2:])
    around = torch.maximum(torch.maximum(across[:-2], across[1:-1]), across[2:])
    return torch.where(solid, values, around)


def _floor_classes(classes: Tensor) -> Tensor:
    if _suits_opencv(classes):
        return torch.from_numpy(cv2.LUT(classes.numpy(), _ON_FLOOR))
    return torch.from_numpy(_ON_FLOOR).to(classes.device)[classes.long()]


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
        relief = torch.stack([_blurred(solid.to(height_m.dtype)), _spread(height_m, solid)])
        # A wall takes the class of what it holds up, not of the pixel at its foot.
        by_ending = [
            _floor_classes(classes),
            _spread(classes, solid),
            torch.full_like(classes, SKY),
        ]
        return cls(relief, torch.stack(by_ending), packed(rgb))


def packed(rgb: Tensor) -> Tensor:
    """(..., 3) bytes as one int32 each, so that one look-up fetches a colour."""
    if _suits_opencv(rgb):
        rgba = cv2.cvtColor(rgb.numpy().reshape(1, -1, 3), cv2.COLOR_RGB2RGBA)
        return torch.from_numpy(rgba).view(torch.int32).view(rgb.shape[:-1]) & 0xFFFFFF
    return F.pad(rgb, (0, 1)).view(torch.int32)[..., 0]
