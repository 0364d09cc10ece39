"""Combines the network's guesses with what the user supplied into one surface.

Every step looks at most `REACH` pixels around it and counts on the city's grid, so a pixel comes
out the same from whichever window it is composed in.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from rayflow.classes import BUILDING, NO_DATA, ROAD, SIDEWALK, TREE
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.surface.layers import MAPPED, NO_HEIGHT, Layers

REACH = 80
_PLOT = 40  # a block of houses is cut into plots of this many pixels
_LONGEST_HOUSE = 70
_SQUARE_ENOUGH = 0.78  # the share of its bounding rectangle that a house fills
LOWEST_M = 2.0  # lower things in a height raster are cars, hedges and noise
_CROWN_RADIUS_M = 4.0


@dataclass(frozen=True)
class Surface:
    """Every array covers `window`."""

    window: Window
    rgb: np.ndarray
    height_m: np.ndarray
    classes: np.ndarray
    codes: np.ndarray  # a byte for each building, which picks its look
    road_odds: np.ndarray
    supplied: np.ndarray  # the user's footprint or heights stand here
    measured: np.ndarray  # the user's fine height raster covers this pixel

    def class_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.classes[self.index_of(rows, columns)]

    def index_of(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Array indices for fractional places on the city's grid."""
        top, left = self.window[:2]
        return np.floor(rows).astype(int) - top, np.floor(columns).astype(int) - left


def scrambled(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A byte that looks random and depends only on the place."""
    mixed = (rows.astype(np.int64) * 73856093) ^ (columns.astype(np.int64) * 19349663)
    return ((mixed % 1000003) * 2654435761 >> 13).astype(np.uint8)


def greenness(rgb: np.ndarray) -> np.ndarray:
    """Green's excess over red and blue: above about 12 on vegetation."""
    return cv2.transform(rgb, np.array([[-1.0, 2.0, -1.0]]))


def is_level(height_m: np.ndarray) -> np.ndarray:
    """Whether a car could drive there. A blurred wall is a ramp too, but a far steeper one."""
    return cv2.morphologyEx(cv2.blur(height_m, (3, 3)), cv2.MORPH_GRADIENT, np.ones((3, 3))) < 1.1


def _opened(mask: np.ndarray, side: int) -> np.ndarray:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((side, side))).view(bool)


def compose(read: Callable[[Window], Layers], window: Window, coarse_dsm: bool) -> Surface:
    """The surface of `window`. `read` gives the surface layers of any window."""
    outer = window.grown(REACH)
    layers = read(outer)
    marks, guess, valid = layers["marks"], layers["guess"], layers["valid"]
    footprint = marks == BUILDING
    way = (marks == ROAD) | (marks == SIDEWALK)
    unmapped = (marks == 0) & valid
    building = footprint | (_squared(_opened((guess == BUILDING) & unmapped, 5)) & unmapped)
    tree = _opened((guess == TREE) & ~building & (marks != ROAD) & valid, 3)
    classes = np.where(way, marks, guess * (guess <= SIDEWALK))

    guess_m = layers["guess_dm"] * np.float32(0.1)
    has_dsm = layers["dsm_dm"] != NO_HEIGHT
    dsm_m = layers["dsm_dm"] * has_dsm * np.float32(0.1)
    measured = has_dsm & (not coarse_dsm)
    tall = measured & (dsm_m >= LOWEST_M)
    if coarse_dsm:  # too blurred to outline anything, but it knows how high things are
        guess_m = np.where(has_dsm, cv2.dilate(dsm_m, np.ones((9, 9))), guess_m)
        standing = guess_m >= 1
        building, tree = footprint | (building & standing), tree & standing
    elif has_dsm.any():
        leafy, deck = _kinds_of_raised(layers, dsm_m, tall)
        tree = np.where(measured, leafy, tree)
        building = np.where(measured, footprint | (tall & ~leafy & ~deck), building)
        classes[deck] = ROAD

    height_m = _crowns_m(tree, guess_m)
    codes = np.zeros(outer.shape, np.uint8)
    height_m[building], codes[building] = _houses(building, guess_m, has_dsm, outer)
    if footprint.any():
        codes[footprint] = layers["footprint"][footprint]
        np.copyto(height_m, layers["roof_dm"] * np.float32(0.1), where=layers["roof_dm"] > 0)
    np.copyto(height_m, dsm_m, where=tall)
    classes[tree] = TREE
    classes[building] = BUILDING
    classes[~valid] = NO_DATA
    height_m[~valid] = 0
    fields = (
        layers["rgb"],
        height_m,
        classes,
        codes,
        layers["road_odds"],
        footprint | measured,
        measured,
    )
    return Surface(window, *(np.ascontiguousarray(field[window.within(outer)]) for field in fields))


def _kinds_of_raised(
    layers: Layers, dsm_m: np.ndarray, tall: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which raised pixels of a height raster are trees, and which are a bridge's deck."""
    marks, guess = layers["marks"], layers["guess"]
    spread_m = cv2.morphologyEx(dsm_m, cv2.MORPH_GRADIENT, np.ones((5, 5)))
    flat = cv2.dilate((tall & (spread_m < 0.25)).view(np.uint8), np.ones((9, 9))).view(bool)
    green = cv2.blur(greenness(layers["rgb"]), (5, 5)) > 12
    # The network follows roads under trees, so there only the colour tells a crown from a deck.
    leafy = np.where(guess == ROAD, green, layers["leafy"]) | ((marks == MAPPED) & green)
    # Lidar is full of saplings and poles, which are too thin and rough to be houses.
    bulk = cv2.dilate(_opened(tall, 11).view(np.uint8), np.ones((11, 11))).view(bool)
    leafy |= (guess != BUILDING) & ~bulk
    leafy &= tall & (marks != BUILDING) & ~(flat & ~((guess == TREE) & green))
    looks_like_road = (layers["road_odds"] > 180) & (dsm_m < 15)
    road = ((layers["bridge"] > 0) | looks_like_road) & (marks != BUILDING)
    return leafy, _opened(tall & road & ~leafy & is_level(dsm_m), 5)


def _squared(building: np.ndarray) -> np.ndarray:
    """Gives back its corners to each house that the network has drawn as a rounded rectangle."""
    result = building.astype(np.uint8)
    for outline in cv2.findContours(result, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, *sides = cv2.boundingRect(outline)
        area = -cv2.contourArea(outline, oriented=True)  # negative for a courtyard
        if area <= 0 or max(sides) > _LONGEST_HOUSE - 10:
            continue
        # Measured from the house's own corner, so that rounding is the same in every window.
        centre, size, angle = cv2.minAreaRect(outline - np.array([left, top], np.int32))
        filled = area / (size[0] * size[1])
        if _SQUARE_ENOUGH < filled < 0.98:
            corners = cv2.boxPoints((centre, np.multiply(size, filled**0.5).tolist(), angle))
            cv2.drawContours(result, [outline], 0, (0,), cv2.FILLED)
            fixed = np.round(corners * 16).astype(np.int32) + np.array([left, top], np.int32) * 16
            cv2.fillConvexPoly(result, fixed, (1,), shift=4)
    return result.view(bool)


def _crowns_m(tree: np.ndarray, guess_m: np.ndarray) -> np.ndarray:
    """Rounds trees off towards their edges, and keeps thin ones low."""
    inside_m = cv2.distanceTransform(tree.view(np.uint8), cv2.DIST_L2, 5) * np.float32(
        METRES_PER_PIXEL
    )
    share = np.minimum(inside_m / _CROWN_RADIUS_M, 1)
    return np.sqrt(share * (2 - share)) * np.maximum(guess_m, 3)


def _houses(
    building: np.ndarray, guess_m: np.ndarray, known: np.ndarray, window: Window
) -> tuple[np.ndarray, np.ndarray]:
    """A level roof and a code for each building pixel: one for a house, one per plot in a block."""
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(
        building.view(np.uint8), connectivity=4
    )
    rows, columns = np.nonzero(building)
    house = labels[rows, columns].astype(int)
    detached = (boxes[:, 2:4].max(axis=1) <= _LONGEST_HOUSE)[house]
    plot_row = (rows + window.top) // _PLOT
    plot_column = (columns + window.left) // _PLOT
    plots_across = window.shape[1] // _PLOT + 2
    plot = (plot_row - window.top // _PLOT) * plots_across + plot_column - window.left // _PLOT

    def mean_by(group: np.ndarray) -> np.ndarray:
        return (np.bincount(group, guess_m[rows, columns]) / np.maximum(np.bincount(group), 1))[
            group
        ]

    # A small footprint is a shed far more often than a tower.
    likeliest_m = 1 + np.sqrt(boxes[house, 4]) * METRES_PER_PIXEL
    house_m = np.minimum(mean_by(house), np.where(known[rows, columns], np.inf, likeliest_m))
    roof_m = np.maximum(np.where(detached, house_m, mean_by(plot)), 2.5).round(1)
    house_code = scrambled(boxes[:count, 1] + window.top, boxes[:count, 0] + window.left)[house]
    return roof_m, np.where(detached, house_code, scrambled(plot_row, plot_column))
