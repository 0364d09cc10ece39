"""A run as a web site. The server and the export hand out the same files.

Data comes as scripts, because a page opened from disk may load those and nothing else.
"""

import base64
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from rayflow.io.grid import Grid
from rayflow.io.output import MANIFEST
from rayflow.report.map_tiles import Pyramid
from rayflow.store import Location

_HERE = Path(__file__).parent
_ASSETS = {
    f"viewer/{file.relative_to(_HERE / 'assets').as_posix()}": file
    for file in sorted((_HERE / "assets").rglob("*"))
    if file.is_file()
}
_MAP = "viewer/map/"
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader([_HERE / "templates", _HERE / "assets"]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


def script(function: str, *arguments: Any) -> bytes:
    return f"rayflow.{function}(...{json.dumps(arguments, allow_nan=False)});\n".encode()


def data_url(picture: bytes) -> str:
    kind = "png" if picture.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def packed_numbers(values: np.ndarray, kind: str) -> str:
    return base64.b64encode(np.asarray(values, kind).tobytes()).decode()


class Site:
    page: str  # the template of index.html
    pyramid: Pyramid

    def __init__(self, run: Location, record: dict[str, Any]) -> None:
        self.run, self.record, self.grid = run, record, Grid(*record["origin"])
        self.manifest = (run / MANIFEST).read_json()

    def described(self) -> dict[str, Any]:
        """What the page's script starts from."""
        raise NotImplementedError

    def item_paths(self) -> Iterator[str]:
        raise NotImplementedError

    def item(self, path: str) -> bytes:
        raise NotImplementedError

    def paths(self) -> Iterator[str]:
        """The page last, so that it never opens on a site with parts missing."""
        yield from self.item_paths()
        yield from (_MAP + path for path in self.pyramid.paths())
        yield from (*_ASSETS, "viewer/run.js", "index.html")

    def get(self, path: str) -> bytes:
        """Raises LookupError or ValueError if there is no such file. No path reaches a store."""
        if path in _ASSETS:
            return _ASSETS[path].read_bytes()
        if path == "index.html":
            return TEMPLATES.get_template(self.page).render(title=self.run.name).encode()
        if path == "viewer/run.js":
            return script("start", self.described() | {"map": self.pyramid.described()})
        if path.startswith(_MAP):
            return self.pyramid.get(path.removeprefix(_MAP))
        return self.item(path)
