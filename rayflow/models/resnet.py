"""A dense predictor on ResNet-18's first three stages, which start from ImageNet weights."""

from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

_Net = TypeVar("_Net", bound=nn.Module)
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def imagenet_normalized(rgb: Tensor) -> Tensor:
    """(B, 3, H, W) in [0, 1] to the scale that ImageNet models expect."""
    mean, std = rgb.new_tensor(IMAGENET_MEAN), rgb.new_tensor(IMAGENET_STD)
    return (rgb - mean[:, None, None]) / std[:, None, None]


class _Residual(nn.Module):
    # Attribute names match the published checkpoints, so that they load as they are.
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class ResNetTrunk(nn.Module):
    """The stem and the first `stages` stages of ResNet-18."""

    def __init__(self, stages: int) -> None:
        super().__init__()
        self.widths = (64, 64, 128, 256)[: stages + 1]
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        for stage in range(1, stages + 1):
            inputs, outputs = self.widths[stage - 1], self.widths[stage]
            blocks = _Residual(inputs, outputs, min(stage, 2)), _Residual(outputs, outputs, 1)
            self.add_module(f"layer{stage}", nn.Sequential(*blocks))

    def forward(self, rgb: Tensor) -> list[Tensor]:
        """(B, 3, H, W) in [0, 1] to features at strides 2, 4, 8, ..."""
        features = [self.bn1(self.conv1(imagenet_normalized(rgb))).relu_()]
        x = F.max_pool2d(features[0], 3, 2, 1)
        for stage in range(1, len(self.widths)):
            x = self.get_submodule(f"layer{stage}")(x)
            features.append(x)
        return features


def _conv_block(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _doubled(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="bilinear")


class ResNetUNet(nn.Module):
    """Predicts `outputs` channels per pixel. Sides must be multiples of `stride`."""

    stride = 16
    reach = 160  # no output depends on an input pixel farther away than this

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.trunk = ResNetTrunk(3)
        widths = (16, 48, 96)
        self.reduce = nn.ModuleList(
            nn.Conv2d(deeper, width, 1)
            for deeper, width in zip((*widths[1:], 256), widths, strict=True)
        )
        self.lateral = nn.ModuleList(
            nn.Conv2d(skip, width, 1) for skip, width in zip((64, 64, 128), widths, strict=True)
        )
        self.merge = nn.ModuleList(_conv_block(width, width, 3) for width in widths)
        self.head = nn.Conv2d(widths[0], outputs, 1)

    def forward(self, rgb: Tensor) -> Tensor:
        """(B, 3, H, W) in [0, 1] to (B, outputs, H, W)."""
        rgb = rgb.to(self.head.weight.dtype).contiguous(memory_format=torch.channels_last)
        *skips, x = self.trunk(rgb)
        for level in reversed(range(len(skips))):
            x = _doubled(self.reduce[level](x)).add_(self.lateral[level](skips[level]))
            x = self.merge[level](x)
        return _doubled(self.head(x).float())


def folded(net: _Net) -> _Net:
    """For inference: each batch normalization goes into the convolution before it."""
    for module in list(net.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, nn.Identity())
    return net.to(memory_format=torch.channels_last)
