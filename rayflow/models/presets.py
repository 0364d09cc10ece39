"""Network sizes. `light` ships with weights, `compact` is larger, and `paper` is Lu et al.'s."""

from dataclasses import dataclass
from typing import Literal

Upsampling = Literal["transposed", "resize"]
PresetName = Literal["light", "compact", "paper"]
# The full model, two of Lu et al.'s ablations, and their two baselines.
Variant = Literal["full", "no_depth", "no_geo_transformation", "pix2pix", "fork"]


@dataclass(frozen=True)
class Preset:
    satellite_widths: tuple[int, ...] | None  # None: the ResNet-18 U-Net
    refiner_widths: tuple[int, ...]
    refiner_downscale: int
    generator_widths: tuple[int, ...]
    upsampling: Upsampling
    # A small generator only finishes the draft. A larger one is told each pixel's class, and
    # paints the sky by itself.
    finishes_draft: bool
    latent: int
    encoder_widths: tuple[int, ...]
    encoder_rows: int  # encoders see their picture scaled to this height
    discriminator_widths: tuple[int, ...]


def _pix2pix(width: int) -> tuple[int, ...]:
    return tuple(width * min(2**level, 8) for level in range(8))


PRESETS = {
    "light": Preset(
        satellite_widths=None,
        refiner_widths=(12, 16),
        refiner_downscale=4,
        generator_widths=(16, 24, 32),
        upsampling="resize",
        finishes_draft=True,
        latent=8,
        encoder_widths=(16, 32, 48),
        encoder_rows=32,
        discriminator_widths=(16, 32, 64),
    ),
    "compact": Preset(
        satellite_widths=None,
        refiner_widths=(16, 24, 32),
        refiner_downscale=2,
        generator_widths=(24, 48, 80, 128),
        upsampling="resize",
        finishes_draft=False,
        latent=8,
        encoder_widths=(16, 32, 48),
        encoder_rows=32,
        discriminator_widths=(24, 48, 96),
    ),
    "paper": Preset(
        satellite_widths=_pix2pix(64),
        refiner_widths=_pix2pix(64),
        refiner_downscale=1,
        generator_widths=_pix2pix(96),
        upsampling="transposed",
        finishes_draft=False,
        latent=32,
        encoder_widths=(64, 128, 192, 256, 256),
        encoder_rows=256,
        discriminator_widths=(64, 128, 256, 512),
    ),
}
