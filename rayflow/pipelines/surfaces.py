"""Serves a city's surface, running the satellite stage on each tile when it is first needed."""

import time
from collections.abc import Sequence
from contextlib import suppress

import torch

from rayflow.errors import InputError
from rayflow.geometry.window import Window
from rayflow.io.city import City
from rayflow.io.output import DERIVED, part
from rayflow.io.store import Location
from rayflow.io.tiles import Piece, Tile, TileCache, read_tile, tile_name, write_tile
from rayflow.models.model import Model
from rayflow.surface import compose
from rayflow.surface.guess import guess_layers
from rayflow.surface.layers import SURFACE_LAYERS, Layers, blank
from rayflow.timing import Stopwatch

_CACHED_PIXELS = 12 << 20
_LONGEST_WAIT_S = 120  # after this, whoever claimed the tile is taken to be dead


class Claims:
    """Decides who computes a tile. A worker on its own computes them all."""

    def take(self, key: Tile) -> bool:
        return True

    def release(self, key: Tile) -> None:
        pass


class Surfaces:
    """Tiles are kept in `folder`, which workers share, and with an ingested city for later jobs."""

    def __init__(
        self,
        city: City,
        model: Model,
        device: torch.device,
        watch: Stopwatch,
        tile_size: int,
        folder: Location | None = None,
        claims: Claims | None = None,
    ) -> None:
        self.city, self.watch, self.folder, self.claims = city, watch, folder, claims or Claims()
        self.net = model.satellite().to(device)
        self.tiles_computed = 0
        self._tiles = TileCache(tile_size, self._load, _CACHED_PIXELS)
        key = f"surface-{model.hash_of('satellite')[:16]}-{tile_size}"
        self._with_city = city.folder and city.folder / DERIVED / key

    def surface(self, window: Window) -> compose.Surface:
        with self.watch("surface"):
            return compose.compose(self._layers, window, self.city.coarse_dsm)

    def _layers(self, window: Window) -> Layers:
        # Do this worker's share first, so that it waits for the others' only when idle.
        needed: Sequence[Tile] = list(window.overlap(self.city.bounds).tiles(self._tiles.size))
        for tile in needed:
            if tile not in self._tiles and self.claims.take(tile):
                self._tiles.tile(tile)
        return self._tiles.fill(blank(SURFACE_LAYERS, window), window, self.city.bounds)

    def _load(self, tile: Tile) -> Piece:
        if self.folder and (piece := self._stored(self.folder, tile)):
            return piece
        with self.watch("reading"):
            piece = read_tile(self._with_city, tile) if self._with_city else None
        try:
            piece = piece or self._computed(tile)
        except InputError:
            self.claims.release(tile)  # or the others would wait for it
            raise
        if self.folder:
            with self.watch("writing"):
                write_tile(self.folder, tile, piece)
        return piece

    def _stored(self, folder: Location, tile: Tile) -> Piece | None:
        file, deadline = part(folder, tile_name(tile)), time.monotonic() + _LONGEST_WAIT_S
        with self.watch("waiting"):
            while not (file.exists() or self.claims.take(tile)) and time.monotonic() < deadline:
                time.sleep(0.05)
        with self.watch("reading"):
            return read_tile(folder, tile)

    def _computed(self, tile: Tile) -> Piece:
        window = Window.of_tile(tile, self._tiles.size).overlap(self.city.bounds)
        with self.watch("reading"):
            layers = self.city.read(window)
        if layers["valid"].any():
            with self.watch("satellite stage"):
                layers |= guess_layers(self.net, self._imagery, window)
        self.tiles_computed += 1
        layers = blank(SURFACE_LAYERS, window) | layers
        if self._with_city:
            with self.watch("writing"), suppress(OSError):  # the city may be read-only
                write_tile(self._with_city, tile, (window, layers))
        return window, layers

    def _imagery(self, window: Window) -> Layers:
        with self.watch("reading"):
            return self.city.imagery(window)
