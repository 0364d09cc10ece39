"""Model-labels the buildings of the aerial sets that outline none.

Left open, nothing there would tell a roof from a yard or from sand, and those are the arid sets.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rayflow.classes import BUILDING, bits
from rayflow.datasets.teacher import Teacher
from rayflow.examples import Example
from rayflow.training.config import SHIPPED
from rayflow.training.satellite import SatelliteSampler

_PATCH = 9  # pixels of imagery for each of the teacher's patches
_PIECE = 230
_BATCHES, _PARDUBICE_BATCHES = 5, 15
_SURELY, _SURELY_NOT = 0.75, 0.2


def with_roofs(examples: list[Example]) -> Iterator[Example]:
    outlined = {e.source for e in examples if (e.layers["allowed"] == bits(BUILDING)).any()}
    crops = list(_crops([e for e in examples if e.source in outlined and not e.held_out]))
    teacher = Teacher(crops, rows=len(crops[0].layers["rgb"]) // _PATCH)
    for example in examples:
        if example.source in outlined:
            yield example
            continue
        odds, allowed = _roof_odds(teacher, example.layers["rgb"]), example.layers["allowed"].copy()
        undecided = allowed & bits(BUILDING) > 0
        allowed[undecided & (odds > _SURELY)] = bits(BUILDING)
        allowed[undecided & (odds < _SURELY_NOT)] ^= bits(BUILDING)
        yield replace(example, layers=example.layers | {"allowed": allowed})


def _crops(examples: list[Example]) -> Iterator[Example]:
    rng = np.random.default_rng(0)
    for source in sorted({example.source for example in examples}):
        sampler = SatelliteSampler([e for e in examples if e.source == source], SHIPPED, stride=1)
        for _ in range(_PARDUBICE_BATCHES if source == "pardubice" else _BATCHES):
            batch = sampler(rng)
            for rgb, allowed in zip(batch["rgb"], batch["allowed"], strict=True):
                pixels = (rgb.permute(1, 2, 0) * 255).byte().numpy()
                yield Example(source, {"rgb": pixels, "allowed": allowed.numpy()})


def _roof_odds(teacher: Teacher, rgb: np.ndarray) -> np.ndarray:
    """In pieces, since attention's cost grows with the square of the area."""
    down, across = (max(round(side / _PIECE), 1) for side in rgb.shape[:2])
    return np.block(
        [
            [
                teacher.probabilities(piece, len(piece) // _PATCH)[BUILDING].numpy()
                for piece in np.array_split(strip, across, axis=1)
            ]
            for strip in np.array_split(rgb, down)
        ]
    )
