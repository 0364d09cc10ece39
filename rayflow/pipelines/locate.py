"""One photo, in this process."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rayflow.errors import InputError
from rayflow.io.city import City
from rayflow.io.index import IndexFolder
from rayflow.io.locations import SCHEMA, Row
from rayflow.io.tiles import stored_tiles
from rayflow.pipelines.claims import Claims
from rayflow.pipelines.indexing import Indexer, index_folder
from rayflow.pipelines.locator import Locator
from rayflow.pipelines.search_plan import SearchPlan, plan_search
from rayflow.settings import TILE_SIZE, LocateSettings
from rayflow.store import Location, PathLike


def local_locator(city: City, plan: SearchPlan, index: IndexFolder) -> Locator:
    """Builds what `index` lacks, in this process."""
    indexer = Indexer(city, plan, index, TILE_SIZE, None, Claims(), "cpu")
    for cell in sorted(set(plan.cells) - set(stored_tiles(index.folder))):
        indexer(cell)
    return Locator(
        plan, index, index.signatures(plan.cells) if plan.settings.method == "pose" else None
    )


def locate(
    source: PathLike | Sequence[PathLike],
    photo: PathLike,
    heading: float | None = None,
    **options: Any,
) -> Row:
    """The row that `localize` would give for one photo, without Ray.

    `heading` is the photo's, if it is known. `options` are those of `LocateSettings`.
    """
    if heading is not None and not math.isfinite(heading):
        raise InputError("heading must be a finite number.")
    city, queries, plan = plan_search(source, photo, LocateSettings.of(options))
    if len(queries) > 1:
        raise InputError(f"{Location(photo)} has several photos; `localize` takes those.")
    query = queries[0] if heading is None else replace(queries[0], heading_deg=heading)
    with tempfile.TemporaryDirectory() as scratch:
        locator = local_locator(city, plan, index_folder(city, plan, Location(scratch)))
        return dict.fromkeys(SCHEMA.names) | locator.row(query)
