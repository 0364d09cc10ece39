"""Stage A for photos: the class of each pixel."""

import hashlib
import re
from collections.abc import Callable

import cv2
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rayflow.classes import BUILDING, GROUND, OCCLUDER, PHOTO_CLASSES, ROAD, SIDEWALK, SKY, TREE
from rayflow.errors import InputError
from rayflow.geometry.lens import Lens
from rayflow.localization.view import View

Network = Callable[[Tensor], Tensor]  # (1, 3, H, W) in [0, 1] to class logits of any size

_PIXELS_PER_DEGREE = 512 / 360
_PHOTO_ROWS = 224
_WRAPPED = 16
_NAMES = {
    SKY: "sky",
    ROAD: "road route street lane parking crosswalk runway",
    SIDEWALK: "sidewalk pavement path footpath curb kerb",
    BUILDING: "building edifice house skyscraper tower hovel facade",
    TREE: "tree vegetation plant palm bush",
    GROUND: "grass terrain earth ground field sand dirt land soil water sea river lake",
}


@torch.inference_mode()
def class_odds(network: Network, rgb: np.ndarray, lens: Lens, poles: bool = False) -> np.ndarray:
    """Probabilities (h, w, PHOTO_CLASSES), at about the scale that the segmenter learned on."""
    columns = (
        lens.fov_deg * _PIXELS_PER_DEGREE if lens.panoramic else _PHOTO_ROWS * max(lens.aspect, 0.8)
    )
    size = [max(round(side / 16), 2) * 16 for side in (columns, columns / lens.aspect)]
    photo = (
        torch.from_numpy(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)).permute(2, 0, 1)[None]
        / 255
    )
    margin = _WRAPPED * lens.wraps
    # A sphere's poles are compared with nothing, so they are spared and marked as hidden.
    above, below = (
        (size[1] // 8 // 16 * 16, size[1] // 4 // 16 * 16)
        if lens.full_sphere and not poles
        else (0, 0)
    )
    photo = F.pad(photo[:, :, above : size[1] - below], (margin, margin, 0, 0), mode="circular")
    odds = F.interpolate(network(photo), photo.shape[2:], mode="bilinear")[0].softmax(dim=0)
    whole = np.zeros((*size[::-1], PHOTO_CLASSES), np.float32)
    whole[..., OCCLUDER] = 1
    whole[above : size[1] - below] = odds[..., margin : margin + size[0]].permute(1, 2, 0)
    return whole


def view_of(
    network: Network, rgb: np.ndarray, lens: Lens, height_m: float, poles: bool = False
) -> View:
    odds = class_odds(network, rgb, lens, poles)
    small = cv2.resize(rgb, odds.shape[1::-1], interpolation=cv2.INTER_AREA)
    return View(small, odds, lens, height_m).levelled()


def class_of_label(label: str) -> int:
    """Maps another model's label by its name. Whatever is not known hides the scene."""
    first = re.split(r"[,;(]", label.lower())[0]
    last_word = (re.findall(r"[a-z]+", re.sub(r"-(merged|other|stuff)", "", first)) or [""])[-1]
    return next(
        (
            number
            for number, names in _NAMES.items()
            if {last_word, last_word.removesuffix("s")} & set(names.split())
        ),
        OCCLUDER,
    )


class HubSegmenter(nn.Module):
    """A Hugging Face semantic-segmentation model or folder, with rayflow's classes."""

    def __init__(self, name: str) -> None:
        super().__init__()
        try:
            from transformers import AutoModelForSemanticSegmentation
            from transformers.image_processing_base import ImageProcessingMixin
        except ImportError:
            raise InputError(
                "--segmenter needs the `transformers` package: install the `hub` extra."
            ) from None
        try:
            # Other weight formats are pickles, which can run code.
            self.model = AutoModelForSemanticSegmentation.from_pretrained(
                name, use_safetensors=True
            ).eval()
            self.preparation = ImageProcessingMixin.get_image_processor_dict(name)[0]
        except (OSError, ValueError) as error:
            raise InputError(
                f"--segmenter {name} cannot be loaded: {str(error).splitlines()[0]}"
            ) from None
        labels = self.model.config.id2label
        numbers = [class_of_label(labels[index]) for index in range(len(labels))]
        if not {SKY, BUILDING, ROAD} <= set(numbers):
            raise InputError(
                f"--segmenter {name} needs labels for at least sky, building and road."
            )
        self.merge = F.one_hot(torch.tensor(numbers), PHOTO_CLASSES).float()

    def digest(self) -> str:
        return hashlib.sha256(
            safetensors.torch.save(
                {n: v.clone().contiguous() for n, v in self.model.state_dict().items()}
            )
        ).hexdigest()

    def forward(self, rgb: Tensor) -> Tensor:
        # These models learned on about twice the default's resolution.
        rgb = F.interpolate(rgb, scale_factor=2, mode="bilinear")
        if self.preparation.get("do_normalize", True):
            mean, std = (
                rgb.new_tensor(self.preparation[f"image_{key}"]).view(-1, 1, 1)
                for key in ("mean", "std")
            )
            rgb = (rgb - mean) / std
        odds = self.model(pixel_values=rgb).logits.softmax(dim=1)
        return (torch.einsum("blhw,lc->bchw", odds, self.merge) + 1e-6).log()
