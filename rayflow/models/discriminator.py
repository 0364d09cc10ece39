"""A conditional PatchGAN discriminator."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from rayflow.classes import PANORAMA_CLASSES


class Discriminator(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            spectral_norm(nn.Conv2d(before, width, 4, 2, 1))
            for before, width in zip((3 + PANORAMA_CLASSES, *widths), widths, strict=False)
        )
        # One verdict on fine texture and one on structure.
        self.verdicts = nn.ModuleList(nn.Conv2d(width, 1, 3, padding=1) for width in widths[-2:])

    def forward(self, rgb: Tensor, shares: Tensor) -> Tensor:
        """A picture and its classes to patch scores (B, N)."""
        # Photos' fine detail is faint, and would take long to be noticed at its own scale.
        detail = rgb - F.avg_pool2d(rgb, 3, 1, 1, count_include_pad=False)
        x = torch.cat([rgb * 4 - 2 + detail * 12, shares], dim=1)
        x = x.contiguous(memory_format=torch.channels_last)
        features = []
        for level in self.levels:
            x = F.leaky_relu_(level(x), 0.2)
            features.append(x)
        scores = [
            verdict(x).flatten(1) for verdict, x in zip(self.verdicts, features[-2:], strict=True)
        ]
        return torch.cat([scores[0][:, ::3], scores[1]], dim=1).float()
