"""A generation run's site: a map, and panoramas to walk through."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import cv2
import numpy as np

from rayflow.classes import COLOURS, GROUND, NAMES, NO_DATA, OCCLUDER, PALETTE
from rayflow.geometry.window import Window
from rayflow.io.maps import StoredSurface
from rayflow.io.panoramas import OK
from rayflow.io.pictures import decoded, jpeg, png
from rayflow.io.tiles import Tile
from rayflow.report.map_tiles import BACKGROUND, SIDE, Pyramid
from rayflow.report.rows import Rows
from rayflow.report.site import Site, data_url, packed_numbers, script
from rayflow.store import Location
from rayflow.synthesis.panorama import MEASURES, measures_of

_RAMP = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[None], cv2.COLORMAP_VIRIDIS)[0, :, ::-1]
_HIGHEST_M, _NEAREST_M, _FARTHEST_M = 30, 2, 160
_IN_FOLDER = 1000
_DEPTH_SHADES = np.interp(
    np.log(np.arange(65536) / 100 + 1e-6), np.log([_NEAREST_M, _FARTHEST_M]), [255, 0]
).astype(np.uint8)


class WalkSite(Site):
    page = "walk.html"

    def __init__(self, run: Location, record: dict[str, Any]) -> None:
        super().__init__(run, record)
        columns = ["id", "status", "lat", "lon", "heading", *MEASURES]
        self.rows = Rows(run / "panoramas", columns, self.manifest["counts"]["viewpoints"])
        self.shown = np.flatnonzero(self.rows.table["status"].to_numpy() == OK)
        self.ids: list[str] = self.rows.table["id"].take(self.shown).to_pylist()
        self.lat, self.lon, self.heading = (self.rows.numbers(n)[self.shown] for n in columns[2:5])
        self.places = self.grid.places(self.lon, self.lat)
        self.surface = StoredSurface(run / "surface", record)
        self._composed = lru_cache(4)(
            lambda tile: self.surface.composed(Window.of_tile(tile, SIDE))
        )
        cells = {cell for window in self.surface.windows for cell in window.tiles(SIDE)}
        painters = {
            "imagery.jpg": self._imagery,
            "height.png": self._height,
            "classes.png": self._classes,
        }
        self.pyramid = Pyramid(cells, painters)

    @cached_property
    def measures(self) -> dict[str, np.ndarray]:
        if set(MEASURES) <= set(self.rows.table.column_names):
            return {name: self.rows.numbers(name)[self.shown] for name in MEASURES}
        # Release 0.1 did not store them.
        found = [measures_of(decoded(self.rows.whole(n)["classes"])) for n in self.shown.tolist()]
        return {name: np.array([row[name] for row in found]) for name in MEASURES}

    def described(self) -> dict[str, Any]:
        numbers = {"row": self.places[:, 0], "column": self.places[:, 1], "heading": self.heading}
        return {
            "ids": self.ids,
            "numbers": {n: packed_numbers(v, "<f4") for n, v in (numbers | self.measures).items()},
            "ramp": _RAMP.tolist(),
            "classes": {NAMES[n]: colour for n, colour in COLOURS.items() if n != OCCLUDER},
            "scales": {"height": [0, _HIGHEST_M], "depth": [_FARTHEST_M, _NEAREST_M]},
            "inFolder": _IN_FOLDER,
        }

    def item_paths(self) -> Iterator[str]:
        return (f"viewer/pictures/{n // _IN_FOLDER}/{n}.js" for n in range(len(self.shown)))

    def item(self, path: str) -> bytes:
        if not (named := re.fullmatch(r"viewer/pictures/\d+/(\d{1,9})\.js", path)):
            raise KeyError(path)
        row = self.rows.whole(self.shown[int(named[1])])
        depth_cm = decoded(row["depth"])
        depth = _RAMP.take(_DEPTH_SHADES.take(depth_cm), axis=0)
        depth[depth_cm == 0] = BACKGROUND
        pictures = {
            "picture": row["image"],
            "depth": jpeg(depth, 80),
            "classes": png(PALETTE.take(decoded(row["classes"]), axis=0), smallest=True),
        }
        urls = {name: data_url(picture) for name, picture in pictures.items()}
        return script("loaded", int(named[1]), urls | {"lat": row["lat"], "lon": row["lon"]})

    def _imagery(self, tile: Tile) -> np.ndarray:
        layers = self.surface.read(Window.of_tile(tile, SIDE))
        return np.where(layers["valid"][..., None], layers["rgb"], np.array(BACKGROUND, np.uint8))

    def _height(self, tile: Tile) -> np.ndarray:
        height_m = self._composed(tile).height_m
        shades = np.minimum(height_m * (255 / _HIGHEST_M), 255).astype(np.uint8)
        return _overlay(_RAMP.take(shades, axis=0), height_m > 0)

    def _classes(self, tile: Tile) -> np.ndarray:
        classes = self._composed(tile).classes
        return _overlay(PALETTE.take(classes, axis=0), (classes != NO_DATA) & (classes != GROUND))


def _overlay(rgb: np.ndarray, shown: np.ndarray) -> np.ndarray:
    return np.dstack([rgb * shown[..., None], shown * np.uint8(255)])
