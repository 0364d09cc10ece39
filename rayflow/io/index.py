"""The city index: for each cell, its relief, its places' signatures and its landmarks."""

from dataclasses import dataclass

import cv2
import numpy as np
import pyarrow as pa

from rayflow.geometry.window import Window
from rayflow.io.output import part
from rayflow.io.tiles import Tile, tile_name
from rayflow.localization.landmarks import Landmarks
from rayflow.localization.relief import Relief
from rayflow.localization.signatures import WIDTH, Signatures
from rayflow.store import Location, in_parallel

_TYPES = {
    "window": "<i4",
    "heights": "u1",
    "kinds": "u1",
    "jpeg": "u1",
    "halved_jpeg": "u1",
    "places": "<f8",
    "priors": "<f8",
    "spectra": "i1",
    "landmark_xy": "<f8",
    "landmark_classes": "u1",
}
_HEIGHT_SCALE = 16  # a height is stored as its square root times this, in a byte
_HEIGHTS_M = (np.arange(256, dtype=np.float32) / _HEIGHT_SCALE) ** 2


def _encoded(rgb: np.ndarray) -> np.ndarray:
    return cv2.imencode(
        ".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85]
    )[1]


def _decoded(jpeg: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))


def _halved(window: Window, within: Window) -> tuple[slice, ...]:
    return tuple(slice(side.start // 2, side.stop // 2) for side in window.within(within))


@dataclass(frozen=True)
class StoredRelief:
    """A cell's relief and its margin. A photo opens many cells, and uses a quarter of each."""

    window: Window
    heights: np.ndarray
    kinds: np.ndarray
    halved_rgb: np.ndarray

    def around(self, window: Window) -> Relief:
        window = window.aligned(2).overlap(self.window)
        inside = window.within(self.window)
        rgb = cv2.resize(self.halved_rgb[_halved(window, self.window)], window.shape[::-1])
        return Relief(window, cv2.LUT(self.heights[inside], _HEIGHTS_M), self.kinds[inside], rgb)


@dataclass(frozen=True)
class IndexFolder:
    folder: Location

    def write(
        self, cell: Tile, relief: Relief, signatures: Signatures, landmarks: Landmarks
    ) -> None:
        values = (
            relief.window,
            (np.sqrt(relief.height_m) * _HEIGHT_SCALE).round().clip(0, 255),
            relief.kinds,
            _encoded(relief.rgb),
            _encoded(cv2.resize(relief.rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)),
            signatures.places,
            signatures.priors,
            signatures.spectra,
            landmarks.xy,
            landmarks.classes,
        )
        columns = {
            name: [np.asarray(value, kind).tobytes()]
            for (name, kind), value in zip(_TYPES.items(), values, strict=True)
        }
        part(self.folder, tile_name(cell)).write_table(pa.table(columns))

    def _read(self, cell: Tile, *names: str) -> list[np.ndarray]:
        table = part(self.folder, tile_name(cell)).read_table(list(names))
        return [
            np.frombuffer(bytearray(table[name][0].as_buffer()), _TYPES[name]) for name in names
        ]

    def relief(self, cell: Tile) -> StoredRelief:
        edges, heights, kinds, jpeg = self._read(cell, "window", "heights", "kinds", "halved_jpeg")
        window = Window(*edges.tolist())
        planes = heights.reshape(window.shape), kinds.reshape(window.shape)
        return StoredRelief(window, *planes, _decoded(jpeg))

    def imagery(self, cell: Tile, window: Window) -> tuple[Window, np.ndarray]:
        """As much of `window` as the cell and its margin hold, and its picture."""
        edges, jpeg = self._read(cell, "window", "jpeg")
        stored = Window(*edges.tolist())
        return window.overlap(stored), _decoded(jpeg)[window.overlap(stored).within(stored)]

    def overview(self, cell: Tile, window: Window) -> np.ndarray:
        """The imagery of `window`, which lies in the cell, at half its resolution."""
        edges, jpeg = self._read(cell, "window", "halved_jpeg")
        return _decoded(jpeg)[_halved(window, Window(*edges.tolist()))]

    def signatures(self, cells: list[Tile]) -> Signatures:
        by_cell = in_parallel(lambda cell: self._read(cell, "places", "spectra", "priors"), cells)
        places, spectra, priors = map(np.concatenate, zip(*by_cell, strict=True))
        return Signatures(places.reshape(-1, 2), spectra.reshape(-1, WIDTH), priors).outlined()

    def landmarks(self, cell: Tile) -> Landmarks:
        xy, classes = self._read(cell, "landmark_xy", "landmark_classes")
        return Landmarks(xy.reshape(-1, 2), classes.astype(int))
