"""The pose search: shortlist places by signature, then refine each by rendering and comparing."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rayflow.geometry.camera import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.localization import signatures
from rayflow.localization.colour import colour_scores, rendered_contrasts
from rayflow.localization.likelihood import band_shares, pixel_scores
from rayflow.localization.relief import KINDS, REACH, Relief, Viewer
from rayflow.localization.view import View

ROWS = 96
SAME_PLACE_M = 25.0
_SHORTLIST_GAP_M = 14.0
_SMALLEST_SEEDED_M = 15.0
_STEPS_M = (2.5, 2.5, 1.0)
_SCORED_IN_FULL = 6000
_ROUGH_HARMONICS = 4
_TURNS = np.arange(-3, 4)  # in columns
_COMPASS_ERROR_RAD = math.radians(10)
_AROUND = np.array(
    [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (0.7, 0.7), (0.7, -0.7), (-0.7, 0.7), (-0.7, -0.7)]
)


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


class Search:
    """One photo against one city. `relief_at` gives the relief of the cell that holds a place."""

    def __init__(
        self,
        view: View,
        table: np.ndarray,
        relief_at: Callable[[np.ndarray], Relief],
        heading_rad: float | None = None,
    ) -> None:
        self.view, self.relief_at, self.known_heading_rad = view, relief_at, heading_rad
        self.coarse = pixel_scores(
            table, view.as_panorama(signatures.ROWS, signatures.CAMERA_HEIGHT_M)
        )
        self.fine = pixel_scores(table, view.as_panorama(ROWS))
        self.coarse_colours = colour_scores(view, signatures.ROWS, signatures.CAMERA_HEIGHT_M)
        self.colours = colour_scores(view, ROWS)
        self._turned_colours = np.stack(
            [np.roll(self.colours, t, axis=2).ravel() for t in _TURNS], axis=1
        )
        self._scored_rows = np.flatnonzero(band_shares(ROWS).any(axis=0))
        # Column j of a view that is turned right by t shows what column j + t did.
        self._turned = np.stack(
            [np.roll(self.fine[self._scored_rows], t, axis=1).ravel() for t in _TURNS], axis=1
        )

    def best_poses(
        self, index: signatures.Signatures, circle: Circle | None, count: int
    ) -> list[Pose]:
        """Up to `count` refined poses, the best first."""
        if circle:
            # A small circle may fall between the index's places; refining leads back into it.
            index = index[circle.at_least(_SMALLEST_SEEDED_M).holds(index.places)]
        headings = np.linspace(0, math.tau, signatures.HEADINGS, endpoint=False)
        if self.known_heading_rad is not None:
            headings = self.known_heading_rad + np.linspace(-0.5, 0.5, 3) * _COMPASS_ERROR_RAD
        query = self.coarse, self.coarse_colours
        if len(index.places) > _SCORED_IN_FULL:
            # A view's broad shape, at a few headings, rules out most of a city.
            rough, _ = signatures.correlated(
                index.spectra, *query, headings[:: len(headings) // 24 or 1], _ROUGH_HARMONICS
            )
            index = index[
                np.sort(np.argpartition(-(rough + index.priors), _SCORED_IN_FULL)[:_SCORED_IN_FULL])
            ]
        scores, turns = signatures.correlated(index.spectra, *query, headings)
        leading = np.argsort(-(scores + index.priors), kind="stable")[: 100 * count]
        climbs: list[tuple[Pose | None, Viewer]] = []
        while len(leading) and len(climbs) < count:
            place, viewer = index.places[leading[0]], self.viewer_at(index.places[leading[0]])
            climbs.append(
                (
                    self._climbed(viewer, place, float(turns[leading[0]]), circle, _STEPS_M[:1]),
                    viewer,
                )
            )
            leading = leading[distance_m(index.places[leading], place) > _SHORTLIST_GAP_M]
        ranked = sorted(
            ((pose, viewer) for pose, viewer in climbs if pose), key=lambda climb: -climb[0].score
        )
        # Only the leading third can still win.
        finalists = math.ceil(count / 3)
        poses = [
            self._climbed(viewer, pose.place, pose.heading_rad, circle, _STEPS_M[1:]) or pose
            for pose, viewer in ranked[:finalists]
        ]
        return sorted(
            poses + [pose for pose, _ in ranked[finalists:]], key=lambda pose: -pose.score
        )

    def viewer_at(self, place: np.ndarray) -> Viewer:
        around = Circle(place, 0).window.grown(REACH)
        return Viewer(self.relief_at(place).around(around), self.view.camera_height_m)

    def _climbed(
        self,
        viewer: Viewer,
        place: np.ndarray,
        heading_rad: float,
        circle: Circle | None,
        steps_m: tuple[float, ...],
    ) -> Pose | None:
        """Climbs from a pose to the best one nearby, if a camera can stand anywhere there."""
        if circle and not circle.holds(place):
            inwards = 0.99 * circle.radius_m / distance_m(place, circle.centre)
            place = circle.centre + (place - circle.centre) * inwards
        column_rad = math.pi / ROWS
        for step_m in steps_m:
            places = place + _AROUND * step_m / METRES_PER_PIXEL
            allowed = viewer.relief.standable[viewer.relief.index_of(places)] & (
                circle.holds(places) if circle else True
            )
            if not allowed.any():
                return None
            places = places[allowed]
            seen = viewer.render(places, heading_rad, ROWS)
            kinds = seen.classes.numpy()[:, self._scored_rows]
            pixels = np.arange(kinds[0].size) * KINDS
            scores = np.stack(
                [self._turned.take(pixels + one.ravel(), axis=0).sum(axis=0) for one in kinds]
            )
            scores += rendered_contrasts(seen).reshape(len(places), -1) @ self._turned_colours
            scores += viewer.relief.priors(places)[:, None]
            if self.known_heading_rad is not None:
                off_rad = heading_rad + _TURNS * column_rad - self.known_heading_rad
                scores[:, np.abs(off_rad) > _COMPASS_ERROR_RAD] = scores.min() - 1
            best, turn = np.unravel_index(scores.argmax(), scores.shape)
            place, heading_rad = places[best], heading_rad + _TURNS[turn] * column_rad
        return Pose(place, float(heading_rad), float(scores[best, turn]))


def distinct(poses: list[Pose]) -> list[Pose]:
    """Drops each pose that is the same place as a better one."""
    kept: list[Pose] = []
    for pose in poses:
        if all(distance_m(pose.place, better.place) > SAME_PLACE_M for better in kept):
            kept.append(pose)
    return kept
