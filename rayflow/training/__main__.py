"""`python -m rayflow.training PACKS RUN`: trains the stages in turn on one device, without Ray."""

from pathlib import Path
from typing import Annotated, Literal

import torch
import typer
from torch import nn

from rayflow.models.model import save_part
from rayflow.models.presets import PRESETS
from rayflow.models.satellite import SatelliteNet
from rayflow.models.segmenter import Segmenter
from rayflow.models.street import StreetNet
from rayflow.training.loop import Stage, train
from rayflow.training.packs import read_pack
from rayflow.training.pretrained import load_trunks
from rayflow.training.satellite import SatelliteStage
from rayflow.training.segmenter import SegmenterStage
from rayflow.training.street import StreetStage

DEFAULT_STEPS = {"satellite": 7500, "segmenter": 1500, "street": 7000}


def _stage(name: str, packs: Path, preset: str, batch_size: int) -> tuple[Stage, nn.Module]:
    """The stage, and the network to keep from it."""
    if name == "street":
        examples = read_pack(packs / "street.zip")
        street = StreetStage(StreetNet(PRESETS[preset]), PRESETS[preset], examples, batch_size)
        return street, street.averaged
    stage: SatelliteStage | SegmenterStage
    if name == "satellite":
        examples = read_pack(packs / "aerial.zip")
        stage = SatelliteStage(SatelliteNet(PRESETS[preset]), examples, batch_size)
    else:
        examples = read_pack(packs / "photos.zip") + read_pack(packs / "street.zip")
        stage = SegmenterStage(Segmenter(), examples, batch_size)
    load_trunks(stage.net, packs)
    return stage, stage.net


def main(
    packs: Annotated[Path, typer.Argument(help="The output of `python -m rayflow.datasets`.")],
    run: Annotated[Path, typer.Argument(help="Gets checkpoints, and becomes a `--model`.")],
    stage: Literal["all", "satellite", "segmenter", "street"] = "all",
    preset: Literal["compact", "paper"] = "compact",
    steps: Annotated[int | None, typer.Option(min=1, help="Steps for each stage.")] = None,
    batch_size: Annotated[int, typer.Option(min=2)] = 8,
) -> None:
    """Trains a model on the GPU if there is one. Run it again to resume."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.set_flush_denormal(True)
    for name in DEFAULT_STEPS if stage == "all" else [stage]:
        torch.manual_seed(0)
        trainer, net = _stage(name, packs, preset, batch_size)
        trainer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        train(trainer, steps or DEFAULT_STEPS[name], run / f"{name}.pt", device)
        save_part(run, preset, name, net)


if __name__ == "__main__":
    typer.run(main)
