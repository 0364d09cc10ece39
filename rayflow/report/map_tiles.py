"""A run's maps as a pyramid of square tiles, each made when it is first asked for."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

import cv2
import numpy as np

from rayflow.io.pictures import decoded, jpeg, png
from rayflow.io.tiles import Tile

SIDE = 512  # of a tile; at level 0 its pixels are the city's, and each level up halves them
BACKGROUND = (38, 42, 48)
_Painter = Callable[[Tile], np.ndarray]


class Pyramid:
    """`painters` draw level 0, by file name: RGB for a `.jpg`, and RGBA for a `.png`."""

    def __init__(self, cells: set[Tile], painters: Mapping[str, _Painter]) -> None:
        self.painters, self.levels = painters, [cells]
        while len(self.levels[-1]) > 4:
            self.levels.append({(row >> 1, column >> 1) for row, column in self.levels[-1]})
        # One for each level, or the many small tiles would push the few large ones out.
        self._tiles = [lru_cache(128)(self._made) for _ in self.levels]

    def described(self) -> dict[str, object]:
        return {"side": SIDE, "levels": len(self.levels), "cells": sorted(self.levels[0])}

    def paths(self) -> Iterator[str]:
        """Each tile just after those that it is made from, which are then still at hand."""

        def below(level: int, tile: Tile) -> Iterator[str]:
            for child in self._children(level, tile):
                yield from below(level - 1, child)
            yield from (f"{level}_{tile[0]}_{tile[1]}_{layer}" for layer in self.painters)

        for tile in sorted(self.levels[-1]):
            yield from below(len(self.levels) - 1, tile)

    def get(self, path: str) -> bytes:
        """Raises LookupError or ValueError if there is no such tile."""
        *numbers, layer = path.split("_")
        level, row, column = map(int, numbers)
        if level < 0 or (row, column) not in self.levels[level]:
            raise KeyError(path)
        return self._tiles[level](layer, level, (row, column))

    def _children(self, level: int, tile: Tile) -> list[Tile]:
        quarters = ((2 * tile[0] + down, 2 * tile[1] + across) for down, across in np.ndindex(2, 2))
        return [quarter for quarter in quarters if level and quarter in self.levels[level - 1]]

    def _made(self, layer: str, level: int, tile: Tile) -> bytes:
        opaque = layer.endswith(".jpg")
        if level == 0:
            picture = self.painters[layer](tile)
        else:
            blank = BACKGROUND if opaque else (0, 0, 0, 0)
            picture = np.full((2 * SIDE, 2 * SIDE, len(blank)), blank, np.uint8)
            for child in self._children(level, tile):
                top, left = (number % 2 * SIDE for number in child)
                quarter = decoded(self._tiles[level - 1](layer, level - 1, child))
                picture[top : top + SIDE, left : left + SIDE] = cv2.resize(quarter, (SIDE, SIDE))
            picture = cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        return jpeg(picture) if opaque else png(picture)
