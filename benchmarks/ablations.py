"""Lu et al.'s model, ablations and baselines, each trained briefly on the same few London pairs.

It runs the steps of `train` and the judge of `evaluate` in this process.
"""

from dataclasses import replace
from pathlib import Path

import torch
import typer

import rayflow
from rayflow.io import output
from rayflow.io.pairs import TEST, TRAIN, Pairs, example_of
from rayflow.models.model import Model
from rayflow.pipelines.judge_synthesis import SynthesisJudge
from rayflow.pipelines.tasks import Batch
from rayflow.report.scores import FROM_IMAGERY, MEAN_PANORAMA, markdown_table, of_synthesis
from rayflow.settings import EvaluateSettings
from rayflow.store import Location
from rayflow.training.config import CONFIGS, Phase
from rayflow.training.run import InMemory, Run

_CONFIGS = ("full", "no-depth", "no-weighted-l1", "no-geo-transformation", "pix2pix", "fork")


def main(data: Path, scratch: Path, steps: int = 60) -> None:
    """Every config keeps the default satellite stage, and sees whole panoramas, two at a time."""
    print(rayflow.pairs("london", data / "pairs/london", scratch / "pairs", quiet=True)["counts"])
    pairs, table = Pairs.open(Location(scratch / "pairs")), {}
    examples = [example_of(pairs.read(row)) for row in pairs.having("street", split=TRAIN)]
    for name in _CONFIGS:
        config = replace(CONFIGS[name], generator=Phase(learning_rate=2e-3, batch_size=2))
        run, lengths = Run(config, Model.read("default"), torch.device("cpu")), {"generator": steps}
        if not run.street.is_baseline:
            lengths |= {"refiner": steps // 2, "end_to_end": max(steps // 30, 1)}
        with output.claimed(Location(scratch / name), "training", {}, {}, False) as folder:
            list(run.train(InMemory(dict.fromkeys(lengths, examples), 0), lengths, folder))
            judge = SynthesisJudge(
                pairs, run.model(), EvaluateSettings.of({"lpips": "vgg"}), folder, "cpu"
            )
            judge(Batch(0, pairs.having("street", split=TEST)))
            rows = output.part(folder / "scores", "0000000").read_table().to_pylist()
        scores = of_synthesis(rows).tables["scores"]
        table[name] = scores[FROM_IMAGERY]
    print(markdown_table(table | {"mean panorama": scores[MEAN_PANORAMA]}))


if __name__ == "__main__":
    typer.run(main)
