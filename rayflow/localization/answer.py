"""Where to look, and what was found. Free of torch, so that a job is planned before it loads."""

import math
from dataclasses import dataclass, field

import numpy as np

from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window

SAME_PLACE_M = 25.0
OK_CONFIDENCE = 0.8
LEAST_CONTEXT_M = 100.0
CLAIM_RADIUS_M = 15.0  # what a phone's GPS may be off by in a street


@dataclass(frozen=True)
class Circle:
    centre: np.ndarray  # row and column on the city's grid
    radius_m: float

    def holds(self, places: np.ndarray) -> np.ndarray:
        return np.asarray(distance_m(places, self.centre) <= self.radius_m)

    def at_least(self, radius_m: float) -> "Circle":
        return Circle(self.centre, max(self.radius_m, radius_m))

    @property
    def window(self) -> Window:
        row, column = np.floor(self.centre).astype(int).tolist()
        return Window(row, column, row + 1, column + 1).grown(
            math.ceil(self.radius_m / METRES_PER_PIXEL)
        )


@dataclass(frozen=True)
class Pose:
    place: np.ndarray  # row and column on the city's grid
    heading_rad: float  # from the grid's north
    score: float


def distance_m(places: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.norm(places - other, axis=-1) * METRES_PER_PIXEL)


@dataclass(frozen=True)
class Sighting:
    """A landmark in the photo, and its match on the map if it has one."""

    kind: int
    photo_xy: tuple[float, float]  # shares of the photo's width and height
    photo_azimuth_rad: float  # to the right of the heading
    place: np.ndarray | None = None  # row and column on the city's grid
    overlap: float | None = None  # of its outline in the photo and in the rendering


@dataclass(frozen=True)
class Answer:
    pose: Pose
    confidence: float
    runners_up: list[Pose]
    parts: dict[str, float]
    checks: dict[str, float]
    sightings: list[Sighting] = field(default_factory=list)
    rendered: np.ndarray | None = None  # the classes that the map shows from the pose
    fits: tuple[np.ndarray, np.ndarray] | None = None  # every place searched, and its first score
