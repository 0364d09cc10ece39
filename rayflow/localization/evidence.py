"""Why an answer fits: the landmarks seen on both sides, and the parts of its score."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment

from rayflow.classes import BUILDING, GROUND, NO_DATA, ROAD, SIDEWALK, SKY, TREE
from rayflow.geometry.camera import elevations_rad
from rayflow.geometry.lens import Lens
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.localization.answer import Pose, Sighting
from rayflow.localization.colour import rendered_contrasts
from rayflow.localization.landmarks import Landmarks, components
from rayflow.localization.relief import LAWN, UNMAPPED
from rayflow.localization.search import ROWS, Search

_SMALLEST = 8  # pixels of the compared panoramas
_LEAST_OVERLAP = 0.1
_SHOWN_ROWS = 256
_ROAD_ARMS_RAD = math.radians(-11)  # above this, the road underfoot parts into its branches
_BEARING_TOLERANCE_RAD = math.radians(15)
_PARTS = {
    "sky": (SKY,),
    "building": (BUILDING,),
    "tree": (TREE,),
    "road": (ROAD, SIDEWALK),
    "ground": (GROUND, LAWN),
    "unmapped": (UNMAPPED,),
}


def explained(search: Search, pose: Pose) -> tuple[dict[str, float], list[Sighting], np.ndarray]:
    """The score's parts, the photo's landmarks matched by their outlines, and the rendering."""
    viewer, height_m = search.viewer_at(pose.place), search.view.camera_height_m
    seen = viewer.render(pose.place[None], pose.heading_rad, ROWS, height_m)
    kinds = seen.classes[0].numpy()
    scores = np.take_along_axis(search.close.by_kind, kinds[..., None], axis=2)[..., 0]
    parts = {name: float(scores[np.isin(kinds, members)].sum()) for name, members in _PARTS.items()}
    parts["ground_colour"] = float((rendered_contrasts(seen) * search.close.by_colour).sum())
    parts["off_road"] = float(viewer.relief.priors(pose.place[None])[0])

    shares = search.view.as_panorama(ROWS)
    compared = (shares.sum(axis=2) > 0.5) & (elevations_rad(ROWS).numpy() > _ROAD_ARMS_RAD)[:, None]
    (in_photo, ours), (in_map, theirs) = (
        components(
            np.where(compared & (classes != SIDEWALK), classes, NO_DATA), _SMALLEST, wraps=True
        )
        for classes in (shares.argmax(axis=2), kinds)
    )
    shared = np.zeros((len(ours) + 1, len(theirs) + 1))
    np.add.at(shared, (in_photo, in_map), 1)
    union = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    overlaps = (shared / np.maximum(union, 1))[:-1, :-1] * (ours.classes[:, None] == theirs.classes)
    matches = {
        n: m
        for n, m in zip(*linear_sum_assignment(overlaps, maximize=True), strict=True)
        if overlaps[n, m] >= _LEAST_OVERLAP
    }

    hits = (
        np.stack([seen.y_m[0], seen.x_m[0]], axis=2) / METRES_PER_PIXEL + viewer.relief.window[:2]
    )
    sightings = []
    for number, (kind, (x, y)) in enumerate(zip(ours.classes.tolist(), ours.xy, strict=True)):
        azimuth, elevation = (x / ROWS - 1) * math.pi, (0.5 - y / ROWS) * math.pi
        across, down = search.view.lens.places(np.array(azimuth), np.array(elevation))
        place = overlap = None
        if (match := matches.get(number)) is not None:
            # The landmark's own pixel nearest to its centroid, which may itself be sky.
            pixels = np.argwhere(in_map == match)
            middle = pixels[np.abs(pixels[:, ::-1] + 0.5 - theirs.xy[match]).sum(axis=1).argmin()]
            place, overlap = hits[tuple(middle)], float(overlaps[number, match])
        sightings.append(Sighting(kind, (float(across), float(down)), azimuth, place, overlap))
    closer = (
        viewer.render(pose.place[None], pose.heading_rad, _SHOWN_ROWS, height_m).classes[0].numpy()
    )
    above = closer[: _SHOWN_ROWS // 2]
    above[above == UNMAPPED] = SKY  # the picture shows the skyline of what is mapped
    closer = np.where(closer == LAWN, GROUND, np.where(closer == UNMAPPED, NO_DATA, closer))
    return parts, sightings, closer


def matched_by_bearing(
    photo: Landmarks, lens: Lens, on_map: Landmarks, place: np.ndarray, heading_rad: float | None
) -> tuple[float, list[Sighting]]:
    """The heading at which the landmarks line up best from `place`, and the matches there."""
    azimuths, _ = lens.directions(*photo.xy.T)
    east, south = (on_map.xy - place[::-1]).T
    apart = np.arctan2(east, -south) - azimuths[:, None]
    alike = photo.classes[:, None] == on_map.classes

    def aligned(heading: float) -> tuple[float, float, dict[int, int]]:
        off = np.abs((apart - heading + math.pi) % math.tau - math.pi)
        fits = np.maximum(1 - off / _BEARING_TOLERANCE_RAD, 0) * alike
        pairs = linear_sum_assignment(fits, maximize=True)
        return fits[pairs].sum(), heading, {n: m for n, m in zip(*pairs, strict=True) if fits[n, m]}

    headings = np.radians(np.arange(0, 360, 2)).tolist() if heading_rad is None else [heading_rad]
    _, heading, matches = max(map(aligned, headings), key=lambda result: result[0])
    places = [on_map.xy[matches[n], ::-1] if n in matches else None for n in range(len(photo))]
    fields = photo.classes.tolist(), map(tuple, photo.xy.tolist()), azimuths.tolist(), places
    return heading, [Sighting(*values) for values in zip(*fields, strict=True)]
