"""`rayflow localize`."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from rayflow.io import locations, output, overview
from rayflow.io.city import City
from rayflow.io.tiles import tile_name
from rayflow.pipelines.cluster import ray_session
from rayflow.pipelines.deferred import deferred
from rayflow.pipelines.planning import CELL
from rayflow.pipelines.search_plan import SearchPlan, job_of, plan_search
from rayflow.pipelines.tasks import Batch, in_batches
from rayflow.settings import TILE_SIZE, LocalizeSettings
from rayflow.store import Location, PathLike

_MOST_IN_TASK = 8


def localize(
    source: PathLike | Sequence[PathLike], photos: PathLike, out: PathLike, **options: Any
) -> dict[str, Any]:
    """Finds where in `source` each of `photos` (one, a folder or a table) was taken.

    `options` are those of `LocalizeSettings`. Returns the manifest.
    """
    began = time.time()
    settings = LocalizeSettings.of(options)
    city, queries, plan = plan_search(source, photos, settings)
    job, layout = job_of(city, photos, queries, plan), city.layout(settings.tile_size or TILE_SIZE)
    tasks = in_batches(queries, 8, _MOST_IN_TASK)
    with output.claimed(Location(out), "locations", job, layout, settings.overwrite) as folder:
        missing = output.missing_parts(folder / "locations", tasks)
        if manifest := output.manifest_if_done(folder, bool(missing)):
            return manifest
        timings = _run(city, plan, settings, folder, missing, len(tasks), began) if missing else {}
        parts = output.read_parts(folder / "locations", locations.CSV_COLUMNS, tasks)
        rows = [row for table in parts.values() for row in table.to_pylist()]
        (folder / locations.CSV_FILE).write(locations.as_csv(rows))
        counts = {"photos": len(rows), "ok": 0, "ambiguous": 0}
        counts |= Counter(row["status"] for row in rows)
        return output.write_manifest(folder, counts, timings, began)


def _run(
    city: City,
    plan: SearchPlan,
    settings: LocalizeSettings,
    out: output.Claimed,
    tasks: dict[str, Batch],
    total: int,
    began: float,
) -> dict[str, Any]:
    """Builds what the index lacks and does the tasks. Returns the timings for the manifest."""
    with ray_session(settings.address):
        import ray

        from rayflow.pipelines.indexing import Indexer, index_folder
        from rayflow.pipelines.pool import SharedClaims, run_tasks

        index, index_began, tiles = index_folder(city, plan, out), time.time(), 0
        cells = output.missing_parts(index.folder, {tile_name(cell): cell for cell in plan.cells})
        if cells:
            where = out.record["tile_size"], out / "surface", SharedClaims()
            indexer = partial(Indexer, city, plan, index, *where)
            done = len(plan.cells) - len(cells)
            tiles = run_tasks("Indexing", indexer, cells, settings, done=done).sums["tiles"]
        index_s = time.time() - index_began
        overview.write(out, plan.cells, CELL, index.overview)

        # The arrays travel in Ray's object store, where the actors of a node read one copy.
        shared = ray.put(index.signatures(plan.cells) if settings.method == "pose" else None)
        worker = deferred("locator:LocatorWorker", plan, index, partial(ray.get, shared), out)
        totals = run_tasks("Localizing", worker, tasks, settings, done=total - len(tasks))
    return totals.timings(began) | {
        "cells_indexed": len(cells),
        "tiles_computed": tiles,
        "index_s": round(index_s, 2),
        "photos_answered": totals.sums["photos"],
        "photos_per_s": round(totals.sums["photos"] / totals.work_s, 2),
    }
