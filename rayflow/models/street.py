"""The street stage: from a geo-transformed panorama to a picture."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rayflow.classes import PANORAMA_CLASSES, SKY
from rayflow.geometry.camera import elevations_rad
from rayflow.models.encoder import Encoder
from rayflow.models.presets import Preset
from rayflow.models.unet import UNet

CONDITION_CHANNELS = PANORAMA_CLASSES + 7
CLASS_SHARES = slice(0, PANORAMA_CLASSES)
COLOUR = slice(PANORAMA_CLASSES, PANORAMA_CLASSES + 3)


def conditions(
    classes: Tensor, colour: Tensor, range_m: Tensor, layout: Tensor, grain: Tensor
) -> Tensor:
    """Stacks what the street networks are told about each pixel, as (B, 13, H, W).

    `colour` is (B, 3, H, W) in [0, 1] and the rest are (B, H, W). `range_m` is the horizontal
    distance. `layout` is 1 on a facade's openings and -1 on its trim. `grain`, about -1 to 1, says
    where a surface is darker or lighter than its surroundings.
    """
    shares = colour.new_zeros(len(classes), PANORAMA_CLASSES, *classes.shape[1:])
    solid = 1 - shares.scatter_(1, classes[:, None].long(), 1)[:, SKY]
    elevation = elevations_rad(classes.shape[1], classes.device)[:, None].expand_as(range_m)
    planes = (10 * solid / (range_m + 10), elevation, layout, grain)
    colour = (colour * 2).sub_(1).mul_(solid[:, None])
    return torch.cat([shares, colour, *(plane[:, None] for plane in planes)], dim=1)


class StreetNet(nn.Module):
    """Refinement network, BicycleGAN generator and encoder, and the satellite texture encoder."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.latent = preset.latent
        self.refiner_downscale = preset.refiner_downscale
        self.refiner = UNet(
            CONDITION_CHANNELS,
            (PANORAMA_CLASSES,),
            preset.refiner_widths,
            preset.upsampling,
            wrap=True,
        )
        self.generator = UNet(
            CONDITION_CHANNELS,
            (3,),
            preset.generator_widths,
            preset.upsampling,
            wrap=True,
            latent=preset.latent,
        )
        self.photo_encoder = Encoder(preset.encoder_widths, preset.encoder_rows, preset.latent)
        self.texture_encoder = Encoder(preset.encoder_widths, preset.encoder_rows, preset.latent)

    def refine(self, given: Tensor) -> Tensor:
        """Conditions to refined class shares (B, 6, H, W), which sum to 1."""
        small = F.interpolate(given, scale_factor=1 / self.refiner_downscale, mode="bilinear")
        shares = small[:, CLASS_SHARES]
        # Only the change is scaled up, so that the geometry's own edges stay sharp.
        change = (self.refiner(small) + 5 * shares).softmax(dim=1) - shares
        change = F.interpolate(change, given.shape[2:], mode="bilinear")
        return change.add_(given[:, CLASS_SHARES])

    def paint(self, given: Tensor, shares: Tensor, latent: Tensor) -> Tensor:
        """Conditions, class shares and a latent (B, latent) to (B, 3, H, W), about 0 to 1."""
        shares = (shares * 4).sub_(1.5).clamp_(0, 1)
        given = torch.cat([shares, given[:, PANORAMA_CLASSES:]], dim=1)
        picture = self.generator(given, latent).addcmul_(given[:, COLOUR], 1 - shares[:, SKY, None])
        return picture.add_(1).mul_(0.5)

    def forward(self, given: Tensor, aerial: Tensor, latent_shift: Tensor) -> Tensor:
        """Conditions and the aerial patch (B, 3, h, w) around each camera, to a picture."""
        latent = self.texture_encoder(aerial)[0] + latent_shift
        return self.paint(given, self.refine(given), latent)
