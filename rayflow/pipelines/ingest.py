"""`rayflow ingest`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rayflow.geometry.window import Window
from rayflow.io import output
from rayflow.io.city import City, RawCity, locations_of, write_road_lines
from rayflow.io.store import Location, PathLike
from rayflow.io.tiles import Tile, stored_tiles, write_tile
from rayflow.pipelines.cluster import ray_session
from rayflow.pipelines.progress import progress_bar
from rayflow.settings import IngestSettings


@dataclass(frozen=True)
class _TileWriter:
    city: City
    folder: Location
    size: int

    def __call__(self, tile: Tile) -> None:
        window = Window.of_tile(tile, self.size).overlap(self.city.bounds)
        write_tile(self.folder, tile, (window, self.city.read(window)))


def ingest(
    imagery: PathLike | Sequence[PathLike], city: PathLike, **options: Any
) -> dict[str, Any]:
    """Cuts imagery, with any heights, roads and buildings, into a city's tiles.

    `options` are those of `IngestSettings`. Returns the manifest.
    """
    began = time.time()
    settings = IngestSettings.of(options)
    source, folder = RawCity(locations_of(imagery), settings), Location(city)
    layout = source.layout(settings.tile_size)
    with output.claimed(
        folder, "city", {"inputs": source.inputs}, layout, settings.overwrite
    ) as record:
        tiles = source.tiles(record["tile_size"])
        missing = sorted(set(tiles) - set(stored_tiles(folder / "tiles")))
        if manifest := output.manifest_if_done(folder, "city", bool(missing)):
            return manifest
        if missing:
            writer = _TileWriter(source, folder / "tiles", record["tile_size"])
            bar = progress_bar("Ingesting", len(tiles), len(tiles) - len(missing), settings.quiet)
            with bar as advance, ray_session(settings.address):
                from rayflow.pipelines.pool import Pool, run_tasks

                pool = Pool.sized(len(missing), settings.actors, use_gpus=False)
                for _ in run_tasks(pool, lambda _device: writer, missing):
                    advance("")
        if (lines := source.road_lines()) is not None:
            write_road_lines(folder, lines)
        return output.write_manifest(
            folder, record, {"tiles": len(tiles)}, {"total_s": round(time.time() - began, 2)}
        )
