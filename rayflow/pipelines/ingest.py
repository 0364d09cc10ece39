"""`rayflow ingest`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rayflow.geometry.window import Window
from rayflow.io import output
from rayflow.io.city import City, RawCity, locations_of, write_road_lines
from rayflow.io.tiles import Tile, tile_name, write_tile
from rayflow.pipelines.tasks import do_missing
from rayflow.settings import TILE_SIZE, IngestSettings
from rayflow.store import Location, PathLike


@dataclass(frozen=True)
class _TileWriter:
    city: City
    folder: Location
    size: int

    def __call__(self, tile: Tile) -> dict[str, float]:
        window = Window.of_tile(tile, self.size).overlap(self.city.bounds)
        write_tile(self.folder, tile, (window, self.city.read(window)))
        return {}


def ingest(
    imagery: PathLike | Sequence[PathLike], city: PathLike, **options: Any
) -> dict[str, Any]:
    """Cuts imagery, with any heights, roads and buildings, into a city's tiles.

    `options` are those of `IngestSettings`. Returns the manifest.
    """
    began = time.time()
    settings = IngestSettings.of(options)
    source = RawCity(locations_of(imagery), settings)
    job, layout = {"inputs": source.inputs}, source.layout(settings.tile_size or TILE_SIZE)
    with output.claimed(Location(city), "city", job, layout, settings.overwrite) as folder:
        size = folder.record["tile_size"]
        tiles = {tile_name(tile): tile for tile in source.tiles(size)}
        missing = output.missing_parts(folder / "tiles", tiles)
        if manifest := output.manifest_if_done(folder, bool(missing)):
            return manifest
        writer = _TileWriter(source, folder / "tiles", size)
        timings = do_missing("Ingesting", lambda _: writer, missing, len(tiles), settings, began)
        output.check_complete(folder / "tiles", tiles)
        if (lines := source.road_lines()) is not None:
            write_road_lines(folder, lines)
        return output.write_manifest(folder, {"tiles": len(tiles)}, timings, began)
