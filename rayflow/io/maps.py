"""A run's surface, and its Cloud Optimized GeoTIFFs."""

import tempfile
import threading
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil

from rayflow.classes import COLOURS, NO_DATA
from rayflow.errors import InputError
from rayflow.geometry.window import Window
from rayflow.io.grid import Grid
from rayflow.io.tiles import TileCache, read_tile, stored_tiles
from rayflow.store import Location
from rayflow.surface.compose import Surface, compose
from rayflow.surface.layers import SURFACE_LAYERS, Layers, blank

MAP_FILES = ("height.tif", "classes.tif")
_STEP = 1024
_CACHED_PIXELS = 16 << 20
_NO_HEIGHT = -9999.0


class StoredSurface:
    """The tiles that a run computed. Several threads may read it."""

    def __init__(self, folder: Location, record: dict[str, Any]) -> None:
        self.record, self.bounds, size = record, Window(*record["bounds"]), record["tile_size"]
        self.windows = [Window.of_tile(t, size).overlap(self.bounds) for t in stored_tiles(folder)]
        if not self.windows:
            raise InputError(f"{folder} has lost its files. Run its job again, with --overwrite.")
        self._tiles = TileCache(size, partial(read_tile, folder), _CACHED_PIXELS)
        self._lock = threading.Lock()

    def read(self, window: Window) -> Layers:
        with self._lock:
            return self._tiles.fill(blank(SURFACE_LAYERS, window), window, self.bounds)

    def composed(self, window: Window) -> Surface:
        return compose(self.read, window, self.record["coarse_dsm"])


def write_maps(stored: StoredSurface, folder: Location) -> None:
    """The maps cover the tiles that the run computed, and are written a piece at a time."""
    windows, grid = stored.windows, Grid(*stored.record["origin"])
    whole = reduce(Window.joined, windows)
    # Overviews take time by the area that they span, even where it is empty.
    sparse = np.prod(whole.shape) > 16 * len(windows) * stored.record["tile_size"] ** 2
    profile = {
        "driver": "GTiff",
        "height": whole.shape[0],
        "width": whole.shape[1],
        "count": 1,
        "crs": grid.crs,
        "transform": grid.transform(whole),
        "tiled": True,
        "sparse_ok": True,
        "compress": "lzw",
        "bigtiff": "if_safer",
    }
    with tempfile.TemporaryDirectory() as scratch, rasterio.Env(GDAL_CACHEMAX=256 << 20):
        drafts = [Path(scratch, name) for name in MAP_FILES]
        with (
            rasterio.open(drafts[0], "w", dtype="float32", nodata=_NO_HEIGHT, **profile) as heights,
            rasterio.open(drafts[1], "w", dtype="uint8", nodata=NO_DATA, **profile) as classes,
        ):
            heights.units = ("metre",)
            classes.write_colormap(1, COLOURS)
            for step in sorted({step for window in windows for step in window.tiles(_STEP)}):
                surface = stored.composed(Window.of_tile(step, _STEP).overlap(whole))
                place = rasterio.windows.Window.from_slices(*surface.window.within(whole))
                heights.write(
                    np.where(surface.classes == NO_DATA, _NO_HEIGHT, surface.height_m.round(1)),
                    1,
                    window=place,
                )
                classes.write(surface.classes, 1, window=place)
        for draft, resampling in zip(drafts, ("average", "mode"), strict=True):
            finished = draft.with_suffix(".cog")
            options = {
                "compress": "deflate",
                "bigtiff": "if_safer",
                "sparse_ok": True,
                "resampling": resampling,
                "overviews": "none" if sparse else "auto",
            }
            rasterio.shutil.copy(draft, finished, driver="COG", **options)
            (folder / draft.name).upload(finished)
