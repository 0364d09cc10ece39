"""`python -m rayflow.training PACKS RUN`: trains the shipped model on one device, without Ray."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import torch
import typer
from safetensors.torch import load_file

from rayflow.examples import Example
from rayflow.metrics.perceptual import Lpips
from rayflow.models.model import DESCRIPTION_FILE, Model
from rayflow.models.presets import PresetName
from rayflow.models.segmenter import Segmenter
from rayflow.store import Location
from rayflow.training.config import SHIPPED
from rayflow.training.packs import read_pack
from rayflow.training.pretrained import VGG_FILE, load_trunks
from rayflow.training.run import InMemory, Run

# The stages that train each network, and the packs that they read.
_NETWORKS = {
    "satellite": (("satellite",), ("aerial",)),
    "segmenter": (("segmenter",), ("photos", "street")),
    "street": (("refiner", "generator"), ("street",)),
}


def main(
    packs: Annotated[Path, typer.Argument(help="The output of `python -m rayflow.datasets`.")],
    run: Annotated[Path, typer.Argument(help="Gets checkpoints, and becomes a `--model`.")],
    stage: Literal["all", "satellite", "segmenter", "street"] = "all",
    preset: PresetName = "light",
    steps: Annotated[int | None, typer.Option(min=1, help="At most this many a stage.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=2)] = None,
    lpips: Annotated[bool, typer.Option(help="Use the LPIPS loss, which needs `lpips`.")] = True,
) -> None:
    """Trains a model on the GPU if there is one. Run it again to resume.

    With `--stage`, the other networks are those in `run`, or else the default model's.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.set_flush_denormal(True)
    chosen, folder = list(_NETWORKS) if stage == "all" else [stage], Location(run)
    examples: dict[str, list[Example]] = {}
    config = replace(SHIPPED, preset=preset)
    for stages, names in (_NETWORKS[network] for network in chosen):
        usable = [e for name in names for e in read_pack(packs / f"{name}.zip") if not e.held_out]
        examples |= dict.fromkeys(stages, usable)
    for name in examples if batch_size else ():
        config = replace(config, **{name: replace(config.phase(name), batch_size=batch_size)})  # type: ignore[arg-type]
    perceptual = None
    if lpips and "street" in chosen:
        perceptual = Lpips("vgg", load_file(packs / VGG_FILE))
    config = replace(
        config,
        fresh=tuple(name for name in config.fresh if name in chosen),
        losses=replace(config.losses, lpips=config.losses.lpips * bool(perceptual)),
    )
    start = Model.read(str(run) if (folder / DESCRIPTION_FILE).exists() else "default")
    training = Run(config, start, device, perceptual)
    if "segmenter" in chosen:
        training.segmenter.load_state_dict(Segmenter().state_dict())
    for network in chosen:
        load_trunks(getattr(training, network), packs)
    lengths = {name: min(config.phase(name).steps, steps or sys.maxsize) for name in examples}
    for report in training.train(InMemory(examples, config.seed), lengths, folder):
        if report.picture is not None:
            losses = "  ".join(f"{name} {value:.3f}" for name, value in report.losses.items())
            print(f"{report.stage} {report.step}/{report.steps}  {losses}", flush=True)
    training.model().write(folder)


if __name__ == "__main__":
    typer.run(main)
