"""Square tiles of layers in a Parquet dataset: one file and one row for each tile."""

from collections import OrderedDict
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from rayflow.geometry.window import Window
from rayflow.io.output import finished_parts, part
from rayflow.store import Location
from rayflow.surface.layers import Layers, blank, from_bytes, paste

Tile = tuple[int, int]
Piece = tuple[Window, Layers]


def tile_name(tile: Tile) -> str:
    return f"{tile[0]}_{tile[1]}"


def stored_tiles(folder: Location) -> list[Tile]:
    return [
        (int(row), int(column))
        for row, column in (name.split("_") for name in finished_parts(folder))
    ]


def write_tile(folder: Location, tile: Tile, piece: Piece) -> None:
    """Layers with nothing in them are stored as nulls."""
    window, layers = piece
    empty = blank(tuple(layers), Window(0, 0, 1, 1))
    columns = {name: pa.array([edge], pa.int32()) for name, edge in window._asdict().items()}
    for name, layer in layers.items():
        columns[name] = pa.array(
            [None if np.all(layer == empty[name].flat[0]) else layer.tobytes()], pa.binary()
        )
    part(folder, tile_name(tile)).write_table(pa.table(columns))


def read_tile(folder: Location, tile: Tile) -> Piece | None:
    try:
        (row,) = part(folder, tile_name(tile)).read_table().to_pylist()
    except FileNotFoundError:
        return None
    window = Window(*(row.pop(name) for name in Window._fields))
    return window, {name: from_bytes(name, data, window) for name, data in row.items() if data}


class TileCache:
    """Serves any window from tiles, of which it keeps the most recently used."""

    def __init__(self, size: int, load: Callable[[Tile], Piece | None], budget_pixels: int) -> None:
        self.size, self._load = size, load
        self._capacity = max(budget_pixels // size**2, 4)
        self._tiles: OrderedDict[Tile, Piece | None] = OrderedDict()

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_tiles": OrderedDict()}

    def __contains__(self, tile: Tile) -> bool:
        return tile in self._tiles

    def put(self, tile: Tile, piece: Piece | None) -> None:
        self._tiles[tile] = piece
        if len(self._tiles) > self._capacity:
            self._tiles.popitem(last=False)

    def tile(self, tile: Tile) -> Piece | None:
        if tile not in self._tiles:
            self.put(tile, self._load(tile))
        self._tiles.move_to_end(tile)
        return self._tiles[tile]

    def fill(self, layers: Layers, window: Window, bounds: Window) -> Layers:
        """Pastes into `layers`, which cover `window`, every tile that lies within `bounds`."""
        for tile in window.overlap(bounds).tiles(self.size):
            if piece := self.tile(tile):
                paste(layers, window, piece[1], piece[0])
        return layers
