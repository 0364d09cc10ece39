"""The ground as it looks from the street, worked out from how it looks from the air."""

import cv2
import numpy as np

from rayflow.classes import BUILDING, GROUND, NO_DATA, ROAD, TREE
from rayflow.surface.compose import Surface, greenness

ALIGNMENT = 4  # local means are taken on cells of this many pixels
# Colours and contrasts here and in the textures follow the training panoramas' medians.
_ASPHALT, _PAVING = (108, 105, 100), (132, 127, 120)
_LAWN = (92, 108, 60)
_FAINTEST = 10  # a marking stands out by this many grey levels
_LINES = [
    cv2.line(np.zeros((7, 7), np.uint8), (3 - x, 3 - y), (3 + x, 3 + y), (1,))
    for x, y in ((3, 0), (3, 1), (3, 3), (1, 3), (0, 3), (-1, 3), (-3, 3), (-3, 1))
]


def local_mean(
    rgb: np.ndarray, region: np.ndarray, prior: tuple[int, int, int], sigma: float
) -> np.ndarray:
    """The mean colour of `region` around each pixel, or `prior` where there is none of it."""
    weighted = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
    weighted = cv2.bitwise_and(weighted, weighted, mask=region.view(np.uint8))
    shrink = 1 / ALIGNMENT
    small = cv2.resize(weighted, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    sums = cv2.GaussianBlur(small.astype(np.float32), (0, 0), sigma)
    mean = (sums[..., :3] + np.array(prior, np.float32) * 0.02) / (sums[..., 3:] / 255 + 0.02)
    return cv2.resize(cv2.convertScaleAbs(mean), rgb.shape[1::-1])


def towards(rgb: np.ndarray, usual: tuple[int, int, int], light: float, hue: float) -> np.ndarray:
    """`usual`, moved by these shares of how `rgb` differs from it in lightness and in hue."""
    mixing = hue * np.eye(3) + (light - hue) / 3
    return cv2.transform(rgb, np.column_stack([mixing, usual - mixing @ usual]))


def _softened(mask: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(mask.view(np.uint8) * np.uint8(255), (0, 0), sigma)


def _grown(mask: np.ndarray, side: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((side, side))).view(bool)


def floor_maps(surface: Surface) -> np.ndarray:
    """(H, W, 5) bytes: the colour, then fields that pass 128 at a kerb and at a lawn's edge.

    On a road, the second field traces the markings instead. Cars and shadows are gone by the
    time anyone walks there, so they are left out.
    """
    classes, rgb = surface.classes, surface.rgb
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    green = cv2.blur(greenness(rgb), (3, 3)) > 11
    lit = cv2.erode(grey, np.ones((3, 3))) > 72
    open_ground = ~_grown((classes == BUILDING) | (classes == TREE) | (classes == NO_DATA), 3)
    road = classes == ROAD
    road_field = _softened(road, 3.0)
    grassy = ((classes == GROUND) & green) | (classes == TREE)
    lawn_field = _softened(grassy, 1.5)

    bare = open_ground & lit & ~green
    colour = towards(local_mean(rgb, bare & ~road, _PAVING, 1.0), _PAVING, 0.3, 0.35)
    lawn = towards(local_mean(rgb, open_ground & grassy, _LAWN, 0.8), _LAWN, 0.4, 0.5)
    cv2.copyTo(lawn, (lawn_field > 128).view(np.uint8), colour)
    asphalt = towards(local_mean(rgb, bare & road, _ASPHALT, 1.5), _ASPHALT, 0.2, 0.25)
    cv2.copyTo(asphalt, (road_field > 128).view(np.uint8), colour)
    cv2.copyTo(
        _paint(grey, ~green & (road_field > 225)), (road_field > 160).view(np.uint8), lawn_field
    )

    covered = _softened((classes == BUILDING) | (classes == TREE), 2.5)
    daylight = cv2.cvtColor(cv2.convertScaleAbs(covered, alpha=-0.45, beta=255), cv2.COLOR_GRAY2RGB)
    colour = cv2.multiply(colour, daylight, scale=1 / 255)
    return cv2.merge([colour, road_field, lawn_field])


def _paint(grey: np.ndarray, carriageway: np.ndarray) -> np.ndarray:
    """A field that peaks along road markings, the one thing there that is bright, thin and long."""
    thin = cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, np.ones((4, 4)))
    cars = _grown(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 90, 5)
    lines = np.maximum.reduce([cv2.morphologyEx(thin, cv2.MORPH_OPEN, line) for line in _LINES])
    ridges = cv2.GaussianBlur(lines * (carriageway & ~cars), (3, 3), 0.7)
    return cv2.divide(ridges, cv2.max(cv2.dilate(ridges, np.ones((3, 3))), _FAINTEST), scale=255)


def gains() -> np.ndarray:
    """(256, 256): how much lighter or darker the ground is, by the values of the two fields."""
    field, gain = np.transpose(
        [
            (0, 1), (40, 1), (42, 0.92), (44, 1), (108, 1), (110, 0.84), (113, 1.16), (123, 1.24),
            (125, 0.74), (131, 0.6), (136, 0.88), (160, 0.95), (200, 1), (255, 1),
        ]
    )  # fmt: skip
    steps = np.arange(256)
    paint = np.interp(steps, [228, 244], [0, 0.6]) * (steps[:, None] > 190)
    return (np.interp(steps, field, gain)[:, None] + paint).astype(np.float32)
