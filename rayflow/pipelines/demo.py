"""`rayflow demo`."""

import tempfile
from pathlib import Path
from typing import Any

from rayflow.errors import InputError
from rayflow.io import output
from rayflow.io.store import Location, PathLike
from rayflow.pipelines.export import export
from rayflow.pipelines.generate import generate
from rayflow.settings import JobSettings
from rayflow.synthetic import Town


def demo(out: PathLike = "rayflow-demo", **options: Any) -> dict[str, Any]:
    """Draws a small town, generates its panoramas in `out`, and exports them to `out/export`.

    `options` are those of `JobSettings`. Returns the manifest.
    """
    settings, folder = JobSettings.of(options), Location(out)
    imagery, heights = (folder / "synthetic-town" / name for name in ("imagery.tif", "heights.tif"))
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
    manifest = generate(imagery.url, out, dsm=heights.url, **options)
    export(out, (folder / "export").url, overwrite=settings.overwrite, quiet=settings.quiet)
    return manifest
