"""`rayflow localize`."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import torch

from rayflow.io import locations, output
from rayflow.io.city import City
from rayflow.io.index import IndexFolder
from rayflow.io.queries import Query
from rayflow.io.store import Location, PathLike
from rayflow.io.tiles import stored_tiles
from rayflow.pipelines.cluster import ray_session
from rayflow.pipelines.indexing import Indexer, index_folder
from rayflow.pipelines.locator import Locator
from rayflow.pipelines.progress import progress_bar
from rayflow.pipelines.search_plan import SearchPlan, job_of, plan_search
from rayflow.settings import LocalizeSettings

_Task = tuple[str, list[Query]]
_MOST_IN_TASK = 16


def localize(
    source: PathLike | Sequence[PathLike], photos: PathLike, out: PathLike, **options: Any
) -> dict[str, Any]:
    """Finds where in `source` each of `photos` (one, a folder or a table) was taken.

    `options` are those of `LocalizeSettings`. Returns the manifest.
    """
    began = time.time()
    settings, folder = LocalizeSettings.of(options), Location(out)
    city, queries, plan = plan_search(source, photos, settings)
    job = job_of(city, photos, queries, plan)
    with output.claimed(
        folder, "locations", job, city.layout(settings.tile_size), settings.overwrite
    ) as record:
        size = max(min(len(queries) // 8, _MOST_IN_TASK), 1)
        tasks = [
            (f"{start:07d}", queries[start : start + size])
            for start in range(0, len(queries), size)
        ]
        finished = set(output.finished_parts(folder / "locations"))
        missing = [task for task in tasks if task[0] not in finished]
        if manifest := output.manifest_if_done(folder, "locations", bool(missing)):
            return manifest
        timings: dict[str, Any] = {}
        if missing:
            index = index_folder(city, plan.model, folder)
            with ray_session(settings.address):
                timings |= _build_index(city, plan, index, folder, record["tile_size"], settings)
                timings |= _answer(plan, index, folder, missing, len(tasks), settings)

        parts = (output.part(folder / "locations", name) for name, _ in tasks)
        rows = [row for part in parts for row in part.read_table(locations.CSV_COLUMNS).to_pylist()]
        (folder / locations.CSV_FILE).write(locations.as_csv(rows))
        counts = {"photos": len(rows), "ok": 0, "ambiguous": 0} | Counter(
            row["status"] for row in rows
        )
        return output.write_manifest(
            folder, record, counts, timings | {"total_s": round(time.time() - began, 2)}
        )


def _build_index(
    city: City,
    plan: SearchPlan,
    index: IndexFolder,
    out: Location,
    tile_size: int,
    settings: LocalizeSettings,
) -> dict[str, Any]:
    from rayflow.pipelines.pool import Pool, SharedClaims, run_tasks

    began, tiles = time.time(), 0
    missing = sorted(set(plan.cells) - set(stored_tiles(index.folder)))
    if missing:
        pool = Pool.sized(len(missing), settings.actors, use_gpus=False)
        make_indexer = partial(
            Indexer, city, plan.model, index, tile_size, out / "surface", SharedClaims()
        )
        with progress_bar(
            "Indexing", len(plan.cells), len(plan.cells) - len(missing), settings.quiet
        ) as advance:
            for outcome in run_tasks(pool, make_indexer, missing):
                tiles += outcome.value
                advance("")
    return {
        "cells_indexed": len(missing),
        "tiles_computed": tiles,
        "index_s": round(time.time() - began, 2),
    }


def _answer(
    plan: SearchPlan,
    index: IndexFolder,
    out: Location,
    tasks: list[_Task],
    total: int,
    settings: LocalizeSettings,
) -> dict[str, Any]:
    from rayflow.pipelines.pool import Pool, run_tasks

    # The arrays travel in Ray's object store, where the actors of a node read one copy.
    signatures = index.signatures(plan.cells) if settings.method == "pose" else None

    def make_worker(_device: torch.device) -> Callable[[_Task], int]:
        return partial(_write_part, Locator(plan, index, signatures), out / "locations")

    pool = Pool.sized(len(tasks), settings.actors, use_gpus=False)
    photos, first_task = 0, float("inf")
    with progress_bar("Localizing", total, total - len(tasks), settings.quiet) as advance:
        for outcome in run_tasks(pool, make_worker, tasks):
            photos, first_task = photos + outcome.value, min(first_task, outcome.began)
            advance(f"{photos:,} photos")
    work_s = time.time() - first_task
    return {
        "actors": pool.actors,
        "photos_answered": photos,
        "work_s": round(work_s, 2),
        "photos_per_s": round(photos / work_s, 2),
    }


def _write_part(locator: Locator, folder: Location, task: _Task) -> int:
    name, queries = task
    output.part(folder, name).write_table(
        pa.Table.from_pylist(list(map(locator.row, queries)), locations.SCHEMA)
    )
    return len(queries)
