"""`rayflow export`."""

import hashlib
import json
import os
import posixpath
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from rayflow.errors import InputError
from rayflow.io import output
from rayflow.io.maps import MAP_FILES, write_maps
from rayflow.io.sphere import FileNames, as_sphere
from rayflow.pipelines.progress import progress_bar
from rayflow.pipelines.view import open_site
from rayflow.report import geo_files
from rayflow.report.found import FoundSite
from rayflow.report.walk import WalkSite
from rayflow.settings import ExportSettings
from rayflow.store import Location, PathLike, in_parallel

# Lists the files that an export wrote, so that a later one replaces those and no others.
_RECORD = ".rayflow-export.json"
_VIDEO = "route.mp4"
_AT_ONCE = 32
_Files = dict[str, Callable[[], bytes]]


def export(out: PathLike, folder: PathLike, **options: Any) -> dict[str, int]:
    """Writes a finished run as a static site, and as files for other tools.

    `options` are those of `ExportSettings`. Returns how many rows were exported and refused.
    """
    settings, target, site = ExportSettings.of(options), Location(folder), open_site(out)
    if output.read_record(target) or (target.exists() and not target.is_folder()):
        raise InputError(f"{target} cannot take the export. Give a folder that holds no run.")
    maps: tuple[str, ...]
    if isinstance(site, WalkSite):
        files, maps, exported = _generated(site, settings), MAP_FILES, len(site.shown)
    else:
        files, maps = _located(site, settings), ()
        exported = len(site.rows) - site.rows.table["lat"].null_count
    files |= {path: partial(site.get, path) for path in site.paths()}
    job = hashlib.sha256(json.dumps(site.record["job"]).encode()).hexdigest()
    done = _claim(target, job, [*maps, *files], settings.overwrite) - {_VIDEO}
    missing = [name for name in files if name not in done]

    with (
        progress_bar("Exporting", len(files), len(files) - len(missing), settings.quiet) as advance,
        ThreadPoolExecutor(os.cpu_count() if target.is_local else 16) as threads,
    ):
        if isinstance(site, WalkSite) and not done.issuperset(maps):
            write_maps(site.surface, target)
        for start in range(0, len(missing), _AT_ONCE):
            some = missing[start : start + _AT_ONCE]
            advance(len(list(threads.map(lambda name: (target / name).write(files[name]()), some))))
    return {"exported": exported, "refused": len(site.rows) - exported}


def _generated(site: WalkSite, settings: ExportSettings) -> _Files:
    def sphere(number: int) -> bytes:
        row = site.rows.whole(number)
        return as_sphere(row["image"], row["lat"], row["lon"], row["heading"])

    names = dict(zip(site.shown.tolist(), map(FileNames(), site.ids), strict=True))
    files: _Files = {f"panoramas/{name}": partial(sphere, n) for n, name in names.items()}
    rows = site.rows.table.to_pylist()
    for shown, (number, name) in enumerate(names.items()):
        rows[number] |= {key: round(float(all_[shown]), 4) for key, all_ in site.measures.items()}
        rows[number]["file"] = f"panoramas/{name}"
    if settings.crop_heading is not None or settings.route:
        from rayflow.report import footage  # SciPy is slow to import

    if settings.crop_heading is not None:
        heading, fov = settings.crop_heading % 360, settings.crop_fov

        def crop(number: int) -> bytes:
            return footage.crop(site.rows.whole(number), heading, fov)

        folder = f"crops/heading-{heading:g}-fov-{fov:g}"
        files |= {f"{folder}/{name}": partial(crop, n) for n, name in names.items()}
    if settings.route:
        route = footage.route_through(site, settings.route)
        files[_VIDEO] = partial(footage.video, site, route, settings.crop_fov)
    return files | _points("viewpoints", rows, "id")


def _located(site: FoundSite, settings: ExportSettings) -> _Files:
    if settings.crop_heading is not None or settings.route:
        raise InputError(f"{site.run} is a localization run; crops and videos need panoramas.")
    pages = zip(site.rows.table.to_pylist(), site.item_paths(), strict=True)
    return _points("locations", [row | {"evidence": page} for row, page in pages], "photo")


def _points(stem: str, rows: list[dict[str, Any]], name_column: str) -> _Files:
    return {
        f"{stem}.geojson": partial(geo_files.geojson, rows),
        f"{stem}.kml": partial(geo_files.kml, rows, name_column),
    }


def _claim(target: Location, job: str, files: list[str], overwrite: bool) -> set[str]:
    """Records which files are about to be written. Returns those that already are."""
    record = target / _RECORD
    earlier = record.read_json() if record.exists() else {"job": job, "files": []}
    # Release 0.1 listed panoramas without their folder.
    listed = [
        f"panoramas/{n}" if n.endswith(".jpg") and "/" not in n else n for n in earlier["files"]
    ]
    present = {
        posixpath.join(folder, name)
        for folder in set(map(posixpath.dirname, [*files, *listed]))
        for name in (target / folder).names()
        if ".." not in folder.split("/")
    }
    ours = present.intersection(listed)
    if in_the_way := sorted(present.intersection(files) - ours):
        raise InputError(
            f"{target / in_the_way[0]} exists, and rayflow did not write it. Choose another folder."
        )
    if overwrite:
        in_parallel(lambda name: (target / name).remove(), ours)
        ours = set()
    elif earlier["job"] != job:
        raise InputError(
            f"{target} holds another run's export. Choose another folder, "
            "or replace it with --overwrite."
        )
    record.write_json(
        {"format": output.FORMAT_VERSION, "job": job, "files": sorted({*files, *ours})}
    )
    return ours
