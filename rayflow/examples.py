"""One place, as training and evaluation see it."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Example:
    """Pictures by name, any of which may be missing.

    From above, north up at 0.5 m per pixel, with the camera in the middle: `rgb`; `allowed`, a bit
    mask of the classes that each pixel may be, or 0 where there is no imagery; and `height_dm`.
    From the street, as a full panorama: `street` and `street_classes`.
    """

    source: str
    layers: dict[str, np.ndarray]
    held_out: bool = False
    heading_deg: float = 0.0  # of the panorama's centre, from the top of the aerial picture
