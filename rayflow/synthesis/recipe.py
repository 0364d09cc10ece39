"""The paper recipe, which the benchmark measures the tuned path against.

Lu et al.'s network sizes in fp32, one panorama at a time, the satellite stage run for each, and
rays sampled through a 128³ grid. Its weights are random: it is timed, and never looked at.
"""

import numpy as np
import torch

from rayflow.classes import BUILDING, TREE
from rayflow.geometry.camera import elevations_rad
from rayflow.geometry.voxels import project_through_voxels
from rayflow.models.presets import PRESETS
from rayflow.models.satellite import SatelliteNet
from rayflow.models.street import StreetNet, conditions
from rayflow.synthesis.renderer import Panorama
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
            net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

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
            range_m = depth_m[None] * elevations_rad(len(depth_m), self.device).cos()[:, None]
            nothing = torch.zeros_like(range_m)
            given = conditions(classes[None], colour[None], range_m, nothing, nothing)
            image = self.street(given, aerial, aerial.new_zeros(()))[0].clamp(0, 1) * 255
            return Panorama(image.byte().permute(1, 2, 0).contiguous().cpu().numpy(), *maps)
