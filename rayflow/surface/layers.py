"""The named per-pixel layers of a city, and what the satellite stage adds to them."""

from collections.abc import Callable

import numpy as np

from rayflow.geometry.window import Window

Layers = dict[str, np.ndarray]

NO_HEIGHT = 65535
NO_DATA_GREY = 114  # what the networks see where there is no imagery
MAPPED = 4  # in `marks`: the supplied footprints cover this area, and none stands here

# name: (type, channels, value where nothing is known)
_KINDS: dict[str, tuple[type, tuple[int, ...], int]] = {
    "rgb": (np.uint8, (3,), 0),
    "valid": (np.bool_, (), 0),
    "dsm_dm": (np.uint16, (), NO_HEIGHT),  # supplied height above the ground
    "marks": (np.uint8, (), 0),  # supplied ROAD, SIDEWALK or BUILDING, or MAPPED
    "bridge": (np.uint8, (), 0),  # 1 on a supplied road that may be raised
    "roof_dm": (np.uint16, (), 0),  # a supplied footprint's height; 0 if it has none
    "footprint": (np.uint8, (), 0),  # a code that tells neighbouring footprints apart
    "guess": (np.uint8, (), 0),  # the network's class
    "guess_dm": (np.uint16, (), 0),
    "road_odds": (np.uint8, (), 0),  # the network's probability of road, out of 255
    "leafy": (np.bool_, (), 0),  # the network finds a tree likelier than a building
}
CITY_LAYERS = ("rgb", "valid", "dsm_dm", "marks", "bridge", "roof_dm", "footprint")
SURFACE_LAYERS = tuple(_KINDS)


def blank(names: tuple[str, ...], window: Window) -> Layers:
    return {n: np.full(window.shape + _KINDS[n][1], _KINDS[n][2], _KINDS[n][0]) for n in names}


def from_bytes(name: str, data: bytes | memoryview, window: Window) -> np.ndarray:
    return np.frombuffer(data, _KINDS[name][0]).reshape(window.shape + _KINDS[name][1])


def paste(into: Layers, window: Window, piece: Layers, piece_window: Window) -> None:
    shared = window.overlap(piece_window)
    if not shared.empty:
        for name in into.keys() & piece.keys():
            into[name][shared.within(window)] = piece[name][shared.within(piece_window)]


def reader_of(
    piece: Layers, piece_window: Window, names: tuple[str, ...]
) -> Callable[[Window], Layers]:
    """Serves any window from one piece, with nothing around it."""

    def read(window: Window) -> Layers:
        layers = blank(names, window)
        paste(layers, window, piece, piece_window)
        return layers

    return read


def in_decimetres(height_m: np.ndarray) -> np.ndarray:
    decimetres = np.clip(np.round(height_m * 10), 0, NO_HEIGHT - 1)
    return np.where(np.isnan(height_m), NO_HEIGHT, decimetres).astype(np.uint16)
