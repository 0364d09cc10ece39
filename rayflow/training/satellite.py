"""Training the satellite stage on partly labelled aerial pictures."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from rayflow.classes import BUILDING, ROAD, SIDEWALK, TREE, bits
from rayflow.models.satellite import SatelliteNet
from rayflow.training.augment import (
    in_colours_of,
    random_view,
    recoloured,
    resensed,
    with_long_shadows,
)
from rayflow.training.loop import Batch, Stage, descend, stacked
from rayflow.training.losses import masked_mean, partial_label_loss
from rayflow.training.packs import Example

_CELL = 32
# Pardubice alone labels every class and has building heights, so it gets about half the crops.
_SHARES = {"pardubice": 14.0, "molndal-se": 2.5, "naip-trees": 1.5, "vegas-us-roads": 1.5}


def _crop_odds(example: Example) -> np.ndarray:
    """How often to centre a crop on each cell: fields teach little, tall houses most."""
    allowed = example.layers["allowed"]
    interest = 0.04 + np.isin(allowed, [bits(BUILDING), bits(ROAD)]) + 0.1 * (allowed == bits(TREE))
    if "height_dm" in example.layers:
        interest = interest + (allowed == bits(BUILDING)) * (example.layers["height_dm"] > 95)
    rows, columns = (side // _CELL for side in allowed.shape)
    cells = interest[: rows * _CELL, : columns * _CELL].reshape(rows, _CELL, columns, _CELL)
    # Squaring favours the densest streets.
    return cells.mean(axis=(1, 3)) * (0.3 + cells.mean(axis=(1, 3)))


class SatelliteStage(Stage):
    def __init__(self, net: SatelliteNet, examples: list[Example], batch_size: int) -> None:
        super().__init__()
        self.net = net
        self.batch_size = batch_size
        self.crop = max(160, net.body.stride)
        self.examples = [example for example in examples if not example.held_out]
        self.cell_odds = [_crop_odds(example) for example in self.examples]
        sources = np.array([example.source for example in self.examples])
        self.odds = np.array([cells.sum() for cells in self.cell_odds])
        for source in set(sources):
            members = sources == source
            self.odds[members] *= _SHARES.get(source, 0.9) / self.odds[members].sum()
        self.odds /= self.odds.sum()
        pretrained = [p for name, p in net.named_parameters() if ".trunk." in name]
        fresh = [p for name, p in net.named_parameters() if ".trunk." not in name]
        groups = [{"params": pretrained, "lr": 3e-3}, {"params": fresh, "lr": 2e-3}]
        self.optimizers = [torch.optim.AdamW(groups, weight_decay=0.02, fused=True)]

    def batch(self, rng: np.random.Generator) -> Batch:
        chosen = rng.choice(len(self.examples), self.batch_size, p=self.odds)
        samples = [self._sample(number, rng) for number in chosen]
        # Otherwise a town's tint tells which classes its labels leave open.
        for sample, other in pairwise(samples):
            if rng.random() < 0.25:
                sample["rgb"] = in_colours_of(sample["rgb"], other["rgb"], rng.uniform(0.3, 1))
        return stacked(samples)

    def _sample(self, number: int, rng: np.random.Generator) -> Batch:
        layers, cells = self.examples[number].layers, self.cell_odds[number]
        cell = np.unravel_index(rng.choice(cells.size, p=cells.ravel() / cells.sum()), cells.shape)
        margin = np.minimum(np.array(layers["allowed"].shape), self.crop) * 0.4
        centre = (np.array(cell) + rng.random(2)) * _CELL
        row, column = np.clip(centre, margin, layers["allowed"].shape - margin)
        # Half the crops stay near north-up, where shadows fall as they do in use.
        turn_rad = rng.uniform(-np.pi, np.pi) if rng.random() < 0.5 else rng.normal(0, 0.4)
        scale = float(np.exp(rng.normal(0, 0.1)))
        view = random_view(layers, (row, column), self.crop, scale, turn_rad, rng.random() < 0.5)
        if rng.random() < 0.3:
            view["rgb"] = with_long_shadows(view["rgb"], view["allowed"] == bits(BUILDING), rng)
            view.pop("height_dm", None)  # the shadows now tell of other heights
        return {
            "rgb": resensed(recoloured(view["rgb"], rng, rng.uniform(0.2, 1.2)), rng),
            "allowed": view["allowed"],
            "height_m": view.get("height_dm", torch.zeros_like(view["allowed"])) / 10,
        }

    def step(self, batch: Batch) -> dict[str, Tensor]:
        logits, height_m = self.net(batch["rgb"])
        error_m = (height_m - batch["height_m"]).abs()
        losses = {
            "classes": partial_label_loss(
                logits, batch["allowed"], (ROAD, ROAD, ROAD, SIDEWALK, BUILDING, TREE)
            ),
            "height": 0.08 * masked_mean(error_m, batch["height_m"] > 0),
        }
        return descend(self.optimizers[0], losses)
