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
