"""`rayflow generate`."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from rayflow.errors import InputError
from rayflow.io import output
from rayflow.io.city import City, open_city
from rayflow.io.models import read_model
from rayflow.io.panoramas import OK
from rayflow.io.points import read_points
from rayflow.io.store import Location, PathLike
from rayflow.models.model import Model
from rayflow.pipelines.cluster import ray_session
from rayflow.pipelines.generator import Generator
from rayflow.pipelines.planning import Task, check_on_imagery, plan_tasks
from rayflow.pipelines.progress import progress_bar
from rayflow.settings import GenerateSettings


def generate(
    source: PathLike | Sequence[PathLike], out: PathLike, **options: Any
) -> dict[str, Any]:
    """Generates a panorama for each viewpoint of `source`, an ingested city or imagery.

    `options` are those of `GenerateSettings`. Returns the manifest.
    """
    began = time.time()
    settings = GenerateSettings.of(options)
    city, folder = open_city(source, settings), Location(out)
    points = None
    if settings.at:
        points = read_points(Location(settings.at), settings.crs)
        check_on_imagery(city, points, Location(settings.at))
    tasks = plan_tasks(city, points, settings.spacing)
    model = read_model(settings.model)
    model.satellite(), model.street()  # damaged weights should fail here, not in an actor

    job = {
        "inputs": city.inputs
        | {
            "at": None if points is None else {"count": len(points), "fingerprint": points.digest()}
        },
        "settings": settings.model_dump(include={"seed", "camera_height"})
        | {"spacing": None if settings.at else settings.spacing},
        "model": {"preset": model.preset_name}
        | {f"{net}_sha256": model.hash_of(net) for net in ("satellite", "street")},
    }
    with output.claimed(
        folder, "panoramas", job, city.layout(settings.tile_size), settings.overwrite
    ) as record:
        settings = settings.model_copy(update={"tile_size": record["tile_size"]})
        finished = set(output.finished_parts(folder / "panoramas"))
        missing = [task for task in tasks if task.name not in finished]
        if manifest := output.manifest_if_done(folder, "panoramas", bool(missing)):
            return manifest
        timings = _run(city, model, settings, folder, missing, len(tasks), began) if missing else {}

        counts: Counter[str] = Counter({OK: 0})
        for task in tasks:
            counts.update(
                output.part(folder / "panoramas", task.name)
                .read_table(["status"])["status"]
                .to_pylist()
            )
        if settings.at and not counts[OK]:
            raise InputError(
                f"{Location(settings.at)}: every point falls where the imagery has no data."
            )
        if not counts.total():
            where = (
                "on a road that the network found"
                if city.road_lines() is None
                else "on the supplied roads"
            )
            raise InputError(
                f"{city.inputs['imagery']['paths'][0]} has no viewpoint {where}. "
                "Try a smaller --spacing, or give --roads or --at, with --overwrite."
            )
        timings["total_s"] = round(time.time() - began, 2)
        return output.write_manifest(
            folder, record, {"viewpoints": counts.total(), **counts}, timings
        )


def _run(
    city: City,
    model: Model,
    settings: GenerateSettings,
    out: Location,
    tasks: list[Task],
    total: int,
    began: float,
) -> dict[str, Any]:
    """Does the tasks, and returns the timings for the manifest."""
    stages: dict[str, float] = defaultdict(float)
    panoramas = tiles = 0
    first_task = float("inf")
    bar = progress_bar("Generating", total, total - len(tasks), settings.quiet)
    with bar as advance, ray_session(settings.address):
        from rayflow.pipelines.pool import Pool, SharedClaims, run_tasks

        pool = Pool.sized(len(tasks), settings.actors, use_gpus=True)
        make_generator = partial(Generator, city, model, settings, out, SharedClaims())
        for outcome in run_tasks(pool, make_generator, tasks):
            first_task = min(first_task, outcome.began)
            panoramas, tiles = panoramas + outcome.value.panoramas, tiles + outcome.value.tiles
            for stage, seconds in outcome.value.seconds.items():
                stages[stage] += seconds
            advance(f"{panoramas:,} panoramas")
        work_s = time.time() - first_task
    return {
        "actors": pool.actors,
        "gpus_per_actor": pool.gpus,
        "panoramas_rendered": panoramas,
        "tiles_computed": tiles,
        "startup_s": round(first_task - began, 2),
        "work_s": round(work_s, 2),
        "panoramas_per_s": round(panoramas / work_s, 2),
        "actor_s_by_stage": {stage: round(seconds, 2) for stage, seconds in stages.items()},
    }
