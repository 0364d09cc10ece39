"""Samples a second through a training step, with the default preset and with the paper's."""

import time
from dataclasses import replace

import numpy as np
import torch
import typer

from rayflow.classes import ROAD, SKY
from rayflow.examples import Example
from rayflow.models.model import Model
from rayflow.synthetic import Town
from rayflow.training.config import CONFIGS
from rayflow.training.run import Run


def main(steps: int = 2) -> None:
    """Both take whole panoramas, two at a time, with every loss of their config."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    town, rng, rates = Town(2).surface(), np.random.default_rng(0), {}
    layers = {
        "rgb": town.rgb,
        "street": rng.integers(255, size=(256, 512, 3), dtype=np.uint8),
        "street_classes": np.repeat(np.array([[SKY], [ROAD]], np.uint8), 128, 0).repeat(512, 1),
    }
    for name in ("default", "paper"):
        config = replace(
            CONFIGS[name], generator=replace(CONFIGS[name].generator, crop=None, batch_size=2)
        )
        run = Run(config, Model.read("default"), device)
        for stage_name in ("generator", "end_to_end"):
            stage, sampler_of = run.stage(stage_name)
            batch = {n: v.to(device) for n, v in sampler_of([Example("", layers)])(rng).items()}
            seconds = []
            for _ in range(steps + 1):
                began = time.perf_counter()
                stage.step(batch)["image"].item()
                seconds.append(time.perf_counter() - began)
            rates[name, stage_name] = 2 / np.median(seconds[1:])
    for stage_name in ("generator", "end_to_end"):
        default, paper = (rates[name, stage_name] for name in ("default", "paper"))
        print(
            f"{stage_name}: {default:.2f} against {paper:.3f} samples a second, "
            f"{default / paper:.0f}x"
        )


if __name__ == "__main__":
    typer.run(main)
