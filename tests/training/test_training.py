import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from rayflow.classes import BUILDING, GROUND, OCCLUDER, ROAD, SKY, TREE, bits
from rayflow.examples import Example
from rayflow.metrics.perceptual import Lpips
from rayflow.models.model import Model
from rayflow.models.precision import has_bfloat16
from rayflow.models.resnet import ResNetTrunk
from rayflow.store import Location
from rayflow.synthetic import Town
from rayflow.training.config import CONFIGS, Config, Losses, Phase
from rayflow.training.loop import Course, _rate_factor
from rayflow.training.losses import alignment_weights, class_l1, partial_label_loss
from rayflow.training.packs import write_pack
from rayflow.training.pretrained import TRUNK_FILE
from rayflow.training.run import InMemory, Run
from rayflow.training.stage import Diverged, descend
from rayflow.training.street import conditions_of

CPU = torch.device("cpu")
SMALL = Phase(learning_rate=1e-3, batch_size=2, crop=(96, 64))
PHASES = dict.fromkeys(("satellite", "segmenter", "refiner", "generator", "end_to_end"), SMALL)


def aerial_example():
    block = Town(1).block(0, 0)
    layers = {"allowed": 1 << block.classes, "height_dm": (block.height_m * 10).astype(np.uint16)}
    return Example("town", layers | {"rgb": block.rgb})


def street_example():
    classes = np.full((256, 512), SKY, np.uint8)
    classes[128:], classes[60:140, :200], classes[80:136, 300:400] = ROAD, BUILDING, TREE
    rgb = np.random.default_rng(0).integers(40, 200, (6, 3), np.uint8)[classes]
    return Example("street", {"street": rgb, "street_classes": classes})


def pair():
    return Example("pair", aerial_example().layers | street_example().layers)


def started(name, config, example=None, lpips=None):
    run = Run(replace(config, **PHASES), Model.read("default"), CPU, lpips)
    stage, sampler_of = run.stage(name)
    return run, stage, sampler_of([example or pair()])(np.random.default_rng(1))


@pytest.mark.parametrize(
    ("name", "config", "terms"),
    [
        ("satellite", CONFIGS["scratch"], ["satellite_classes", "satellite_height"]),
        ("satellite", replace(CONFIGS["scratch"], class_loss="l1"), ["satellite_classes"]),
        ("segmenter", Config(), ["classes", "skyline"]),
        ("refiner", CONFIGS["no-geo-transformation"], ["street_classes"]),
        ("generator", CONFIGS["fork"], ["image", "street_classes"]),
        ("generator", replace(CONFIGS["full"], losses=Losses(gan=1e-6)), ["critic_encoded"]),
    ],
)
def test_each_stage_learns(name, config, terms):
    _, stage, batch = started(name, config, street_example() if name == "segmenter" else None)
    first, *later = (stage.step(batch) for _ in range(8))
    assert [term for term in terms if not min(step[term] for step in later) < first[term]] == []
    assert stage.picture(batch).shape[0] == 3


@pytest.mark.parametrize(
    "term", ["image", "draft_detail", "gan", "latent", "kl", "texture", "inverse", "lpips"]
)
def test_each_of_the_generators_terms_can_fall(term, request):
    lpips = Lpips("vgg", request.getfixturevalue("vgg")) if term == "lpips" else None
    alone = Losses(**dict.fromkeys(vars(Losses()), 0) | {"misaligned": 0.1, term: 1})
    config = replace(CONFIGS["full"], losses=alone, colour_scale=4)
    _, stage, batch = started("generator", config, lpips=lpips)
    if term == "inverse":  # the crop must show the ground
        batch |= {name: torch.rand_like(batch[name]) * 3 for name in ("x_m", "y_m")}
        batch["classes"][:] = ROAD
    stage.optimizers[1].param_groups[0]["lr"] = 0  # the critics stand still
    values = []
    for _ in range(6):
        torch.manual_seed(0)
        values.append(float(stage.step(batch)[term]))
    assert min(values[1:]) < values[0]


def test_the_street_image_loss_reaches_the_satellite_stages_heights():
    run, stage, batch = started("end_to_end", Config())
    logits, height_m = run.satellite(batch["rgb"])
    street = stage.projected(batch, logits, height_m)
    losses, _ = stage.losses(street, run.street.refine(conditions_of(street)))
    on_heights, on_weights = torch.autograd.grad(
        losses["image"], [height_m, run.satellite.body.head.weight]
    )
    assert on_heights.isfinite().all() and (on_heights != 0).sum() > 100
    assert on_weights[-1].abs().sum() > 0


@pytest.mark.parametrize("name", sorted(set(CONFIGS) - {"paper", "scratch", "full"}))
def test_each_named_config_trains_a_model_that_opens(tmp_path, name):
    run = Run(replace(CONFIGS[name], **PHASES), Model.read("default"), CPU)
    data = InMemory({"generator": [pair()]}, 0)
    (report,) = run.train(data, {"generator": 1}, Location(tmp_path))
    run.model().write(Location(tmp_path))
    assert Model.read(str(tmp_path)).street().variant == (CONFIGS[name].variant or "full")
    assert ("kl" in report.losses) == (name not in ("pix2pix", "fork"))


def test_the_ablation_without_depth_does_not_see_it():
    for name, blind in (("no-depth", True), ("full", False)):
        run, _, batch = started("generator", CONFIGS[name])
        given, latent = conditions_of(batch), torch.zeros(2, 8)
        pictures = [run.street(given._replace(nearness=given.nearness * n), latent) for n in (1, 2)]
        assert torch.equal(*pictures) == blind


def test_a_panorama_alone_gets_a_geometry_that_matches_it():
    config = replace(Config(), generator=replace(SMALL, crop=None))
    _, sampler_of = Run(config, Model.read("default"), CPU).stage("generator")
    batch = sampler_of([street_example()])(np.random.default_rng(0))
    assert ((batch["classes"] == SKY) == (batch["truth"] == SKY)).float().mean() > 0.95
    assert not batch["paired"].any()


def test_misaligned_sky_and_building_count_a_tenth_and_hidden_pixels_nothing():
    projected = torch.tensor([[[SKY, BUILDING, SKY, ROAD, ROAD]]])
    true = torch.tensor([[[BUILDING, SKY, TREE, ROAD, OCCLUDER]]])
    assert alignment_weights(projected, true, 0.1).flatten().tolist() == pytest.approx(
        [0.1, 0.1, 1, 1, 0]
    )


def test_a_partial_label_accepts_any_of_its_classes():
    logits = torch.nn.functional.one_hot(torch.tensor([[[TREE]]]), 5).permute(0, 3, 1, 2) * 20.0
    assert partial_label_loss(logits, torch.tensor([[[bits(GROUND, TREE)]]]), ()) < 1e-3
    assert partial_label_loss(logits, torch.tensor([[[bits(GROUND, ROAD)]]]), ()) > 10
    assert class_l1(logits, torch.tensor([[[bits(GROUND, TREE)]]])) < 1e-3
    assert class_l1(logits, torch.tensor([[[bits(ROAD)]]])) == pytest.approx(2, abs=1e-3)


def test_the_paper_config_halves_its_rate_every_100_epochs():
    course = Course("generator", 4000, 10, iter)
    assert [_rate_factor(step, course, CONFIGS["paper"]) for step in (0, 999, 1000, 2000)] == [
        1,
        1,
        0.5,
        0.25,
    ]


def test_a_nan_stops_the_run_and_the_last_checkpoint_resumes_exactly(tmp_path, monkeypatch):
    config, data = (
        replace(Config(checkpoint_seconds=0), **PHASES),
        InMemory({"generator": [pair()]}, 0),
    )

    def trained(folder):
        run = Run(config, Model.read("default"), CPU)
        steps = [
            report.step for report in run.train(data, {"generator": 4}, Location(tmp_path / folder))
        ]
        return steps, run.street.state_dict()

    spoilers = iter([0] * 5 + [torch.nan])  # the third step's second update
    with monkeypatch.context() as patch, pytest.raises(Diverged, match=r"step 3 .* not finite"):
        patch.setattr(
            "rayflow.training.street.descend",
            lambda optimizer, losses: descend(
                optimizer, losses | {"spoiler": torch.tensor(next(spoilers))}
            ),
        )
        trained("broken")
    steps, resumed = trained("broken")
    assert steps == [3, 4]
    torch.testing.assert_close(resumed, trained("unbroken")[1], rtol=0, atol=0)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", ["satellite", "refiner", "generator", "end_to_end"])
def test_mixed_precision_trains_as_float32_does(tmp_path, name, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    if not has_bfloat16(torch.device(device)):
        pytest.skip("the device has no bfloat16")

    def losses(mixed):
        config = replace(Config(mixed_precision=mixed), **PHASES)
        run = Run(config, Model.read("default"), torch.device(device))
        folder = Location(tmp_path / str(mixed))
        return list(run.train(InMemory({name: [pair()]}, 0), {name: 1}, folder))[-1].losses

    mixed, full = losses(True), losses(False)
    assert mixed != full and mixed == pytest.approx(full, rel=0.05, abs=0.005)


def test_one_command_trains_a_model_without_ray_or_rasterio(tmp_path):
    for name, examples in (
        ("aerial", [aerial_example()]),
        ("street", [street_example()]),
        ("photos", []),
    ):
        write_pack(tmp_path / f"{name}.zip", examples)
    save_file(ResNetTrunk(3).state_dict(), tmp_path / TRUNK_FILE)
    program = (
        "import runpy, sys; sys.modules.update(ray=None, rasterio=None, "
        "shapely=None);"
        "runpy.run_module('rayflow.training', run_name='__main__')"
    )
    arguments = [tmp_path, tmp_path / "run", "--steps", "1", "--batch-size", "2", "--no-lpips"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)
    model = Model.read(str(tmp_path / "run"))
    assert model.hash_of("street") != Model.read("default").hash_of("street")
    assert not any(net.training for net in (model.satellite(), model.street(), model.segmenter()))
