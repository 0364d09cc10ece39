"""An example's surface, with the camera at the grid's origin."""

import cv2
import numpy as np
from scipy import ndimage

from rayflow.classes import AERIAL_CLASSES, BUILDING, GROUND, NO_DATA, OCCLUDER, SIDEWALK, TREE
from rayflow.examples import Example
from rayflow.geometry.camera import elevations_rad
from rayflow.geometry.scale import CAMERA_HEIGHT_M, METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.models.satellite import SatelliteNet
from rayflow.surface.compose import Surface, compose, scrambled
from rayflow.surface.guess import guess_layers
from rayflow.surface.layers import SURFACE_LAYERS, Layers, reader_of
from rayflow.synthesis.floor import ALIGNMENT
from rayflow.synthesis.scene import AERIAL_PATCH

ORIGIN = np.zeros((1, 2))
_SMALLEST = Window(0, 0, 0, 0).grown(AERIAL_PATCH // 2 + ALIGNMENT)
_NEAREST_M, _FARTHEST_M = 6.0, 50.0
_PLOT = 32


def tile_of(example: Example) -> tuple[Window, Layers]:
    """Where the aerial picture lies, and its `rgb` and `valid` layers."""
    rgb = example.layers["rgb"]
    rows, columns = rgb.shape[:2]
    valid = example.layers.get("allowed", np.ones((rows, columns))) > 0
    top, left = -(rows // 2), -(columns // 2)
    return Window(top, left, top + rows, left + columns), {"rgb": rgb, "valid": valid}


def guesses_for(example: Example, net: SatelliteNet) -> Layers:
    window, imagery = tile_of(example)
    return guess_layers(net, reader_of(imagery, window, ("rgb", "valid")), window, margin=0)


def surface_of(
    example: Example, guesses: Layers, heights: bool = False, labels: bool = False
) -> Surface:
    """From the satellite stage's guesses and, if asked, what the example knows better."""
    window, layers = tile_of(example)
    layers |= guesses
    if heights and "height_dm" in example.layers:
        layers["dsm_dm"] = example.layers["height_dm"]
    if labels and "allowed" in example.layers:
        sure = np.full(256, NO_DATA, np.uint8)
        sure[1 << np.arange(AERIAL_CLASSES)] = np.arange(AERIAL_CLASSES)
        labelled = sure[example.layers["allowed"]]
        layers["guess"] = np.where(labelled == NO_DATA, layers["guess"], labelled)
    whole = window.joined(_SMALLEST).aligned(ALIGNMENT)
    return compose(reader_of(layers, window, SURFACE_LAYERS), whole, coarse_dsm=False)


def without_gaps(classes: np.ndarray) -> np.ndarray:
    """Gives each hidden pixel the class of the nearest one that shows."""
    hidden = classes >= OCCLUDER
    nearest = ndimage.distance_transform_edt(hidden, return_distances=False, return_indices=True)
    return np.where(hidden.all(), GROUND, classes[tuple(nearest)]).astype(np.uint8)


def imagined_surface(photo: np.ndarray, classes: np.ndarray) -> Surface:
    """A surface that would look like a panorama that faces north, which lets it train unpaired.

    On level ground, a wall is as far away as its foot says, and then its skyline gives its height.
    """
    classes = without_gaps(classes)
    rows, columns = classes.shape
    south, east = (np.indices(_SMALLEST.shape) + _SMALLEST.top + 0.5) * METRES_PER_PIXEL
    away_m = np.hypot(south, east)
    column = ((np.arctan2(east, -south) / (2 * np.pi) + 0.5) * columns).astype(int) % columns
    row = ((0.5 + np.arctan2(CAMERA_HEIGHT_M, away_m) / np.pi) * rows).astype(int).clip(0, rows - 1)
    on_map = np.where(classes[row, column] <= SIDEWALK, classes[row, column], GROUND)
    height_m = np.zeros(on_map.shape, np.float32)
    slopes = np.tan(elevations_rad(rows).numpy())[:, None]
    for number, depth_m in ((TREE, 5), (BUILDING, 10)):
        shows = cv2.medianBlur((classes == number).view(np.uint8), 5).view(bool)
        foot = ndimage.minimum_filter1d(np.where(shows, slopes, 0).min(axis=0), 15, mode="wrap")
        foot_m = (CAMERA_HEIGHT_M / np.maximum(-foot, 1e-3)).clip(_NEAREST_M, _FARTHEST_M)
        foot_m = ndimage.uniform_filter1d(ndimage.median_filter(foot_m, 41, mode="wrap"), 15)
        top_m = CAMERA_HEIGHT_M + np.where(shows, slopes, -9).max(axis=0) * foot_m
        stands = (np.abs(away_m - foot_m[column] - depth_m / 2) < depth_m / 2) & (top_m[column] > 2)
        on_map[stands], height_m[stands] = number, np.minimum(top_m, 60)[column[stands]]
    codes = scrambled(*np.indices(on_map.shape) // _PLOT)
    known = np.ones(on_map.shape, bool)
    rgb = np.ascontiguousarray(photo[row, column])
    return Surface(_SMALLEST, rgb, height_m, on_map, codes, np.zeros_like(on_map), known, known)
