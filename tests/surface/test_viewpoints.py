from itertools import pairwise

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from rayflow.classes import BUILDING
from rayflow.geometry.window import Window
from rayflow.surface.compose import Surface
from rayflow.surface.viewpoints import along_found_roads, along_lines


def found_along(start, end, spacing_m, house=np.s_[0:0]):
    """The viewpoints of four cells that one straight road crosses."""
    window = Window(0, 0, 1024, 1024).grown(100)
    odds = cv2.line(np.zeros(window.shape, np.uint8), np.add(start, 100), np.add(end, 100), 255, 12)
    classes = np.zeros_like(odds)
    classes[house] = BUILDING
    surface = Surface(window, None, None, classes, None, odds, None, None)
    cells = [Window.of_tile(cell, 512) for cell in np.ndindex(2, 2)]
    return np.vstack([along_found_roads(surface, cell, spacing_m) for cell in cells])


@pytest.mark.parametrize(
    ("start", "end"), [((20, 300), (1000, 340)), ((30, 50), (990, 900)), ((512, 20), (512, 1000))]
)
def test_spacing_carries_across_cell_borders(start, end):
    places = found_along(start, end, 10)
    road = shapely.LineString([start, end])
    assert shapely.distance(road, shapely.points(places[:, ::-1])).max() < 3
    gaps_m = np.diff(np.sort(road.project(shapely.points(places[:, ::-1])))) / 2
    assert np.median(gaps_m) == pytest.approx(10, abs=0.5)
    assert gaps_m.min() > 5 and gaps_m.max() < 21


def test_found_viewpoints_avoid_buildings():
    places = found_along((20, 300), (1000, 300), 10, house=np.s_[:, 400:600])
    assert len(places) > 30 and not ((places[:, 1] >= 300) & (places[:, 1] < 500)).any()


def test_a_wide_spacing_gives_few_viewpoints():
    assert len(found_along((20, 300), (1000, 340), 120)) in (4, 5)


@given(st.floats(2, 50), st.integers(1, 9))
def test_a_street_in_pieces_is_spaced_as_one(spacing_m, pieces):
    cuts = np.linspace(0, 1000, pieces + 1)
    places = along_lines(
        shapely.linestrings([[(a, 5), (b, 5)] for a, b in pairwise(cuts)]),
        spacing_m,
    )
    assert np.diff(np.sort(places[:, 1])) == pytest.approx(2 * spacing_m)
    assert len(places) == round(500 / spacing_m)


def test_crossing_and_doubled_streets_share_no_spot():
    places = along_lines(
        shapely.linestrings([[(0, 50), (100, 50)], [(50, 0), (50, 100)], [(0, 51), (100, 51)]]), 10
    )
    assert len(places) == 9 and not KDTree(places).query_pairs(10)
