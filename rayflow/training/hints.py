"""Estimates, from a labelled panorama alone, what the geo-transformation would have given for it.

This lets any street panorama train the street stage, with or without aerial imagery.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy import ndimage

from rayflow.classes import BUILDING, GROUND, OCCLUDER, SIDEWALK, SKY, TREE
from rayflow.geometry.camera import METRES_PER_PIXEL, directions, elevations_rad
from rayflow.geometry.inverse import splat
from rayflow.training.facades import CAMERA_HEIGHT_M

_MAP_PIXELS = 192
_FARTHEST_M = 80.0


@dataclass
class Hints:
    """Every field is (H, W, ...)."""

    rgb: np.ndarray
    known: np.ndarray  # False on vehicles, people and the camera's rig
    true_classes: np.ndarray
    classes: np.ndarray
    colour: np.ndarray
    range_m: np.ndarray
    layout: np.ndarray
    grain: np.ndarray


def estimate_hints(rgb: np.ndarray, labels: np.ndarray) -> Hints:
    photo = rgb / np.float32(255)
    known = labels < OCCLUDER
    nearest = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    true_classes = labels[tuple(nearest)]
    classes = _with_plain_trees(true_classes)
    ground = classes <= SIDEWALK
    range_m = _ranges_m(classes)

    colour = np.zeros_like(photo)
    grain = np.zeros(labels.shape, np.float32)
    lightness = np.log(photo.mean(axis=2, keepdims=True) + 0.08)
    for number, region, colour_blur, fine, coarse in (
        (GROUND, ground, 6, 1.2, 5),
        (BUILDING, classes == BUILDING, 16, 1.0, 8),
        (TREE, classes == TREE, 10, 1.2, 8),
        (SKY, classes == SKY, 0, 2.0, 28),
    ):
        if colour_blur:
            own = region & known & (true_classes != SKY)
            colour[region] = _blurred(photo, own, colour_blur)[region]
        band = _blurred(lightness, region & known, fine) - _blurred(
            lightness, region & known, coarse
        )
        grain[region] = np.tanh(band[..., 0] * (6 if number == SKY else 2.5))[region]
    grain *= known
    mapped, on_map = _as_seen_from_above(photo, ground & known, range_m)
    colour[ground & on_map] = mapped[ground & on_map]
    return Hints(photo, known, true_classes, classes, colour, range_m, np.zeros_like(grain), grain)


def _blurred(picture: np.ndarray, region: np.ndarray, sigma: float) -> np.ndarray:
    """A blur of (H, W, C) that draws only on `region`."""
    weight = region[..., None].astype(np.float32) + 1e-5
    stack = np.concatenate([picture * weight, weight], axis=2)
    if sigma > 4:
        small = cv2.resize(stack, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
        stack = cv2.resize(cv2.GaussianBlur(small, (0, 0), sigma / 4), region.shape[::-1])
    else:
        stack = cv2.GaussianBlur(stack, (0, 0), sigma)
    return stack[..., :-1] / stack[..., -1:]


def _with_plain_trees(classes: np.ndarray) -> np.ndarray:
    """A height map knows no gaps in a crown and no ragged outline; the refiner restores them."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (13, 13))
    crowns = cv2.morphologyEx((classes == TREE).view(np.uint8), cv2.MORPH_CLOSE, disc)
    swollen = cv2.GaussianBlur(crowns.astype(np.float32), (0, 0), 3) > 0.3
    return np.where(swollen & (classes == SKY), TREE, classes).astype(np.uint8)


def _ranges_m(classes: np.ndarray) -> np.ndarray:
    """Flat ground fixes each row's distance, and a wall is as far away as its foot."""
    dip = -elevations_rad(len(classes)).numpy()
    flat_m = np.minimum(CAMERA_HEIGHT_M / np.tan(np.maximum(dip, 1e-3)), _FARTHEST_M)
    upright = (classes == BUILDING) | (classes == TREE)
    foot_m = np.where(upright, flat_m[:, None], _FARTHEST_M).min(axis=0)
    foot_m = ndimage.median_filter(foot_m, 25, mode="wrap")
    return np.where(upright, foot_m, flat_m[:, None]).astype(np.float32)


def _as_seen_from_above(
    photo: np.ndarray, ground: np.ndarray, range_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The ground's colour after a trip through a map at the imagery's resolution, and where."""
    centre_m = _MAP_PIXELS * METRES_PER_PIXEL / 2
    step_x, step_y = directions(torch.zeros(1), photo.shape[1])
    x_m, y_m = (centre_m + torch.from_numpy(range_m) * step for step in (step_x, step_y))
    values = torch.from_numpy(photo).permute(2, 0, 1)
    sums = splat(
        values[None], x_m[None], y_m[None], torch.from_numpy(ground)[None].float(), _MAP_PIXELS
    )
    aerial = cv2.GaussianBlur(sums[0].permute(1, 2, 0).numpy().copy(), (0, 0), 0.7)
    x, y = (place.numpy() / METRES_PER_PIXEL - 0.5 for place in (x_m, y_m))
    seen = cv2.remap(aerial, x, y, cv2.INTER_LINEAR)
    return seen[..., :3] / np.maximum(seen[..., 3:], 1e-4), seen[..., 3] > 1e-2
