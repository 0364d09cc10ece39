"""The pose search: shortlist places by signature, then refine each by rendering and comparing."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rayflow.geometry.scale import CAMERA_HEIGHT_M, METRES_PER_PIXEL
from rayflow.localization import signatures
from rayflow.localization.answer import SAME_PLACE_M, Circle, Pose, distance_m
from rayflow.localization.comparison import Comparison
from rayflow.localization.relief import Relief, Viewer, reach_of
from rayflow.localization.signatures import Signatures
from rayflow.localization.view import View

ROWS = 96
_SHORTLIST_GAP_M = 14.0
_SMALLEST_SEEDED_M = 15.0
_ROUGH_STEPS_M, _CLOSE_STEPS_M = (2.5,), (2.5, 1.0)
_SCORED_IN_FULL = 6000
_ROUGH_HEADING_STEP = 3
_COMPASS_ERROR_RAD = math.radians(10)
_AROUND = np.array(
    [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (0.7, 0.7), (0.7, -0.7), (-0.7, 0.7), (-0.7, -0.7)]
)


@dataclass(frozen=True)
class Search:
    """One photo against one city. `relief_at` gives the relief within `REACH` of a place."""

    view: View
    rough: Comparison  # as the signatures see
    close: Comparison
    relief_at: Callable[[np.ndarray], Relief]

    @classmethod
    def of(
        cls, view: View, table: np.ndarray, relief_at: Callable[[np.ndarray], Relief]
    ) -> "Search":
        rough = Comparison.of(view, table, signatures.ROWS, CAMERA_HEIGHT_M)
        return cls(view, rough, Comparison.of(view, table, ROWS, view.camera_height_m), relief_at)

    def mirrored(self) -> "Search":
        return replace(self, rough=self.rough.mirrored(), close=self.close.mirrored())

    @cached_property
    def _query(self) -> np.ndarray:
        return signatures.query_of(self.rough.by_kind, self.rough.by_colour)

    def fits(self, index: Signatures, headings_rad: np.ndarray) -> np.ndarray:
        """Each place's score by its signature, at the best of the headings."""
        return signatures.best_scores(index.spectra, self._query, headings_rad) + index.priors

    def shortlist(
        self, index: Signatures, circle: Circle | None, known_rad: float | None = None
    ) -> Signatures:
        """The places to score in full. A view's broad shape rules out most of a city."""
        if circle:
            # A small circle may fall between the index's places; refining leads back into it.
            index = index[circle.at_least(_SMALLEST_SEEDED_M).holds(index.places)]
        if len(index.places) <= _SCORED_IN_FULL:
            return index
        index = index if index.outline else index.outlined()
        assert index.outline and index.outlined_by is not None
        step = 1 if known_rad is not None else _ROUGH_HEADING_STEP
        scores = self.fits(index.outline, headings_for(known_rad)[::step])
        kept = _SCORED_IN_FULL * len(index.outline.places) // len(index.places)
        leading = scores >= np.partition(scores, -kept)[-kept]
        return index[np.flatnonzero(leading.take(index.outlined_by))]

    def best_poses(
        self,
        index: Signatures,
        circle: Circle | None,
        count: int,
        known_rad: float | None = None,
    ) -> list[Pose]:
        """Up to `count` refined poses among all of `index`, the best first."""
        headings = headings_for(known_rad)
        leading = np.argsort(-self.fits(index, headings), kind="stable")[: 100 * count]
        climbs: list[tuple[Pose | None, Viewer]] = []
        while len(leading) and len(climbs) < count:
            first = index[leading[:1]]
            place, viewer = first.places[0], self.viewer_at(first.places[0])
            by_heading = signatures.scores_by_heading(first.spectra, self._query, headings)
            start = Pose(place, headings[by_heading.argmax()], 0)
            pose = _climbed(self.rough, viewer, start, circle, known_rad, _ROUGH_STEPS_M)
            climbs.append((pose, viewer))
            leading = leading[distance_m(index.places[leading], place) > _SHORTLIST_GAP_M]
        ranked = sorted(
            ((pose, viewer) for pose, viewer in climbs if pose), key=lambda climb: -climb[0].score
        )
        # Only the leading third can still win. The rest are scored alike, so that they compare.
        finalists = math.ceil(count / 3)
        poses = (
            _climbed(
                self.close,
                viewer,
                pose,
                circle,
                known_rad,
                _CLOSE_STEPS_M if rank < finalists else (0,),
            )
            for rank, (pose, viewer) in enumerate(ranked)
        )
        return sorted(filter(None, poses), key=lambda pose: -pose.score)

    def viewer_at(self, place: np.ndarray) -> Viewer:
        return Viewer(self.relief_at(place).around(reach_of(place)))


def _climbed(
    comparison: Comparison,
    viewer: Viewer,
    start: Pose,
    circle: Circle | None,
    known_rad: float | None,
    steps_m: tuple[float, ...],
) -> Pose | None:
    """Climbs from a pose to the best one nearby, if a camera can stand anywhere there."""
    place, heading_rad = start.place, start.heading_rad
    if circle and not circle.holds(place):
        inwards = 0.99 * circle.radius_m / distance_m(place, circle.centre)
        place = circle.centre + (place - circle.centre) * inwards
    for step_m in steps_m:
        places = place + _AROUND[: None if step_m else 1] * step_m / METRES_PER_PIXEL
        allowed = viewer.relief.standable(places) & (circle.holds(places) if circle else True)
        if not allowed.any():
            return None
        places, headings_rad = places[allowed], heading_rad + comparison.turns_rad
        seen = viewer.render(places, heading_rad, comparison.rows, comparison.camera_height_m)
        scores = comparison.scores(seen) + viewer.relief.priors(places)[:, None]
        if known_rad is not None:
            scores[:, np.abs(headings_rad - known_rad) > _COMPASS_ERROR_RAD] = scores.min() - 1
        best, turn = np.unravel_index(scores.argmax(), scores.shape)
        place, heading_rad = places[best], headings_rad[turn]
    return Pose(place, float(heading_rad), float(scores[best, turn]))


def headings_for(known_rad: float | None) -> np.ndarray:
    if known_rad is None:
        return np.linspace(0, math.tau, signatures.HEADINGS, endpoint=False)
    return known_rad + np.linspace(-0.5, 0.5, 3) * _COMPASS_ERROR_RAD


def distinct(poses: list[Pose]) -> list[Pose]:
    """Drops each pose that is the same place as a better one."""
    kept: list[Pose] = []
    for pose in poses:
        if all(distance_m(pose.place, better.place) > SAME_PLACE_M for better in kept):
            kept.append(pose)
    return kept
