"""Serves a city's surface, running the satellite stage on each tile when it is first needed."""

import time
from contextlib import suppress
from functools import reduce

import torch

from rayflow.errors import AccessError
from rayflow.geometry.window import Window
from rayflow.io.city import City
from rayflow.io.output import DERIVED, part
from rayflow.io.tiles import Piece, Tile, TileCache, read_tile, tile_name, write_tile
from rayflow.models.model import Model
from rayflow.models.precision import inference_floats
from rayflow.models.resnet import folded
from rayflow.pipelines.claims import Claims
from rayflow.settings import TILE_SIZE
from rayflow.store import Location, in_parallel
from rayflow.surface import compose
from rayflow.surface.guess import guess_layers
from rayflow.surface.layers import SURFACE_LAYERS, Layers, blank
from rayflow.timing import Stopwatch

_CACHED_PIXELS = 12 << 20
_LONGEST_WAIT_S = 30  # after this, whoever claimed the tile is taken to be dead


def derived_key(model: Model, full_precision: bool) -> str:
    """Names what the satellite stage has made of an ingested city."""
    return model.hash_of("satellite")[:16] + "-full" * full_precision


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
        full_precision: bool = False,
    ) -> None:
        self.city, self.watch, self.folder, self.claims = city, watch, folder, claims or Claims()
        self.net = folded(model.satellite()).to(device, inference_floats(device, full_precision))
        self.tiles_computed = 0
        self._tiles = TileCache(tile_size, self._awaited, _CACHED_PIXELS)
        key = f"surface-{derived_key(model, full_precision)}-{tile_size}"
        self._with_city = city.folder and city.folder / DERIVED / key

    def surface(self, window: Window) -> compose.Surface:
        with self.watch("surface"):
            return compose.compose(self._layers, window, self.city.coarse_dsm)

    def _layers(self, window: Window) -> Layers:
        # Do this worker's share first, so that it waits for the others' only when idle.
        needed = window.overlap(self.city.bounds).tiles(self._tiles.size)
        own = [tile for tile in needed if tile not in self._tiles and self.claims.take(tile)]
        try:
            missing = [tile for tile in own if not self._keep(tile, self._stored(tile))]
            # The network's margin would dwarf a small tile, so those are computed together.
            together = self._tiles.size < TILE_SIZE
            for tiles in [missing] if together and missing else ([tile] for tile in missing):
                self._compute(tiles)
        except Exception:
            for tile in own:  # or the others would wait for them
                self.claims.release(tile)
            raise
        return self._tiles.fill(blank(SURFACE_LAYERS, window), window, self.city.bounds)

    def _keep(self, tile: Tile, piece: Piece | None) -> Piece | None:
        if piece:
            self._tiles.put(tile, piece)
        return piece

    def _awaited(self, tile: Tile) -> Piece | None:
        """A tile that another worker has claimed."""
        deadline = time.monotonic() + _LONGEST_WAIT_S
        with self.watch("waiting"):
            while self.folder and time.monotonic() < deadline:
                if part(self.folder, tile_name(tile)).exists() or self.claims.take(tile):
                    break
                time.sleep(0.05)
        return self._stored(tile) or self._compute([tile])[0]

    def _stored(self, tile: Tile) -> Piece | None:
        with self.watch("reading"):
            if self.folder and (piece := read_tile(self.folder, tile)):
                return piece
            piece = read_tile(self._with_city, tile) if self._with_city else None
        if piece and self.folder:
            with self.watch("writing"):
                write_tile(self.folder, tile, piece)
        return piece

    def _compute(self, tiles: list[Tile]) -> list[Piece]:
        windows = [Window.of_tile(t, self._tiles.size).overlap(self.city.bounds) for t in tiles]
        whole = reduce(Window.joined, windows)
        with self.watch("reading"):
            layers = blank(SURFACE_LAYERS, whole) | self.city.read(whole)
        if layers["valid"].any():
            with self.watch("satellite stage"):
                layers |= guess_layers(self.net, self._imagery, whole)
        pieces = [(w, {n: layer[w.within(whole)] for n, layer in layers.items()}) for w in windows]
        with self.watch("writing"):
            in_parallel(self._store, zip(tiles, pieces, strict=True))
        for tile, piece in zip(tiles, pieces, strict=True):
            self._keep(tile, piece)
        self.tiles_computed += len(tiles)
        return pieces

    def _store(self, computed: tuple[Tile, Piece]) -> None:
        if self.folder:
            write_tile(self.folder, *computed)
        if self._with_city:
            with suppress(OSError, AccessError):  # the city may be read-only
                write_tile(self._with_city, *computed)

    def _imagery(self, window: Window) -> Layers:
        with self.watch("reading"):
            return self.city.imagery(window)
