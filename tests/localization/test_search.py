"""The pose search on exact renderings of a synthetic town."""

import math
from dataclasses import replace

import numpy as np
import pytest

from rayflow.classes import PHOTO_CLASSES, SKY
from rayflow.geometry.lens import Lens
from rayflow.geometry.window import Window
from rayflow.io.index import IndexFolder
from rayflow.localization import locate, signatures
from rayflow.localization.answer import OK_CONFIDENCE, Circle, distance_m
from rayflow.localization.calibration import Calibration
from rayflow.localization.colour import rendered_contrasts
from rayflow.localization.comparison import Comparison
from rayflow.localization.evidence import explained
from rayflow.localization.landmarks import map_landmarks
from rayflow.localization.locate import by_pose
from rayflow.localization.relief import UNMAPPED, Relief, Viewer
from rayflow.localization.search import Search
from rayflow.localization.view import View
from rayflow.pipelines.search_plan import MOST_SEARCHED_KM2
from rayflow.store import Location
from rayflow.synthetic import BLOCK, Town

WINDOW = Window(0, 0, 3 * BLOCK, 3 * BLOCK)
PLACE, HEADING_RAD = np.array([217.0, 163.0]), 2.0


def relief_of(first_block):
    blocks = [[Town(9).block(first_block + row, column) for column in range(3)] for row in range(3)]
    layers = (
        np.vstack([np.hstack([getattr(block, name) for block in row]) for row in blocks])
        for name in ("height_m", "classes", "rgb")
    )
    return Relief(WINDOW, *layers)


def photo_from(relief):
    seen = Viewer(relief).render(PLACE[None], HEADING_RAD, 128, 2.5)
    kinds = seen.classes[0].masked_fill(seen.classes[0] == UNMAPPED, SKY)
    odds = np.eye(PHOTO_CLASSES, dtype=np.float32)[kinds]
    return View(seen.colour[0].numpy(), odds, Lens(360, 2, True), 2.5)


@pytest.fixture(scope="module")
def relief():
    return relief_of(0)


@pytest.fixture(scope="module")
def index(relief):
    return signatures.signatures_of(relief, WINDOW)


@pytest.fixture(scope="module")
def located(relief, index):
    return lambda view, circle=None, heading=None: by_pose(
        view, index, lambda _: relief, Calibration.shipped(), circle, heading, 5
    )


def pixel_by_pixel(comparison, seen):
    by_kind = np.take_along_axis(comparison.by_kind[None], seen.classes.numpy()[..., None], axis=3)
    by_colour = rendered_contrasts(seen) * comparison.by_colour
    return by_kind.sum(axis=(1, 2, 3)) + by_colour.sum(axis=(1, 2, 3))


def test_correlating_signatures_equals_comparing_at_each_heading(relief, index):
    rough = Comparison.of(photo_from(relief), Calibration.shipped().table, signatures.ROWS, 2.5)
    query = signatures.query_of(rough.by_kind, rough.by_colour)
    some, fast, direct = index[::7], [], []
    for heading in (0.0, math.pi / 2, 2.0):
        fast += list(signatures.best_scores(some.spectra, query, np.array([heading])))
        seen = Viewer(relief).render(some.places, heading, signatures.ROWS, 2.5)
        direct += list(pixel_by_pixel(rough, seen))
    assert np.corrcoef(fast, direct)[0, 1] > 0.98


def test_scoring_several_turns_at_once_equals_rendering_each(relief, index):
    close = Comparison.of(photo_from(relief), Calibration.shipped().table, 96, 2.5)
    viewer, places = Viewer(relief), index.places[::97]
    at_once = close.scores(viewer.render(places, HEADING_RAD, 96, 2.5))
    for scores, turn_rad in zip(at_once.T, close.turns_rad, strict=True):
        seen = viewer.render(places, HEADING_RAD + turn_rad, 96, 2.5)
        assert scores == pytest.approx(pixel_by_pixel(close, seen), abs=0.005)


def test_a_stored_relief_comes_back_as_it_was_to_within_its_rounding(relief, index, tmp_path):
    folder, window = IndexFolder(Location(tmp_path)), Window(30, 50, 200, 260)
    folder.write((0, 0), relief, index, map_landmarks(relief.kinds, 0, 0))
    stored, exact = folder.relief((0, 0)).around(window), relief.around(window)
    assert stored.window == window and (stored.kinds == exact.kinds).all()
    assert exact.height_m.any() and np.abs(stored.height_m - exact.height_m).max() < 0.4
    errors = [
        np.abs(np.roll(stored.rgb, off, 1).astype(int) - exact.rgb).mean() for off in (0, 1, -1)
    ]
    assert errors[0] < min(8, *errors[1:])


def test_a_panorama_is_found_and_explained(relief, located):
    answer = located(photo_from(relief))
    assert distance_m(answer.pose.place, PLACE) < 1.5
    assert answer.pose.heading_rad == pytest.approx(HEADING_RAD, abs=math.radians(2))
    assert answer.confidence > 0.8
    assert sum(answer.parts.values()) == pytest.approx(answer.pose.score, abs=0.01)
    assert answer.runners_up and all(
        distance_m(pose.place, PLACE) > 20 for pose in answer.runners_up
    )
    matched = [sighting for sighting in answer.sightings if sighting.place is not None]
    assert len(matched) >= 4
    for sighting in matched:
        south, east = sighting.place - PLACE
        assert math.cos(math.atan2(east, -south) - HEADING_RAD - sighting.photo_azimuth_rad) > 0.95


@pytest.mark.parametrize("height_m", [0.5, 1.6, 6])
def test_every_pose_is_scored_alike_whatever_the_cameras_height(relief, located, height_m):
    view = replace(photo_from(relief), camera_height_m=height_m)
    answer, search = located(view), Search.of(view, Calibration.shipped().table, lambda _: relief)
    for pose in (answer.pose, *answer.runners_up):
        assert sum(explained(search, pose)[0].values()) == pytest.approx(pose.score, abs=0.01)


def test_vehicles_hide_the_scene_without_counting_against_it(relief, located):
    view = photo_from(relief)
    view.odds[120:160, 30:90] = np.eye(PHOTO_CLASSES)[-1]
    assert distance_m(located(view).pose.place, PLACE) < 2


def test_hints_are_obeyed(relief, located):
    circle = Circle(PLACE + np.array([0, 120]), 20)
    pose = located(photo_from(relief), circle, 0.5).pose
    assert circle.holds(pose.place) and abs(pose.heading_rad - 0.5) <= math.radians(10)
    assert located(photo_from(relief), Circle(PLACE + 5000, 20)) is None


def test_a_photo_from_elsewhere_or_of_nothing_is_not_trusted(relief, located):
    foreign = photo_from(relief_of(5))
    only_sky = replace(
        foreign,
        odds=np.broadcast_to(np.eye(PHOTO_CLASSES, dtype=np.float32)[SKY], foreign.odds.shape),
    )
    assert max(located(foreign).confidence, located(only_sky).confidence) < 0.8


def test_the_clearest_answer_is_ok_even_in_the_largest_area():
    places = MOST_SEARCHED_KM2 * 20_000  # about as dense as a town's index
    checks = dict.fromkeys(Calibration.shipped().weights, locate._WIDEST_LEAD)
    checks |= {"score": locate._BEST_SCORE, "narrowness": -math.log10(places)}
    assert Calibration.shipped().confidence(checks) >= OK_CONFIDENCE
