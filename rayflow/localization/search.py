"""The pose search: shortlist places by signature, then refine each by rendering and comparing."""

import math
from collections.abc import Callable

import numpy as np
import torch

from rayflow.geometry.scale import CAMERA_HEIGHT_M, METRES_PER_PIXEL
from rayflow.localization import signatures
from rayflow.localization.answer import SAME_PLACE_M, Circle, Pose, distance_m
from rayflow.localization.colour import colour_scores, rendered_contrasts
from rayflow.localization.likelihood import band_shares, pixel_scores
from rayflow.localization.relief import KINDS, REACH, Relief, Viewer
from rayflow.localization.signatures import Signatures
from rayflow.localization.view import View

ROWS = 96
_SHORTLIST_GAP_M = 14.0
_SMALLEST_SEEDED_M = 15.0
_STEPS_M = (2.5, 2.5, 1.0)
_SCORED_IN_FULL = 6000
_ROUGH_HEADING_STEP = 3
_TURNS = np.arange(-3, 4)  # in columns
_COMPASS_ERROR_RAD = math.radians(10)
_AROUND = np.array(
    [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (0.7, 0.7), (0.7, -0.7), (-0.7, 0.7), (-0.7, -0.7)]
)


class Search:
    """One photo against one city. `relief_at` gives the relief of the cell that holds a place.

    `tables` are what each pixel of a rendering adds to its score: by class and by colour, for the
    signatures and for a close comparison. All have the photo's heading in the middle.
    """

    def __init__(
        self, view: View, tables: list[np.ndarray], relief_at: Callable[[np.ndarray], Relief]
    ) -> None:
        self.view, self.relief_at = view, relief_at
        self.coarse, self.fine, self.coarse_colours, self.colours = tables
        self._scored_rows = np.flatnonzero(band_shares(ROWS).any(axis=0))
        # Column j of a view that is turned right by t shows what column j + t did.
        self._turned, self._turned_colours = (
            np.stack([np.roll(table, turn, axis).ravel() for turn in _TURNS], axis=1)
            for table, axis in ((self.fine[self._scored_rows], 1), (self.colours, 2))
        )

    @classmethod
    def of(
        cls, view: View, table: np.ndarray, relief_at: Callable[[np.ndarray], Relief]
    ) -> "Search":
        sizes = (signatures.ROWS, CAMERA_HEIGHT_M), (ROWS, None)
        by_class = [pixel_scores(table, view.as_panorama(*size)) for size in sizes]
        return cls(view, by_class + [colour_scores(view, *size) for size in sizes], relief_at)

    def mirrored(self) -> "Search":
        by_class = [table[:, ::-1] for table in (self.coarse, self.fine)]
        by_colour = [table[..., ::-1] for table in (self.coarse_colours, self.colours)]
        return Search(self.view, by_class + by_colour, self.relief_at)

    def weights(self, headings_rad: np.ndarray) -> torch.Tensor:
        return signatures.query_weights(self.coarse, self.coarse_colours, headings_rad)

    def fits(self, index: Signatures, known_rad: float | None = None) -> np.ndarray:
        """Each place's score by its signature, at its best heading."""
        weights = self.weights(_headings(known_rad))[None]
        return np.asarray(signatures.best_scores(index.spectra, weights)[0] + index.priors)

    def best_poses(
        self,
        index: Signatures,
        circle: Circle | None,
        count: int,
        known_rad: float | None = None,
    ) -> list[Pose]:
        """Up to `count` refined poses among all of `index`, the best first."""
        headings = _headings(known_rad)
        weights, scores = self.weights(headings), self.fits(index, known_rad)
        leading = np.argsort(-scores, kind="stable")[: 100 * count]
        climbs: list[tuple[Pose | None, Viewer]] = []
        while len(leading) and len(climbs) < count:
            place, viewer = index.places[leading[0]], self.viewer_at(index.places[leading[0]])
            heading_rad = headings[(weights.numpy() @ index.spectra[leading[0]]).argmax()]
            start = Pose(place, heading_rad, 0)
            climbs.append((self._climbed(viewer, start, circle, known_rad, _STEPS_M[:1]), viewer))
            leading = leading[distance_m(index.places[leading], place) > _SHORTLIST_GAP_M]
        ranked = sorted(
            ((pose, viewer) for pose, viewer in climbs if pose), key=lambda climb: -climb[0].score
        )
        # Only the leading third can still win.
        finalists = math.ceil(count / 3)
        poses = [
            self._climbed(viewer, pose, circle, known_rad, _STEPS_M[1:]) or pose
            for pose, viewer in ranked[:finalists]
        ]
        poses += [pose for pose, _ in ranked[finalists:]]
        return sorted(poses, key=lambda pose: -pose.score)

    def viewer_at(self, place: np.ndarray) -> Viewer:
        around = Circle(place, 0).window.grown(REACH)
        return Viewer(self.relief_at(place).around(around), self.view.camera_height_m)

    def _climbed(
        self,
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
            if known_rad is not None:
                off_rad = heading_rad + _TURNS * column_rad - known_rad
                scores[:, np.abs(off_rad) > _COMPASS_ERROR_RAD] = scores.min() - 1
            best, turn = np.unravel_index(scores.argmax(), scores.shape)
            place, heading_rad = places[best], heading_rad + _TURNS[turn] * column_rad
        return Pose(place, float(heading_rad), float(scores[best, turn]))


def _headings(known_rad: float | None) -> np.ndarray:
    if known_rad is None:
        return np.linspace(0, math.tau, signatures.HEADINGS, endpoint=False)
    return known_rad + np.linspace(-0.5, 0.5, 3) * _COMPASS_ERROR_RAD


def shortlists(
    searches: list[Search], index: Signatures, circle: Circle | None, known_rad: float | None = None
) -> list[Signatures]:
    """The places that each search should score in full, from one pass over the index.

    A view's broad shape, at a few headings, rules out most of a city.
    """
    if circle:
        # A small circle may fall between the index's places; refining leads back into it.
        index = index[circle.at_least(_SMALLEST_SEEDED_M).holds(index.places)]
    if len(index.places) <= _SCORED_IN_FULL:
        return [index] * len(searches)
    index = index if index.outline else index.outlined()
    assert index.outline and index.outlined_by is not None
    headings = _headings(known_rad)[:: 1 if known_rad is not None else _ROUGH_HEADING_STEP]
    weights = torch.stack([search.weights(headings) for search in searches])
    kept = _SCORED_IN_FULL * len(index.outline.places) // len(index.places)
    return [
        index[np.flatnonzero((scores >= np.partition(scores, -kept)[-kept])[index.outlined_by])]
        for scores in signatures.best_scores(index.outline.spectra, weights) + index.outline.priors
    ]


def distinct(poses: list[Pose]) -> list[Pose]:
    """Drops each pose that is the same place as a better one."""
    kept: list[Pose] = []
    for pose in poses:
        if all(distance_m(pose.place, better.place) > SAME_PLACE_M for better in kept):
            kept.append(pose)
    return kept
