import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rayflow.geometry.window import Window


@given(
    st.integers(-99, 99),
    st.integers(-99, 99),
    st.integers(1, 70),
    st.integers(1, 70),
    st.integers(1, 40),
)
def test_tiles_cover_a_window_exactly_once_up_to_its_far_edges(top, left, rows, columns, size):
    window = Window(top, left, top + rows, left + columns)
    covered = np.zeros(window.shape, int)
    for tile in window.tiles(size):
        piece = Window.of_tile(tile, size).overlap(window)
        assert not piece.empty
        covered[piece.within(window)] += 1
    assert (covered == 1).all()
