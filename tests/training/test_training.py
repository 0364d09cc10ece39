import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from rayflow.classes import BUILDING, GROUND, ROAD, SKY, TREE, bits
from rayflow.errors import RayflowError
from rayflow.examples import Example
from rayflow.models.model import Model
from rayflow.models.presets import PRESETS
from rayflow.models.resnet import ResNetTrunk
from rayflow.models.satellite import SatelliteNet
from rayflow.models.segmenter import Segmenter
from rayflow.models.street import StreetNet
from rayflow.synthetic import Town
from rayflow.training.loop import train
from rayflow.training.losses import partial_label_loss
from rayflow.training.packs import write_pack
from rayflow.training.pretrained import TRUNK_FILE
from rayflow.training.satellite import SatelliteStage
from rayflow.training.segmenter import SegmenterStage
from rayflow.training.street import StreetStage

COMPACT, CPU = PRESETS["compact"], torch.device("cpu")


def aerial_examples():
    block = Town(1).block(0, 0)
    layers = {"allowed": 1 << block.classes, "height_dm": (block.height_m * 10).astype(np.uint16)}
    return [Example("town", layers | {"rgb": block.rgb})]


def street_examples():
    classes = np.full((256, 512), SKY, np.uint8)
    classes[128:], classes[90:135, :200], classes[80:132, 300:400] = ROAD, BUILDING, TREE
    rgb = np.random.default_rng(0).integers(40, 200, (6, 3), np.uint8)[classes]
    layout = np.zeros((100, 120), np.uint8)
    layout[20:40, 30:50] = 1
    return [
        Example("street", {"rgb": rgb, "classes": classes, "aerial": rgb[:, :256].copy()}),
        Example("facade", {"rgb": np.dstack([200 - 150 * layout] * 3), "layout": layout}),
    ]


def new_stage(name):
    torch.manual_seed(0)
    if name == "satellite":
        return SatelliteStage(SatelliteNet(COMPACT), aerial_examples(), 2)
    if name == "segmenter":
        return SegmenterStage(Segmenter(), street_examples(), 2)
    return StreetStage(StreetNet(COMPACT), COMPACT, street_examples(), 2)


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("satellite", ["classes", "height"]),
        ("segmenter", ["classes"]),
        ("street", ["image", "refiner", "critic_encoded"]),
    ],
)
def test_each_stage_learns(name, terms):
    stage = new_stage(name)
    batch = stage.batch(np.random.default_rng(1))
    first, *_, last = (stage.step(batch) for _ in range(10))
    for term in terms:
        assert last[term] < 0.9 * first[term], term


def test_a_partial_label_accepts_any_of_its_classes():
    logits = torch.nn.functional.one_hot(torch.tensor([[[TREE]]]), 5).permute(0, 3, 1, 2) * 20.0
    assert partial_label_loss(logits, torch.tensor([[[bits(GROUND, TREE)]]]), ()) < 1e-3
    assert partial_label_loss(logits, torch.tensor([[[bits(GROUND, ROAD)]]]), ()) > 10


def test_held_out_places_are_never_drawn():
    hidden = Example(
        "town",
        {"rgb": np.zeros((64, 64, 3), np.uint8), "allowed": np.full((64, 64), 128, np.uint8)},
        True,
    )
    stage = SatelliteStage(SatelliteNet(COMPACT), [*aerial_examples(), *[hidden] * 50], 16)
    assert stage.batch(np.random.default_rng(0))["allowed"].max() < 128


def test_a_failed_run_keeps_its_checkpoint_and_resumes_where_an_unbroken_one_ends(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("rayflow.training.loop._CHECKPOINT_EVERY_S", 0)
    unbroken, broken, resumed = (new_stage("segmenter") for _ in range(3))
    train(unbroken, 4, tmp_path / "unbroken.pt", CPU)
    good_step, spoilers = copy.copy(broken).step, iter([0, 0, torch.nan])
    broken.step = lambda batch: {"classes": good_step(batch)["classes"] + next(spoilers)}
    with pytest.raises(RayflowError, match="not finite at step 3"):
        train(broken, 4, tmp_path / "broken.pt", CPU)
    train(resumed, 4, tmp_path / "broken.pt", CPU)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())


def test_one_command_trains_a_model_without_ray_or_rasterio(tmp_path):
    for name, examples in (
        ("aerial", aerial_examples()),
        ("street", street_examples()),
        ("photos", []),
    ):
        write_pack(tmp_path / f"{name}.zip", examples)
    save_file(ResNetTrunk(3).state_dict(), tmp_path / TRUNK_FILE)
    program = (
        "import runpy, sys; sys.modules.update(ray=None, rasterio=None, numba=None);"
        "runpy.run_module('rayflow.training', run_name='__main__')"
    )
    arguments = [tmp_path, tmp_path / "run", "--steps", "1", "--batch-size", "2"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)
    model = Model.read(str(tmp_path / "run"))
    assert model.hash_of("street") != Model.read("default").hash_of("street")
    assert not any(net.training for net in (model.satellite(), model.street(), model.segmenter()))
