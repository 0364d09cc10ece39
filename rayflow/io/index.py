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
from rayflow.surface.layers import in_decimetres

_TYPES = {
    "window": "<i4",
    "height_dm": "<u2",
    "kinds": "u1",
    "jpeg": "u1",
    "places": "<f8",
    "priors": "<f8",
    "spectra": "i1",
    "landmark_xy": "<f8",
    "landmark_classes": "u1",
}


@dataclass(frozen=True)
class IndexFolder:
    folder: Location

    def write(
        self, cell: Tile, relief: Relief, signatures: Signatures, landmarks: Landmarks
    ) -> None:
        values = (
            relief.window,
            in_decimetres(relief.height_m),
            relief.kinds,
            cv2.imencode(".jpg", cv2.cvtColor(relief.rgb, cv2.COLOR_RGB2BGR))[1],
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

    def relief(self, cell: Tile) -> Relief:
        edges, height_dm, kinds, jpeg = self._read(cell, "window", "height_dm", "kinds", "jpeg")
        window = Window(*edges.tolist())
        height_m = height_dm.reshape(window.shape) * np.float32(0.1)
        return Relief(
            window,
            height_m,
            kinds.reshape(window.shape),
            np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)),
        )

    def overview(self, cell: Tile, window: Window) -> np.ndarray:
        """The imagery of `window`, which lies in the cell, at half its resolution."""
        edges, jpeg = self._read(cell, "window", "jpeg")
        halved = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_REDUCED_COLOR_2))[..., ::-1]
        rows, columns = window.within(Window(*edges.tolist()))
        return halved[rows.start // 2 : rows.stop // 2, columns.start // 2 : columns.stop // 2]

    def signatures(self, cells: list[Tile]) -> Signatures:
        by_cell = in_parallel(lambda cell: self._read(cell, "places", "spectra", "priors"), cells)
        places, spectra, priors = map(np.concatenate, zip(*by_cell, strict=True))
        return Signatures(places.reshape(-1, 2), spectra.reshape(-1, WIDTH), priors).outlined()

    def landmarks(self, cell: Tile) -> Landmarks:
        xy, classes = self._read(cell, "landmark_xy", "landmark_classes")
        return Landmarks(xy.reshape(-1, 2), classes.astype(int))
