"""Training all three stages as one: the street's losses reach the heights through the march."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rayflow.classes import ANY_AERIAL
from rayflow.examples import Example
from rayflow.geometry.window import Window
from rayflow.metrics.perceptual import Lpips
from rayflow.models.satellite import SatelliteNet
from rayflow.models.street import StreetNet
from rayflow.surface.guess import as_layers
from rayflow.surface.layers import NO_DATA_GREY, NO_HEIGHT
from rayflow.synthesis.scene import AERIAL_PATCH, Scene
from rayflow.training.augment import as_photo
from rayflow.training.config import Config
from rayflow.training.satellite import satellite_losses
from rayflow.training.scenes import surface_of, tile_of
from rayflow.training.stage import Batch, descend, stacked
from rayflow.training.street import GeneratorStage, class_loss, conditions_of
from rayflow.training.street_samples import LOOKS, seen_from, street_photo

_PATCH = Window(0, 0, 0, 0).grown(AERIAL_PATCH // 2)


class PairSampler:
    """Whole pairs: the 128 m around the camera, and its panorama."""

    def __init__(self, examples: list[Example], config: Config) -> None:
        self.examples, self.batch_size = examples, config.end_to_end.batch_size

    def __call__(self, rng: np.random.Generator) -> Batch:
        chosen = rng.integers(len(self.examples), size=self.batch_size)
        return stacked([self._sample(self.examples[number], rng) for number in chosen])

    @staticmethod
    def _sample(example: Example, rng: np.random.Generator) -> Batch:
        window = tile_of(example)[0]
        shared = window.overlap(_PATCH)

        def patch(name: str, unlabelled: int, outside: int) -> np.ndarray:
            layer = example.layers.get(name, np.full(window.shape, unlabelled))
            result = np.full(_PATCH.shape + layer.shape[2:], outside, np.int32)
            result[shared.within(_PATCH)] = layer[shared.within(window)]
            return result

        return {
            "rgb": as_photo(patch("rgb", 0, NO_DATA_GREY)),
            "allowed": torch.from_numpy(patch("allowed", ANY_AERIAL, 0)),
            "height_dm": torch.from_numpy(patch("height_dm", NO_HEIGHT, NO_HEIGHT)),
            "photo": as_photo(street_photo(example)),
            "truth": torch.from_numpy(example.layers["street_classes"]),
            "heading_rad": torch.tensor([np.radians(example.heading_deg)]),
            "look": torch.tensor([rng.integers(LOOKS)]),
            "paired": torch.tensor([True]),
        }


class EndToEndStage(GeneratorStage):
    name = "end_to_end"

    def __init__(
        self,
        satellite: SatelliteNet,
        street: StreetNet,
        critics: nn.ModuleList,
        config: Config,
        lpips: Lpips | None,
    ) -> None:
        super().__init__(street, critics, config, lpips)
        self.satellite = satellite
        self.optimizers[0].param_groups[0]["params"] += list(satellite.parameters())

    def step(self, batch: Batch) -> dict[str, Tensor]:
        logits, height_m = self.satellite(batch["rgb"])
        street = self.projected(batch, logits, height_m)
        shares = self.net.refine(conditions_of(street))
        losses, critic_losses = self.losses(street, shares)
        losses |= satellite_losses(logits, height_m, batch, self.config)
        losses["street_classes"] = class_loss(shares, street, self.config)
        return descend(self.optimizers[0], losses) | critic_losses

    def picture(self, batch: Batch) -> Tensor:
        return super().picture(self.projected(batch, *self.satellite(batch["rgb"])))

    def projected(self, batch: Batch, logits: Tensor, height_m: Tensor) -> Batch:
        """Street samples just as `generate` would render them from these guesses."""
        samples = []
        for n, look in enumerate(batch["look"][:, 0].tolist()):
            rgb = (batch["rgb"][n] * 255).round().byte().permute(1, 2, 0).cpu().numpy()
            example = Example("", {"rgb": rgb, "allowed": batch["allowed"][n].cpu().numpy()})
            surface = surface_of(example, as_layers(logits[n], height_m[n]))
            margin = (len(surface.height_m) - AERIAL_PATCH) // 2
            with torch.autocast(height_m.device.type, enabled=False):
                scene = Scene.of(surface, look, height_m.device)
                scene = scene.steered_by(F.pad(height_m[n], (margin,) * 4))
                samples.append(seen_from(self.net, scene, float(batch["heading_rad"][n]), look))
        return batch | stacked(samples)
