"""Random changes that make a picture look as if another sensor had taken it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def as_photo(rgb: np.ndarray) -> Tensor:
    """(H, W, 3) bytes to (3, H, W) in [0, 1]."""
    return torch.from_numpy(np.ascontiguousarray(rgb)).permute(2, 0, 1) / 255


def recoloured(rgb: Tensor, rng: np.random.Generator, strength: float) -> Tensor:
    """Changes the exposure, white balance, saturation, contrast and gamma of (3, H, W)."""

    def factor(spread: float) -> float:
        return float(np.exp(rng.normal(0, spread * strength)))

    grey = rgb.mean(dim=0, keepdim=True)
    rgb = grey + (rgb - grey) * factor(0.3)
    rgb = rgb.mean() + (rgb - rgb.mean()) * factor(0.2)
    balance = rgb.new_tensor([factor(0.04) for _ in range(3)])[:, None, None]
    return (rgb * balance * factor(0.15)).clamp(1e-4, 1) ** factor(0.15)


def resensed(rgb: Tensor, rng: np.random.Generator) -> Tensor:
    """Sometimes coarsens or sharpens (3, H, W), and adds sensor noise."""
    chance = rng.random()
    if chance < 0.6:
        small = F.interpolate(
            rgb[None], scale_factor=rng.uniform(0.45, 0.9), mode="bilinear", antialias=True
        )
        soft = F.interpolate(small, rgb.shape[1:], mode="bilinear")[0]
        rgb = soft if chance < 0.28 else rgb + (rgb - soft) * rng.uniform(0.7, 3)
    noise = torch.from_numpy(rng.standard_normal(rgb.shape, np.float32))
    return (rgb + noise * rng.uniform(0, 0.015)).clamp(0, 1)


def withered(rgb: Tensor, rng: np.random.Generator) -> Tensor:
    """Turns the greenery of (3, H, W) to straw or sand, so that colour alone cannot tell land."""
    red, green, blue = F.avg_pool2d(rgb, 3, 1, 1)
    share = ((2 * green - red - blue) / (red + green + blue + 0.1) * 14).clamp(0, 1)
    grey, warmth = rgb.mean(dim=0), rng.uniform(-0.03, 0.2)
    # Lawns pale the most, while trees and shadows stay dark.
    paled = grey * (1 + rng.uniform(0, 1.2) * ((grey - 0.2) * 6).clamp(0, 1))
    sand = paled * rgb.new_tensor([1 + warmth, 1, 1 - warmth])[:, None, None]
    return torch.lerp(rgb, sand.clamp(0, 1), share)


def _clouds(size: int, cells: tuple[int, int], rng: np.random.Generator) -> Tensor:
    noise = torch.from_numpy(rng.standard_normal((1, 1, *cells), np.float32))
    return F.interpolate(noise, (size, size), mode="bicubic")[0, 0]


def waste_land(size: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """A picture (3, size, size) of water or sand, and a mask of the part that it should cover.

    The labelled towns have almost none of either.
    """
    water = rng.uniform((0.5, 0.85, 0.7), (1.15, 1.2, 1.3)) * rng.uniform(0.05, 0.4)
    sand = (1 + rng.uniform(0, 0.2) * np.array([1, 0, -1])) * rng.uniform(0.45, 0.85)
    colour = water if rng.random() < 0.5 else sand
    grains = [(4, 4), (12, 12), (size // 4,) * 2, (size * 3 // 4, size // int(rng.integers(2, 12)))]
    texture = sum(_clouds(size, cells, rng) * rng.uniform(0, 0.3) ** 2 for cells in grains)
    picture = torch.from_numpy(colour).float()[:, None, None] * (1 + texture)
    shore = torch.linspace(-2, 2, size) + _clouds(size, (4, 4), rng) * rng.uniform(0, 0.6)
    covered = shore + _clouds(size, (24, 24), rng) * rng.uniform(0, 0.08) > rng.uniform(-1.5, 1)
    turns = int(rng.integers(4))
    return picture.clamp(0, 1).rot90(turns, (1, 2)), covered.rot90(turns)


def with_long_shadows(rgb: Tensor, building: Tensor, rng: np.random.Generator) -> Tensor:
    """Darkens (3, H, W) beside each `building` (H, W), as if its houses were taller.

    Most labelled streets are suburban and sunlit, and a town centre's are not.
    """
    angle, length = rng.uniform(0, 2 * np.pi), int(rng.uniform(12, 36))
    padded = F.pad(building, (length,) * 4)
    shadow = torch.zeros_like(padded)
    for step in range(0, length, 2):
        shadow |= padded.roll((round(step * np.sin(angle)), round(step * np.cos(angle))), (0, 1))
    shadow = shadow[length:-length, length:-length] & ~building
    skylight = rgb * rng.uniform(0.15, 0.35) + rgb.new_tensor([0.06, 0.08, 0.12])[:, None, None]
    return torch.lerp(
        rgb, torch.minimum(rgb, skylight), F.avg_pool2d(shadow[None].float(), 3, 1, 1)
    )


def random_view(
    layers: dict[str, np.ndarray],
    centre: tuple[float, float],
    size: int,
    scale: float,
    turn_rad: float,
    mirrored: bool,
) -> dict[str, Tensor]:
    """A square crop around `centre` (row, column). Labels outside the picture are 0."""
    reach = int(size * scale * 0.75) + 2
    top, left = (max(int(value) - reach, 0) for value in centre)
    cut = {n: a[top : top + 2 * reach, left : left + 2 * reach] for n, a in layers.items()}
    rows, columns = cut["rgb"].shape[:2]
    steps = (torch.arange(size) - size / 2 + 0.5) * scale
    down, across = torch.meshgrid(steps, -steps if mirrored else steps, indexing="ij")
    cos, sin = float(np.cos(turn_rad)), float(np.sin(turn_rad))
    x = (centre[1] - left + cos * across - sin * down) / columns
    y = (centre[0] - top + sin * across + cos * down) / rows
    grid = torch.stack([x, y], dim=-1)[None].float() * 2 - 1
    view = {}
    for name, layer in cut.items():
        if layer.ndim == 3:
            shifted = as_photo(layer)[None] - 0.45
            view[name] = F.grid_sample(shifted, grid, align_corners=False)[0] + 0.45
        else:
            labels = torch.from_numpy(layer.astype(np.float32))[None, None]
            view[name] = F.grid_sample(labels, grid, "nearest", align_corners=False)[0, 0].long()
    return view
