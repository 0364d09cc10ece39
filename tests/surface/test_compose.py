import numpy as np

from rayflow.classes import BUILDING, GROUND, NO_DATA, ROAD, TREE
from rayflow.geometry.window import Window
from rayflow.surface.compose import compose
from rayflow.surface.layers import MAPPED, SURFACE_LAYERS, blank, paste

WINDOW = Window(0, 0, 300, 300)


def guessed():
    layers = blank(SURFACE_LAYERS, WINDOW)
    layers["valid"][:, :290] = True
    layers["guess"][20:50, 20:50] = layers["guess"][100:130, :250] = BUILDING
    layers["guess"][200:230, 20:50] = TREE
    layers["leafy"][:] = layers["guess"] == TREE
    layers["guess_dm"][:] = np.random.default_rng(0).integers(80, 120, WINDOW.shape)
    return layers


def composed(layers, window=WINDOW, coarse_dsm=False):
    def read(wanted):
        found = blank(SURFACE_LAYERS, wanted)
        paste(found, wanted, layers, WINDOW)
        return found

    return compose(read, window, coarse_dsm)


def at(surface, row, column):
    return surface.classes[row, column], round(float(surface.height_m[row, column]))


def test_a_house_gets_a_level_roof_and_the_ground_none():
    surface = composed(guessed())
    assert np.ptp(surface.height_m[20:50, 20:50]) == 0
    assert [at(surface, 30, 30), at(surface, 70, 70), at(surface, 5, 295)] == [
        (BUILDING, 10),
        (GROUND, 0),
        (NO_DATA, 0),
    ]


def test_a_pixel_is_the_same_from_any_window():
    whole, window = composed(guessed()), Window(35, 111, 215, 140)
    piece = composed(guessed(), window)
    for name in ("height_m", "classes", "codes"):
        assert (getattr(piece, name) == getattr(whole, name)[window.within(WINDOW)]).all()


def test_supplied_vectors_override_guesses():
    layers = guessed()
    layers["marks"][:80] = MAPPED
    layers["marks"][60:75, 60:75], layers["roof_dm"][60:75, 60:75] = BUILDING, 330
    layers["marks"][90:240, 30:40] = ROAD
    surface = composed(layers)
    assert at(surface, 30, 30) == (GROUND, 0), "the footprints say that nothing stands here"
    assert at(surface, 65, 65) == (BUILDING, 33)
    assert at(surface, 110, 35) == at(surface, 215, 35) == (ROAD, 0)
    assert at(surface, 110, 200)[0] == BUILDING, "beyond the footprints' extent"


def test_supplied_heights_override_guesses_where_they_have_data():
    layers = guessed()
    layers["dsm_dm"][:80] = 0
    layers["dsm_dm"][60:75, 60:75], layers["dsm_dm"][10:30, 150:250] = 250, 60
    layers["marks"][12:28, 100:280] = layers["marks"][62:72, :90] = ROAD
    layers["bridge"][12:28, 100:280] = 1
    surface = composed(layers)
    assert [at(surface, 30, 30), at(surface, 65, 65), at(surface, 20, 200)] == [
        (GROUND, 0),
        (BUILDING, 25),
        (ROAD, 6),
    ]
    assert at(surface, 110, 200) == (BUILDING, 10)


def test_a_blurred_wall_beside_a_road_is_not_a_deck():
    layers = guessed()
    layers["dsm_dm"][:] = np.clip(np.arange(300) - 100, 0, 20) * 10
    layers["road_odds"][:, :115] = 255
    assert set(composed(layers).classes[150, 103:200]) == {BUILDING}


def test_a_thin_rough_thing_in_the_heights_is_not_a_house():
    layers = guessed()
    layers["dsm_dm"][:] = 0
    layers["dsm_dm"][60:67, 60:67] = np.random.default_rng(0).integers(30, 60, (7, 7))
    layers["dsm_dm"][60:67, 160:167] = 300
    assert composed(layers).classes[63, [63, 163]].tolist() == [TREE, BUILDING]


def test_a_rounded_house_gets_its_corners_back_from_any_window():
    layers = guessed()
    rows, columns = np.indices(WINDOW.shape)
    layers["guess"][(np.abs(rows - 260) / 14) ** 4 + (np.abs(columns - 150) / 22) ** 4 < 1] = (
        BUILDING
    )
    house, window = composed(layers).classes[240:, 120:180] == BUILDING, Window(255, 160, 300, 200)
    assert house.sum() == house.any(axis=0).sum() * house.any(axis=1).sum() > 1000
    assert (
        composed(layers, window).classes == composed(layers).classes[window.within(WINDOW)]
    ).all()


def test_coarse_heights_scale_the_guessed_outlines():
    layers = guessed()
    layers["dsm_dm"][:] = 210
    surface = composed(layers, coarse_dsm=True)
    assert [at(surface, 30, 30), at(surface, 70, 70)] == [(BUILDING, 21), (GROUND, 0)]
