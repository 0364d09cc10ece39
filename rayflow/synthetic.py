"""A made-up town of any size, for the demo and for tests that need exact answers.

Streets form a grid. Each block's houses and trees follow from its place in that grid alone, so a
town of any size is drawn one block at a time.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from rayflow.classes import BUILDING, GROUND, ROAD, SIDEWALK, TREE
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.store import PathLike
from rayflow.surface.compose import Surface, scrambled

BLOCK = 144  # pixels from one street to the next; a street runs through the middle of a block
_ROAD, _KERB, _PLOT = 7, 11, 29
_ROOFS = [
    (168, 104, 84),
    (150, 96, 80),
    (128, 122, 120),
    (186, 126, 100),
    (96, 92, 94),
    (190, 186, 180),
]
_SHADOW = np.array([0.36, 0.4, 0.48], np.float32)


@dataclass(frozen=True)
class Block:
    rgb: np.ndarray
    height_m: np.ndarray
    classes: np.ndarray


@dataclass(frozen=True)
class Town:
    """`blocks` by `blocks` street crossings, 72 m apart, around `lat`, `lon`."""

    blocks: int
    lat: float = 47.2
    lon: float = 11.1

    def block(self, row: int, column: int) -> Block:
        rng = np.random.default_rng([row, column])
        rgb = np.array((84, 104, 70), np.float32) + _mottle(rng, 6, 7) + _mottle(rng, 1, 3)
        height_m = np.zeros((BLOCK, BLOCK), np.float32)
        classes = np.full((BLOCK, BLOCK), GROUND, np.uint8)
        off_street = np.abs(np.arange(BLOCK) + 0.5 - BLOCK / 2)
        for width, number, grey in ((_KERB, SIDEWALK, 172), (_ROAD, ROAD, 136)):
            paved = np.minimum(off_street[:, None], off_street) < width
            rgb[paved], classes[paved] = (grey + _mottle(rng, 2, 3))[paved], number
        dashes = (np.arange(BLOCK) % 16 < 8) & (off_street > _KERB)
        rgb[BLOCK // 2, dashes] = rgb[dashes, BLOCK // 2] = 196
        corners = [2, 2 + _PLOT, BLOCK - 2 - 2 * _PLOT, BLOCK - 2 - _PLOT]
        for top in corners:
            for left in corners:
                plot = np.s_[top : top + _PLOT, left : left + _PLOT]
                on_street = top in corners[1:3] or left in corners[1:3]
                draw = _house if rng.random() < 0.8 * on_street else _tree
                draw(Block(rgb[plot], height_m[plot], classes[plot]), rng)
        sunlit_m = np.max(
            [np.roll(height_m, (-n, n // 2), (0, 1)) - 1.6 * n for n in range(1, 9)], axis=0
        )
        rgb[sunlit_m > height_m + 0.5] *= _SHADOW
        rgb = cv2.GaussianBlur(rgb, (0, 0), 0.6) + rng.normal(0, 2, rgb.shape)
        return Block(rgb.clip(1, 255).astype(np.uint8), height_m, classes)

    def surface(self) -> Surface:
        """The true surface of the whole town, with its top-left corner at the grid's origin."""
        blocks = [
            [self.block(row, column) for column in range(self.blocks)] for row in range(self.blocks)
        ]
        rgb, height_m, classes = (
            np.vstack([np.hstack([getattr(block, name) for block in row]) for row in blocks])
            for name in ("rgb", "height_m", "classes")
        )
        codes, known = scrambled(*np.indices(classes.shape) // _PLOT), np.ones(classes.shape, bool)
        road_odds = (classes == ROAD) * np.uint8(255)
        return Surface(
            Window(0, 0, *classes.shape), rgb, height_m, classes, codes, road_odds, known, ~known
        )

    def write(self, imagery: PathLike, heights: PathLike) -> None:
        """Writes two GeoTIFFs: the imagery, and its true heights above the ground."""
        import rasterio  # only here, so that a bare GPU host can draw blocks
        from affine import Affine

        side = self.blocks * BLOCK
        profile = {
            "driver": "GTiff",
            "width": side,
            "height": side,
            "crs": f"+proj=tmerc +lat_0={self.lat} +lon_0={self.lon} +datum=WGS84",
            "transform": Affine.scale(METRES_PER_PIXEL, -METRES_PER_PIXEL)
            @ Affine.translation(-side / 2, -side / 2),
            "tiled": True,
            "blockxsize": BLOCK,
            "blockysize": BLOCK,
            "compress": "deflate",
            "bigtiff": "if_safer",
        }
        with (
            rasterio.open(imagery, "w", count=3, dtype="uint8", **profile) as colours,
            rasterio.open(heights, "w", count=1, dtype="float32", **profile) as metres,
        ):
            for (row, column), window in colours.block_windows():
                block = self.block(row, column)
                colours.write(block.rgb.transpose(2, 0, 1), window=window)
                metres.write(block.height_m, 1, window=window)


def _mottle(
    rng: np.random.Generator, size: float, strength: float, side: int = BLOCK
) -> np.ndarray:
    noise = cv2.GaussianBlur(rng.standard_normal((side, side), np.float32), (0, 0), size)
    return np.asarray((noise * strength / noise.std())[..., None])


def _house(plot: Block, rng: np.random.Generator) -> None:
    top, left, bottom, right = rng.integers(1, 5, 4)
    house = np.s_[top:-bottom, left:-right]
    roof = np.array(_ROOFS[rng.integers(len(_ROOFS))], np.float32) + _mottle(rng, 1, 4, _PLOT)
    roof[: (top + _PLOT - bottom) // 2] *= 0.78  # the slope that faces north
    plot.rgb[house], plot.classes[house] = roof[house], BUILDING
    plot.height_m[house] = 3.2 * rng.integers(2, 6)


def _tree(plot: Block, rng: np.random.Generator) -> None:
    radius = rng.uniform(7, 12)
    down, across = np.indices(plot.classes.shape) - rng.uniform(radius, _PLOT - radius, (2, 1, 1))
    dome = np.sqrt(np.maximum(1 - (down**2 + across**2) / radius**2, 0))
    leaves = np.array((54, 78, 48)) + _mottle(rng, 1.2, 12, _PLOT) + (down * 14 / radius)[..., None]
    crown = dome > 0.2
    plot.rgb[crown], plot.classes[crown] = leaves[crown], TREE
    plot.height_m[crown] = (dome * radius * 1.2)[crown]
