import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import rayflow
from rayflow.errors import InputError
from rayflow.geometry.window import Window
from rayflow.models.model import DEFAULT_FOLDER, FILES, Model
from rayflow.models.presets import PRESETS
from rayflow.models.resnet import folded
from rayflow.models.satellite import SatelliteNet
from rayflow.models.street import CONDITION_CHANNELS, StreetNet
from rayflow.models.unet import UNet
from rayflow.surface.guess import guess_layers
from rayflow.synthetic import Town
from tests.helpers import moved


@pytest.fixture(scope="module")
def files():
    return {name: (DEFAULT_FOLDER / name).read_bytes() for name in FILES}


def test_the_shipped_weights_fit_their_budget(files):
    assert sum(map(len, files.values())) < 30e6
    assert max(map(len, files.values())) < 16 << 20


def test_the_paper_preset_has_the_papers_sizes():
    with torch.device("meta"):
        street, satellite = StreetNet(PRESETS["paper"]), SatelliteNet(PRESETS["paper"])
    millions = [
        sum(p.numel() for p in net.parameters()) / 1e6
        for net in (satellite, street.refiner, street.generator)
    ]
    assert millions == pytest.approx([54, 54, 125], rel=0.03)


@pytest.mark.parametrize("upsampling", ["resize", "transposed"])
def test_a_panorama_has_no_seam(upsampling):
    torch.manual_seed(0)
    net = UNet(CONDITION_CHANNELS, (3,), (4, 6, 8), upsampling, wrap=True, latent=2)
    given, latent = torch.randn(1, CONDITION_CHANNELS, 16, 64), torch.randn(1, 2)
    torch.testing.assert_close(net(given.roll(24, 3), latent), net(given, latent).roll(24, 3))


@pytest.mark.parametrize("shipped", [True, False])
def test_no_output_depends_on_imagery_beyond_the_reach(files, shipped):
    torch.manual_seed(0)
    body = UNet(3, (5, 1), (4, 4, 4, 4), "transposed", wrap=False, branch_levels=2)
    if shipped:
        body = Model("default", files).satellite().body
    rgb = torch.rand(1, 3, 32, 2 * body.reach + 5 * body.stride, requires_grad=True)
    first = body.reach + 2 * body.stride
    body(rgb)[..., first : first + body.stride].sum().backward()
    used = rgb.grad.abs().sum(dim=(0, 1, 2)).nonzero()
    assert first - body.reach <= used.min() < first
    assert used.max() < first + body.stride + body.reach


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model.json": b"{}"}, "not a rayflow model"),
        ({"model.json": b'{"version": 3, "preset": "compact"}'}, "newer rayflow"),
        ({"street.safetensors": b"\x80\x04pickle"}, "damaged"),
    ],
)
def test_a_bad_model_is_refused(files, change, cause):
    with pytest.raises(InputError, match=cause):
        Model("mine", files | change).street()


def test_a_model_of_format_1_still_generates(tmp_path, files, town):
    """That format's street networks took two more input channels."""
    weights = StreetNet(PRESETS["compact"]).state_dict()
    for name in ("refiner.down.0.weight", "generator.down.0.weight"):
        weights[name] = torch.cat([weights[name], torch.full_like(weights[name][:, :2], 9)], dim=1)
    (tmp_path / "model.json").write_text('{"version": 1, "preset": "compact"}')
    (tmp_path / "satellite.safetensors").write_bytes(files["satellite.safetensors"])
    save_file(weights, tmp_path / "street.safetensors")
    assert Model.read(str(tmp_path)).street().generator.down[0].weight.max() < 9
    assert rayflow.panorama(town[0], *moved(36, 0), model=tmp_path).image.std() > 10


def test_folding_the_normalization_changes_nothing(files):
    rgb, model = torch.rand(1, 3, 64, 64), Model("default", files)
    torch.testing.assert_close(
        folded(model.segmenter())(rgb), model.segmenter()(rgb), atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("floats", [torch.bfloat16, torch.float16])
def test_the_satellite_stage_in_16_bits_guesses_as_in_32(floats):
    rgb, window = Town(1).block(0, 0).rgb[:128, :128], Window(0, 0, 128, 128)
    imagery = {"rgb": rgb, "valid": np.ones(window.shape, bool)}
    halved, full = (
        guess_layers(
            folded(Model.read("default").satellite()).to(kind), lambda _: imagery, window, 0
        )
        for kind in (floats, torch.float32)
    )
    assert len(np.unique(full["guess"])) > 2
    assert (halved["guess"] == full["guess"]).mean() > 0.98
    assert 0 < np.abs(halved["guess_dm"].astype(int) - full["guess_dm"]).mean() < 2
