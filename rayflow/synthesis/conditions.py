"""What the street networks are given for a batch of cameras."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rayflow.classes import GROUND, NO_DATA
from rayflow.geometry.camera import Cameras, elevations_rad
from rayflow.geometry.march import Projection
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.trace import interpolated
from rayflow.models.street import Conditions, StreetNet, nearness_of
from rayflow.synthesis.draft import Drafter
from rayflow.synthesis.scene import AERIAL_PATCH, Scene


def conditions_for(
    net: StreetNet,
    drafter: Drafter,
    scene: Scene,
    cameras: Cameras,
    seen: Projection,
    leaf_light: Tensor | None,
) -> Conditions:
    elevation_rad = seen.elevations_rad.expand_as(seen.range_m)
    if not net.sees_geometry:
        return Conditions(
            *_from_above(net, scene, cameras, len(seen.elevations_rad)), elevation_rad
        )
    return Conditions(
        seen.classes,
        drafter(scene, cameras, seen, leaf_light),
        nearness_of(seen.range_m),
        elevation_rad,
        seen.sky_share if seen.range_m.requires_grad else None,
    )


def _from_above(
    net: StreetNet, scene: Scene, cameras: Cameras, rows: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The aerial patch with the heading upwards, stretched to a panorama's size."""
    side_m = AERIAL_PATCH * METRES_PER_PIXEL
    ahead_m = elevations_rad(rows, cameras.x_m.device)[:, None] * (side_m / np.pi)
    right_m = elevations_rad(2 * rows, cameras.x_m.device) * (-side_m / np.pi)
    sin, cos = cameras.heading_rad.sin()[:, None, None], cameras.heading_rad.cos()[:, None, None]
    x_m = cameras.x_m[:, None, None] + right_m * cos + ahead_m * sin
    y_m = cameras.y_m[:, None, None] + right_m * sin - ahead_m * cos
    rgb, classes = (
        torch.from_numpy(layer).to(x_m.device)
        for layer in (scene.surface.rgb, scene.surface.classes)
    )
    colour = interpolated(rgb.permute(2, 0, 1) / 255, x_m, y_m, "border")
    if net.is_baseline:
        return torch.zeros_like(x_m, dtype=torch.uint8), colour, torch.zeros_like(x_m)
    shares = F.one_hot(classes.masked_fill(classes == NO_DATA, GROUND).long()).permute(2, 0, 1)
    height_m = interpolated(scene.terrain.relief[1:], x_m, y_m, "border")[:, 0]
    classes = interpolated(shares.float(), x_m, y_m, "border").max(dim=1).indices.byte()
    return classes, colour, height_m / 30
