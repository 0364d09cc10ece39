"""Reads a public set's aerial files onto a tile with the camera in the middle."""

import io

import cv2
import numpy as np
from PIL import Image

from rayflow.classes import BUILDING, GROUND, NO_DATA, ROAD, SIDEWALK, SKY, TREE, bits
from rayflow.datasets.layouts import Item
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.io.pairs import TILE
from rayflow.io.photos import RefusedPhoto, opened
from rayflow.io.queries import read_landmarks
from rayflow.store import Location
from rayflow.surface.ground import height_above_ground
from rayflow.surface.layers import CITY_LAYERS, Layers, in_decimetres, reader_of

AROUND_CAMERA = Window(0, 0, 0, 0).grown(TILE // 2)
_LONDON_COLOURS = {
    BUILDING: (70, 70, 70),
    TREE: (106, 142, 34),
    ROAD: (128, 64, 127),
    SIDEWALK: (243, 36, 232),
    SKY: (70, 130, 180),
}


def _picture(file: Location | None) -> np.ndarray:
    if file is None:
        raise RefusedPhoto("no_aerial", "The set has no aerial picture for it.")
    with opened(file.read()) as image:
        return np.array(image.convert("RGB"))


def london_classes(file: Location) -> np.ndarray:
    rgb = _picture(file).astype(int)
    near = [np.abs(rgb - colour).sum(axis=2) < 12 for colour in _LONDON_COLOURS.values()]
    return np.select(near, list(_LONDON_COLOURS), NO_DATA).astype(np.uint8)


def aerial_layers(item: Item) -> tuple[Layers, np.ndarray | None]:
    """`CITY_LAYERS` around the camera and, if the set has labels, the classes that they allow."""
    side = round(item.aerial_width_m / METRES_PER_PIXEL)
    top, left = (-round(share * side) for share in item.camera)
    rgb = cv2.resize(_picture(item.aerial), (side, side), interpolation=cv2.INTER_AREA)
    layers = {"rgb": rgb, "valid": np.ones((side, side), bool)}
    if item.elevation:
        metres = cv2.resize(_picture(item.elevation)[..., 0], (side, side)).astype(np.float32)
        layers["dsm_dm"] = in_decimetres(height_above_ground(metres))
    if item.aerial_labels:
        # London's labels do not tell road from other ground.
        table = np.zeros(256, np.uint8)
        table[[BUILDING, TREE, ROAD, SIDEWALK]] = (
            bits(BUILDING), bits(TREE), bits(GROUND, ROAD, SIDEWALK), bits(SIDEWALK),
        )  # fmt: skip
        labels = table[london_classes(item.aerial_labels)]
        layers["marks"] = cv2.resize(labels, (side, side), interpolation=cv2.INTER_NEAREST)
    layers = reader_of(layers, Window(top, left, top + side, left + side), CITY_LAYERS)(
        AROUND_CAMERA
    )
    allowed, layers["marks"] = layers["marks"], np.zeros_like(layers["marks"])
    return layers, allowed if item.aerial_labels else None


def listed_landmarks(item: Item, photo_size: tuple[int, int]) -> dict[str, list[dict]]:
    """Aerial ones in metres east and south of the camera, street ones as shares of the photo."""
    if not (item.landmarks and item.aerial):
        return {}
    above, below = map(read_landmarks, item.landmarks)
    side = Image.open(io.BytesIO(item.aerial.read())).width
    metres = (above.xy / side - item.camera[::-1]) * item.aerial_width_m
    return {
        f"{name}_landmarks": [
            {"x": x, "y": y, "class": kind} for (x, y), kind in zip(xy, classes, strict=True)
        ]
        for name, xy, classes in (
            ("aerial", metres, above.classes),
            ("street", below.xy / photo_size, below.classes),
        )
    }
