"""LPIPS, from the `lpips` package, as a measure and as a loss."""

import socket
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from io import StringIO

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from rayflow.errors import RayflowError

_DOWNLOAD_PATIENCE_S = 20


class MissingWeights(RayflowError):
    """A backbone could not be had. Random weights would give a number that means nothing."""


def vgg_weights() -> dict[str, Tensor]:
    """torchvision's VGG-16, from its copy on Hugging Face."""
    from huggingface_hub import hf_hub_download

    weights = load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))
    return {name: value for name, value in weights.items() if name.startswith("features.")}


class Lpips(nn.Module):
    """`backbone` is alex, squeeze or vgg. VGG's weights may be given, which spares the download."""

    def __init__(self, backbone: str, vgg: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        patience = socket.getdefaulttimeout()
        socket.setdefaulttimeout(_DOWNLOAD_PATIENCE_S)
        try:
            with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
                import lpips

                weights = (vgg or vgg_weights()) if backbone == "vgg" else None
                self.model = lpips.LPIPS(net=backbone, pnet_rand=bool(weights), verbose=False)
        except Exception as error:  # importing torchvision and two downloaders raise every kind
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise MissingWeights(f"LPIPS-{backbone} is missing ({cause})") from None
        finally:
            socket.setdefaulttimeout(patience)
        if weights:
            # The load is strict, so no layer can stay random.
            names = self.model.net.state_dict()
            self.model.net.load_state_dict(
                {name: weights[f"features.{name.partition('.')[2]}"] for name in names}
            )
        self.eval().requires_grad_(False).to(memory_format=torch.channels_last)

    def features(self, rgb: Tensor) -> list[Tensor]:
        """Of pictures (B, 3, H, W) in [0, 1]."""
        scaled = self.model.scaling_layer(rgb * 2 - 1).contiguous(memory_format=torch.channels_last)
        # The package's own normalization has a NaN gradient where a feature is zero.
        return [
            level * (level.float().square().sum(dim=1, keepdim=True) + 1e-12).rsqrt()
            for level in self.model.net(scaled)
        ]

    def forward(self, rgb: Tensor, other_features: list[Tensor]) -> Tensor:
        """The distance (B,) from each picture to the other."""
        levels = zip(self.model.lins, self.features(rgb), other_features, strict=True)
        return torch.stack(
            [weigh((ours - theirs).square()).mean(dim=(1, 2, 3)) for weigh, ours, theirs in levels]
        ).sum(dim=0)
