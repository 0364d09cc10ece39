"""Answers for one photo, by either method."""

import math
from collections.abc import Callable

import numpy as np

from rayflow.geometry.camera import METRES_PER_PIXEL
from rayflow.localization.calibration import Calibration
from rayflow.localization.evidence import Answer, explained, matched_by_bearing
from rayflow.localization.graph import MapGraph, best_candidates, photo_adjacency
from rayflow.localization.landmarks import Landmarks
from rayflow.localization.relief import Relief
from rayflow.localization.search import SAME_PLACE_M, Circle, Pose, Search, distance_m, distinct
from rayflow.localization.signatures import Signatures
from rayflow.localization.view import Lens, View

_REFINED = 8
_REFINED_MIRRORED = 3
# Calibration has too few examples beyond these to say that more is better.
_WIDEST_LEAD, _BEST_SCORE, _FEWEST_PLACES = 1.5, 5.0, 150
LEAST_CONTEXT_M = 50.0
CLAIM_RADIUS_M = 15.0  # what a phone's GPS may be off by in a street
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
    search = Search(view, calibration.table, relief_at, heading_rad)
    poses = distinct(search.best_poses(index, circle, max(_REFINED, top)))
    if not poses:
        return None
    best = poses[0]
    # A hint must not make an answer look unique, so the comparisons ignore a given heading and
    # look beyond a small circle.
    context = circle and circle.at_least(LEAST_CONTEXT_M)
    rivals = poses[1:]
    if heading_rad is not None or (circle and circle.radius_m < LEAST_CONTEXT_M):
        rivals += Search(view, calibration.table, relief_at).best_poses(index, context, _REFINED)
    # The photo's mirror image is a street just like it that is not on this map, so its best
    # score shows what a photo from somewhere else would reach here by luck.
    mirrored = Search(view.mirrored(), calibration.table, relief_at).best_poses(
        index, context, _REFINED_MIRRORED
    )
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
    parts, sightings = explained(search, best)
    return Answer(best, calibration.confidence(checks), poses[1:top], parts, checks, sightings)


def at_claim(
    view: View,
    index: Signatures,
    relief_at: Callable[[np.ndarray], Relief],
    calibration: Calibration,
    place: np.ndarray,
) -> Pose | None:
    """The best pose around where the photo claims to be from."""
    poses = Search(view, calibration.table, relief_at).best_poses(
        index, Circle(place, CLAIM_RADIUS_M), 2
    )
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
