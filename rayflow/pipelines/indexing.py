"""Builds the city index, one cell at a time."""

from contextlib import suppress

import torch

from rayflow.errors import AccessError
from rayflow.geometry.window import Window
from rayflow.io.city import City
from rayflow.io.index import IndexFolder
from rayflow.io.output import DERIVED, INDEX_VERSION
from rayflow.io.tiles import Tile
from rayflow.localization import relief
from rayflow.localization.landmarks import map_landmarks
from rayflow.localization.signatures import signatures_of
from rayflow.pipelines.claims import Claims
from rayflow.pipelines.planning import CELL
from rayflow.pipelines.search_plan import SearchPlan
from rayflow.pipelines.surfaces import Surfaces, derived_key
from rayflow.store import Location
from rayflow.timing import Stopwatch

LANDMARK_MARGIN = 128  # a cell's graph reaches this far into its neighbours


def index_folder(city: City, plan: SearchPlan, out: Location) -> IndexFolder:
    """With the city if it is ingested and can be written to, and otherwise with the run."""
    if city.folder:
        key = derived_key(plan.model, plan.settings.full_precision)
        folder = city.folder / DERIVED / f"index-{key}-v{INDEX_VERSION}"
        with suppress(OSError, AccessError):
            (folder / ".writable").write(b"")
            return IndexFolder(folder)
    return IndexFolder(out / "index")


class Indexer:
    def __init__(
        self,
        city: City,
        plan: SearchPlan,
        index: IndexFolder,
        tile_size: int,
        surface_folder: Location | None,
        claims: Claims,
        device: str,
    ) -> None:
        self.index = index
        self.surfaces = Surfaces(
            city,
            plan.model,
            torch.device(device),
            Stopwatch(),
            tile_size,
            surface_folder,
            claims,
            plan.settings.full_precision,
        )

    def __call__(self, tile: Tile) -> dict[str, float]:
        before, cell = self.surfaces.tiles_computed, Window.of_tile(tile, CELL)
        surface = self.surfaces.surface(cell.grown(relief.REACH))
        near = cell.grown(LANDMARK_MARGIN)
        landmarks = map_landmarks(surface.classes[near.within(surface.window)], near.top, near.left)
        seen = relief.Relief.of(surface)
        self.index.write(tile, seen, signatures_of(seen, cell), landmarks)
        return {"tiles": self.surfaces.tiles_computed - before}
