import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayflow.classes import BUILDING, ROAD, TREE
from rayflow.localization.graph import MapGraph, best_candidates, photo_adjacency
from rayflow.localization.landmarks import Landmarks, components, map_landmarks


def test_components_are_four_connected_and_join_across_a_panoramas_edge():
    classes = np.zeros((10, 100), np.uint8)
    classes[2:6, :4] = classes[2:6, 94:] = BUILDING
    classes[0:2, 40:42] = classes[2:4, 42:44] = TREE
    _, found = components(classes, 1, wraps=True)
    assert found.classes.tolist() == [BUILDING, TREE, TREE]
    assert found.xy == pytest.approx(np.array([[99, 4], [41, 1], [43, 3]]))
    assert len(components(classes, 1)[1]) == 4


def test_a_road_network_is_many_landmarks():
    classes = np.zeros((200, 200), np.uint8)
    classes[95:105] = classes[:, 95:105] = ROAD
    assert len(map_landmarks(classes, 0, 0)) == 9


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=1, max_size=12),
    st.integers(1, 15),
)
def test_cliques_are_what_a_window_sliding_by_one_pixel_holds(points, window):
    xy = np.array(points)
    held = {
        frozenset(np.flatnonzero(((xy >= corner) & (xy <= np.add(corner, window))).all(axis=1)))
        for corner in np.ndindex(31, 31)
    }
    graph = MapGraph(Landmarks(xy.astype(float), np.full(len(xy), TREE)), window)
    assert {frozenset(np.flatnonzero(clique)) for clique in graph.cliques} == {
        s for s in held if not any(s < other for other in held)
    }


def test_the_variable_window_grows_until_the_graph_is_connected():
    xy = np.array([[0, 0], [5, 0], [80, 0], [85, 0]], float)
    assert MapGraph(Landmarks(xy, np.full(4, TREE)), None).window == pytest.approx(75)


def test_the_place_with_the_photos_neighbours_wins_with_bayes_posterior():
    places = [[BUILDING, BUILDING, TREE], [BUILDING, TREE, TREE], [BUILDING, BUILDING, BUILDING]]
    xy = np.array([(1000 * place + n, 0) for place in range(3) for n in range(3)], float)
    graph = MapGraph(Landmarks(xy, np.ravel(places)), 10)
    photo = Landmarks(np.array([[0.98, 0.5], [0.02, 0.5], [0.05, 0.5]]), np.array(places[1]))
    adjacency = photo_adjacency(photo, 5.5, wraps=True, variable=False)
    (best, posterior), (second, _) = best_candidates(
        [(graph, np.ones(3, bool))], photo, adjacency, 5
    )
    assert (best.centre[0], best.likelihood, second.likelihood) == pytest.approx((1001, 1, 0.8))
    assert posterior == pytest.approx(1 * 0.5 / (1 * 0.5 + 0.8 * 0.5))
