"""Stage B: landmarks, which are the connected components of a class map."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import sparse

from rayflow.classes import LANDMARK_CLASSES, ROAD, SIDEWALK

_SMALLEST_ON_MAP = 24  # pixels
_SMALLEST_IN_PHOTO = 4e-4  # of its area
_WAY_PIECE = 40  # pixels on the map
_WAY_PIECE_DEG = 45


@dataclass(frozen=True)
class Landmarks:
    xy: np.ndarray  # (N, 2) centroids
    classes: np.ndarray  # (N,)

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: np.ndarray) -> "Landmarks":
        return Landmarks(self.xy[index], self.classes[index])

    def of_classes(self, classes: tuple[int, ...]) -> "Landmarks":
        return self[np.isin(self.classes, classes)]


def components(
    class_map: np.ndarray,
    smallest: float,
    wraps: bool = False,
    way_pieces: np.ndarray | None = None,
) -> tuple[np.ndarray, Landmarks]:
    """A map of landmark numbers, with -1 for none, and the landmarks' centroids in pixels.

    With `wraps`, a component that crosses the left and right edges is one landmark. A road
    network is a single component, whose centroid means nothing, so `way_pieces` (a number for
    each pixel) may cut roads and sidewalks into stretches.
    """
    numbers = np.full(class_map.shape, -1)
    centroids = [np.zeros((0, 2))]
    classes: list[int] = []
    width = class_map.shape[1]
    for number in LANDMARK_CLASSES.values():
        mask = class_map == number
        count, labels = cv2.connectedComponentsWithAlgorithm(
            mask.view(np.uint8), 4, cv2.CV_32S, cv2.CCL_SPAGHETTI
        )
        if wraps:
            joins = labels[mask[:, 0] & mask[:, -1]][:, [0, -1]].T
            edges = sparse.coo_array((np.ones(joins.shape[1]), tuple(joins)), shape=(count, count))
            labels = sparse.csgraph.connected_components(edges, directed=False)[1][labels]
        rows, columns = np.nonzero(mask)
        keys = labels[mask].astype(np.int64)
        if way_pieces is not None and number in (ROAD, SIDEWALK):
            keys += way_pieces[mask] * count
        _, member, areas = np.unique(keys, return_inverse=True, return_counts=True)
        x, y = (np.bincount(member, values + 0.5) / areas for values in (columns, rows))
        if wraps:
            angle = (columns + 0.5) * math.tau / width
            x = (
                np.arctan2(np.bincount(member, np.sin(angle)), np.bincount(member, np.cos(angle)))
                % math.tau
                * width
                / math.tau
            )
        kept = areas >= smallest
        numbers[mask] = np.where(kept, len(classes) + np.cumsum(kept) - 1, -1)[member]
        centroids.append(np.column_stack([x, y])[kept])
        classes += [number] * int(kept.sum())
    return numbers, Landmarks(np.vstack(centroids), np.array(classes, int))


def map_landmarks(class_map: np.ndarray, top: int, left: int) -> Landmarks:
    """Landmarks on the city's grid (x is the column), of a class map with that top-left corner."""
    rows, columns = np.indices(class_map.shape)
    pieces = (rows + top) // _WAY_PIECE % 1000 * 1000 + (columns + left) // _WAY_PIECE % 1000
    _, found = components(class_map, _SMALLEST_ON_MAP, way_pieces=np.asarray(pieces))
    return Landmarks(found.xy + np.array([left, top]), found.classes)


def photo_landmarks(class_map: np.ndarray, fov_deg: float, wraps: bool) -> Landmarks:
    """Landmarks as shares of a photo's width and height."""
    columns = np.indices(class_map.shape)[1]
    pieces = (columns * fov_deg / class_map.shape[1] // _WAY_PIECE_DEG).astype(int)
    _, found = components(class_map, _SMALLEST_IN_PHOTO * class_map.size, wraps, pieces)
    return Landmarks(found.xy / class_map.shape[::-1], found.classes)
