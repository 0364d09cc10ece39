"""How each building looks from the street: its facade, its eaves, its roof and its light."""

from dataclasses import dataclass

import cv2
import numpy as np

from rayflow.classes import BUILDING
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.surface.compose import Surface
from rayflow.synthesis.atlas import NEUTRAL, STYLES
from rayflow.synthesis.facades import STOREY_ROWS, TEXELS_PER_METRE

STOREY_M = STOREY_ROWS / TEXELS_PER_METRE
_KIND_HEIGHTS_M = (8.5, 21.0)  # where houses end and terraces end
_HIGHEST_PITCHED_M = 13.0
_ROOF_RISE_M, _ROOF_SLOPE = 2.8, 0.75
_PARAPET_M, _LOWEST_WALL_M = 0.35, 2.8
_DAYLIGHT = np.array([0.76, 0.735, 0.73])
_SUN = np.array([-0.6, 0.8], np.float32)  # in the south-west


@dataclass(frozen=True)
class Buildings:
    """Maps (H, W, ...). All but the heights reach two pixels past each wall, where rays may end."""

    height_m: np.ndarray
    eaves_m: np.ndarray
    walls: np.ndarray  # twice the facade's sheet, plus 1 where the wall runs north to south
    tint: np.ndarray

    @classmethod
    def of(cls, surface: Surface, seed: int) -> "Buildings":
        built = surface.classes == BUILDING
        flat_m = surface.height_m * built
        near = np.flatnonzero(cv2.dilate(built.view(np.uint8), np.ones((5, 5))))

        def beside(values: np.ndarray) -> np.ndarray:
            """At `near`: a building's own values, lent to its open neighbours."""
            lent = cv2.dilate(values * built, np.ones((5, 5))).take(near)
            return np.where(built.take(near), values.take(near), lent)

        codes, measured = beside(surface.codes), beside(surface.measured.view(np.uint8)).view(bool)
        # A measured wall's edge pixels lie anywhere between its foot and its top.
        highest_m = cv2.dilate(flat_m, np.ones((13, 13))).take(near)
        top_m = np.where(measured, cv2.dilate(flat_m, np.ones((3, 3))).take(near), beside(flat_m))
        # A guessed height is a roof's mean, and most low buildings have a pitched one.
        pitched = ~beside(surface.supplied.view(np.uint8)).view(bool) & (top_m < _HIGHEST_PITCHED_M)
        eaves_m = np.maximum(top_m - np.where(pitched, _ROOF_RISE_M / 2, _PARAPET_M), 2.4)
        inside_m = cv2.distanceTransform(built.view(np.uint8), cv2.DIST_L2, 3).take(near)
        rise_m = np.clip((inside_m - 1) * METRES_PER_PIXEL * _ROOF_SLOPE, 0, _ROOF_RISE_M)
        height_m = np.where(pitched, eaves_m + 0.2 + rise_m, top_m) * built.take(near)
        # Measured roofs are uneven, and storeys that stretched to fit them would wave.
        eaves_m = np.where(measured, np.ceil(highest_m / STOREY_M - 0.2) * STOREY_M, eaves_m)
        if measured.any():  # a gentle slope is a roof or a terrace, and has no windows
            drop_m = cv2.morphologyEx(surface.height_m, cv2.MORPH_GRADIENT, np.ones((7, 7)))
            eaves_m[measured & (drop_m.take(near) < _LOWEST_WALL_M)] = 0.1

        rng = np.random.default_rng([seed, 1])
        kind = np.digitize(highest_m, _KIND_HEIGHTS_M)
        sheet = kind * STYLES + rng.integers(STYLES, size=256)[codes]
        sunward, north_south = _wall_directions(flat_m, near)
        casts = rng.normal(1, 0.05, (256, 1)) + rng.normal(0, 0.012, (256, 3))
        tint = NEUTRAL * _DAYLIGHT * casts[codes] * (1 + 0.18 * sunward)[:, None]

        def as_map(values: np.ndarray, kind: type) -> np.ndarray:
            whole = np.zeros((built.size, *values.shape[1:]), kind)
            whole[near] = values
            return whole.reshape(*built.shape, *values.shape[1:])

        return cls(
            as_map(height_m, np.float32),
            as_map(eaves_m, np.float32),
            as_map(sheet * 2 + north_south, np.int32),
            as_map(tint, np.uint8),
        )


def _wall_directions(height_m: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How squarely the nearest wall faces the sun, and whether it runs north to south."""
    smooth = cv2.GaussianBlur(height_m, (11, 11), 2.5)
    along_x, along_y = (
        cv2.Sobel(smooth, cv2.CV_32F, *order, scale=-1) for order in ((1, 0), (0, 1))
    )
    # The bias keeps the commonest ambiguous case, a wall at exactly 45°, on one side.
    leaning = cv2.blur(along_x * along_x - 1.25 * along_y * along_y, (9, 9)).take(at)
    normals = np.column_stack([along_x.take(at), along_y.take(at)])
    return normals @ _SUN / (np.hypot(*normals.T) + 1e-3), leaning > 1e-3
