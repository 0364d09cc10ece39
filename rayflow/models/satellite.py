"""The satellite stage: classes and heights from aerial imagery at 0.5 m per pixel."""

from torch import Tensor, nn
from torch.nn import functional as F

from rayflow.classes import AERIAL_CLASSES
from rayflow.models.presets import Preset
from rayflow.models.resnet import ResNetUNet
from rayflow.models.unet import UNet

_TYPICAL_HEIGHT_M = 10.0


class SatelliteNet(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.body: ResNetUNet | UNet
        if preset.satellite_widths is None:
            self.body = ResNetUNet(AERIAL_CLASSES + 1)
        else:
            self.body = UNet(
                3,
                (AERIAL_CLASSES, 1),
                preset.satellite_widths,
                preset.upsampling,
                wrap=False,
                branch_levels=2,
            )

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 3, H, W) in [0, 1] to class logits (B, 5, H, W) and height_m (B, H, W).

        The height is that of the building or tree at a pixel, should there be one.
        """
        out = self.body(rgb).float()
        return out[:, :-1], F.softplus(out[:, -1]) * _TYPICAL_HEIGHT_M
