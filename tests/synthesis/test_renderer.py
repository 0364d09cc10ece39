import numpy as np
import pytest
import torch

from rayflow.classes import BUILDING, GROUND, ROAD, SKY, TREE
from rayflow.metrics.consistency import reprojection_error
from rayflow.models.model import Model
from rayflow.models.precision import has_bfloat16
from rayflow.models.presets import PRESETS
from rayflow.models.street import StreetNet
from rayflow.synthesis.panorama import measures_of
from rayflow.synthesis.renderer import Renderer
from rayflow.synthesis.scene import Scene
from rayflow.synthetic import Town
from rayflow.timing import Stopwatch

CPU = torch.device("cpu")
PLACES = np.array([[216.0, 200], [216, 220], [216, 240]])  # 10 m apart, along a street


def rendered(seed=0, device=CPU, surface=None, places=PLACES, net=None, **options):
    renderer = Renderer(net or Model.read("default").street(), seed, device, Stopwatch(), **options)
    scene = Scene.of(surface or Town(3).surface(), seed, device)
    return list(renderer.render(scene, places, np.zeros(len(places)), 2.5))


def test_neighbours_show_the_same_world_and_another_seed_does_not():
    (here, there, _), (_, restyled, _) = rendered(), rendered(seed=1)
    same, other = (
        reprojection_error((here.image, view.image), (here.depth_m, view.depth_m), (10, 0))
        for view in (there, restyled)
    )
    assert same < other / 3
    assert np.abs(here.image[:20].astype(int) - there.image[:20]).mean() < 1.5, "the same sky"


def test_the_larger_size_is_the_same_panorama():
    small, large = (rendered(rows=rows, places=PLACES[:1])[0] for rows in (256, 512))
    assert large.image.shape == (512, 1024, 3)
    assert (large.classes[::2, ::2] == small.classes).mean() > 0.97
    assert np.abs(large.image.reshape(256, 2, 512, 2, 3).mean(axis=(1, 3)) - small.image).mean() < 4


def test_a_tree_has_a_crown_on_a_trunk_and_a_road_has_a_kerb():
    surface = Town(3).surface()
    surface.height_m[:], surface.classes[:], surface.rgb[:] = 0, GROUND, 120
    surface.classes[208:224] = ROAD
    away = np.hypot(*np.indices(surface.classes.shape) - np.reshape([192, 200], (2, 1, 1)))
    surface.classes[away < 8], surface.height_m[away < 8] = TREE, (10 - away / 4)[away < 8]
    (view,) = rendered(surface=surface, places=PLACES[:1])
    crown, trunk = ((view.classes[row] == TREE).sum() for row in (110, 141))
    assert crown > 40 and 0 < trunk < 12
    south = view.image[145:200, 0].astype(int).sum(axis=1)
    assert np.abs(np.diff(south)).argmax() + 145 == pytest.approx(
        128 + np.arctan(2.5 / 4) * 256 / np.pi, abs=4
    )


def test_a_batch_that_does_not_fit_is_halved(monkeypatch):
    whole, sizes = Renderer._batch, []

    def fussy(self, scene, places, *others):
        sizes.append(len(places))
        if len(places) > 1:
            raise torch.OutOfMemoryError
        return whole(self, scene, places, *others)

    expected = rendered()
    monkeypatch.setattr(Renderer, "_batch", fussy)
    for view, same in zip(rendered(batch_size=4), expected, strict=True):
        assert (view.image == same.image).all()
    assert sizes == [3, 2, 1, 1, 1]


def test_the_measures_of_a_wall_all_around():
    classes = np.full((180, 360), ROAD, np.uint8)
    classes[:60], classes[60:90] = SKY, BUILDING  # up to 30°
    classes[60:90, :90] = TREE
    assert measures_of(classes) == pytest.approx(
        {"sky_view_factor": 0.75, "green_share": 0.25 / 4, "building_share": 0.75 / 4}
    )


@pytest.mark.skipif(not has_bfloat16(CPU), reason="the CPU has no bfloat16")
@pytest.mark.parametrize("rows", [256, 512])
def test_a_larger_preset_in_bfloat16_matches_float32(rows):
    def image(full_precision):
        torch.manual_seed(0)
        net = StreetNet(PRESETS["compact"]).eval()
        return rendered(net=net, rows=rows, full_precision=full_precision)[0].image.astype(int)

    assert 0 < np.abs(image(False) - image(True)).mean() < 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_cuda_graphs_in_half_precision_match_the_cpu():
    for ours, theirs in zip(rendered(device=torch.device("cuda")), rendered(), strict=True):
        assert np.abs(ours.image.astype(int) - theirs.image).mean() < 1
        assert (ours.classes == theirs.classes).mean() > 0.998
