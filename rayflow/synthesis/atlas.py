"""One seed's textures, in a single table, so that one look-up colours a whole panorama.

The table is a stack of sheets. A sheet holds its texture at every halving of the width and of the
height, so a wall seen at a slant is blurred along its length only: texel `u` of a texture that is
`n` wide is at column `(u + n) >> level`, and likewise for rows.
"""

from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor

from rayflow.geometry.terrain import packed
from rayflow.synthesis import facades
from rayflow.synthesis.facades import COLUMNS, ROWS
from rayflow.synthesis.noise import noise
from rayflow.synthesis.sky import sky

NEUTRAL = 128  # a texel or a tint of this grey leaves the other as it is
STYLES = 12  # facades of each kind
ASPHALT, PAVING, GRASS, ROOFING = range(3 * STYLES, 3 * STYLES + 4)
FLOOR_TEXELS_PER_METRE = 32
_SHEET = 4 * ROWS * COLUMNS
LEAVES_START = (ROOFING + 1) * _SHEET  # 256 shades, from deep shadow to full light
SKY_START = LEAVES_START + 256
_COARSEST = 6
_USUAL_CLOUDINESS = 0.85  # nothing casts a shadow, which suits a soft light


@lru_cache(4)
def atlas(seed: int, rows: int, device: torch.device) -> Tensor:
    """Packed colours. The sky is for panoramas of `rows` rows."""
    rng = np.random.default_rng([seed, 0])
    fine, coarse = (noise(rng, (ROWS, COLUMNS), *band) for band in ((2, 12, 0.6), (8, 200, 1.2)))
    streaks = cv2.resize(noise(rng, (ROWS // 8, COLUMNS), 3, 30, 0.8), (COLUMNS, ROWS))
    grime = 0.5 * fine + 0.8 * coarse + 0.6 * streaks
    textures = [
        facades.facade(kind, rng, np.roll(grime, 41 * style, axis=1))
        for kind in (facades.HOUSE, facades.TERRACE, facades.BLOCK)
        for style in range(STYLES)
    ]
    repairs = np.tanh(8 * (noise(rng, (ROWS, COLUMNS), 60, 300, 1.5) - 1.1)) / 2
    courses = np.cos(np.arange(ROWS, dtype=np.float32) * np.pi / 2)[:, None]
    for pattern, hue in (
        (0.022 * fine + 0.034 * coarse + 0.05 * repairs, (1, 1, 1)),
        (0.03 * fine + 0.04 * coarse, (1, 1, 1)),
        (0.08 * fine + 0.07 * coarse, (1.2, 1, 0.9)),
        (0.05 * grime + 0.08 * courses, (1, 1, 1)),
    ):
        textures.append(NEUTRAL * (1 + pattern[..., None] * np.array(hue, np.float32)))
    shades = [(34, 42, 44), (84, 92, 90), (140, 138, 124), (226, 210, 168)]
    leaves = cv2.resize(np.array([shades], np.uint8), (340, 1))[0, 42:298]
    weather = np.random.default_rng([seed, 3])
    cloudiness = weather.uniform(0.15, 1) if seed else _USUAL_CLOUDINESS
    pieces = [*map(_sheet, textures), leaves, cv2.convertScaleAbs(sky(weather, rows, cloudiness))]
    return torch.cat([packed(torch.from_numpy(piece)).flatten() for piece in pieces]).to(device)


def _sheet(texture: np.ndarray) -> np.ndarray:
    sheet = np.zeros((2 * ROWS, 2 * COLUMNS, 3), np.uint8)
    sheet[ROWS:, COLUMNS:] = cv2.convertScaleAbs(texture)
    for level in range(1, _COARSEST + 1):
        n = COLUMNS >> level
        finer = sheet[ROWS:, 2 * n : 4 * n]
        sheet[ROWS:, n : 2 * n] = cv2.resize(finer, (n, ROWS), interpolation=cv2.INTER_AREA)
    for level in range(1, _COARSEST + 1):
        n = ROWS >> level
        sheet[n : 2 * n] = cv2.resize(sheet[2 * n : 4 * n], (2 * COLUMNS, n))
    return sheet


def level_of(texels_per_pixel: Tensor) -> Tensor:
    """The halving at which a texel is about a pixel wide: a float's exponent is its logarithm."""
    return (texels_per_pixel.view(torch.int32) >> 23).sub_(127).clamp_(0, _COARSEST)


def texel_index(sheet: Tensor, u: Tensor, v: Tensor, level_u: Tensor, level_v: Tensor) -> Tensor:
    """Where in the table the texels are. All are int32; `u` and `v` are overwritten."""
    column = u.bitwise_and_(COLUMNS - 1).add_(COLUMNS).bitwise_right_shift_(level_u)
    row = v.bitwise_and_(ROWS - 1).add_(ROWS).bitwise_right_shift_(level_v)
    return column.add_(row, alpha=2 * COLUMNS).add_(sheet, alpha=_SHEET)
