"""The part of a surface that photos are compared with: heights, kinds and colours."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from rayflow.classes import BUILDING, GROUND, NO_DATA, ROAD, SIDEWALK, SKY, TREE
from rayflow.geometry.camera import Cameras, directions
from rayflow.geometry.march import Projection, march
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.terrain import SOLID_M, Terrain
from rayflow.geometry.window import Window, window_of
from rayflow.surface.compose import Surface, greenness, is_level

# Kinds are the classes, with two more for what "other ground" turns out to be.
LAWN, UNMAPPED = 6, 7
KINDS = 8
COMPARED_M = 96.0  # how far the comparison looks. Guessed heights farther off did not help it
REACH = (
    round(COMPARED_M / METRES_PER_PIXEL) + 32
)  # pixels needed around the places that are searched
_CLEARANCE_M = 2.0
_HIGHEST_DECK_M = 12
_OFF_ROAD_M = 12
_UNSEEN_HEIGHT_M = 17.5


def reach_of(place: np.ndarray) -> Window:
    return window_of(place[None]).grown(REACH)


@dataclass(frozen=True)
class Relief:
    """Every array covers `window`."""

    window: Window
    height_m: np.ndarray
    kinds: np.ndarray
    rgb: np.ndarray

    @classmethod
    def of(cls, surface: Surface) -> "Relief":
        classes, height_m = surface.classes, surface.height_m
        kinds = classes.copy()
        open_ground = classes == GROUND
        kinds[open_ground & (cv2.blur(greenness(surface.rgb), (3, 3)) > 10)] = LAWN
        kinds[open_ground & (surface.road_odds > 25)] = SIDEWALK  # drives and yards
        kinds[classes == NO_DATA] = UNMAPPED
        # A height raster cannot tell a viaduct from a roof, but there the network sees road.
        deck = (
            surface.measured
            & (classes == BUILDING)
            & (surface.road_odds > 25)
            & (height_m < _HIGHEST_DECK_M)
        )
        kinds[deck & is_level(height_m)] = ROAD
        return cls(surface.window, height_m, kinds, cv2.blur(surface.rgb, (2, 2)))

    def standable(self, places: np.ndarray) -> np.ndarray:
        """Where a camera may be: on the ground, under a tree, or on a deck."""
        kinds = self.kinds[self.index_of(places)]
        return np.asarray((kinds != BUILDING) & (kinds != UNMAPPED))

    def priors(self, places: np.ndarray) -> np.ndarray:
        """What standing at each place adds to a score: most photos are taken in streets."""
        near = self.around(window_of(places).grown(round(_OFF_ROAD_M / METRES_PER_PIXEL)))
        off_way = ((near.kinds != ROAD) & (near.kinds != SIDEWALK)).view(np.uint8)
        at = near.index_of(places)
        away_m = cv2.distanceTransform(off_way, cv2.DIST_L2, 3)[at] * METRES_PER_PIXEL
        return -0.15 * (near.kinds[at] != ROAD) - 0.6 * np.minimum(away_m / _OFF_ROAD_M, 1)

    def around(self, window: Window) -> "Relief":
        window = window.overlap(self.window)
        inside = window.within(self.window)
        return Relief(window, self.height_m[inside], self.kinds[inside], self.rgb[inside])

    def index_of(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = np.clip(
            np.floor(places - self.window[:2]).astype(int), 0, np.subtract(self.window.shape, 1)
        ).T
        return rows, columns


class Viewer:
    """Renders the kinds that a camera would see from places on a relief."""

    def __init__(self, relief: Relief) -> None:
        self.relief = relief
        self._has_edge = relief.kinds.max() == UNMAPPED
        layers = relief.height_m, relief.kinds, relief.rgb
        self.terrain = Terrain.of(*(torch.from_numpy(np.ascontiguousarray(a)) for a in layers))

    @torch.inference_mode()
    def render(
        self, places: np.ndarray, heading_rad: float, rows: int, camera_height_m: float
    ) -> Projection:
        at = self.relief.index_of(places)
        height_m, in_tree = self.relief.height_m[at], self.relief.kinds[at] == TREE
        deck_m = height_m * ~in_tree
        clearance_m = np.where(deck_m > SOLID_M, 0, _CLEARANCE_M * (1 + in_tree))
        y_m, x_m = ((places - self.relief.window[:2]) * METRES_PER_PIXEL).T
        fields = (
            x_m,
            y_m,
            deck_m + camera_height_m,
            np.full(len(places), heading_rad),
            clearance_m,
        )
        seen = march(
            self.terrain, Cameras(*torch.from_numpy(np.stack(fields)).float()), rows, COMPARED_M
        )
        # Beyond the range, or where the imagery ends, a house or a tree may hide the sky.
        known_m = self._known_m(places, heading_rad, 2 * rows)
        hidden_rad = np.arctan((_UNSEEN_HEIGHT_M - camera_height_m) / known_m)[:, None]
        kinds = seen.classes.numpy()
        hidden = (kinds == SKY) & (seen.elevations_rad.numpy() < hidden_rad)
        np.copyto(kinds, UNMAPPED, where=hidden)
        return seen

    def _known_m(self, places: np.ndarray, heading_rad: float, columns: int) -> np.ndarray:
        """How far the imagery reaches along each column (places, columns), within the range."""
        if not self._has_edge:
            return np.full((1, 1), COMPARED_M)
        step_x, step_y = directions(torch.tensor([heading_rad]), columns)
        ranges_m = np.arange(8, COMPARED_M + 1, 8)
        steps = np.stack([step_y[0], step_x[0]], axis=1) / METRES_PER_PIXEL
        ahead = places[:, None, None] + steps[:, None] * ranges_m[:, None]
        off_map = self.relief.kinds[self.relief.index_of(ahead.reshape(-1, 2))] == UNMAPPED
        return np.where(off_map.reshape(ahead.shape[:3]), ranges_m, COMPARED_M).min(axis=2)
