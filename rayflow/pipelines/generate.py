"""`rayflow generate`."""

import time
from collections.abc import Sequence
from typing import Any

from rayflow.errors import InputError
from rayflow.io import output
from rayflow.io.city import City, open_city
from rayflow.io.panoramas import OK
from rayflow.io.points import read_points
from rayflow.models.model import Model
from rayflow.pipelines.cluster import ray_session
from rayflow.pipelines.deferred import deferred
from rayflow.pipelines.planning import Task, check_on_imagery, plan_tasks, tile_size_for
from rayflow.settings import GenerateSettings
from rayflow.store import Location, PathLike


def generate(
    source: PathLike | Sequence[PathLike], out: PathLike, **options: Any
) -> dict[str, Any]:
    """Generates a panorama for each viewpoint of `source`, an ingested city or imagery.

    `options` are those of `GenerateSettings`. Returns the manifest.
    """
    began = time.time()
    settings = GenerateSettings.of(options)
    city, points = open_city(source, settings), None
    if settings.at:
        points = read_points(Location(settings.at), settings.crs)
        check_on_imagery(city, points, Location(settings.at))
    tasks = plan_tasks(city, points, settings.spacing, settings.size)
    model = Model.read(settings.model)
    model.check("satellite", "street")

    at = None if points is None else {"count": len(points), "fingerprint": points.digest()}
    job = {
        "inputs": city.inputs | {"at": at},
        "settings": settings.model_dump(include={"seed", "camera_height", "size", "full_precision"})
        | {"spacing": None if settings.at else settings.spacing},
        "model": {"preset": model.preset_name, "variant": model.variant}
        | model.hashes("satellite", "street"),
    }
    layout = city.layout(settings.tile_size or tile_size_for(tasks))
    with output.claimed(Location(out), "panoramas", job, layout, settings.overwrite) as folder:
        missing = output.missing_parts(folder / "panoramas", tasks)
        if manifest := output.manifest_if_done(folder, bool(missing)):
            return manifest
        timings = _run(city, model, settings, folder, missing, len(tasks), began) if missing else {}
        output.check_complete(folder / "panoramas", tasks)
        counts = output.status_counts(folder / "panoramas")
        if settings.at and not counts[OK]:
            raise InputError(
                f"{Location(settings.at)}: every point falls where the imagery has no data."
            )
        if not counts.total():
            roads = (
                "a road that the network found"
                if city.road_lines() is None
                else "the supplied roads"
            )
            raise InputError(
                f"{city.inputs['imagery']['paths'][0]} has no viewpoint on {roads}. "
                "Try a smaller --spacing, or give --roads or --at, with --overwrite."
            )
        return output.write_manifest(
            folder, {"viewpoints": counts.total(), **counts}, timings, began
        )


def _run(
    city: City,
    model: Model,
    settings: GenerateSettings,
    out: output.Claimed,
    tasks: dict[str, Task],
    total: int,
    began: float,
) -> dict[str, Any]:
    """Does the tasks, and returns the timings for the manifest."""
    with ray_session(settings.address):
        from rayflow.pipelines.pool import SharedClaims, run_tasks

        generator = deferred("generator:Generator", city, model, settings, out, SharedClaims())
        totals = run_tasks(
            "Generating", generator, tasks, settings, settings.device, total - len(tasks)
        )
    panoramas, tiles = totals.sums.pop("panoramas"), totals.sums.pop("tiles")
    return totals.timings(began) | {
        "panoramas_rendered": panoramas,
        "tiles_computed": tiles,
        "panoramas_per_s": round(panoramas / totals.work_s, 2),
        "actor_s_by_stage": {stage: round(seconds, 2) for stage, seconds in totals.sums.items()},
    }
