"""Labels pictures with a small head on frozen DINOv2 features."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModel

from rayflow.classes import PHOTO_CLASSES
from rayflow.examples import Example
from rayflow.models.resnet import imagenet_normalized
from rayflow.training.augment import as_photo
from rayflow.training.losses import partial_label_loss

_PATCH = 14


class Teacher:
    def __init__(self, labelled: Sequence[Example], rows: int = 20) -> None:
        self.backbone = AutoModel.from_pretrained("facebook/dinov2-small").eval()
        features, allowed = [], []
        for example in labelled:
            tokens = self._tokens(example.layers["rgb"], rows)
            labels = torch.from_numpy(example.layers["allowed"])[None, None]
            features.append(tokens.flatten(2))
            allowed.append(F.interpolate(labels, tokens.shape[2:], mode="nearest-exact").flatten())
        self.head = _fitted_head(torch.cat(features, dim=2)[0].T.contiguous(), torch.cat(allowed))

    @torch.no_grad()
    def _tokens(self, rgb: np.ndarray, rows: int) -> Tensor:
        """(H, W, 3) bytes to features (1, C, rows, columns)."""
        columns = round(rows * rgb.shape[1] / rgb.shape[0])
        size = (rows * _PATCH, columns * _PATCH)
        photo = F.interpolate(as_photo(rgb)[None], size, mode="bicubic", antialias=True)
        tokens = self.backbone(imagenet_normalized(photo)).last_hidden_state[:, 1:]
        return tokens.transpose(1, 2).unflatten(2, (rows, columns))

    @torch.no_grad()
    def probabilities(self, rgb: np.ndarray, rows: int) -> Tensor:
        """(classes, H, W), from `rows` rows of patches."""
        logits = self.head(self._tokens(rgb, rows).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return F.interpolate(logits.softmax(dim=1), rgb.shape[:2], mode="bilinear")[0]


def _fitted_head(features: Tensor, allowed: Tensor) -> nn.Module:
    torch.manual_seed(0)
    head = nn.Sequential(
        nn.Dropout(0.2), nn.Linear(features.shape[1], 64), nn.GELU(), nn.Linear(64, PHOTO_CLASSES)
    )
    optimizer = torch.optim.AdamW(head.parameters(), 1e-3, weight_decay=0.1)
    for _ in range(1200):
        chosen = torch.randint(len(features), (1024,))
        logits = head(features[chosen])[..., None, None]
        optimizer.zero_grad()
        partial_label_loss(logits, allowed[chosen, None, None].long(), ()).backward()
        optimizer.step()
    return head.eval()


def snapped_to_edges(probabilities: Tensor, rgb: np.ndarray) -> Tensor:
    """Averages (classes, H, W) among neighbours of like colour, so borders follow the picture."""
    photo = as_photo(rgb)
    shifts = [
        (step * down, step * across)
        for step in (1, 3, 7)
        for down in (-1, 0, 1)
        for across in (-1, 0, 1)
        if down or across
    ]
    distances = torch.stack([(photo.roll(s, (1, 2)) - photo).abs().sum(dim=0) for s in shifts])
    weights = (-distances / 0.05).softmax(dim=0)
    for _ in range(6):
        mixed = torch.zeros_like(probabilities)
        for shift, weight in zip(shifts, weights, strict=True):
            mixed.addcmul_(probabilities.roll(shift, (1, 2)), weight)
        probabilities = mixed
    return probabilities
