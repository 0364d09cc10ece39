"""The street stage: from a geo-transformed panorama to a picture."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rayflow.classes import BUILDING, PANORAMA_CLASSES, SKY
from rayflow.models.encoder import Encoder
from rayflow.models.presets import Preset, Variant
from rayflow.models.unet import UNet

CONDITION_CHANNELS = PANORAMA_CLASSES + 5


class Conditions(NamedTuple):
    """What the street networks are told about each pixel. Fields are (B, H, W) unless noted."""

    classes: Tensor
    draft: Tensor  # (B, 3, H, W) in [0, 1]
    nearness: Tensor  # 1 at the camera, 0 at infinity
    elevation_rad: Tensor
    sky_share: Tensor | None = None  # adds nothing but a gradient to the skyline

    def every(self, step: int) -> "Conditions":
        pixels = (..., *(slice(step // 2, None, step),) * 2)
        return Conditions(*(field[pixels] for field in self if field is not None))

    @property
    def shares(self) -> Tensor:
        """(B, 6, H, W)."""
        shares = class_shares(self.classes)
        if self.sky_share is not None:
            nudge = self.sky_share - self.sky_share.detach()
            shares[:, SKY] += nudge
            shares[:, BUILDING] -= nudge
        return shares


def class_shares(classes: Tensor) -> Tensor:
    """Class numbers (B, H, W) as (B, 6, H, W). A number past the sky's has no share."""
    numbers = torch.arange(PANORAMA_CLASSES, dtype=classes.dtype, device=classes.device)
    return (classes.contiguous()[:, None] == numbers[:, None, None]).float()


def nearness_of(range_m: Tensor) -> Tensor:
    """From horizontal distances, which are 0 in the sky."""
    return range_m.detach().sign() * 10 / (range_m + 10)


class StreetNet(nn.Module):
    """Refinement network, BicycleGAN generator and encoder, and the satellite texture encoder."""

    def __init__(self, preset: Preset, variant: Variant = "full") -> None:
        super().__init__()
        self.preset, self.variant = preset, variant
        self.refiner = UNet(
            CONDITION_CHANNELS,
            (PANORAMA_CLASSES,),
            preset.refiner_widths,
            preset.upsampling,
            wrap=True,
        )
        self.generator = UNet(
            4 if preset.finishes_draft else CONDITION_CHANNELS,
            (3, PANORAMA_CLASSES) if variant == "fork" else (3,),
            preset.generator_widths,
            preset.upsampling,
            wrap=True,
            latent=preset.latent,
            side=(PANORAMA_CLASSES + 1) * preset.finishes_draft,
            branch_levels=2 if variant == "fork" else 1,
        )
        self.photo_encoder = Encoder(preset.encoder_widths, preset.encoder_rows, preset.latent)
        self.texture_encoder = Encoder(preset.encoder_widths, preset.encoder_rows, preset.latent)

    @property
    def is_baseline(self) -> bool:
        """A baseline is the generator alone, and sees only the aerial picture."""
        return self.variant in ("pix2pix", "fork")

    @property
    def sees_geometry(self) -> bool:
        return self.variant in ("full", "no_depth")

    def _nearness(self, given: Conditions) -> Tensor:
        return (given.nearness * 0 if self.variant == "no_depth" else given.nearness)[:, None]

    def _stacked(self, given: Conditions, shares: Tensor) -> Tensor:
        colour = (given.draft * 2 - 1) * (1 - shares[:, SKY, None])
        return torch.cat([shares, colour, self._nearness(given), given.elevation_rad[:, None]], 1)

    def refine(self, given: Conditions) -> Tensor:
        """Refined class shares (B, 6, h, w), smaller by the preset's `refiner_downscale`."""
        small = given.every(self.preset.refiner_downscale)
        shares = small.shares
        if self.is_baseline:
            return shares
        logits = self.refiner(self._stacked(small, shares)).float().contiguous()
        return logits.add_(shares, alpha=5 * self.sees_geometry).softmax(dim=1)

    def paint(self, given: Conditions, shares: Tensor, latent: Tensor) -> Tensor:
        """A picture (B, 3, H, W), about 0 to 1. The fork appends six class logits."""
        small = given.every(self.preset.refiner_downscale)
        if self.preset.finishes_draft:
            base = given.draft
            side = torch.cat([shares, small.elevation_rad[:, None]], dim=1)
            inputs = torch.cat([base, self._nearness(given)], dim=1).sub_(0.5).mul_(4)
            painted = self.generator(inputs, latent, side).float()
        else:
            # Only the change is scaled up, so that the geometry's own edges stay sharp.
            change = F.interpolate(shares - small.shares, given.classes.shape[1:], mode="bilinear")
            inputs = self._stacked(given, ((change + given.shares) * 4 - 1.5).clamp(0, 1))
            base = inputs[:, PANORAMA_CLASSES : PANORAMA_CLASSES + 3] * 0.5 + 0.5
            painted = self.generator(inputs, latent).float()
        # Without the geo-transformation, the draft does not lie where the picture does.
        picture = torch.add(
            base if self.sees_geometry else base * 0 + 0.5, painted[:, :3], alpha=0.5
        )
        return torch.cat([picture, painted[:, 3:]], dim=1) if self.variant == "fork" else picture

    def latent_of(self, aerial: Tensor) -> Tensor:
        """(B, latent) for the aerial patch (B, 3, h, w) around each camera."""
        return self.texture_encoder(aerial)[0].float() * (not self.is_baseline)

    def forward(self, given: Conditions, latent: Tensor) -> Tensor:
        return self.paint(given, self.refine(given), latent)[:, :3]
