"""`rayflow train`."""

import time
from dataclasses import asdict
from typing import Any

import numpy as np

from rayflow.errors import InputError
from rayflow.io import output
from rayflow.io.configs import read_config
from rayflow.io.pairs import TRAIN, Pairs
from rayflow.models.model import FILES, Model
from rayflow.pipelines.cluster import ray_session
from rayflow.settings import TrainSettings
from rayflow.store import Location, PathLike
from rayflow.training.config import Config, Phase


def train(pairs: PathLike, run: PathLike, **options: Any) -> dict[str, Any]:
    """Trains a model on the training split of `pairs`. The finished `run` is a valid `model`.

    `options` are those of `TrainSettings`. Returns the manifest.
    """
    began = time.time()
    settings = TrainSettings.of(options)
    config, data = read_config(settings.config), Pairs.open(Location(pairs))
    start = Model.read(config.start, f"{Location(settings.config)}: start")
    start.check("satellite", "street", "segmenter")
    if Location(config.start).url.rstrip("/") == Location(run).url.rstrip("/"):
        raise InputError(f"{Location(run)} is the model to start from. Choose another folder.")
    rows = _rows_by_stage(data, config, start)
    steps = {
        stage: min(count, settings.steps or count)
        for stage, members in rows.items()
        if len(members) and (count := config.phase(stage).steps_for(len(members), settings.workers))
    }
    if not steps:
        raise InputError(f"{data.folder} has no training example for any stage of this config.")
    for network, stage in (("satellite", "satellite"), ("street", "generator")):
        if network in config.fresh_from(start) and stage in rows and stage not in steps:
            raise InputError(
                f"This config starts the {network} networks from scratch, "
                f"but {data.folder} or the config leaves the {stage} stage nothing to do."
            )
    if config.segmenter != Phase():
        raise InputError(
            f"{Location(settings.config)}: pairs cannot train the segmenter, which labelled them."
        )
    lpips = None
    if config.losses.lpips:
        from rayflow.metrics.perceptual import Lpips

        lpips = Lpips("vgg")

    job: dict[str, dict[str, Any]] = {
        "inputs": {"pairs": data.described},
        "settings": settings.model_dump(include={"workers", "steps"})
        | asdict(config)
        | {"start": start.name},
        "model": {
            f"start_{file.split('.')[0]}_sha256": start.hash_of(file.split(".")[0])
            for file in FILES[:3]
        },
    }
    del job["settings"]["checkpoint_seconds"]
    with output.claimed(Location(run), "training", job, {}, settings.overwrite) as folder:
        if manifest := output.manifest_if_done(folder, False):
            return manifest
        with ray_session(settings.address):
            from rayflow.pipelines.trainer import Assignment, train_on_ray

            assignment = Assignment(config, start, lpips, data, rows, steps, folder)
            timings = train_on_ray(assignment, settings)
        return output.write_manifest(
            folder, {f"{s}_steps": n for s, n in steps.items()}, timings, began
        )


def _rows_by_stage(data: Pairs, config: Config, start: Model) -> dict[str, np.ndarray]:
    variant = config.variant or start.variant
    paired = data.having("aerial", "street", split=TRAIN)
    if variant in ("pix2pix", "fork"):
        return {"generator": paired}
    # Only geometry can be imagined from a panorama alone.
    streets = paired if variant == "no_geo_transformation" else data.having("street", split=TRAIN)
    return {
        # A new network has something to learn from the default model's labels too.
        "satellite": data.having(
            "aerial" if "satellite" in config.fresh_from(start) else "aerial_labels", split=TRAIN
        ),
        "refiner": streets,
        "generator": streets,
        "end_to_end": paired,
    }
