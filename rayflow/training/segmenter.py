"""Training the street segmenter on labelled photos and on the teacher's labels for panoramas."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rayflow.classes import BUILDING, GROUND, PHOTO_CLASSES, SIDEWALK, SKY, TREE, bits
from rayflow.examples import Example
from rayflow.models.segmenter import Segmenter
from rayflow.training.augment import random_view, recoloured, resensed
from rayflow.training.config import Config
from rayflow.training.losses import partial_label_loss
from rayflow.training.stage import Batch, Stage, coloured, descend, optimizer_for, stacked

_CROP = 160
_ODDS = {"camvid": 0.5, "stanford-background": 0.6, "arcachon": 1.5, "cvact": 8.0}
_PANORAMA_ODDS = 3.0


def _with_bit_masks(example: Example) -> dict[str, np.ndarray]:
    if "allowed" in example.layers:
        return example.layers
    table = np.zeros(256, np.uint8)
    table[:PHOTO_CLASSES] = 1 << np.arange(PHOTO_CLASSES)
    return {"rgb": example.layers["street"], "allowed": table[example.layers["street_classes"]]}


class SegmenterSampler:
    def __init__(self, examples: list[Example], config: Config) -> None:
        self.batch_size = config.segmenter.batch_size
        self.pictures = [_with_bit_masks(example) for example in examples]
        self.odds = np.array([_ODDS.get(example.source, _PANORAMA_ODDS) for example in examples])

    def __call__(self, rng: np.random.Generator) -> Batch:
        chosen = rng.choice(len(self.odds), self.batch_size, p=self.odds / self.odds.sum())
        return stacked([self._sample(self.pictures[number], rng) for number in chosen])

    @staticmethod
    def _sample(layers: dict[str, np.ndarray], rng: np.random.Generator) -> Batch:
        rows, columns = layers["allowed"].shape
        # Photos show more pixels a degree than panoramas, so they shrink more.
        scale = rng.uniform(0.7, 1.2) if columns == 2 * rows else rng.uniform(0.8, 1.4) * rows / 180
        margin = min(_CROP * scale, columns) / 2
        centre = rng.normal(0.46, 0.09) * rows, rng.uniform(margin, columns - margin)
        view = random_view(layers, centre, _CROP, scale, rng.normal(0, 0.04), rng.random() < 0.5)
        return {"rgb": resensed(recoloured(view["rgb"], rng, 0.9), rng), "allowed": view["allowed"]}


class SegmenterStage(Stage):
    def __init__(self, net: Segmenter, config: Config) -> None:
        super().__init__()
        self.net = net
        self.optimizers = [optimizer_for(net.parameters(), config, "segmenter")]

    def step(self, batch: Batch) -> dict[str, Tensor]:
        logits, allowed = self.net(batch["rgb"]), batch["allowed"]
        # The skyline is a few pixels in a hundred, and it is what localization reads.
        sky = F.avg_pool2d((allowed == bits(SKY)).float(), 7, 1, 3, count_include_pad=False)
        losses = {
            "classes": partial_label_loss(logits, allowed, (GROUND, SIDEWALK, BUILDING, TREE)),
            "skyline": 0.2 * partial_label_loss(logits, allowed * ((sky > 0) & (sky < 1)), ()),
        }
        return descend(self.optimizers[0], losses)

    def picture(self, batch: Batch) -> Tensor:
        classes = self.net(batch["rgb"][:1])[0].argmax(dim=0)
        return torch.cat([batch["rgb"][0], coloured(classes)], dim=2)
