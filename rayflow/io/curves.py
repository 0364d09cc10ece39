"""TensorBoard curves and sample pictures, on any store."""

import tempfile
import time
from pathlib import Path

import numpy as np
from tensorboardX import SummaryWriter

from rayflow.store import Location


class Curves:
    """An object store cannot append, so each picture closes one small event file."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self._pending: list[tuple[str, float, int]] = []

    def add(
        self, stage: str, step: int, losses: dict[str, float], picture: np.ndarray | None
    ) -> None:
        self._pending += [(f"{stage}/{name}", value, step) for name, value in losses.items()]
        if picture is None:
            return
        with tempfile.TemporaryDirectory() as scratch:
            with SummaryWriter(scratch) as writer:
                for scalar in self._pending:
                    writer.add_scalar(*scalar)
                writer.add_image(f"{stage}/sample", picture, step, dataformats="HWC")
            (file,) = Path(scratch).iterdir()
            (self.folder / f"events.out.tfevents.{time.time():.6f}.rayflow").write(
                file.read_bytes()
            )
        self._pending.clear()
