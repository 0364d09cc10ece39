"""The searched area's imagery at 1 m per pixel, which a localization run keeps for its map."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from rayflow.geometry.window import Window
from rayflow.io.output import part
from rayflow.io.pictures import jpeg
from rayflow.io.tiles import Tile
from rayflow.store import Location, in_parallel


def _file(run: Location) -> Location:
    return part(run / "map", "overview")


def write(
    run: Location, cells: list[Tile], size: int, picture_of: Callable[[Tile, Window], np.ndarray]
) -> None:
    if cells and not _file(run).exists():
        pictures = in_parallel(lambda c: jpeg(picture_of(c, Window.of_tile(c, size)), 75), cells)
        rows, columns = zip(*cells, strict=True)
        _file(run).write_table(pa.table({"row": rows, "column": columns, "jpeg": pictures}))


def read(run: Location) -> dict[Tile, bytes]:
    rows = _file(run).read_table().to_pylist() if _file(run).exists() else []
    return {(row["row"], row["column"]): row["jpeg"] for row in rows}
