"""The geo-transformation and the street stage, fused on one device."""

from dataclasses import dataclass

import numpy as np
import torch

from rayflow.geometry.march import march
from rayflow.models.street import StreetNet
from rayflow.synthesis.scene import Scene
from rayflow.synthesis.stylist import Stylist
from rayflow.timing import Stopwatch

_LATENT_SPREAD = 0.6


@dataclass(frozen=True)
class Panorama:
    image: np.ndarray  # (256, 512, 3) RGB bytes
    classes: np.ndarray  # (256, 512) class numbers
    depth_m: np.ndarray  # (256, 512) distance along the ray; 0 is sky


class Renderer:
    def __init__(self, net: StreetNet, seed: int, device: torch.device, watch: Stopwatch) -> None:
        self.net = net.to(device)
        self.watch = watch
        self.stylist = Stylist(seed, device)
        # Seed 0 is the texture encoder's own estimate. Others move it alike for the whole town.
        shift = np.random.default_rng([seed, 2]).normal(0, _LATENT_SPREAD * bool(seed), net.latent)
        self.latent_shift = torch.from_numpy(shift).float().to(device)

    @torch.inference_mode()
    def render(
        self, scene: Scene, places: np.ndarray, heading_rad: np.ndarray, camera_height_m: float
    ) -> list[Panorama]:
        """One batch of panoramas. Headings are from the grid's north."""
        with self.watch("geo-transformation"):
            cameras = scene.cameras(places, heading_rad, camera_height_m)
            seen = march(scene.terrain, cameras)
            classes, depth_m = seen.classes.cpu().numpy(), seen.depth_m.cpu().numpy()
        with self.watch("street stage"):
            given = self.stylist.conditions(scene, cameras, seen)
            aerial = scene.aerial_patches(places, self.net.texture_encoder.rows)
            image = self.net(given, aerial, self.latent_shift).mul_(255).add_(0.5).clamp_(0, 255)
            images = image.byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
        return [Panorama(*layers) for layers in zip(images, classes, depth_m, strict=True)]
