"""Training the street stage: the refiner, BicycleGAN and the texture encoder."""

import copy
from dataclasses import fields

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rayflow.classes import BUILDING, PANORAMA_CLASSES, SKY
from rayflow.models.discriminator import Discriminator
from rayflow.models.presets import Preset
from rayflow.models.street import StreetNet, conditions
from rayflow.training.augment import as_photo, recoloured
from rayflow.training.facades import random_terrace
from rayflow.training.hints import Hints, estimate_hints
from rayflow.training.loop import Batch, Stage, descend, stacked
from rayflow.training.losses import masked_mean
from rayflow.training.packs import Example

# Arcachon's many pictures are narrow strips full of lens flare.
_ODDS = {"amsterdam": 0.8, "arcachon": 0.15, "french-cities": 1.0, "poly-haven": 1.3, "cvact": 2.5}
_TERRACE_SHARE = 0.45
_AVERAGE_DECAY = 0.995


class StreetStage(Stage):
    """`averaged` is a running mean of the weights, and is the network to keep."""

    def __init__(
        self, net: StreetNet, preset: Preset, examples: list[Example], batch_size: int
    ) -> None:
        super().__init__()
        self.net = net
        self.averaged = copy.deepcopy(net).requires_grad_(False)
        # BicycleGAN has one for pictures from encoded latents and one for random latents.
        self.critics = nn.ModuleList(Discriminator(preset.discriminator_widths) for _ in range(2))
        self.batch_size = batch_size
        self.facades = [example for example in examples if "layout" in example.layers]
        self.panoramas = [example for example in examples if "classes" in example.layers]
        self.hints = [estimate_hints(e.layers["rgb"], e.layers["classes"]) for e in self.panoramas]
        self.odds = np.array([_ODDS.get(example.source, 1.0) for example in self.panoramas])
        self.shows_nadir = np.array([hints.known[-1].any() for hints in self.hints])
        self.stride = max(net.generator.stride, net.refiner.stride * net.refiner_downscale)
        self.optimizers = [
            torch.optim.Adam(module.parameters(), 8e-4, betas=(0.5, 0.99), fused=True)
            for module in (net, self.critics)
        ]

    def batch(self, rng: np.random.Generator) -> Batch:
        # Most cameras hide the ground below them, so most batches stop short of it.
        to_nadir = self.shows_nadir.any() and rng.random() < 0.3
        shape = (256, 80) if to_nadir else (160, 112)
        rows, columns = (-(-side // self.stride) * self.stride for side in shape)
        odds = self.odds * self.shows_nadir if to_nadir else self.odds
        chosen = rng.choice(len(odds), self.batch_size, p=odds / odds.sum())
        return stacked([self._sample(number, rows, columns, rng) for number in chosen])

    def _sample(self, number: int, rows: int, columns: int, rng: np.random.Generator) -> Batch:
        whole = self.hints[number]
        height, width = whole.known.shape
        picked = (rng.integers(width) + np.arange(columns) * rng.choice([-1, 1])) % width
        hints = Hints(*(getattr(whole, field.name)[:, picked] for field in fields(Hints)))
        if self.facades and rng.random() < _TERRACE_SHARE:
            terrace = random_terrace(self.facades, height, columns, rng)
            for layer, value in (
                (hints.rgb, terrace.rgb[terrace.covers]),
                (hints.colour, terrace.wall_colour[terrace.covers]),
                (hints.layout, terrace.layout[terrace.covers]),
                (hints.range_m, terrace.range_m[terrace.covers]),
                (hints.classes, BUILDING),
                (hints.true_classes, BUILDING),
                (hints.known, terrace.rgb[terrace.covers].max(axis=1) > 0.03),  # black: no photo
                (hints.grain, 0),
            ):
                layer[terrace.covers] = value
        gain = np.exp(rng.normal(0.08, 0.1) + rng.normal(0, 0.02, 3)).astype(np.float32)
        gain = np.where(hints.true_classes[..., None] == SKY, np.float32(1), gain)
        rgb, colour = (
            torch.from_numpy(np.minimum(layer * gain, 1)).permute(2, 0, 1)
            for layer in (hints.rgb, hints.colour)
        )
        # The noise is the generator's only source for the finest detail.
        grain = hints.grain + rng.standard_normal(hints.grain.shape, np.float32) * 0.08
        classes, range_m, layout, grain = (
            torch.from_numpy(layer)[None]
            for layer in (hints.classes, hints.range_m, hints.layout, grain)
        )
        aerial = self.panoramas[number].layers.get("aerial")
        return {
            "given": conditions(classes, colour[None], range_m, layout, grain)[0, :, :rows],
            "rgb": rgb[:, :rows],
            "known": torch.from_numpy(hints.known[None, :rows]).float(),
            "classes": torch.from_numpy(hints.true_classes[:rows]).long(),
            "aerial": torch.zeros(3, 64, 64) if aerial is None else self._aerial(aerial, rng),
            "paired": torch.tensor([aerial is not None]),
        }

    @staticmethod
    def _aerial(aerial: np.ndarray, rng: np.random.Generator) -> Tensor:
        small = F.interpolate(as_photo(aerial)[None], (64, 64), mode="area")[0]
        return recoloured(small.rot90(int(rng.integers(4)), (1, 2)), rng, 2.0)

    def step(self, batch: Batch) -> dict[str, Tensor]:
        given, known = batch["given"], batch["known"]
        shares = F.one_hot(batch["classes"], PANORAMA_CLASSES).permute(0, 3, 1, 2).float()
        real = torch.lerp(torch.full_like(batch["rgb"], 0.5), batch["rgb"], known)
        split = len(real) - max(len(real) // 4, 1)
        encoded, sampled = slice(0, split), slice(split, None)

        def sky_of(picture: Tensor) -> Tensor:
            """The latent stands for the weather; the hints already carry the rest."""
            return (0.5 + (picture - 0.5) * shares[:, SKY, None])[:, :, :128]

        mean, log_variance = self.net.photo_encoder(sky_of(real))
        noise = torch.randn_like(mean)
        latent = torch.cat([(mean + noise * (log_variance / 2).exp())[encoded], noise[sampled]])
        fake = torch.lerp(real, self.net.paint(given, shares, latent), known)

        frozen = {n: p.detach() for n, p in self.net.photo_encoder.named_parameters()}
        recovered, _ = torch.func.functional_call(
            self.net.photo_encoder, frozen, sky_of(fake)[sampled]
        )
        from_aerial, _ = self.net.texture_encoder(batch["aerial"])
        losses = {
            "refiner": 10 * masked_mean((self.net.refine(given) - shares).square(), known),
            "image": 20 * masked_mean((fake - real)[encoded].abs(), known[encoded]),
            "latent": 0.1 * (recovered - noise[sampled]).abs().mean(),
            "kl": 0.005 * (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=1).mean(),
            "texture": 0.2 * masked_mean((from_aerial - mean.detach()).abs(), batch["paired"]),
        }

        critic_losses = {}
        real_features = []
        for name, critic, part in zip(
            ("encoded", "sampled"), self.critics, (encoded, sampled), strict=True
        ):
            pictures = torch.cat([real[part], fake[part].detach()])
            scores, features = critic(pictures, shares[part].repeat(2, 1, 1, 1))
            on_real, on_fake = scores.chunk(2)
            critic_losses[f"critic_{name}"] = ((on_real - 1).square() + on_fake.square()).mean()
            real_features.append([level.detach().chunk(2)[0] for level in features])
        critic_losses = descend(self.optimizers[1], critic_losses)

        self.critics.requires_grad_(False)
        scores, features = self.critics[0](fake[encoded], shares[encoded])
        losses["gan_encoded"] = (scores - 1).square().mean()
        losses["features"] = (
            2
            * torch.stack(
                [
                    F.l1_loss(ours, theirs)
                    for ours, theirs in zip(features, real_features[0], strict=True)
                ]
            ).mean()
        )
        scores, _ = self.critics[1](fake[sampled], shares[sampled])
        losses["gan_sampled"] = 0.3 * (scores - 1).square().mean()
        losses = descend(self.optimizers[0], losses)
        self.critics.requires_grad_(True)

        with torch.no_grad():
            for average, weight in zip(
                self.averaged.parameters(), self.net.parameters(), strict=True
            ):
                average.lerp_(weight, 1 - _AVERAGE_DECAY)
        return losses | critic_losses
