"""A city: imagery and what the user knows about it, as layers on one grid."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from rayflow.errors import InputError
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.io import output
from rayflow.io.grid import Grid
from rayflow.io.heights import Heights
from rayflow.io.imagery import Mosaic
from rayflow.io.map_features import Buildings, Roads
from rayflow.io.raster import BLOCK
from rayflow.io.tiles import Piece, Tile, TileCache, read_tile, stored_tiles
from rayflow.settings import SourceSettings
from rayflow.store import Location, PathLike
from rayflow.surface import ground
from rayflow.surface.layers import CITY_LAYERS, Layers, blank, in_decimetres

_CACHED_PIXELS = 8 << 20


class City:
    grid: Grid
    bounds: Window
    coarse_dsm: bool
    inputs: dict[str, Any]  # what it was made from; changes whenever the content does
    folder: Location | None = None  # where it is stored, once ingested

    def imagery(self, window: Window) -> Layers:
        """The `rgb` and `valid` layers."""
        raise NotImplementedError

    def read(self, window: Window) -> Layers:
        """All of `CITY_LAYERS`."""
        raise NotImplementedError

    def tiles(self, size: int) -> list[Tile]:
        """The tiles of `size` pixels that may hold imagery, row by row."""
        raise NotImplementedError

    def road_lines(self) -> np.ndarray | None:
        """The drivable centre lines in pixels, if roads were supplied."""
        raise NotImplementedError

    def layout(self, tile_size: int) -> dict[str, Any]:
        """What a folder's record needs, for tiles of this city to be read without it."""
        origin = [self.grid.origin_lat, self.grid.origin_lon]
        return {
            "origin": origin,
            "bounds": self.bounds,
            "tile_size": tile_size,
            "coarse_dsm": self.coarse_dsm,
        }


class RawCity(City):
    """Reads the user's files as windows are asked for."""

    def __init__(self, imagery: Sequence[Location], settings: SourceSettings) -> None:
        self._mosaic = mosaic = Mosaic(imagery, settings.crs, settings.placement)
        self.grid, self.bounds = mosaic.grid, mosaic.bounds
        on_grid = settings.crs, self.grid, self.bounds
        self._heights = (
            Heights(Location(settings.dsm), *on_grid, settings.dsm_unit, settings.dsm_kind)
            if settings.dsm
            else None
        )
        self._roads = Roads(Location(settings.roads), *on_grid) if settings.roads else None
        self._buildings = (
            Buildings(Location(settings.buildings), *on_grid) if settings.buildings else None
        )
        self.coarse_dsm = bool(self._heights and self._heights.coarse)
        self._imagery = TileCache(BLOCK, self._imagery_block, _CACHED_PIXELS)
        self._elevation = TileCache(BLOCK, self._height_block, _CACHED_PIXELS)

        def described(paths: Sequence[PathLike | Location], state: str) -> dict[str, Any]:
            names = [str(path if isinstance(path, Location) else Location(path)) for path in paths]
            return {"paths": names, "fingerprint": hashlib.sha256(state.encode()).hexdigest()}

        stamps = repr(
            [
                (f.raster.location.name, f.raster.stamp, tuple(f.raster.transform))
                for f in mosaic.files
            ]
        )
        self.inputs = settings.model_dump(
            include={"crs", "center", "gsd", "dsm_unit", "dsm_kind"}
        ) | {
            "imagery": described(imagery, stamps),
            "dsm": self._heights and described([str(settings.dsm)], self._heights.raster.stamp),
            "roads": self._roads and described([str(settings.roads)], self._roads.digest()),
            "buildings": self._buildings
            and described([str(settings.buildings)], self._buildings.digest()),
        }

    def _imagery_block(self, block: Tile) -> Piece:
        window = Window.of_tile(block, BLOCK)
        return window, self._mosaic.block(window)

    def _height_block(self, block: Tile) -> Piece | None:
        window = Window.of_tile(block, BLOCK)
        return (window, {"metres": self._heights.block(window)}) if self._heights else None

    def imagery(self, window: Window) -> Layers:
        return self._imagery.fill(blank(("rgb", "valid"), window), window, self.bounds)

    def read(self, window: Window) -> Layers:
        layers = blank(CITY_LAYERS, window) | self.imagery(window)
        if self._heights:
            needed = (
                window
                if self._heights.above_ground
                else window.grown(ground.REACH).aligned(ground.CELL)
            )
            unknown = {"metres": np.full(needed.shape, np.nan, np.float32)}
            metres = self._elevation.fill(unknown, needed, needed)["metres"]
            if not self._heights.above_ground:
                metres = ground.height_above_ground(metres)
            layers["dsm_dm"] = in_decimetres(metres[window.within(needed)])
        if self._buildings:
            self._buildings.draw_extent(layers, window)
        for features in (self._roads, self._buildings):
            if features:
                features.draw(layers, window)
        return layers

    def tiles(self, size: int) -> list[Tile]:
        return sorted(
            {
                tile
                for window in self._mosaic.windows.tolist()
                for tile in Window(*window).tiles(size)
            }
        )

    def places_of_pixels(self, xy: np.ndarray) -> np.ndarray:
        """Pixels (N, 2) of the first file to rows and columns on the grid."""
        raster = self._mosaic.files[0].raster
        x, y = raster.transform @ tuple(xy.T)
        return self.grid.places(x, y, raster.crs)

    @property
    def grid_pixels_per_pixel(self) -> float:
        return self._mosaic.files[0].raster.metres_per_pixel / METRES_PER_PIXEL

    def road_lines(self) -> np.ndarray | None:
        return self._roads.drivable.geometries if self._roads else None


class StoredCity(City):
    """Reads what `ingest` wrote."""

    folder: Location

    def __init__(self, folder: Location) -> None:
        record = output.finished_record(folder, "city", "ingest")
        self.folder = folder
        self.grid, self.bounds = Grid(*record["origin"]), Window(*record["bounds"])
        self.coarse_dsm, self.inputs = record["coarse_dsm"], record["job"]["inputs"]
        self._tiles = TileCache(
            record["tile_size"], partial(read_tile, folder / "tiles"), _CACHED_PIXELS
        )

    def imagery(self, window: Window) -> Layers:
        return self._tiles.fill(blank(("rgb", "valid"), window), window, self.bounds)

    def read(self, window: Window) -> Layers:
        return self._tiles.fill(blank(CITY_LAYERS, window), window, self.bounds)

    def tiles(self, size: int) -> list[Tile]:
        stored = (
            Window.of_tile(tile, self._tiles.size) for tile in stored_tiles(self.folder / "tiles")
        )
        return sorted(
            {tile for window in stored for tile in window.overlap(self.bounds).tiles(size)}
        )

    def road_lines(self) -> np.ndarray | None:
        if self.inputs["roads"] is None:
            return None
        lines = _roads_file(self.folder).read_table()["line"].to_pylist()
        return np.asarray(shapely.from_wkb(lines))


def _roads_file(folder: Location) -> Location:
    return output.part(folder / "vectors", "roads")


def write_road_lines(folder: Location, lines: np.ndarray) -> None:
    _roads_file(folder).write_table(
        pa.table({"line": pa.array(shapely.to_wkb(lines), pa.binary())})
    )


def locations_of(paths: PathLike | Sequence[PathLike]) -> list[Location]:
    locations = list(map(Location, [paths] if isinstance(paths, str | os.PathLike) else paths))
    if not locations:
        raise InputError("No imagery was given.")
    return locations


def open_city(source: PathLike | Sequence[PathLike], settings: SourceSettings) -> City:
    """An ingested city, or imagery with `settings`."""
    locations = locations_of(source)
    record = output.read_record(locations[0]) if locations[0].is_folder() else None
    if record is None or record["kind"] != "city":
        return RawCity(locations, settings)
    given = [name for name in SourceSettings.model_fields if getattr(settings, name) is not None]
    if given or len(locations) > 1:
        extra = f"--{given[0].replace('_', '-')}" if given else "more imagery"
        raise InputError(
            f"{locations[0]} is already ingested; {extra} belongs with `rayflow ingest`."
        )
    return StoredCity(locations[0])
