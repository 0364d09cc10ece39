"""Lu et al.'s geo-transformation, written plainly: the test oracle and the benchmark's baseline."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rayflow.classes import SKY
from rayflow.geometry.camera import directions, elevations_rad
from rayflow.geometry.scale import METRES_PER_PIXEL, PANORAMA_ROWS


def project_through_voxels(
    height_m: Tensor,
    classes: Tensor,
    colour: Tensor,
    camera_height_m: float,
    heading_rad: float,
    voxels: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Depth (H, W), classes (H, W) and colour (3, H, W), seen from the centre of a square map.

    The map becomes a cube of `voxels` cells a side with the camera in the middle. Each ray is
    sampled once per cell, and stops at the first that is occupied.
    """
    side_m = len(height_m) * METRES_PER_PIXEL
    voxel_m = side_m / voxels
    layers = torch.cat([height_m[None], classes[None].float(), colour])[None]
    layers = F.interpolate(layers, (voxels, voxels), mode="nearest-exact")
    steps = torch.arange(voxels, device=height_m.device)
    levels_m = (steps + 0.5 - voxels / 2) * voxel_m + camera_height_m
    occupancy = (levels_m[:, None, None] <= layers[0, 0]).float()

    elevation = elevations_rad(PANORAMA_ROWS, height_m.device)[:, None]
    step_x, step_y = directions(height_m.new_tensor([heading_rad]), 2 * PANORAMA_ROWS)
    along = torch.broadcast_tensors(
        step_x * elevation.cos(), step_y * elevation.cos(), elevation.sin()
    )
    rays = torch.stack(along, dim=-1)
    distances_m = (steps[: voxels // 2] + 0.5) * voxel_m
    points = rays * (distances_m / (side_m / 2))[:, None, None, None]
    occupied = F.grid_sample(occupancy[None, None], points[None], "nearest", align_corners=False)
    found, first = occupied[0, 0].max(dim=0)

    depth_m = distances_m[first] * found
    places = rays[None, ..., :2] * (depth_m / (side_m / 2))[..., None]
    seen = F.grid_sample(layers, places, "nearest", align_corners=False)[0]
    return depth_m, torch.where(found > 0, seen[1], SKY).to(torch.uint8), seen[2:] * found
