"""`rayflow demo`."""

import tempfile
from pathlib import Path
from typing import Any

from rayflow.errors import InputError
from rayflow.io import output
from rayflow.pipelines.cluster import ray_session
from rayflow.pipelines.export import export
from rayflow.pipelines.generate import generate
from rayflow.pipelines.localize import localize
from rayflow.settings import JobSettings
from rayflow.store import Location, PathLike
from rayflow.synthetic import Town

PAGES = {"Walk the town": "export/index.html", "See the evidence": "found-export/index.html"}
_PHOTOS = 8


def demo(out: PathLike = "rayflow-demo", **options: Any) -> dict[str, Any]:
    """Draws a small town, generates its panoramas, locates a few of them, and exports both runs.

    `options` are those of `JobSettings`. Returns the generation's manifest.
    """
    settings, folder = JobSettings.of(options), Location(out)
    town = folder / "synthetic-town"
    imagery, heights, photos = (town / n for n in ("imagery.tif", "heights.tif", "photos.csv"))
    if folder.exists() and not folder.is_folder():
        raise InputError(f"{folder} is a file; the output must be a folder.")
    if not heights.exists():
        if output.read_record(folder):
            raise InputError(
                f"{folder} holds another job's output. Choose another folder for the demo."
            )
        with tempfile.TemporaryDirectory() as scratch:
            Town(blocks=3).write(Path(scratch, imagery.name), Path(scratch, heights.name))
            for file in (imagery, heights):
                file.upload(Path(scratch, file.name))
    exporting = {"overwrite": settings.overwrite, "quiet": settings.quiet}
    with ray_session(settings.address):
        manifest = generate(imagery.url, out, dsm=heights.url, size=1024, **options)
        export(out, (folder / "export").url, **exporting)
        spheres = folder / "export/panoramas"
        names = spheres.names()
        chosen = names[len(names) // (2 * _PHOTOS) :: len(names) // _PHOTOS][:_PHOTOS]
        if settings.overwrite or not photos.exists():
            for name in chosen:
                (town / name).write((spheres / name).read())
            photos.write("\n".join(["photo", *chosen]).encode())
        # So few photos take less time than a second actor's start.
        localize(
            imagery.url,
            photos.url,
            (folder / "found").url,
            dsm=heights.url,
            **options | {"actors": 1},
        )
    export((folder / "found").url, (folder / "found-export").url, **exporting)
    return manifest
