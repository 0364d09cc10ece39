"""Answers for one photo, by either method."""

import math
from collections.abc import Callable

import numpy as np

from rayflow.geometry.lens import Lens
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.localization.answer import (
    CLAIM_RADIUS_M,
    LEAST_CONTEXT_M,
    SAME_PLACE_M,
    Answer,
    Circle,
    Pose,
    distance_m,
)
from rayflow.localization.calibration import Calibration
from rayflow.localization.evidence import explained, matched_by_bearing
from rayflow.localization.graph import MapGraph, best_candidates, photo_adjacency
from rayflow.localization.landmarks import Landmarks
from rayflow.localization.relief import Relief
from rayflow.localization.search import Search, distinct, headings_for
from rayflow.localization.signatures import Signatures
from rayflow.localization.view import View

_REFINED = 8
_REFINED_MIRRORED = 3
# Calibration has too few examples beyond these to say that more is better.
_BEST_SCORE, _FEWEST_PLACES = 5.0, 150
_WIDEST_LEAD = 3.0  # with less, no answer could be `ok` in the largest area that a job searches
_CHANCE_OF_BEING_HERE = 0.5


def by_pose(
    view: View,
    index: Signatures,
    relief_at: Callable[[np.ndarray], Relief],
    calibration: Calibration,
    circle: Circle | None,
    heading_rad: float | None,
    top: int,
) -> Answer | None:
    """None if there is no place to stand in the area searched."""
    search = Search.of(view, calibration.table, relief_at)
    # The photo's mirror image is a street just like it that is not on this map, so its best
    # score shows what a photo from somewhere else would reach here by luck.
    mirror = search.mirrored()
    # A hint must not make an answer look unique, so the comparisons ignore a given heading and
    # look beyond a small circle.
    context = circle and circle.at_least(LEAST_CONTEXT_M)
    hinted = heading_rad is not None or (circle and circle.radius_m < LEAST_CONTEXT_M)
    unhinted = search.shortlist(index, context)
    own = search.shortlist(index, circle, heading_rad) if hinted else unhinted
    poses = distinct(search.best_poses(own, circle, max(_REFINED, top), heading_rad))
    if not poses:
        return None
    best = poses[0]
    rivals = poses[1:] + (search.best_poses(unhinted, context, _REFINED) if hinted else [])
    mirrored = mirror.best_poses(mirror.shortlist(index, context), context, _REFINED_MIRRORED)
    elsewhere = [pose for pose in rivals if distance_m(pose.place, best.place) > SAME_PLACE_M]
    rival, luck = (
        max((pose.score for pose in others), default=best.score) for others in (elsewhere, mirrored)
    )
    places = context.holds(index.places).sum() if context else len(index.places)
    checks = {
        "score": min(best.score, _BEST_SCORE),
        # The more places there are, the likelier that one fits by chance.
        "narrowness": -math.log10(max(places, _FEWEST_PLACES)),
        "smaller_lead": min(best.score - max(rival, luck), _WIDEST_LEAD),
        "lead_over_runner_up": min(best.score - rival, _WIDEST_LEAD),
        "lead_over_mirror_image": min(best.score - luck, _WIDEST_LEAD),
    }
    parts, sightings, rendered = explained(search, best)
    fits = own.places, search.fits(own, headings_for(heading_rad))
    confidence = calibration.confidence(checks)
    return Answer(best, confidence, poses[1:top], parts, checks, sightings, rendered, fits)


def at_claim(
    view: View,
    index: Signatures,
    relief_at: Callable[[np.ndarray], Relief],
    calibration: Calibration,
    place: np.ndarray,
) -> Pose | None:
    """The best pose around where the photo claims to be from."""
    return best_near(
        Search.of(view, calibration.table, relief_at), index, Circle(place, CLAIM_RADIUS_M)
    )


def best_near(
    search: Search, index: Signatures, circle: Circle, heading_rad: float | None = None
) -> Pose | None:
    poses = search.best_poses(search.shortlist(index, circle), circle, 2, heading_rad)
    return poses[0] if poses else None


def by_graph(
    photo: Landmarks,
    lens: Lens,
    graphs: list[tuple[MapGraph, np.ndarray]],
    variable_window: bool,
    heading_rad: float | None,
    top: int,
) -> Answer | None:
    """None if the photo or the area has no landmarks. The graphs' pixels are the city's."""
    adjacency = photo_adjacency(photo, lens.aspect, lens.wraps, variable_window)
    ranked = best_candidates(graphs, photo, adjacency, top)
    if not ranked:
        return None
    poses, sightings = [], []
    for candidate, _ in ranked:
        place = candidate.centre[::-1]
        heading, matches = matched_by_bearing(photo, lens, candidate.landmarks, place, heading_rad)
        poses.append(Pose(place, heading, candidate.likelihood))
        sightings.append(matches)
    nearby = [distance_m(pose.place, poses[0].place) <= SAME_PLACE_M for pose in poses]
    # The paper's posterior takes it for granted that the photo is from this map.
    confidence = _CHANCE_OF_BEING_HERE * float(
        np.dot(nearby, [posterior for _, posterior in ranked])
    )
    best, posterior = ranked[0]
    checks = {"posterior": posterior, "window_m": best.window * METRES_PER_PIXEL}
    return Answer(
        poses[0], confidence, poses[1:], {"class_adjacency": best.likelihood}, checks, sightings[0]
    )
