"""The paper recipe, which the benchmark measures the tuned path against.

Lu et al.'s network sizes in fp32, one panorama at a time, the satellite stage run for each, and
rays sampled through a 128³ grid. Its weights are random: it is timed, and never looked at.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rayflow.classes import BUILDING, TREE
from rayflow.geometry.camera import elevations_rad
from rayflow.geometry.voxels import project_through_voxels
from rayflow.geometry.window import Window
from rayflow.models.presets import PRESETS
from rayflow.models.satellite import SatelliteNet
from rayflow.models.street import Conditions, StreetNet, nearness_of
from rayflow.store import Location
from rayflow.synthesis.panorama import Panorama
from rayflow.timing import Stopwatch

PATCH = 256
VOXELS = 128
CAMERA_HEIGHT_M = 3.0


class PaperRecipe:
    def __init__(self, device: torch.device, watch: Stopwatch) -> None:
        self.device, self.watch = device, watch
        self.satellite = SatelliteNet(PRESETS["paper"]).eval().to(device)
        self.street = StreetNet(PRESETS["paper"]).eval().to(device)
        # The U-Net feeds its layers channels-last; other weights would be converted on each call.
        for net in (self.satellite, self.street):
            net.to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def render(self, patch: np.ndarray) -> Panorama:
        """The panorama at the centre of an aerial `patch` (256, 256, 3)."""
        with self.watch("satellite stage"):
            aerial = torch.from_numpy(patch).to(self.device).permute(2, 0, 1)[None] / 255
            logits, height_m = self.satellite(aerial)
            kinds = logits[0].argmax(dim=0)
            height_m = height_m[0] * ((kinds == BUILDING) | (kinds == TREE))
        with self.watch("geo-transformation"):
            depth_m, classes, colour = project_through_voxels(
                height_m, kinds, aerial[0], CAMERA_HEIGHT_M, 0.0, VOXELS
            )
            maps = classes.cpu().numpy(), depth_m.cpu().numpy()
        with self.watch("street stage"):
            elevation = elevations_rad(len(depth_m), self.device)[:, None].expand(1, *depth_m.shape)
            nearness = nearness_of(depth_m * elevation.cos())
            given = Conditions(classes[None], colour[None], nearness, elevation)
            image = self.street(given, self.street.latent_of(aerial))[0].clamp(0, 1) * 255
            return Panorama(image.byte().permute(1, 2, 0).contiguous().cpu().numpy(), *maps)


def timed(
    imagery: Callable[[Window], np.ndarray],
    places: np.ndarray,
    folder: Location,
    device: torch.device,
) -> dict[str, Any]:
    """The first panorama warms the networks up and counts as start-up."""
    watch, began = Stopwatch(), time.perf_counter()
    paper = PaperRecipe(device, watch)
    for number, (row, column) in enumerate(places.astype(int).tolist()):
        with watch("reading"):
            patch = imagery(Window(row, column, row, column).grown(PATCH // 2))
        panorama = paper.render(patch)
        with watch("encoding"):
            files = [value for value in panorama.columns().values() if isinstance(value, bytes)]
        with watch("writing"):
            (folder / f"recipe-{number}").write(b"".join(files))
        if number == 0:
            startup_s = time.perf_counter() - began
            watch.take()
    count, seconds = len(places) - 1, watch.take()
    return {
        "panoramas": count,
        "panoramas_per_s": count / sum(seconds.values()),
        "startup_s": startup_s,
        "ms_by_stage": {stage: 1000 * s / count for stage, s in seconds.items()},
    }
