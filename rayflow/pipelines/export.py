"""`rayflow export`."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from rayflow.errors import InputError
from rayflow.io import output
from rayflow.io.maps import MAP_FILES, write_maps
from rayflow.io.panoramas import OK
from rayflow.io.sphere import FileNames, as_sphere
from rayflow.io.store import Location, PathLike
from rayflow.pipelines.progress import progress_bar
from rayflow.settings import OutputSettings

# Lists the files that an export wrote, so that a later one replaces those and no others.
_RECORD = ".rayflow-export.json"


def export(out: PathLike, folder: PathLike, **options: Any) -> dict[str, int]:
    """Writes a finished run's panoramas as sphere JPEGs, and its maps as GeoTIFFs.

    `options` are those of `OutputSettings`. Returns how many rows were exported and refused.
    """
    settings = OutputSettings.of(options)
    run, target = Location(out), Location(folder)
    record = output.finished_record(run, "panoramas", "generate")
    if output.read_record(target) or (target.exists() and not target.is_folder()):
        raise InputError(f"{target} cannot take the export. Give a folder that holds no run.")
    parts = [
        output.part(run / "panoramas", name) for name in output.finished_parts(run / "panoramas")
    ]
    rows = [row for part in parts for row in _rows(part, ["id", "status"])]
    if len(rows) != (run / output.MANIFEST).read_json()["counts"][
        "viewpoints"
    ] or not output.finished_parts(run / "surface"):
        raise InputError(f"{run} has lost some of its files. Generate it again, with --overwrite.")
    file_name = FileNames()
    names = {row["id"]: file_name(row["id"]) for row in rows if row["status"] == OK}
    job = hashlib.sha256(json.dumps(record["job"]).encode()).hexdigest()
    done = _claim(target, job, [*MAP_FILES, *names.values()], settings.overwrite)

    with progress_bar("Exporting", len(parts) + 1, 0, settings.quiet) as advance:
        for part in parts:
            for row in _rows(part, ["id", "lat", "lon", "heading", "image"]):
                if row["image"] and names[row["id"]] not in done:
                    sphere = as_sphere(row["image"], row["lat"], row["lon"], row["heading"])
                    _file(target, names[row["id"]]).write(sphere)
            advance("")
        if not done.issuperset(MAP_FILES):
            write_maps(run / "surface", record, target)
        advance("")
    return {"exported": len(names), "refused": len(rows) - len(names)}


def _rows(part: Location, columns: list[str]) -> Iterator[dict[str, Any]]:
    yield from part.read_table(columns).to_pylist()


def _file(target: Location, name: str) -> Location:
    return target / name if name in MAP_FILES else target / "panoramas" / name


def _claim(target: Location, job: str, files: list[str], overwrite: bool) -> set[str]:
    """Records which files are about to be written. Returns those that already are."""
    earlier = (
        (target / _RECORD).read_json() if (target / _RECORD).exists() else {"job": job, "files": []}
    )
    present = {
        *(target / "panoramas").names(),
        *(name for name in MAP_FILES if (target / name).exists()),
    }
    ours = present.intersection(earlier["files"])
    if in_the_way := sorted(present.intersection(files) - ours):
        raise InputError(
            f"{_file(target, in_the_way[0])} exists, and rayflow did not write it. "
            "Choose another folder."
        )
    if overwrite:
        while ours:
            _file(target, ours.pop()).remove()
    elif earlier["job"] != job:
        raise InputError(
            f"{target} holds another run's export. Choose another folder, "
            "or replace it with --overwrite."
        )
    (target / _RECORD).write_json({"format": output.FORMAT_VERSION, "job": job, "files": files})
    return ours
