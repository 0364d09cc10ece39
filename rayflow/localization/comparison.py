"""Scores renderings against a photo, at one resolution and a few headings at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayflow.compiled import compiled
from rayflow.geometry.march import Projection
from rayflow.localization.colour import colour_scores, rendered_contrasts
from rayflow.localization.likelihood import band_shares, pixel_scores
from rayflow.localization.view import View

_TURNS = np.arange(-3, 4)  # in columns


@dataclass(frozen=True)
class Comparison:
    """What each pixel of a rendering adds to its score. The photo's heading is in the middle."""

    by_kind: np.ndarray  # (rows, columns, KINDS)
    by_colour: np.ndarray  # (3, ground rows, columns)
    camera_height_m: float

    @classmethod
    def of(cls, view: View, table: np.ndarray, rows: int, camera_height_m: float) -> "Comparison":
        by_kind = pixel_scores(table, view.as_panorama(rows, camera_height_m))
        return cls(by_kind, colour_scores(view, rows, camera_height_m), camera_height_m)

    @property
    def rows(self) -> int:
        return len(self.by_kind)

    @property
    def turns_rad(self) -> np.ndarray:
        return _TURNS * (np.pi / self.rows)

    def mirrored(self) -> "Comparison":
        return Comparison(self.by_kind[:, ::-1], self.by_colour[..., ::-1], self.camera_height_m)

    def scores(self, seen: Projection) -> np.ndarray:
        """(renderings, turns): each one's score, were it turned right by each of `turns_rad`."""
        rows, totals, by_colour = self._prepared
        contrasts = rendered_contrasts(seen)
        scores = contrasts.reshape(len(contrasts), -1) @ by_colour
        _add_kinds(seen.classes.numpy()[:, rows], totals, scores)
        return scores

    @cached_property
    def _prepared(self) -> tuple[slice, np.ndarray, np.ndarray]:
        first, *_, last = np.flatnonzero(band_shares(self.rows).any(axis=0))
        rows, most = slice(first, last + 1), _TURNS[-1]
        wrapped = np.pad(self.by_kind[rows], ((0, 0), (most + 1, most), (0, 0)), "wrap")
        # Column j of a view that is turned right by t shows what column j + t did.
        by_colour = np.stack([np.roll(self.by_colour, turn, 2).ravel() for turn in _TURNS], axis=1)
        return rows, wrapped.cumsum(axis=1), by_colour.astype(np.float32)


@compiled
def _add_kinds(kinds: np.ndarray, totals: np.ndarray, scores: np.ndarray) -> None:
    """A row is a few runs of one kind, and each is a difference of the running `totals`."""
    count, rows, columns = kinds.shape
    for n in range(count):
        for row in range(rows):
            start = 0
            for end in range(1, columns + 1):
                kind = kinds[n, row, start]
                if end == columns or kinds[n, row, end] != kind:
                    for turn in range(len(_TURNS)):
                        shift = len(_TURNS) - 1 - turn
                        run = totals[row, end + shift, kind] - totals[row, start + shift, kind]
                        scores[n, turn] += run
                    start = end
