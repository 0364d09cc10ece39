"""The geo-transformation and the street stage, fused on one device."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rayflow.geometry.scale import PANORAMA_ROWS
from rayflow.models.precision import street_floats
from rayflow.models.street import Conditions, StreetNet
from rayflow.synthesis.conditions import conditions_for
from rayflow.synthesis.draft import Drafter
from rayflow.synthesis.graphs import Graphed
from rayflow.synthesis.panorama import Panorama
from rayflow.synthesis.scene import Scene
from rayflow.timing import Stopwatch

BATCH_SIZES = {"cpu": 1, "cuda": 32}  # on a CPU, a larger batch only outgrows the cache
_BFLOAT16_BATCH = 4  # shares the cost of reading a large network's weights
_ENCODED_PIXELS = 1 << 18  # at once, which bounds the texture encoder's memory
_LATENT_SPREAD = 0.6


class Renderer:
    def __init__(
        self,
        net: StreetNet,
        seed: int,
        device: torch.device,
        watch: Stopwatch,
        rows: int = PANORAMA_ROWS,
        batch_size: int | None = None,
        full_precision: bool = False,
    ) -> None:
        self.floats = street_floats(net.preset, device, full_precision)
        self.net, self.watch, self.rows = net.to(device, self.floats), watch, rows
        usual = _BFLOAT16_BATCH if self.floats == torch.bfloat16 else BATCH_SIZES[device.type]
        self.batch_size, self.device = batch_size or usual, device
        self.drafter = Drafter(seed, rows, device)
        # Seed 0 is the texture encoder's own estimate. Others move it alike for the whole town.
        spread = _LATENT_SPREAD * bool(seed and not net.is_baseline)
        shift = np.random.default_rng([seed, 2]).normal(0, spread, net.preset.latent)
        self.latent_shift = torch.from_numpy(shift).float().to(device)
        self._paint: Callable[..., Tensor] = self._painted
        if device.type == "cuda":
            self._paint = Graphed(self._painted)

    def render(
        self, scene: Scene, places: np.ndarray, heading_rad: np.ndarray, camera_height_m: float
    ) -> Iterator[Panorama]:
        """A panorama for each place. Headings are from the grid's north."""
        with self.watch("street stage"):
            latents = self._latents(scene, places)
        done = 0
        while done < len(places):
            batch = slice(done, done + self.batch_size)
            try:
                panoramas = self._batch(
                    scene, places[batch], heading_rad[batch], camera_height_m, latents[batch]
                )
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size //= 2
                continue
            done += len(panoramas)
            yield from panoramas

    def _in_own_floats(self) -> torch.autocast:
        halved = self.floats != torch.float32
        return torch.autocast(self.device.type, enabled=halved, cache_enabled=False)

    @torch.inference_mode()
    def _latents(self, scene: Scene, places: np.ndarray) -> Tensor:
        side = self.net.texture_encoder.rows
        batches = scene.aerial_patches(places, side).split(_ENCODED_PIXELS // side**2)
        with self._in_own_floats():
            return torch.cat([self.net.latent_of(aerial) for aerial in batches]) + self.latent_shift

    @torch.inference_mode()
    def _batch(
        self,
        scene: Scene,
        places: np.ndarray,
        heading_rad: np.ndarray,
        camera_height_m: float,
        latents: Tensor,
    ) -> list[Panorama]:
        with self.watch("geo-transformation"):
            cameras = scene.cameras(places, heading_rad, camera_height_m)
            seen, leaf_light = scene.look(cameras, self.rows)
            classes, depth_m = seen.classes.cpu().numpy(), seen.depth_m.cpu().numpy()
        with self.watch("draft"):
            given = conditions_for(self.net, self.drafter, scene, cameras, seen, leaf_light)
        with self.watch("street stage"):
            pictures = self._paint(latents, *given[:4]).cpu().numpy()
            images = [cv2.merge(list(planes)) for planes in pictures]
        return [Panorama(*layers) for layers in zip(images, classes, depth_m, strict=True)]

    def _painted(self, latents: Tensor, *fields: Tensor) -> Tensor:
        """(B, 3, H, W) bytes."""
        given, step = Conditions(*fields), self.rows // PANORAMA_ROWS
        with self._in_own_floats():
            if step == 1:
                picture = self.net(given, latents)
            else:
                # The networks know one scale, so a larger draft gets their change scaled up.
                small = given.every(step)._replace(draft=F.avg_pool2d(given.draft, step))
                picture = F.interpolate(
                    self.net(small, latents) - small.draft, scale_factor=step, mode="bilinear"
                ).add_(given.draft)
        return picture.mul_(255).add_(0.5).clamp_(0, 255).byte()
