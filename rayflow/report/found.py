"""A localization run's site: every photo on a map and in a list, each with its evidence."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rayflow.io import overview
from rayflow.io.locations import CSV_COLUMNS
from rayflow.io.pictures import decoded
from rayflow.report.evidence import evidence_page
from rayflow.report.map_tiles import Pyramid
from rayflow.report.rows import Rows
from rayflow.report.site import Site
from rayflow.store import Location


class FoundSite(Site):
    page = "found.html"

    def __init__(self, run: Location, record: dict[str, Any]) -> None:
        super().__init__(run, record)
        self.rows = Rows(run / "locations", CSV_COLUMNS, self.manifest["counts"]["photos"])
        cells = overview.read(run)
        self.pyramid = Pyramid(set(cells), {"imagery.jpg": lambda cell: decoded(cells[cell])})

    def described(self) -> dict[str, Any]:
        places = self.grid.places(self.rows.numbers("lon"), self.rows.numbers("lat"))
        return {
            "photos": [
                row | {"place": place.tolist() if np.isfinite(place).all() else None}
                for row, place in zip(self.rows.table.to_pylist(), places, strict=True)
            ]
        }

    def item_paths(self) -> Iterator[str]:
        return (f"evidence/{number + 1}.html" for number in range(len(self.rows)))

    def item(self, path: str) -> bytes:
        named = re.fullmatch(r"evidence/([1-9]\d{0,8})\.html", path)
        if not named or int(named[1]) > len(self.rows):
            raise KeyError(path)
        return evidence_page(self.rows.whole(int(named[1]) - 1), self.grid, self.manifest).encode()
