import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rayflow.classes import BUILDING, ROAD, SKY
from rayflow.geometry.camera import Cameras, azimuths_rad, elevations_rad
from rayflow.geometry.inverse import splat
from rayflow.geometry.march import march
from rayflow.geometry.terrain import Terrain
from rayflow.geometry.voxels import project_through_voxels

SIDE = 256
seeds = st.integers(0, 10_000)


def camera(x=64.0, y=64.0, z=2.5, heading=0.0, clearance=0.0, like=None):
    values = torch.tensor([[x], [y], [z], [heading], [clearance]])
    return Cameras(*(values if like is None else values.to(like)))


def terrain(height_m):
    classes = torch.where(height_m > 0, BUILDING, ROAD).byte()
    rgb = torch.stack([classes * 60, classes * 0 + 7, 255 - classes], dim=-1)
    return Terrain.of(height_m, classes, rgb)


def random_blocks(seed):
    rng = np.random.default_rng(seed)
    height_m = torch.zeros(SIDE, SIDE)
    for top, left, rows, columns in rng.integers([0, 0, 10, 10], [SIDE, SIDE, 50, 50], (25, 4)):
        height_m[top : top + rows, left : left + columns] = rng.uniform(3, 25)
    height_m[112:144, 112:144] = 0
    return height_m


def wall_to_the_north(distance_m=20, top_m=12.0):
    height_m = torch.zeros(SIDE, SIDE)
    height_m[: 128 - 2 * distance_m] = top_m
    return height_m


def test_flat_ground_lies_where_trigonometry_puts_it():
    seen = march(terrain(torch.zeros(SIDE, SIDE)), camera())
    assert (seen.classes[0, :128] == SKY).all() and (seen.depth_m[0, :128] == 0).all()
    assert (seen.classes[0, 128:] == ROAD).all()
    expected = 2.5 / -elevations_rad(256)[128:, None].sin()
    torch.testing.assert_close(
        seen.depth_m[0, 128:], expected.expand(-1, 512), rtol=1e-4, atol=1e-3
    )


def test_a_wall_has_its_exact_range_skyline_class_and_colour():
    seen = march(terrain(wall_to_the_north()), camera())
    facing = azimuths_rad(512).abs() < 1
    expected_m = 20 / azimuths_rad(512)[facing].cos()
    torch.testing.assert_close(seen.range_m[0, 127, facing], expected_m, atol=0.05, rtol=0)
    torch.testing.assert_close(
        seen.skyline_rad[0, facing], (9.5 / expected_m).atan(), atol=2e-3, rtol=0
    )
    slopes = elevations_rad(256).tan()
    expected = torch.where(slopes > 9.5 / 20, SKY, torch.where(slopes > -2.5 / 20, BUILDING, ROAD))
    assert seen.classes[0, :, 256].tolist() == expected.tolist()
    assert seen.colour[0, 200, 256].tolist() == [60, 7, 254]


def test_a_diagonal_wall_is_straight_though_its_pixels_form_stairs():
    rows, columns = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
    seen = march(terrain((rows + columns < 235) * 10.0), camera(heading=-math.pi / 4))
    facing = azimuths_rad(512).abs() < 0.9
    across_m = seen.range_m[0, 127, facing] * azimuths_rad(512)[facing].cos()
    assert across_m.max() - across_m.min() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_the_papers_occupancy_grid(seed):
    height_m = random_blocks(seed)
    classes = torch.where(height_m > 0, BUILDING, ROAD)
    depth_m, grid_classes, _ = project_through_voxels(
        height_m, classes, torch.zeros(3, SIDE, SIDE), 2.5, 0.7, 256
    )
    seen = march(terrain(height_m), camera(heading=0.7))
    in_range = seen.depth_m[0] < 60  # the grid ends at 64 m
    assert (seen.classes[0] == grid_classes)[in_range].float().mean() > 0.98
    walls = in_range & (grid_classes == BUILDING)
    assert walls.float().mean() > 0.05
    assert (seen.depth_m[0] - depth_m)[walls].abs().median() < 0.4


@given(seeds, st.floats(0, 6.28), st.floats(1, 30), st.floats(0, 12))
def test_the_compiled_march_equals_the_tensor_one(seed, heading, z, clearance):
    height_m, eye = random_blocks(seed), camera(61.3, 66.9, z, heading, clearance)
    compiled = march(terrain(height_m), eye, rows=64)
    tensor = march(terrain(height_m.requires_grad_()), eye, rows=64)
    assert tensor.range_m.requires_grad and not compiled.range_m.requires_grad
    assert (compiled.classes == tensor.classes).float().mean() > 0.999
    assert ((compiled.range_m - tensor.range_m).abs() < 0.02).float().mean() > 0.999
    assert ((compiled.skyline_rad - tensor.skyline_rad).abs() < 1e-3).float().mean() > 0.98


@given(seeds, st.integers(1, 127))
def test_turning_right_moves_the_picture_left(seed, columns):
    ground = terrain(random_blocks(seed))
    north = march(ground, camera(), rows=64)
    turned = march(ground, camera(heading=columns * math.tau / 128), rows=64)
    assert (north.classes.roll(-columns, 2) == turned.classes).float().mean() > 0.999


@pytest.mark.parametrize("with_gradients", [False, True])
def test_a_camera_on_a_deck_sees_the_deck_below_it(with_gradients):
    deck = torch.full((SIDE, SIDE), 9.0, requires_grad=with_gradients)
    seen = march(terrain(deck), camera(z=11))
    expected = 2 / -elevations_rad(256)[140:, None].sin()
    torch.testing.assert_close(seen.depth_m[0, 140:], expected.expand(-1, 512), rtol=0, atol=0.02)


def test_obstacles_within_the_clearance_give_way():
    height_m = torch.zeros(SIDE, SIDE)
    height_m[124:132, 124:132] = 9
    assert (march(terrain(height_m), camera()).classes[0, 5:250] == BUILDING).all()
    assert not (march(terrain(height_m), camera(clearance=4)).classes == BUILDING).any()


def test_gradients_agree_with_finite_differences():
    rows = torch.arange(SIDE, dtype=torch.float64)[:, None].expand(-1, SIDE)
    hillside = (100 - rows).clamp(min=0) * 0.2 + (rows < 100) * 1.0

    def loss(scale):
        seen = march(terrain(hillside * scale), camera(like=hillside), rows=64)
        return seen.sky_share.mean() * 100 + seen.range_m[0, 27:32, 56:72].mean()

    scale = torch.ones((), dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(loss(scale), scale)
    numeric = (loss(scale + 1e-6) - loss(scale - 1e-6)).item() / 2e-6
    assert gradient < -1
    assert gradient.item() == pytest.approx(numeric, rel=1e-3)


def test_the_inverse_puts_the_ground_back_where_it_was():
    rgb = torch.randint(
        256, (SIDE, SIDE, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    seen = march(Terrain.of(torch.zeros(SIDE, SIDE), torch.zeros(SIDE, SIDE).byte(), rgb), camera())
    sums = splat(
        seen.colour.permute(0, 3, 1, 2).float(),
        seen.x_m,
        seen.y_m,
        (seen.classes != SKY).float(),
        SIDE,
    )[0]
    near = np.s_[..., 120:136, 120:136]
    torch.testing.assert_close((sums[:3] / sums[3])[near], rgb.permute(2, 0, 1).float()[near])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_matches_the_cpu():
    height_m = random_blocks(0)
    on_cpu = march(terrain(height_m), camera())
    on_gpu = march(terrain(height_m.cuda()), camera(like=height_m.cuda()))
    assert (on_cpu.classes == on_gpu.classes.cpu()).float().mean() > 0.999
