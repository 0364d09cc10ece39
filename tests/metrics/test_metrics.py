import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchmetrics.functional import classification, image

from rayflow.classes import BUILDING, NO_DATA, ROAD, SKY
from rayflow.metrics import synthesis
from rayflow.metrics.localization import square_iou, turn_deg
from rayflow.metrics.perceptual import Lpips, MissingWeights

seeds = st.integers(0, 1000)


def street(skyline=20):
    classes = np.full((100, 200), ROAD, np.uint8)
    classes[:60], classes[:skyline] = BUILDING, SKY
    return classes


@given(seeds)
def test_pixel_measures_agree_with_torchmetrics(seed):
    rng = np.random.default_rng(seed)
    photo = rng.integers(0, 200, (12, 16, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    picture = photo + rng.integers(0, 50, photo.shape, np.uint8)
    tensors = [torch.from_numpy(rgb).permute(2, 0, 1)[None].float() for rgb in (picture, photo)]
    assert synthesis.psnr(picture, photo) == pytest.approx(
        image.peak_signal_noise_ratio(*tensors, 255.0).item(), rel=1e-4
    )
    by_pixel = image.structural_similarity_index_measure(
        *tensors, data_range=255.0, return_full_image=True
    )[1]
    # scikit-image leaves out the border, where the window would reach past the picture.
    assert synthesis.ssim(picture, photo) == pytest.approx(
        by_pixel[..., 5:-5, 5:-5].mean().item(), abs=1e-3
    )


@given(seeds)
def test_class_measures_agree_with_torchmetrics(seed):
    guess, true = np.random.default_rng(seed).integers(0, 5, (2, 20, 20), np.uint8)
    true[:3] = NO_DATA
    arguments = torch.from_numpy(guess).long(), torch.from_numpy(true).long(), 6
    assert synthesis.class_scores(guess, true) == pytest.approx(
        (
            classification.multiclass_jaccard_index(*arguments, ignore_index=NO_DATA).item(),
            classification.multiclass_accuracy(*arguments, "micro", ignore_index=NO_DATA).item(),
        ),
        rel=1e-5,
    )


def test_sharpness_and_detail_compare_gradients():
    stripes = np.tile(np.uint8([[0], [10]]), (100, 100, 3))
    assert synthesis.sharpness_difference(stripes * 0, stripes) == pytest.approx(
        10 * np.log10(255**2 / 10)
    )
    assert synthesis.fine_detail(stripes // 2, stripes, street()) == pytest.approx(0.5)


def test_outlines_match_within_the_tolerance_only():
    assert synthesis.boundary_f_score(street(21), street()) == 1
    # The road's outline and half of the building's still match.
    assert synthesis.boundary_f_score(street(30), street()) == pytest.approx((1 + 0.5 + 0) / 3)


def test_sky_overlap_is_the_smaller_share_and_depth_ignores_the_ground():
    for ours, theirs in ((18, 20), (20, 18)):
        assert synthesis.sky_overlap(street(ours) == SKY, street(theirs)) == pytest.approx(0.9)
    true_m = np.where(street() == SKY, 0, 10.0)
    assert synthesis.median_depth_error(
        true_m * np.where(np.arange(100) < 50, 1.3, 1)[:, None], true_m
    ) == pytest.approx(3)


def test_pose_measures():
    assert turn_deg(350, 10) == turn_deg(10, 350) == 20
    assert square_iou(np.array([[0, 0], [5, 0], [0, 11]]), 10) == pytest.approx([1, 1 / 3, 0])


def test_lpips_is_the_packages_and_has_a_gradient_on_a_blank_picture(vgg):
    lpips, (one, other) = Lpips("vgg", vgg), torch.rand(2, 1, 3, 48, 48)
    assert lpips(one, lpips.features(other)) == pytest.approx(
        float(lpips.model(one, other, normalize=True)), rel=1e-4
    )
    lpips.model.net.slice1[2].bias.data.fill_(-1e3)  # every feature of that level is now zero
    lpips(one.requires_grad_(), lpips.features(other)).backward()
    assert one.grad.isfinite().all()


def test_lpips_is_missing_without_its_weights(monkeypatch, tmp_path):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr("torch.hub.download_url_to_file", offline)
    with pytest.raises(MissingWeights, match="LPIPS-squeeze is missing"):
        Lpips("squeeze")
