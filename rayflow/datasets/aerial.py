"""Aerial examples at 0.5 m per pixel.

Each set labels only some classes, so a label is a bit mask of the classes that a pixel may be.
No set outlines trees: those labels are derived from heights, tree points and colour.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import rasterio
from PIL import Image
from rasterio.warp import Resampling, reproject

from rayflow.classes import AERIAL_CLASSES, BUILDING, GROUND, NO_DATA, ROAD, SIDEWALK, TREE, bits
from rayflow.classes import ANY_AERIAL as ANY
from rayflow.examples import Example

FLAT = bits(GROUND, ROAD, SIDEWALK)
HELD_OUT_PLACE = "christchurch-nz"
_TILE = 1024
_PARDUBICE_CENTRE = {(x, y) for x in (6, 7, 8) for y in (3, 4, 5)}


def aerial_examples(data: Path) -> Iterator[Example]:
    yield from _pardubice(data / "towns/pardubice")
    yield from _autzen(data / "towns/autzen")
    yield from _naip(data / "aerial/naip-trees")
    for about in sorted(data.glob("aerial/*/about.json")):
        yield from _chips(about.parent, json.loads(about.read_text()))


def dubai(data: Path) -> Iterator[Example]:
    """Never trained on. Its outlines are coarse, and its pixels are taken to be 0.7 m."""
    for path in sorted((data / "aerial/dubai").glob("*.jpg")):
        classes = np.array(Image.open(path.with_name(f"{path.stem}_classes.png")))
        allowed = _allowed_by_labels(classes, ANY & ~bits(BUILDING, ROAD))
        yield _example(
            "dubai", np.array(Image.open(path).convert("RGB")), allowed, 0.7, held_out=True
        )


def _example(
    source: str,
    rgb: np.ndarray,
    allowed: np.ndarray,
    metres_per_pixel: float,
    height_m: np.ndarray | None = None,
    held_out: bool = False,
) -> Example:
    size = [round(side * metres_per_pixel / 0.5) for side in rgb.shape[1::-1]]
    labels = {"allowed": allowed.astype(np.uint8)}
    if height_m is not None:  # 0 means unknown
        labels["height_dm"] = np.round(height_m * 10).astype(np.uint16)
    layers = {
        n: cv2.resize(a, size, interpolation=cv2.INTER_NEAREST_EXACT) for n, a in labels.items()
    }
    layers["rgb"] = cv2.resize(rgb, size, interpolation=cv2.INTER_CUBIC)
    return Example(source, layers, held_out)


def _foliage_cues(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Masks of green pixels, of plainly leafless ones, and local contrast in grey levels."""
    red, green, blue = cv2.GaussianBlur(rgb.astype(np.float32), (0, 0), 1.2).transpose(2, 0, 1)
    excess = (2 * green - red - blue) / (red + green + blue + 30)
    grey = rgb.astype(np.float32).mean(axis=2)
    detail = np.abs(grey - cv2.GaussianBlur(grey, (0, 0), 2))
    return excess > 0.045, (excess < 0.02) & (green > 95), cv2.GaussianBlur(detail, (0, 0), 2.5)


def _allowed_by_labels(classes: np.ndarray, unlabelled: int) -> np.ndarray:
    table = np.full(256, ANY, np.uint8)
    table[:AERIAL_CLASSES] = [bits(number) for number in range(AERIAL_CLASSES)]
    table[GROUND] = unlabelled
    return table[classes]


def _pardubice(folder: Path) -> Iterator[Example]:
    with (
        rasterio.open(folder / "ortho.vrt") as ortho,
        rasterio.open(folder / "classes.tif") as class_map,
        rasterio.open(folder / "building_height_dm.tif") as roofs,
        rasterio.open(folder / "ndsm_10m.tif") as ndsm,
    ):
        for x, y in np.ndindex(10, 10):
            window = rasterio.windows.Window(x * _TILE, y * _TILE, _TILE, _TILE)
            rgb = np.ascontiguousarray(ortho.read(window=window).transpose(1, 2, 0))
            classes = class_map.read(1, window=window)
            canopy_m = np.zeros(classes.shape, np.float32)
            reproject(
                rasterio.band(ndsm, 1),
                canopy_m,
                dst_transform=ortho.window_transform(window),
                dst_crs=ortho.crs,
                resampling=Resampling.bilinear,
            )
            canopy_m = np.nan_to_num(canopy_m)
            green, leafless, contrast = _foliage_cues(rgb)
            by_building = cv2.dilate((classes == BUILDING).view(np.uint8), np.ones((21, 21))) > 0
            dark = cv2.GaussianBlur(rgb[..., 1], (0, 0), 2) < 92
            tree = green & (contrast > 4) & (canopy_m > np.where(by_building, 2.5, 3.5))
            tree &= dark | ~by_building
            tree = cv2.medianBlur(tree.view(np.uint8), 7) > 0
            bare = leafless | (canopy_m < 0.8) | (contrast < 2.2)
            allowed = _allowed_by_labels(classes, bits(GROUND, TREE))
            open_land = (classes == GROUND) | (classes == TREE)
            allowed[open_land & bare] = bits(GROUND)
            allowed[(classes == TREE) & (canopy_m > 5)] = bits(TREE)
            allowed[(open_land | (classes == SIDEWALK)) & tree] = bits(TREE)
            height_m = np.where(allowed == bits(TREE), np.maximum(canopy_m * 1.2, 5), 0)
            height_m = np.where(classes == BUILDING, roofs.read(1, window=window) / 10, height_m)
            held_out = (x, y) in _PARDUBICE_CENTRE
            yield _example("pardubice", rgb, allowed, 0.469, height_m.round(), held_out)


def _autzen(folder: Path) -> Iterator[Example]:
    inside = rasterio.windows.Window(110, 110, 1870, 2620)  # the survey's collar has no data
    with (
        rasterio.open(folder / "rgb_from_points.tif") as imagery,
        rasterio.open(folder / "ndsm_dm.tif") as ndsm,
    ):
        rgb = np.ascontiguousarray(imagery.read(window=inside).transpose(1, 2, 0))
        height_m = ndsm.read(1, window=inside, masked=True).filled(0).astype(np.float32) / 10
    green, leafless, _ = _foliage_cues(rgb)
    rough = cv2.medianBlur(np.abs(cv2.Laplacian(height_m, cv2.CV_32F)), 5) > 0.5
    tall = height_m > 3
    allowed = np.where(height_m < 1, FLAT, ANY)
    allowed[green & (height_m < 1)] = bits(GROUND)
    allowed[tall & green & rough] = bits(TREE)
    allowed[tall & leafless & ~rough] = bits(BUILDING)
    yield _example("autzen", rgb, allowed, 0.5, np.where(tall, height_m, 0).round())


def _naip(folder: Path) -> Iterator[Example]:
    for name, chip in sorted(json.loads((folder / "chips.json").read_text()).items()):
        rgb = np.array(Image.open(folder / f"{name}.jpg"))
        infrared = np.array(Image.open(folder / f"{name}_nir.jpg").convert("L"), np.float32)
        ndvi = cv2.blur((infrared - rgb[..., 0]) / (infrared + rgb[..., 0] + 1), (3, 3))
        away = np.ones(ndvi.shape, np.uint8)
        for x, y in chip["trees_xy"]:
            away[min(y, 255), min(x, 255)] = 0
        trunk_px = cv2.distanceTransform(away, cv2.DIST_L2, 3)
        allowed = np.where((ndvi < 0) | (trunk_px > 20), ANY & ~bits(TREE), ANY)
        allowed[(ndvi > 0.25) & (trunk_px <= 20)] = bits(GROUND, TREE)
        allowed[(ndvi > 0.25) & (trunk_px > 20)] = bits(GROUND)
        allowed[(trunk_px < 2.5) | ((trunk_px < 7.5) & (ndvi > 0.15))] = bits(TREE)
        yield _example("naip-trees", rgb, allowed, 0.6)


def _chips(folder: Path, about: dict) -> Iterator[Example]:
    labelled = [{"building": BUILDING, "road": ROAD}[name] for name in about["labelled_classes"]]
    for path in sorted(folder.glob("*.jpg")):
        rgb = np.array(Image.open(path).convert("RGB"))
        classes = np.array(Image.open(path.with_name(f"{path.stem}_classes.png")))
        allowed = _allowed_by_labels(classes, ANY & ~bits(*labelled))
        green, leafless, contrast = _foliage_cues(rgb)
        # Left open, these pixels would teach that a strange place has no trees.
        brightness = cv2.GaussianBlur(rgb[..., 1], (0, 0), 3)
        foliage = green & (contrast > 0.075 * brightness + 1) & (brightness < 115)
        foliage = cv2.medianBlur(foliage.view(np.uint8), 9) > 0
        greenery = (cv2.medianBlur(green.view(np.uint8), 9) > 0) & (classes == GROUND)
        allowed[greenery] = bits(GROUND, TREE)
        allowed[greenery & (contrast < 0.03 * brightness)] = bits(GROUND)
        allowed[greenery & foliage] = bits(TREE)
        allowed[leafless & ((classes == GROUND) | (classes == NO_DATA))] &= ANY & ~bits(TREE)
        held_out = folder.name == HELD_OUT_PLACE
        yield _example(folder.name, rgb, allowed, about["metres_per_pixel"], held_out=held_out)
