"""What a training run does, and the configs that have names."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from rayflow.models.model import Model
from rayflow.models.presets import PRESETS, PresetName, Variant

_GENERATOR_TERMS = ("image", "draft_detail", "gan", "latent", "kl", "texture", "inverse", "lpips")
STAGES = ("satellite", "segmenter", "refiner", "generator", "end_to_end")


class _Section:
    # Files are checked by pydantic, which a bare GPU host need not have.
    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, int | float) and value < 0:
                raise ValueError(f"{name} must not be negative")


@dataclass(frozen=True)
class Phase(_Section):
    """One stage's share of the run. With `epochs`, the number of steps follows from the data."""

    steps: int = 0
    epochs: float | None = None
    learning_rate: float = 2e-4
    batch_size: int = 4  # for each worker
    crop: tuple[int, int] | None = None  # rows and columns of the panorama; None for all of it

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= self.batch_size <= 1024:
            raise ValueError("batch_size must be 2 to 1024")
        if self.crop and not (32 <= self.crop[0] <= 256 and 64 <= self.crop[1] <= 512):
            raise ValueError("crop must be 32 to 256 rows, and 64 to 512 columns")

    def steps_for(self, examples: int, workers: int) -> int:
        if self.epochs is None:
            return self.steps
        return math.ceil(self.epochs * examples / (self.batch_size * workers))


@dataclass(frozen=True)
class Losses(_Section):
    """Each term's weight. A weight of 0 leaves the term out."""

    satellite_height: float = 0.8  # for an error in tens of metres
    satellite_classes: float = 1.0
    street_classes: float = 1.0
    misaligned: float = (
        0.1  # the weight of a pixel that is sky on one side and building on the other
    )
    image: float = 10.0
    draft_detail: float = 10.0
    gan: float = 0.3
    latent: float = 0.1
    kl: float = 0.01
    texture: float = 1.0
    inverse: float = 0.0
    lpips: float = 0.0


@dataclass(frozen=True)
class Config(_Section):
    start: str = "default"  # the model to start from
    fresh: tuple[Literal["satellite", "street"], ...] = ()  # networks that start from scratch
    preset: PresetName | None = None  # None keeps the start's, as does no variant
    variant: Variant | None = None
    seed: int = 0

    satellite: Phase = Phase(600, learning_rate=2e-4, batch_size=8)
    segmenter: Phase = Phase()  # only packs have photos to train it on
    refiner: Phase = Phase(200, learning_rate=1e-3)
    generator: Phase = Phase(1500, learning_rate=4e-4, crop=(256, 128))
    end_to_end: Phase = Phase(100, learning_rate=5e-5, batch_size=2)

    losses: Losses = Losses(inverse=0.5)
    class_loss: Literal["cross_entropy", "l1"] = "cross_entropy"
    gan_loss: Literal["least_squares", "log"] = "least_squares"
    # The image loss compares means over squares this wide. Finer detail is held to the draft's,
    # whose windows are not where the photo's are. With 1, it is the paper's plain L1.
    colour_scale: int = 32
    match_colours: bool = False  # gives each draft its photo's colours, so that none are learned
    optimizer: Literal["adamw", "adam"] = "adamw"
    halve_every_epochs: float | None = None  # None: a warm-up, a plateau and a linear fall
    mixed_precision: bool = True
    checkpoint_seconds: float = 60

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.colour_scale <= 32:
            raise ValueError("colour_scale must be 1 to 32")
        if not any(getattr(self.losses, name) for name in _GENERATOR_TERMS):
            raise ValueError(f"one of the losses {', '.join(_GENERATOR_TERMS)} needs a weight")

    def fresh_from(self, start: Model) -> set[str]:
        """The networks that start from scratch, also because the start's are of another shape."""
        preset = PRESETS[self.preset] if self.preset else start.preset
        changed = {
            "satellite": preset.satellite_widths != start.preset.satellite_widths,
            "street": (preset, self.variant or start.variant) != (start.preset, start.variant),
        }
        return {*self.fresh, *filter(changed.get, changed)}

    def phase(self, stage: str) -> Phase:
        phase: Phase = getattr(self, stage)
        return phase


_PAPER = Config(
    fresh=("satellite", "street"),
    preset="paper",
    variant="full",
    satellite=Phase(epochs=200, batch_size=2),
    refiner=Phase(epochs=50, batch_size=2),
    generator=Phase(epochs=400, batch_size=2, crop=(256, 256)),
    end_to_end=Phase(epochs=50, batch_size=2),
    losses=Losses(
        satellite_height=1, satellite_classes=0.5, draft_detail=0, gan=1, latent=0.5, inverse=1
    ),
    class_loss="l1",
    gan_loss="log",
    colour_scale=1,
    optimizer="adam",
    halve_every_epochs=100,
)
# The paper's street losses on the small networks, which a CPU can train.
_FULL = replace(Config(), fresh=("street",), losses=_PAPER.losses, gan_loss="log", colour_scale=1)

CONFIGS = {
    "default": Config(),
    "scratch": Config(
        fresh=("satellite", "street"), satellite=Phase(8000, learning_rate=2e-3, batch_size=8)
    ),
    "paper": _PAPER,
    "full": _FULL,
    "no-depth": replace(_FULL, variant="no_depth"),
    "no-weighted-l1": replace(_FULL, losses=replace(_FULL.losses, misaligned=1)),
    "no-geo-transformation": replace(_FULL, variant="no_geo_transformation"),
    "pix2pix": replace(_FULL, variant="pix2pix"),
    "fork": replace(_FULL, variant="fork"),
}

# What the shipped weights are trained with, from packs.
SHIPPED = Config(
    fresh=("satellite", "street"),
    preset="light",
    satellite=Phase(7500, learning_rate=3e-3, batch_size=8),
    segmenter=Phase(2200, learning_rate=2e-3, batch_size=8),
    refiner=Phase(300, learning_rate=2e-3),
    generator=Phase(8400, learning_rate=1.5e-3, crop=(96, 96)),
    end_to_end=Phase(),
    losses=Losses(image=5, draft_detail=8, gan=0.1, latent=0.01, lpips=10),
    match_colours=True,
)
