"""Rectangles of pixels on a city's grid."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    """Rows `top` to `bottom` and columns `left` to `right`, the far ends excluded."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of_tile(cls, tile: tuple[int, int], size: int) -> "Window":
        row, column = tile
        return cls(row * size, column * size, (row + 1) * size, (column + 1) * size)

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def empty(self) -> bool:
        return 0 in self.shape

    def grown(self, pixels: int) -> "Window":
        return Window(
            self.top - pixels, self.left - pixels, self.bottom + pixels, self.right + pixels
        )

    def aligned(self, step: int) -> "Window":
        """The smallest window around this one whose edges are multiples of `step`."""
        top, left = self.top // step * step, self.left // step * step
        return Window(top, left, -(-self.bottom // step) * step, -(-self.right // step) * step)

    def overlap(self, other: "Window") -> "Window":
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Window(top, left, max(bottom, top), max(right, left))

    def joined(self, other: "Window") -> "Window":
        """The smallest window around both."""
        return Window(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """The index of this window in an array that covers `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def tiles(self, size: int) -> Iterator[tuple[int, int]]:
        """The (row, column) of every tile of `size` pixels that this window touches."""
        if not self.empty:
            top, left, bottom, right = (edge // size for edge in self.aligned(size))
            yield from (
                (row, column) for row in range(top, bottom) for column in range(left, right)
            )


def window_of(places: np.ndarray) -> Window:
    """The smallest window that holds `places`; an empty one if any is off the globe."""
    if not np.isfinite(places).all():
        return Window(0, 0, 0, 0)
    (top, left), (bottom, right) = np.floor(places.min(axis=0)), np.ceil(places.max(axis=0))
    return Window(int(top), int(left), int(bottom), int(right))
