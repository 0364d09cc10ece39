"""The pose search on exact renderings of a synthetic town."""

import math
from dataclasses import replace

import numpy as np
import pytest

from rayflow.classes import PHOTO_CLASSES, SKY
from rayflow.geometry.lens import Lens
from rayflow.geometry.window import Window
from rayflow.localization import signatures
from rayflow.localization.answer import Circle, distance_m
from rayflow.localization.calibration import Calibration
from rayflow.localization.colour import colour_scores, rendered_contrasts
from rayflow.localization.likelihood import pixel_scores
from rayflow.localization.locate import by_pose
from rayflow.localization.relief import Relief, Viewer
from rayflow.localization.view import View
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
    seen = Viewer(relief, 2.5).render(PLACE[None], HEADING_RAD, 128)
    odds = np.eye(PHOTO_CLASSES, dtype=np.float32)[seen.classes[0]]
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


def test_correlating_signatures_equals_comparing_at_each_heading(relief, index):
    scores = pixel_scores(
        Calibration.shipped().table, photo_from(relief).as_panorama(signatures.ROWS)
    )
    colours = colour_scores(photo_from(relief), signatures.ROWS)
    some, fast, direct = index[::7], [], []
    for heading in (0.0, math.pi / 2, 2.0):
        weights = signatures.query_weights(scores, colours, np.array([heading]))
        fast += list(signatures.best_scores(some.spectra, weights[None])[0])
        seen = Viewer(relief, 2.5).render(some.places, heading, signatures.ROWS)
        by_class = np.take_along_axis(scores[None], seen.classes.numpy()[..., None], axis=3)
        direct += list(
            by_class.sum(axis=(1, 2, 3)) + (rendered_contrasts(seen) * colours).sum(axis=(1, 2, 3))
        )
    assert np.corrcoef(fast, direct)[0, 1] > 0.98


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
