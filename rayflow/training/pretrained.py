"""ImageNet weights, kept beside the packs so that training needs no hub."""

from pathlib import Path

from safetensors.torch import load_file
from torch import nn

from rayflow.models.resnet import ResNetTrunk

TRUNK_FILE, VGG_FILE = "resnet18.safetensors", "vgg16.safetensors"


def load_trunks(module: nn.Module, packs: Path) -> None:
    """Fills every ResNet trunk inside `module`."""
    for trunk in module.modules():
        if isinstance(trunk, ResNetTrunk):
            weights = load_file(packs / TRUNK_FILE)
            trunk.load_state_dict({name: weights[name] for name in trunk.state_dict()})
