"""Training the satellite stage on partly labelled aerial pictures."""

import numpy as np
import torch
from torch import Tensor

from rayflow.classes import BUILDING, GROUND, ROAD, SIDEWALK, TREE, bits
from rayflow.examples import Example
from rayflow.models.satellite import SatelliteNet
from rayflow.surface.compose import greenness
from rayflow.surface.layers import NO_HEIGHT
from rayflow.training.augment import (
    random_view,
    recoloured,
    resensed,
    waste_land,
    with_long_shadows,
    withered,
)
from rayflow.training.config import Config
from rayflow.training.losses import class_l1, masked_mean, partial_label_loss
from rayflow.training.stage import Batch, Stage, coloured, descend, optimizer_for, stacked

_CELL = 32
# Pardubice alone labels every class and has building heights, so it gets about half the crops.
_SHARES = {"pardubice": 14.0, "molndal-se": 2.5, "naip-trees": 2.0, "vegas-us-roads": 2.0}


def _crop_odds(example: Example) -> np.ndarray:
    """How often to centre a crop on each cell: fields teach little, tall houses most."""
    allowed = example.layers["allowed"]
    # Railways, yards and bare earth are what is most often taken for roofs and roads.
    bare = (allowed > 0) & (allowed & bits(BUILDING) == 0) & (greenness(example.layers["rgb"]) < 6)
    interest = (
        0.04 * (allowed > 0)
        + 0.2 * bare
        + np.isin(allowed, [bits(BUILDING), bits(ROAD)])
        + 0.1 * (allowed == bits(TREE))
    )
    if "height_dm" in example.layers:
        height_dm = example.layers["height_dm"]
        interest += (allowed == bits(BUILDING)) & (height_dm > 95) & (height_dm < NO_HEIGHT)
    rows, columns = (side // _CELL for side in allowed.shape)
    cells = interest[: rows * _CELL, : columns * _CELL].reshape(rows, _CELL, columns, _CELL)
    # Squaring favours the densest streets.
    return cells.mean(axis=(1, 3)) * (0.3 + cells.mean(axis=(1, 3)))


class SatelliteSampler:
    def __init__(self, examples: list[Example], config: Config, stride: int) -> None:
        self.examples, self.batch_size = examples, config.satellite.batch_size
        self.crop = max(160, stride)
        self.cell_odds = [_crop_odds(example) for example in examples]
        sources = np.array([example.source for example in examples])
        self.odds = np.array([cells.sum() for cells in self.cell_odds])
        for source in set(sources):
            members = sources == source
            self.odds[members] *= _SHARES.get(source, 0.9) / self.odds[members].sum()
        self.odds /= self.odds.sum()

    def __call__(self, rng: np.random.Generator) -> Batch:
        chosen = rng.choice(len(self.examples), self.batch_size, p=self.odds)
        return stacked([self._sample(number, rng) for number in chosen])

    def _sample(self, number: int, rng: np.random.Generator) -> Batch:
        layers, cells = self.examples[number].layers, self.cell_odds[number]
        cell = np.unravel_index(rng.choice(cells.size, p=cells.ravel() / cells.sum()), cells.shape)
        margin = np.minimum(np.array(layers["allowed"].shape), self.crop) * 0.4
        centre = (np.array(cell) + rng.random(2)) * _CELL
        row, column = np.clip(centre, margin, layers["allowed"].shape - margin)
        # Half the crops stay near north-up, where shadows fall as they do in use.
        turn_rad = rng.uniform(-np.pi, np.pi) if rng.random() < 0.5 else rng.normal(0, 0.4)
        scale = float(np.exp(rng.normal(0, 0.1)))
        aerial = {name: layer for name, layer in layers.items() if not name.startswith("street")}
        view = random_view(aerial, (row, column), self.crop, scale, turn_rad, rng.random() < 0.5)
        if rng.random() < 0.3:
            view["rgb"] = with_long_shadows(view["rgb"], view["allowed"] == bits(BUILDING), rng)
            view.pop("height_dm", None)  # the shadows now tell of other heights
        if rng.random() < 0.2:
            view["rgb"] = withered(view["rgb"], rng)
        if rng.random() < 0.06:
            picture, covered = waste_land(self.crop, rng)
            view["rgb"] = torch.where(covered, picture, view["rgb"])
            view["allowed"][covered] = bits(GROUND)
            view.pop("height_dm", None)
        return {
            "rgb": resensed(recoloured(view["rgb"], rng, rng.uniform(0.2, 1.2)), rng),
            "allowed": view["allowed"].byte(),
            "height_dm": view.get("height_dm", torch.zeros_like(view["allowed"])).int(),
        }


def satellite_losses(
    logits: Tensor, height_m: Tensor, batch: Batch, config: Config
) -> dict[str, Tensor]:
    """The height counts only where something stands: the classes say where the ground is bare."""
    allowed, true_dm = batch["allowed"].long(), batch["height_dm"]
    if config.class_loss == "l1":
        classes = class_l1(logits, allowed)
    else:
        classes = partial_label_loss(logits, allowed, (ROAD, ROAD, ROAD, SIDEWALK, BUILDING, TREE))
    error = masked_mean((height_m - true_dm / 10).abs(), (true_dm > 0) & (true_dm < NO_HEIGHT))
    return {
        "satellite_classes": config.losses.satellite_classes * classes,
        "satellite_height": config.losses.satellite_height * error / 10,
    }


class SatelliteStage(Stage):
    def __init__(self, net: SatelliteNet, config: Config) -> None:
        super().__init__()
        self.net, self.config = net, config
        self.optimizers = [optimizer_for(net.parameters(), config, "satellite")]

    def step(self, batch: Batch) -> dict[str, Tensor]:
        logits, height_m = self.net(batch["rgb"])
        return descend(self.optimizers[0], satellite_losses(logits, height_m, batch, self.config))

    def picture(self, batch: Batch) -> Tensor:
        logits, height_m = self.net(batch["rgb"][:1])
        panels = batch["rgb"][0], coloured(logits[0].argmax(dim=0)), height_m.expand(3, -1, -1) / 30
        return torch.cat(panels, dim=2)
