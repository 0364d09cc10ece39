"""A folder that a job fills, and that a rerun of the same job finishes.

`rayflow.json` comes first and says which job the folder belongs to. Each unit of work is one
file, written atomically under a fixed name, so a file's presence means that it is done.
`manifest.json` comes last.
"""

import json
import platform
import re
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, TypeVar

import pyarrow as pa

import rayflow
from rayflow.errors import Dispossessed, InputError, RayflowError, StoreError
from rayflow.models.model import FILES as MODEL_FILES
from rayflow.store import PARTIAL_PREFIX, Location, in_parallel

FORMAT_VERSION = 1
RECORD, MANIFEST = "rayflow.json", "manifest.json"
# Part of the folder's name. The index is derived, so a new version is built beside the old one.
INDEX_VERSION = 3
PART_PREFIX = "part-"
_Task = TypeVar("_Task")
_REPLACED = ".rayflow-replaced"
# The folders that each kind of job writes its parts to.
_FOLDERS = {
    "city": ("tiles", "vectors"),
    "panoramas": ("panoramas", "surface"),
    "locations": ("locations", "surface", "index", "map"),
    "pairs": ("pairs",),
    "training": ("checkpoints", "tensorboard"),
    "evaluation": ("scores",),
}
_SUMMARIES = {
    "locations": ("locations.csv",),
    "training": MODEL_FILES[::-1],
    "evaluation": ("scores.json", "scores.md", "scores.png"),
}
DERIVED = "derived"  # in a city: the surface and the index, in a folder for each model
_OURS = re.compile(
    rf"{PART_PREFIX}[\w-]+\.parquet|{re.escape(PARTIAL_PREFIX)}[0-9a-f]{{32}}"
    r"|stage-\w+\.safetensors|events\.out\.tfevents\.[\w.]+\.rayflow"
)


class Claimed(Location):
    """A job's folder, or a path in it. Nothing is written there once another job has taken it."""

    def __init__(self, folder: Location, record: dict[str, Any]) -> None:
        self.url, self.record, self._folder = folder.url, record, folder

    def check(self) -> None:
        try:
            if (self._folder / RECORD).read_json() == self.record:
                return
        except FileNotFoundError:
            raise Dispossessed(
                f"{self._folder} is gone, or the machine {platform.node()} cannot see it. "
                "On a cluster, use an s3:// URL or a disk that every node shares."
            ) from None
        raise Dispossessed(f"Another job has taken over {self._folder}.")

    def write(self, data: bytes | memoryview) -> None:
        self.check()
        if self.name.startswith(PART_PREFIX) and self.exists():
            return  # a retry, or a second copy of this job, got there first
        super().write(data)
        try:
            self.check()
        except Dispossessed:
            self.remove()
            raise


def part(folder: Location, name: str) -> Location:
    return folder / f"{PART_PREFIX}{name}.parquet"


def finished_parts(folder: Location) -> list[str]:
    names = (
        name for name in folder.names() if name.startswith(PART_PREFIX) and _OURS.fullmatch(name)
    )
    return [name.removeprefix(PART_PREFIX).removesuffix(".parquet") for name in names]


def missing_parts(folder: Location, tasks: dict[str, _Task]) -> dict[str, _Task]:
    finished = set(finished_parts(folder))
    return {name: task for name, task in tasks.items() if name not in finished}


def check_complete(folder: Location, tasks: dict[str, _Task]) -> None:
    if missing := missing_parts(folder, tasks):
        raise RayflowError(f"{part(folder, min(missing))} has been removed. Run the job again.")


def read_parts(
    folder: Location, columns: list[str] | None, names: Iterable[str] | None = None
) -> dict[str, pa.Table]:
    """Some columns of each part, by its name."""
    names = finished_parts(folder) if names is None else list(names)
    tables = in_parallel(lambda name: part(folder, name).read_table(columns), names)
    return dict(zip(names, tables, strict=True))


def status_counts(folder: Location) -> Counter[str]:
    def of_part(name: str) -> Counter[str]:
        return Counter(part(folder, name).read_table(["status"])["status"].to_pylist())

    counts = Counter(ok=0)
    for found in in_parallel(of_part, finished_parts(folder)):
        counts.update(found)
    return counts


def read_record(folder: Location) -> dict[str, Any] | None:
    if not (folder / RECORD).exists():
        return None
    try:
        record: dict[str, Any] = (folder / RECORD).read_json()
        known = record["format"] <= FORMAT_VERSION and record["kind"] in _FOLDERS
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / RECORD} is damaged, or was not written by rayflow.") from None
    if not known:
        raise InputError(f"{folder} was written by a newer rayflow. Upgrade to open it.")
    return record


def finished_record(folder: Location, kind: str, command: str) -> dict[str, Any]:
    """The record of a folder that `command` has completed."""
    record = read_record(folder.required())
    if record is None or record["kind"] != kind:
        raise InputError(f"{folder} is not the output of `rayflow {command}`.")
    if not (folder / MANIFEST).exists():
        raise InputError(
            f"{folder} is unfinished. Run the same `rayflow {command}` again to finish it."
        )
    return record


@contextmanager
def claimed(
    folder: Location, kind: str, job: dict[str, Any], layout: dict[str, Any], overwrite: bool
) -> Iterator[Claimed]:
    """Makes `folder` this job's for the length of the block.

    `job` holds everything that decides the result. `layout` says how it is stored, and a rerun
    keeps the first run's. What `overwrite` replaces is only set aside until the job has finished,
    and comes back if the new input turns out to be bad.
    """
    record, aside = _claim(folder, kind, job, layout, overwrite), folder / _REPLACED
    try:
        yield Claimed(folder, record)
    except InputError as error:
        if not isinstance(error, StoreError) and (aside / RECORD).exists():
            _remove(folder, kind)
            _move(aside, folder, kind)
        raise
    _remove(aside, kind)
    if aside.is_local and aside.exists():
        shutil.rmtree(aside.path)


def _claim(
    folder: Location, kind: str, job: dict[str, Any], layout: dict[str, Any], overwrite: bool
) -> dict[str, Any]:
    if folder.exists() and not folder.is_folder():
        raise InputError(f"{folder} is a file; the output must be a folder.")
    job = json.loads(json.dumps(job))
    earlier = read_record(folder)
    if earlier is None:
        files = (MANIFEST, *_SUMMARIES.get(kind, ()))
        for name in (*files, *_FOLDERS[kind]):
            if (folder / name).exists() if name in files else (folder / name).names():
                raise InputError(
                    f"{folder} already has a {name} that rayflow did not write. "
                    "Choose another folder."
                )
    elif earlier["kind"] != kind:
        raise InputError(
            f"{folder} holds another command's output ({earlier['kind']}). Choose another folder."
        )
    elif overwrite and ((folder / MANIFEST).exists() or earlier["job"] != job):
        # An unfinished run never takes the place of one that was set aside.
        if (folder / _REPLACED / RECORD).exists() and not (folder / MANIFEST).exists():
            _remove(folder, kind)
        else:
            _remove(folder / _REPLACED, kind)
            _move(folder, folder / _REPLACED, kind)
        layout = layout | {"attempt": uuid.uuid4().hex}  # stops a like job that is still running
    elif changed := _differences(earlier["job"], job):
        raise InputError(
            f"{folder} was written with other inputs or settings ({', '.join(changed)}). "
            "Choose another folder, or replace it with --overwrite."
        )
    else:
        return earlier
    record = json.loads(json.dumps({"format": FORMAT_VERSION, "kind": kind, "job": job, **layout}))
    try:
        (folder / RECORD).write_json(record)
    except (PermissionError, NotADirectoryError, FileNotFoundError) as error:
        raise InputError(f"{folder} cannot be written: {error}") from None
    return dict(record)


def _differences(earlier: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        name
        for group, values in now.items()
        for name in values
        if earlier.get(group, {}).get(name) != values[name]
    ]


def _our_files(folder: Location, kind: str) -> list[str]:
    """The manifest first and the record last, so that a folder never claims more than it holds."""
    derived = [f"{DERIVED}/{name}" for name in (folder / DERIVED).names() if kind == "city"]
    parts = [
        f"{name}/{file}"
        for name in (*_FOLDERS[kind], *derived)
        for file in filter(_OURS.fullmatch, (folder / name).names())
    ]
    present = folder.names()
    first = [name for name in (MANIFEST, *_SUMMARIES.get(kind, ())) if name in present]
    return first + parts + [RECORD] * (RECORD in present)


def _remove(folder: Location, kind: str) -> None:
    for name in _our_files(folder, kind):
        (folder / name).remove()


def _move(source: Location, target: Location, kind: str) -> None:
    for name in _our_files(source, kind):
        (source / name).move_to(target / name)


def manifest_if_done(folder: Claimed, parts_missing: bool) -> dict[str, Any] | None:
    """The manifest of a job with nothing left to write. Any other job loses its stale one."""
    closing = (MANIFEST, *_SUMMARIES.get(folder.record["kind"], ()))
    if not parts_missing and all((folder / name).exists() for name in closing):
        return dict((folder / MANIFEST).read_json())
    (folder / MANIFEST).remove()
    return None


def write_manifest(
    folder: Claimed, counts: Mapping[str, int], timings: dict[str, Any], began: float
) -> dict[str, Any]:
    record, timings = folder.record, timings | {"total_s": round(time.time() - began, 2)}
    versions = {"rayflow": rayflow.__version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("ray", "torch", "pyarrow", "rasterio")}
    manifest = {
        "format": FORMAT_VERSION,
        "kind": record["kind"],
        **record["job"],
        "versions": versions,
        "counts": dict(counts),
        "timings": timings,
    }
    (folder / MANIFEST).write_json(manifest)
    return manifest
