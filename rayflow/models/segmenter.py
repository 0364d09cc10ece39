"""The street segmenter."""

from rayflow.classes import PHOTO_CLASSES
from rayflow.models.resnet import ResNetUNet


class Segmenter(ResNetUNet):
    """Maps a street photo (B, 3, H, W) in [0, 1] to class logits (B, 7, H, W)."""

    def __init__(self) -> None:
        super().__init__(PHOTO_CLASSES)
