"""Where automatic viewpoints stand. Places are (row, column) pixels on the city's grid."""

from collections import deque

import cv2
import numpy as np
import shapely
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from rayflow.classes import BUILDING, NO_DATA
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.surface.compose import Surface

_ROAD_ODDS = 0.35
_SHORTEST_ROAD = 40  # pixels; anything shorter that joins no other road is a yard or a mistake
_MARGIN = 64
_WIDEST_WALKED_M = 50.0
_NEIGHBOURS = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across]


def along_lines(lines: np.ndarray, spacing_m: float) -> np.ndarray:
    """Places (N, 2) along road centre lines, which are in pixels with x as the column."""
    spacing = spacing_m / METRES_PER_PIXEL
    streets = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(lines)))
    lengths = shapely.length(streets)
    counts = np.maximum(np.round(lengths / spacing), 1).astype(int)
    street = np.repeat(np.arange(len(streets)), counts)
    step = np.arange(len(street)) - np.repeat(np.cumsum(counts) - counts, counts)
    distances = (lengths - (counts - 1) * spacing)[street] / 2 + step * spacing
    places = shapely.get_coordinates(shapely.line_interpolate_point(streets[street], distances))[
        :, ::-1
    ]
    # Streets that meet, or run side by side, would each put a camera in the same spot.
    tree = KDTree(places)
    keep = np.ones(len(places), bool)
    for number in np.flatnonzero(tree.query(places, k=2)[0][:, 1] < spacing / 2):
        if keep[number]:
            keep[tree.query_ball_point(places[number], spacing / 2)] = False
            keep[number] = True
    return places[keep]


def along_found_roads(surface: Surface, cell: Window, spacing_m: float) -> np.ndarray:
    """Places (N, 2) in `cell` on the roads that the network found. `surface` must reach past it."""
    outer = cell.grown(_MARGIN)
    classes = surface.classes[outer.within(surface.window)]
    odds = cv2.GaussianBlur(surface.road_odds[outer.within(surface.window)], (0, 0), 1.5)
    road = (odds > _ROAD_ODDS * 255) & (classes != BUILDING) & (classes != NO_DATA)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(road.view(np.uint8))
    road &= (boxes[:, 2:4].max(axis=1) >= _SHORTEST_ROAD)[labels]
    # The extra row and column are the first of the next cells.
    centre_lines = skeletonize(road)[_MARGIN : 1 - _MARGIN, _MARGIN : 1 - _MARGIN]
    spacing = spacing_m / METRES_PER_PIXEL
    if spacing_m > _WIDEST_WALKED_M:
        places = _nearest_to_lattice(centre_lines[:-1, :-1], cell, spacing)
    else:
        places = _walked(centre_lines, spacing)
    return places + np.array([cell.top, cell.left]) + 0.5


def _walked(centre_lines: np.ndarray, spacing: float) -> np.ndarray:
    """Walks the lines and stops wherever no stop is nearer than `spacing`.

    Walks start where lines cross the cell's border. The cells on both sides see those same
    crossings, so spacing carries across the border though neither knows the other's stops.
    """
    size = len(centre_lines) - 1
    crossings = []
    for line in (0, size):
        crossings += [(line, at) for at in _thinned(np.flatnonzero(centre_lines[line]), spacing)]
        crossings += [(at, line) for at in _thinned(np.flatnonzero(centre_lines[:, line]), spacing)]
    stops: list[tuple[int, int]] = []
    crowded = np.zeros(centre_lines.shape, np.uint8)

    def stop_at(place: tuple[int, int]) -> None:
        stops.append(place)
        centre = (place[1] * 16, place[0] * 16)
        cv2.circle(crowded, centre, round((spacing - 1) * 16), (1,), cv2.FILLED, shift=4)

    for crossing in dict.fromkeys(crossings):
        stop_at(crossing)
    pixels = [(row, column) for row, column in np.argwhere(centre_lines).tolist()]
    unseen = set(pixels)
    for starts in (crossings, *([pixel] for pixel in pixels)):
        queue = deque(start for start in starts if start in unseen)
        unseen.difference_update(queue)
        while queue:
            row, column = place = queue.popleft()
            if not crowded[place]:
                stop_at(place)
            onward = [
                p for down, across in _NEIGHBOURS if (p := (row + down, column + across)) in unseen
            ]
            unseen.difference_update(onward)
            queue.extend(onward)
    return np.array([stop for stop in stops if size not in stop]).reshape(-1, 2)


def _thinned(positions: np.ndarray, spacing: float) -> list[int]:
    kept: list[int] = []
    for position in positions.tolist():
        if not kept or position - kept[-1] >= spacing:
            kept.append(position)
    return kept


def _nearest_to_lattice(centre_lines: np.ndarray, cell: Window, spacing: float) -> np.ndarray:
    """For spacings too wide to walk within one cell: the road nearest to each lattice point."""
    pixels = np.argwhere(centre_lines)
    axes = [
        np.arange(-start % spacing, len(centre_lines), spacing) for start in (cell.top, cell.left)
    ]
    lattice = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    distances, nearest = KDTree(pixels).query(lattice, distance_upper_bound=spacing / 2)
    return pixels[np.unique(nearest[np.isfinite(distances)])]
