"""BicycleGAN's encoder, which also serves as the satellite texture encoder."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F


class _Halving(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.LeakyReLU(0.2),
            nn.Conv2d(inputs, inputs, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.AvgPool2d(2),
        )
        self.shortcut = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(inputs, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class Encoder(nn.Module):
    def __init__(self, widths: Sequence[int], rows: int, latent: int) -> None:
        super().__init__()
        self.rows = rows
        self.body = nn.Sequential(
            nn.Conv2d(3, widths[0], 4, 2, 1),
            *(_Halving(before, after) for before, after in pairwise(widths)),
            nn.LeakyReLU(0.2),
        )
        self.head = nn.Linear(widths[-1], 2 * latent)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 3, H, W) in [0, 1] to the latent's mean and log-variance, both (B, latent)."""
        columns = rgb.shape[3] * self.rows // rgb.shape[2]
        rgb = F.interpolate(rgb, (self.rows, columns), mode="area")
        mean, log_variance = self.head(self.body(rgb * 4 - 2).mean(dim=(2, 3))).chunk(2, dim=1)
        return mean, log_variance - 2
