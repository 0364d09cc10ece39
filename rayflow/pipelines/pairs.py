"""`rayflow pairs`."""

import hashlib
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rayflow.datasets import layouts
from rayflow.datasets.layouts import Item
from rayflow.datasets.split import split_by_place
from rayflow.errors import InputError
from rayflow.io import output
from rayflow.io.city import City, locations_of, open_city
from rayflow.io.imagery import is_imagery
from rayflow.io.pairs import TILE, TRAIN
from rayflow.io.photos import RefusedPhoto, claimed_heading, claimed_position
from rayflow.io.queries import Query, read_queries
from rayflow.io.tiles import tile_name
from rayflow.models.model import Model
from rayflow.pipelines.deferred import deferred
from rayflow.pipelines.tasks import do_missing, in_batches
from rayflow.settings import PairsSettings, SourceSettings
from rayflow.store import Location, PathLike, in_parallel

_MOST_IN_TASK = 16
_SETTINGS = {"test_share", "sky_overlap", "gps_error", "below_horizon", "tile_width"}


def pairs(
    layout: str, inputs: PathLike | Sequence[PathLike], out: PathLike, **options: Any
) -> dict[str, Any]:
    """Writes a dataset for `train` and `evaluate`, from a user's `city` or from a public set.

    `options` are those of `PairsSettings`. Returns the manifest.
    """
    began = time.time()
    settings, locations = PairsSettings.of(options), locations_of(inputs)
    if layout not in ("city", *layouts.NAMES):
        raise InputError(f"{layout} is not a layout. Give city, {', '.join(layouts.NAMES)}.")
    city = None
    if layout == "city":
        city, items = _own_city(locations, settings)
    else:
        items = layouts.public_items(layout, locations, settings.tile_width)
        items = split_by_place(items, settings.test_share)
    if not city and (
        given := settings.model_dump(include=set(SourceSettings.model_fields), exclude_none=True)
    ):
        raise InputError(f"--{min(given).replace('_', '-')} needs a city's imagery.")
    if settings.below_horizon is None:
        settings = settings.model_copy(update={"below_horizon": 20 if layout == "city" else 90})
    model = Model.read(settings.model)
    model.check("satellite", "segmenter")

    stamps = in_parallel(
        lambda i: [Query("", f).stamp() for f in (i.street, i.aerial, i.elevation)], items
    )
    listing = repr([(i.id, i.position, i.heading_deg, i.fov_deg, i.split) for i in items]) + repr(
        stamps
    )
    described = {
        "paths": list(map(str, locations)),
        "fingerprint": hashlib.sha256(listing.encode()).hexdigest(),
    }
    job = {
        "inputs": (city.inputs if city else {}) | {layout: described},
        "settings": settings.model_dump(include=_SETTINGS),
        "model": model.hashes("satellite", "segmenter"),
    }
    tasks = in_batches(items, 4, _MOST_IN_TASK)
    with output.claimed(Location(out), "pairs", job, {}, settings.overwrite) as folder:
        missing = output.missing_parts(folder / "pairs", tasks)
        if manifest := output.manifest_if_done(folder, bool(missing)):
            return manifest
        maker = deferred("pair_maker:PairMaker", city, model, settings, folder)
        timings = do_missing("Pairing", maker, missing, len(tasks), settings, began)
        counts: Counter[str] = Counter()
        for table in output.read_parts(folder / "pairs", ["status", "split"], tasks).values():
            counts.update(
                r["split" if r["status"] == "ok" else "status"] for r in table.to_pylist()
            )
        if not counts.keys() & {"train", "test"}:
            causes = ", ".join(f"{count:,} {status}" for status, count in counts.items())
            raise InputError(
                f"{locations[-1]} gives no usable example ({causes or 'nothing is labelled'}). "
                f"The rows in {folder}/pairs say why."
            )
        totals = {"rows": counts.total(), "train": 0, "test": 0}
        return output.write_manifest(folder, totals | counts, timings, began)


def _own_city(locations: list[Location], settings: PairsSettings) -> tuple[City | None, list[Item]]:
    """The inputs are imagery, or panoramas, or imagery and then panoramas."""
    *imagery, last = locations
    if is_imagery(last) or (settings.placement and not imagery):
        city = open_city([location.url for location in locations], settings)
        if not any(city.inputs[name] for name in ("dsm", "roads", "buildings")):
            raise InputError(
                f"{last} has nothing to learn from. Add panoramas, or --buildings, "
                "--dsm or --roads."
            )
        return city, [Item(tile_name(t), None, split=TRAIN, tile=t) for t in city.tiles(TILE)]
    items = in_parallel(_panorama, read_queries(last, last.name))
    paired = open_city([location.url for location in imagery], settings) if imagery else None
    if paired and not any(item.position for item in items):
        raise InputError(
            f"No panorama in {last} has GPS tags. List them in a table with lat and lon."
        )
    return paired, split_by_place(items, settings.test_share)


def _panorama(query: Query) -> Item:
    """A table's position and heading, or else those in the panorama's tags."""
    position, heading_deg = query.near, query.heading_deg
    if position is None or heading_deg is None:
        with suppress(RefusedPhoto):
            data = query.read()[0]
            position = position or claimed_position(data)
            heading_deg = claimed_heading(data) if heading_deg is None else heading_deg
    return Item(query.name, query.location, position, heading_deg, fov_deg=query.fov_deg)
