"""A whole training run: each stage alone, and then all of them together."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import nn

from rayflow.examples import Example
from rayflow.metrics.perceptual import Lpips
from rayflow.models.model import Model
from rayflow.models.presets import PRESETS
from rayflow.models.satellite import SatelliteNet
from rayflow.models.street import StreetNet
from rayflow.store import Location
from rayflow.training.config import STAGES, Config
from rayflow.training.end_to_end import EndToEndStage, PairSampler
from rayflow.training.loop import Course, Report, follow, rank_and_workers
from rayflow.training.satellite import SatelliteSampler, SatelliteStage
from rayflow.training.segmenter import SegmenterSampler, SegmenterStage
from rayflow.training.stage import Batch, Sampler, Stage
from rayflow.training.street import GeneratorStage, RefinerStage, critics_for
from rayflow.training.street_samples import StreetSampler

CHECKPOINTS = "checkpoints"
SamplerMaker = Callable[[list[Example]], Sampler]


class Data(Protocol):
    def count(self, stage: str) -> int:
        """How many examples the stage can learn from."""

    def batches(self, stage: str, sampler_of: SamplerMaker, steps: range) -> Iterator[Batch]:
        """This worker's batch for each of `steps`. It depends on nothing but the step."""


@dataclass(frozen=True)
class InMemory:
    examples: dict[str, list[Example]]  # by stage
    seed: int

    def count(self, stage: str) -> int:
        return len(self.examples.get(stage, []))

    def batches(self, stage: str, sampler_of: SamplerMaker, steps: range) -> Iterator[Batch]:
        sampler = sampler_of(self.examples[stage])
        return (sampler(np.random.default_rng([self.seed, step])) for step in steps)


class Run:
    """`lpips` is needed if the config gives that loss a weight."""

    def __init__(
        self,
        config: Config,
        start: Model,
        device: torch.device,
        lpips: Lpips | None = None,
    ) -> None:
        self.config, self.device = config, device
        self.preset_name, variant = (
            config.preset or start.preset_name,
            config.variant or start.variant,
        )
        preset = PRESETS[self.preset_name]
        if variant not in ("full", "no_depth"):  # no projection, so nothing can be misaligned
            self.config = replace(config, losses=replace(config.losses, misaligned=1))
        torch.manual_seed(config.seed)
        self.satellite, self.street = SatelliteNet(preset), StreetNet(preset, variant)
        self.critics = critics_for(self.street)
        self._adapting = "satellite" not in config.fresh_from(start)
        if self._adapting:
            self.satellite = start.satellite()
        if "street" not in config.fresh_from(start):
            self.street = start.street()
        self.segmenter = start.segmenter()
        for net in (self.satellite, self.street, self.segmenter, self.critics):
            net.requires_grad_(True).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.lpips = lpips and lpips.to(device)

    def model(self) -> Model:
        model = Model.empty(self.preset_name, self.street.variant)
        for part in ("satellite", "street", "segmenter"):
            model = model.with_part(part, getattr(self, part))
        return model

    def train(self, data: Data, lengths: dict[str, int], folder: Location) -> Iterator[Report]:
        """Trains each stage for its number of steps, from the checkpoints in `folder`."""
        for name in STAGES:
            if steps := lengths.get(name):
                stage, sampler_of = self.stage(name)
                per_step = self.config.phase(name).batch_size * rank_and_workers()[1]
                batches = partial(_from_step, data, name, sampler_of, steps)
                course = Course(name, steps, data.count(name) / per_step, batches)
                checkpoint = folder / CHECKPOINTS / f"stage-{name}.safetensors"
                yield from follow(course, stage, self.config, checkpoint, self.device)

    def stage(self, name: str) -> tuple[Stage, SamplerMaker]:
        config, gan = self.config, (self.street, self.critics, self.config, self.lpips)
        stage: Stage
        sampler_of: SamplerMaker
        if name == "satellite":
            stage = SatelliteStage(self.satellite, config)
            sampler_of = partial(SatelliteSampler, config=config, stride=self.satellite.body.stride)
        elif name == "segmenter":
            stage = SegmenterStage(self.segmenter, config)
            sampler_of = partial(SegmenterSampler, config=config)
        elif name == "end_to_end":
            stage = EndToEndStage(self.satellite, *gan)
            sampler_of = partial(PairSampler, config=config)
        else:
            stage = RefinerStage(self.street, config) if name == "refiner" else GeneratorStage(*gan)
            with torch.device("meta"):  # the sampler asks it only about its shape
                outline = StreetNet(self.street.preset, self.street.variant)
            satellite = copy.deepcopy(self.satellite).cpu().eval()
            satellite.zero_grad()
            sampler_of = partial(
                StreetSampler, config=config, stage=name, satellite=satellite, street=outline
            )
        stage.train()
        # One town's few pictures would throw off statistics that were gathered on many.
        for module in self.satellite.modules():
            if isinstance(module, nn.BatchNorm2d) and (self._adapting or name == "end_to_end"):
                module.eval()
        return stage, sampler_of


def _from_step(
    data: Data, name: str, sampler_of: SamplerMaker, steps: int, first: int
) -> Iterator[Batch]:
    return data.batches(name, sampler_of, range(first, steps))
