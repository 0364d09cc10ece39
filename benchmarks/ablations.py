"""Lu et al.'s model, ablations and baselines, each trained briefly on the same few London pairs."""

import json
from pathlib import Path

import typer

import rayflow
from rayflow.pipelines.cluster import ray_session
from rayflow.report.scores import FROM_IMAGERY, MEAN_PANORAMA, markdown_table

_CONFIGS = ("full", "no-depth", "no-weighted-l1", "no-geo-transformation", "pix2pix", "fork")


def main(data: Path, scratch: Path, steps: int = 50) -> None:
    pairs, table = scratch / "pairs", {}
    budget = {
        "satellite": {"steps": 0},  # every config shares the default satellite stage
        "refiner": {"steps": steps // 2},
        "generator": {"steps": steps, "batch_size": 2, "crop": None, "learning_rate": 2e-3},
        "end_to_end": {"steps": max(steps // 25, 1)},
    }
    with ray_session(None):
        print(rayflow.pairs("london", data / "pairs/london", pairs, quiet=True)["counts"])
        for name in _CONFIGS:
            (config := scratch / f"{name}.json").write_text(json.dumps({"base": name} | budget))
            run = rayflow.train(pairs, scratch / name, config=config, quiet=True)
            print(name, run["timings"]["stages"]["generator"], flush=True)
            options = {"model": scratch / name, "lpips": "vgg", "quiet": True}
            scores = rayflow.evaluate("synthesis", pairs, scratch / f"{name}-scores", **options)
            table[name] = scores["scores"][FROM_IMAGERY]
    print(markdown_table(table | {"mean panorama": scores["scores"][MEAN_PANORAMA]}))


if __name__ == "__main__":
    typer.run(main)
