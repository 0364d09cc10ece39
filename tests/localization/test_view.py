import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayflow.classes import BUILDING, OCCLUDER, PHOTO_CLASSES, ROAD, SIDEWALK, SKY, TREE
from rayflow.geometry.lens import Lens
from rayflow.localization.segment import class_of_label
from rayflow.localization.view import View

shares = st.floats(0.01, 0.99)


def view_of(classes, lens, height_m=2.5):
    return View(
        np.zeros((*classes.shape, 3), np.uint8),
        np.eye(PHOTO_CLASSES, dtype=np.float32)[classes],
        lens,
        height_m,
    )


@given(shares, shares, st.floats(20, 140), st.floats(0.6, 2), st.booleans(), st.floats(-0.3, 0.3))
def test_places_and_directions_are_inverses(across, down, fov, aspect, panoramic, pitch):
    lens = Lens(fov, aspect, panoramic, pitch)
    assert lens.places(*lens.directions(np.array(across), np.array(down))) == pytest.approx(
        (across, down)
    )


def test_a_photo_fills_only_its_field_of_view_with_right_on_the_right():
    classes = np.full((90, 120), BUILDING)
    classes[:, 60:] = TREE
    horizon = view_of(classes, Lens(90, 4 / 3, False)).as_panorama(32)[16]
    assert horizon[24:32, BUILDING].min() > 0.9 and horizon[32:40, TREE].min() > 0.9
    assert horizon[:24].sum() == horizon[40:].sum() == 0


def test_a_strip_whose_horizon_is_off_centre_is_levelled():
    classes = np.full((224, 1232), SKY)
    classes[110:140], classes[140:] = BUILDING, ROAD
    pitch_rad = view_of(classes, Lens(360, 5.5, True)).levelled().lens.pitch_rad
    assert math.degrees(pitch_rad) == pytest.approx(28 * 360 / 1232 - 1.5, abs=0.3)


def test_other_models_labels_are_mapped_by_name():
    labels = [
        "Sky",
        "building, edifice",
        "skyscraper",
        "flat-road",
        "sidewalk, pavement",
        "tree-merged",
        "streetlight",
        "car",
    ]
    assert list(map(class_of_label, labels)) == [
        SKY,
        BUILDING,
        BUILDING,
        ROAD,
        SIDEWALK,
        TREE,
        OCCLUDER,
        OCCLUDER,
    ]
