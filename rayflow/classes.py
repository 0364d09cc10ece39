"""Class numbers, shared by aerial maps and panoramas."""

import numpy as np

GROUND = 0
ROAD = 1
SIDEWALK = 2
BUILDING = 3
TREE = 4
SKY = 5
OCCLUDER = 6  # vehicles, people and poles; only photos have them
NO_DATA = 255

AERIAL_CLASSES = 5
PANORAMA_CLASSES = 6
PHOTO_CLASSES = 7

COLOURS = {
    GROUND: (152, 170, 120),
    ROAD: (128, 64, 127),
    SIDEWALK: (243, 36, 232),
    BUILDING: (70, 70, 70),
    TREE: (106, 142, 34),
    SKY: (70, 130, 180),
    OCCLUDER: (220, 20, 60),
}


NAMES = ("other ground", "road", "sidewalk", "building", "tree", "sky", "vehicle, person or pole")
PALETTE = np.array([COLOURS.get(number, (235, 235, 235)) for number in range(256)], np.uint8)


def bits(*classes: int) -> int:
    """A set of classes as a bit mask, for labels that say only "one of these"."""
    return sum(1 << number for number in classes)


# The classes that make landmarks, by the names that users give them.
LANDMARK_CLASSES = {"building": BUILDING, "sidewalk": SIDEWALK, "road": ROAD, "tree": TREE}
ANY_AERIAL = bits(*range(AERIAL_CLASSES))
