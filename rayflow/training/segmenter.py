"""Training the street segmenter on labelled photos and on the teacher's labels for panoramas."""

import numpy as np
import torch
from torch import Tensor

from rayflow.classes import BUILDING, GROUND, PHOTO_CLASSES, SIDEWALK, TREE
from rayflow.models.segmenter import Segmenter
from rayflow.training.augment import random_view, recoloured, resensed
from rayflow.training.loop import Batch, Stage, descend, stacked
from rayflow.training.losses import partial_label_loss
from rayflow.training.packs import Example

_CROP = 160
_ODDS = {"camvid": 0.5, "stanford-background": 0.6, "arcachon": 1.5, "cvact": 8.0}
_PANORAMA_ODDS = 3.0


def _with_bit_masks(example: Example) -> dict[str, np.ndarray]:
    if "allowed" in example.layers:
        return example.layers
    table = np.zeros(256, np.uint8)
    table[:PHOTO_CLASSES] = 1 << np.arange(PHOTO_CLASSES)
    return {"rgb": example.layers["rgb"], "allowed": table[example.layers["classes"]]}


class SegmenterStage(Stage):
    def __init__(self, net: Segmenter, examples: list[Example], batch_size: int) -> None:
        super().__init__()
        self.net = net
        self.batch_size = batch_size
        usable = [e for e in examples if not e.held_out and "layout" not in e.layers]
        self.pictures = [_with_bit_masks(example) for example in usable]
        self.odds = np.array([_ODDS.get(example.source, _PANORAMA_ODDS) for example in usable])
        self.optimizers = [torch.optim.AdamW(net.parameters(), 2e-3, weight_decay=0.02, fused=True)]

    def batch(self, rng: np.random.Generator) -> Batch:
        chosen = rng.choice(len(self.odds), self.batch_size, p=self.odds / self.odds.sum())
        return stacked([self._sample(self.pictures[number], rng) for number in chosen])

    @staticmethod
    def _sample(layers: dict[str, np.ndarray], rng: np.random.Generator) -> Batch:
        rows, columns = layers["allowed"].shape
        # Photos show more pixels a degree than panoramas, so they shrink more.
        scale = (
            rng.uniform(0.6, 1.15) if columns == 2 * rows else rng.uniform(0.7, 1.25) * rows / 180
        )
        margin = min(_CROP * scale, columns) / 2
        centre = rng.normal(0.46, 0.09) * rows, rng.uniform(margin, columns - margin)
        view = random_view(layers, centre, _CROP, scale, rng.normal(0, 0.04), rng.random() < 0.5)
        return {"rgb": resensed(recoloured(view["rgb"], rng, 0.9), rng), "allowed": view["allowed"]}

    def step(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.net(batch["rgb"])
        loss = partial_label_loss(logits, batch["allowed"], (GROUND, SIDEWALK, BUILDING, TREE))
        return descend(self.optimizers[0], {"classes": loss})
