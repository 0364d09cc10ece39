"""Invents facades: a ground floor and three storeys, 25.6 m wide, with the ground on row 0."""

from dataclasses import dataclass

import cv2
import numpy as np

TEXELS_PER_METRE = 20
STOREY_ROWS = 64
ROWS, COLUMNS = 4 * STOREY_ROWS, 512
HOUSE, TERRACE, BLOCK = range(3)

_Colour = tuple[int, int, int]
_BRICKS = [(138, 98, 82), (122, 88, 76), (150, 122, 98), (112, 92, 82)]
_PLASTERS = [
    (206, 200, 186), (200, 186, 156), (186, 182, 174), (214, 210, 202), (192, 170, 146),
    (204, 194, 160), (168, 166, 160), (178, 182, 168), (198, 176, 160),
]  # fmt: skip
_STONES = [(176, 170, 156), (158, 152, 140), (188, 182, 170), (140, 138, 134), (166, 156, 138)]
_PAINTS = [(52, 58, 64), (92, 44, 40), (44, 66, 58), (46, 56, 84), (70, 54, 42), (188, 184, 176)]
_GLASS, _REFLECTED_SKY, _CURTAIN = np.array([(34, 38, 42), (132, 146, 160), (160, 154, 142)])


@dataclass(frozen=True)
class _Style:
    trim: np.ndarray
    frame: np.ndarray
    half_width: int
    sill: int
    head: int
    panes: int
    ornate: bool


def facade(kind: int, rng: np.random.Generator, grime: np.ndarray) -> np.ndarray:
    """(ROWS, COLUMNS, 3), 0 to 255. `grime` is noise of that size."""
    brick = rng.random() < (0.25, 0.3, 0.15)[kind]
    colours = _BRICKS if brick else _STONES if kind == BLOCK or rng.random() < 0.25 else _PLASTERS
    colour = _one_of(colours, rng) + rng.normal(0, 2, 3)
    wall = np.empty((ROWS, COLUMNS, 3), np.float32)
    wall[:] = colour
    if brick:
        bricks = rng.normal(1, 0.07, (ROWS // 2, COLUMNS // 4, 1)).astype(np.float32)
        wall *= bricks.repeat(2, axis=0).repeat(4, axis=1)
    bays = int(rng.integers(*((6, 9), (9, 12), (10, 15))[kind]))
    light = np.array([218.0, 215, 208])
    ribbon = kind == BLOCK and rng.random() < 0.3
    style = _Style(
        trim=colour * 0.45 + light * 0.55,
        frame=light if rng.random() < (0.8, 0.7, 0.3)[kind] else np.array([72.0, 68, 64]),
        half_width=COLUMNS // bays // 2 - 1 if ribbon else int(rng.integers(10, 14)),
        sill=int(rng.integers(*((19, 23), (15, 19), (15, 20))[kind])),
        head=int(rng.integers(*((46, 50), (49, 54), (51, 56))[kind])),
        panes=int(rng.integers(1, 3)) if kind == BLOCK else 2,
        ornate=not ribbon and rng.random() < (0.3, 0.8, 0.5)[kind],
    )
    middles = ((np.arange(bays) + 0.5) * COLUMNS / bays).astype(int).tolist()
    if kind != HOUSE:
        _articulate(wall, style, middles, kind, rng)
    blind = rng.random(bays) < 0.2 * (kind == HOUSE)
    balconied = rng.random(bays) < 0.4 * (kind == TERRACE and rng.random() < 0.35)
    for floor in range(STOREY_ROWS, ROWS, STOREY_ROWS):
        for middle, has_balcony in zip(np.array(middles)[~blind], balconied[~blind], strict=True):
            _window(wall, style, floor, middle, rng)
            if has_balcony:
                _balcony(wall, style, floor, middle)
    _ground_floor(wall, style, middles, kind, rng)
    # A street is darker at the bottom, where less sky reaches it.
    shade = np.interp(np.arange(ROWS), [0, 8, 70, 128], [0.62, 0.8, 0.95, 1]).astype(np.float32)
    return wall * (shade[:, None] * (1 + 0.045 * grime))[..., None]


def _one_of(colours: list[_Colour], rng: np.random.Generator) -> np.ndarray:
    return np.array(colours[rng.integers(len(colours))], float)


def _ledge(wall: np.ndarray, row: int, rows: int, across: slice, colour: np.ndarray) -> None:
    """Something that juts out, and its shadow."""
    wall[row : row + rows, across] = colour
    wall[max(row - 2, 0) : row, across] *= 0.66
    wall[max(row - 5, 0) : row, across] *= 0.88


def _articulate(
    wall: np.ndarray, style: _Style, middles: list[int], kind: int, rng: np.random.Generator
) -> None:
    if style.ornate:
        wall[:STOREY_ROWS] *= 0.9
        wall[4:STOREY_ROWS:9] *= 0.78  # rusticated joints
    if kind == BLOCK and style.ornate:
        for edge in np.array(middles) - middles[0]:
            wall[STOREY_ROWS:, edge : edge + 4] *= 1.1
            wall[STOREY_ROWS:, edge + 4 : edge + 6] *= 0.76
    banded = rng.random() < 0.65
    for floor in range(STOREY_ROWS, ROWS + 1 if banded else STOREY_ROWS + 1, STOREY_ROWS):
        _ledge(wall, floor - 3, 3, slice(None), style.trim)
    if kind == TERRACE:
        wall[:, :2] *= 0.5  # a drainpipe


def _glaze(glass: np.ndarray, rng: np.random.Generator, skyward: float) -> None:
    rows, columns = glass.shape[:2]
    shine = np.linspace(0.5, 1, rows)[:, None, None] * rng.random() ** 2 * skyward
    glass[:] = _GLASS + shine * (_REFLECTED_SKY - _GLASS)
    chance = rng.random()
    if chance < 0.3:
        drawn = (
            np.s_[int(rows * rng.uniform(0, 0.7)) :] if chance < 0.18 else np.s_[:, : columns // 3]
        )
        glass[drawn] += (_CURTAIN - glass[drawn]) * rng.uniform(0.3, 0.7)


def _window(
    wall: np.ndarray, style: _Style, floor: int, middle: int, rng: np.random.Generator
) -> None:
    low, high = floor + style.sill, floor + style.head
    left, right = middle - style.half_width, middle + style.half_width
    around = slice(max(left - 3, 0), right + 3)
    if style.ornate:
        wall[low : high + 3, around] = style.trim
        wall[high + 3 : high + 5, around] *= 0.62
        wall[high + 5 : high + 7, around] = style.trim
    _ledge(wall, low - 2, 2, around, style.trim)
    opening = wall[low:high, left:right]
    opening[:] = style.frame * 0.85
    _glaze(opening[1:-1, 1:-1], rng, 0.9)
    if style.panes > 1:
        opening[:, style.half_width - 1 : style.half_width + 1] = style.frame * 0.8
        opening[len(opening) * 7 // 10] = style.frame * 0.8
    # The reveal's shadow sets the window back into the wall.
    opening[-3:] *= 0.45
    opening[:, :2] *= 0.6


def _balcony(wall: np.ndarray, style: _Style, floor: int, middle: int) -> None:
    across = slice(middle - style.half_width - 7, middle + style.half_width + 7)
    _ledge(wall, floor + 5, 3, across, style.trim)
    wall[floor + 8 : floor + 26, across][:, ::3] = wall[floor + 25 : floor + 27, across] = 52


def _ground_floor(
    wall: np.ndarray, style: _Style, middles: list[int], kind: int, rng: np.random.Generator
) -> None:
    wall[:11] = wall[:11] * 0.55 + 48  # the plinth
    shops = rng.random() < (0, 0.5, 0.7)[kind]
    half_bay, paint = middles[0], _one_of(_PAINTS, rng)
    for bay, middle in enumerate(middles):
        if shops and bay % 5 != 4:
            paint = _one_of(_PAINTS, rng) if bay % 5 == 0 else paint
            front = wall[:, middle - half_bay + 4 : middle + half_bay - 4]
            front[3:46] = paint * 0.7
            _glaze(front[7:43, 2:-2], rng, 0.3)
            goods = cv2.resize(rng.random((4, 5), np.float32) ** 3, (front.shape[1] - 4, 22))
            front[7:29, 2:-2] += goods[..., None] * rng.uniform(40, 90, 3).clip(55, 75)
            _ledge(wall, 46, 9, slice(middle - half_bay, middle + half_bay + 1), paint)
            if bay % 5 == 1:  # lettering
                front[48:53] += (rng.random((1, front.shape[1], 1)) < 0.55) * (200 - paint) * 0.7
        elif bay % 5 == 4 or (kind == HOUSE and bay == 1):
            wall[:51, middle - 14 : middle + 14] = style.trim * 0.85
            wall[:48, middle - 11 : middle + 11] = _one_of(_PAINTS[:5], rng)
            wall[:48, middle] *= 0.6
            _glaze(wall[39:48, middle - 10 : middle + 10], rng, 0.2)
        else:
            _window(wall, style, 0, middle, rng)
