"""Street samples: what the networks are given at a camera, beside the photo taken there."""

import cv2
import numpy as np
import torch
from torch import Tensor

from rayflow.classes import PANORAMA_CLASSES, SIDEWALK, SKY
from rayflow.examples import Example
from rayflow.geometry.scale import CAMERA_HEIGHT_M, PANORAMA_ROWS
from rayflow.models.satellite import SatelliteNet
from rayflow.models.street import StreetNet
from rayflow.synthesis.conditions import conditions_for
from rayflow.synthesis.draft import Drafter
from rayflow.synthesis.scene import AERIAL_PATCH, Scene
from rayflow.training.config import Config
from rayflow.training.scenes import ORIGIN, guesses_for, imagined_surface, surface_of
from rayflow.training.stage import Batch, stacked

LOOKS = 2  # how many seeds' textures training sees
_UNDERFOOT = 24  # pixels of imagery around the camera, for the inverse transformation's loss
_PER_PIXEL = ("classes", "draft", "nearness", "elevation_rad", "photo", "truth", "x_m", "y_m")
# Of the packs' sources. Arcachon's many pictures are narrow strips full of lens flare.
_ODDS = {"amsterdam": 1.5, "arcachon": 0.15, "french-cities": 2.0, "cvact": 5.0}


def street_photo(example: Example) -> np.ndarray:
    size = 2 * PANORAMA_ROWS, PANORAMA_ROWS
    return cv2.resize(example.layers["street"], size, interpolation=cv2.INTER_AREA)


def seen_from(net: StreetNet, scene: Scene, heading_rad: float, look: int) -> Batch:
    """Everything in a sample that comes from the scene."""
    cameras = scene.cameras(ORIGIN, np.array([heading_rad]), CAMERA_HEIGHT_M)
    seen, leaf_light = scene.look(cameras, PANORAMA_ROWS)
    drafter = Drafter(look, PANORAMA_ROWS, scene.floor.device)
    given = conditions_for(net, drafter, scene, cameras, seen, leaf_light)
    middle = slice((AERIAL_PATCH - _UNDERFOOT) // 2, (AERIAL_PATCH + _UNDERFOOT) // 2)
    fields = {name: field for name, field in given._asdict().items() if field is not None} | {
        "x_m": seen.x_m.detach() - cameras.x_m,
        "y_m": seen.y_m.detach() - cameras.y_m,
        "aerial": scene.aerial_patches(ORIGIN, net.texture_encoder.rows),
        "underfoot": scene.aerial_patches(ORIGIN, AERIAL_PATCH)[..., middle, middle],
    }
    return {name: field[0] for name, field in fields.items()}


def in_photos_colours(sample: Batch) -> Tensor:
    """The draft, with the broad colours that the photo has for each class."""
    draft, photo = (sample[name].permute(1, 2, 0).numpy() for name in ("draft", "photo"))
    # All the ground counts as one class.
    classes, truth = (sample[name].clamp(min=SIDEWALK).numpy() for name in ("classes", "truth"))
    gain = np.ones_like(draft)
    for number in range(SIDEWALK, PANORAMA_CLASSES):
        both = ((classes == number) & (truth == number)).astype(np.float32)[..., None]
        ours, theirs = (
            cv2.GaussianBlur(
                cv2.resize(rgb * both, (64, 32), interpolation=cv2.INTER_AREA), (0, 0), 3
            )
            for rgb in (draft, photo)
        )
        ratio = cv2.resize((theirs + 1e-3) / (ours + 1e-3), classes.shape[::-1])
        np.copyto(gain, ratio, where=(classes == number)[..., None])
    return torch.from_numpy(np.minimum(draft * gain, 1)).permute(2, 0, 1)


class StreetSampler:
    """Random crops. An example with no aerial picture gets a surface imagined from its photo."""

    def __init__(
        self,
        examples: list[Example],
        config: Config,
        stage: str,
        satellite: SatelliteNet,
        street: StreetNet,
    ) -> None:
        self.examples, self.config, self.phase = examples, config, config.phase(stage)
        self.satellite, self.street = satellite, street
        odds = np.array([_ODDS.get(example.source, 1.0) for example in examples])
        self.odds = odds / odds.sum()
        stride = max(
            street.generator.stride, street.refiner.stride * street.preset.refiner_downscale
        )
        # Without the geo-transformation, a crop of the input would not show the crop of the photo.
        crop = self.phase.crop if street.sees_geometry else None
        self.crop = [
            -(-side // stride) * stride for side in crop or (PANORAMA_ROWS, 2 * PANORAMA_ROWS)
        ]
        self._whole: dict[int, Batch] = {}

    def __call__(self, rng: np.random.Generator) -> Batch:
        chosen = rng.choice(len(self.examples), self.phase.batch_size, p=self.odds).tolist()
        for number in set(chosen) - self._whole.keys():
            self._whole[number] = self._prepared(self.examples[number], number % LOOKS)
        return stacked([self._cropped(self._whole[number], rng) for number in chosen])

    @torch.no_grad()
    def _prepared(self, example: Example, look: int) -> Batch:
        photo, truth = street_photo(example), example.layers["street_classes"]
        paired = "rgb" in example.layers
        if paired:
            surface = surface_of(example, guesses_for(example, self.satellite), True, True)
        else:
            surface = imagined_surface(photo, truth)
        scene = Scene.of(surface, look, torch.device("cpu"))
        sample = seen_from(self.street, scene, np.radians(example.heading_deg * paired), look) | {
            "photo": torch.from_numpy(photo).permute(2, 0, 1) / 255,
            "truth": torch.from_numpy(truth),
            "paired": torch.tensor([paired]),
        }
        if self.config.match_colours:
            sample["draft"] = in_photos_colours(sample)
        return sample

    def _cropped(self, sample: Batch, rng: np.random.Generator) -> Batch:
        if not self.street.sees_geometry:
            return sample
        rows, columns = self.crop
        # Crops gather where the photo shows something, and most where that is more than sky.
        truth = sample["truth"].numpy()
        interest = np.mean((truth <= SKY) + 2.0 * ((truth > SIDEWALK) & (truth < SKY)), axis=1)
        interest += 1e-6
        middle = rng.choice(PANORAMA_ROWS, p=interest / interest.sum())
        top = int(np.clip(middle - rows // 2, 0, PANORAMA_ROWS - rows))
        across = rng.integers(2 * PANORAMA_ROWS) + np.arange(columns) * rng.choice([-1, 1])
        picked = torch.from_numpy(across % (2 * PANORAMA_ROWS))
        return sample | {name: sample[name][..., top : top + rows, picked] for name in _PER_PIXEL}
