"""A surface made ready to be seen from the street."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from rayflow.classes import BUILDING, GROUND, NO_DATA, ROAD, SIDEWALK, TREE
from rayflow.geometry.camera import METRES_PER_PIXEL, Cameras
from rayflow.geometry.march import RANGE_M
from rayflow.geometry.terrain import SOLID_M, Terrain, spread
from rayflow.geometry.window import Window, window_of
from rayflow.models.satellite import NO_DATA_GREY
from rayflow.surface.compose import Surface, greenness

# Pixels of surface that a camera needs around it: its range, and the blurs below.
REACH = round(RANGE_M / METRES_PER_PIXEL) + 48
ALIGNMENT = 4
_AERIAL_PATCH = 256
_CLEARANCE_M = 2.0
_FARTHEST_WAY_OUT = 80
_SUN = np.array([-0.6, 0.8], np.float32)  # in the south-west
_PLASTERS = np.array(
    [
        (205, 196, 176), (196, 178, 140), (182, 176, 168), (212, 208, 200),
        (190, 160, 128), (168, 128, 106), (200, 188, 150), (160, 158, 154),
        (186, 168, 150), (148, 108, 90), (176, 180, 164), (204, 178, 152),
    ],
    np.float32,
)  # fmt: skip


@dataclass(frozen=True)
class Scene:
    surface: Surface
    terrain: Terrain  # its colours are those of walls and crowns
    floor: Tensor  # (3, H, W): the ground's colour, also under whatever hides it from above
    walls: Tensor  # (H, W): twice the building's code, plus 1 where its wall runs north to south

    @classmethod
    def of(cls, surface: Surface, seed: int, device: torch.device) -> "Scene":
        """`surface.window` must be aligned to `ALIGNMENT`."""
        solid = surface.height_m > SOLID_M
        codes = spread(torch.from_numpy(surface.codes), torch.from_numpy(solid)).numpy()
        built = cv2.dilate((surface.classes == BUILDING).view(np.uint8), np.ones((3, 3))).view(bool)
        normal_x, normal_y, north_south = _wall_directions(surface)
        tint = _foliage_colours(surface)
        light = 0.84 + 0.16 * (normal_x[built] * _SUN[0] + normal_y[built] * _SUN[1])
        rng = np.random.default_rng([seed, 1])
        plasters = _PLASTERS[rng.integers(len(_PLASTERS), size=256)] + rng.normal(0, 2.5, (256, 3))
        tint[built] = plasters[codes[built]] * light[:, None]
        height_m, classes, colour, floor, walls = (
            torch.from_numpy(layer).to(device)
            for layer in (
                surface.height_m,
                surface.classes,
                tint,
                _floor_colours(surface),
                codes.astype(np.int32) * 2 + north_south,
            )
        )
        return cls(
            surface, Terrain.of(height_m, classes, colour), floor.permute(2, 0, 1) / 255, walls
        )

    def cameras(
        self, places: np.ndarray, heading_rad: np.ndarray, camera_height_m: float
    ) -> Cameras:
        """Cameras at `places` (B, 2), which are (row, column) on the city's grid."""
        surface = self.surface
        at = surface.index_of(*places.T)
        # A raised place that was measured and is not a tree is a bridge or a roof: stand on it.
        standing = surface.measured[at] & (surface.classes[at] != TREE)
        z_m = camera_height_m + surface.height_m[at] * standing
        on_top = z_m > camera_height_m + SOLID_M
        clearance_m = [
            0 if top else self._clearance_m(*pixel) for *pixel, top in zip(*at, on_top, strict=True)
        ]
        y_m, x_m = ((places - surface.window[:2]) * METRES_PER_PIXEL).T
        fields = np.stack([x_m, y_m, z_m, heading_rad, clearance_m])
        return Cameras(*torch.from_numpy(fields).to(self.floor))

    def _around(self, row: int, column: int, pixels: int) -> tuple[slice, slice]:
        return np.s_[row - pixels : row + pixels + 1, column - pixels : column + pixels + 1]

    def _clearance_m(self, row: int, column: int) -> float:
        """Trees and guesses give way around a camera, and so does whatever it stands inside."""
        surface = self.surface
        if surface.height_m[row, column] > SOLID_M:
            solid = surface.height_m[self._around(row, column, _FARTHEST_WAY_OUT)] > SOLID_M
            way_out = cv2.distanceTransform(solid.view(np.uint8), cv2.DIST_L2, 5)
            pixels = min(way_out[_FARTHEST_WAY_OUT, _FARTHEST_WAY_OUT], _FARTHEST_WAY_OUT)
            return _CLEARANCE_M + float(pixels) * METRES_PER_PIXEL
        near = self._around(row, column, round(_CLEARANCE_M / METRES_PER_PIXEL))
        return (
            0.0
            if (surface.supplied[near] & (surface.classes[near] == BUILDING)).any()
            else _CLEARANCE_M
        )

    def aerial_patches(self, places: np.ndarray, side: int) -> Tensor:
        """The 128 m of imagery around each camera, scaled to (B, 3, side, side)."""
        patches = []
        for row, column in zip(*self.surface.index_of(*places.T), strict=True):
            half = _AERIAL_PATCH // 2
            around = np.s_[row - half : row + half, column - half : column + half]
            patch = self.surface.rgb[around].copy()
            patch[self.surface.classes[around] == NO_DATA] = NO_DATA_GREY
            patches.append(cv2.resize(patch, (side, side), interpolation=cv2.INTER_AREA))
        return torch.from_numpy(np.stack(patches)).to(self.floor).permute(0, 3, 1, 2) / 255


def window_around(places: np.ndarray) -> Window:
    """The surface that cameras at `places` (N, 2) need."""
    return window_of(places).grown(REACH).aligned(ALIGNMENT)


def _local_mean(
    rgb: np.ndarray, region: np.ndarray, prior: tuple[int, int, int], sigma: float
) -> np.ndarray:
    """The mean colour of `region` around each pixel, or `prior` where there is none of it."""
    mask = region.view(np.uint8)
    weighted = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
    weighted = cv2.bitwise_and(weighted, weighted, mask=mask)
    small = cv2.resize(
        weighted, None, fx=1 / ALIGNMENT, fy=1 / ALIGNMENT, interpolation=cv2.INTER_AREA
    )
    sums = cv2.GaussianBlur(small.astype(np.float32), (0, 0), sigma)
    mean = (sums[..., :3] + np.array(prior, np.float32) * 0.02) / (sums[..., 3:] / 255 + 0.02)
    return cv2.resize(cv2.convertScaleAbs(mean), rgb.shape[1::-1])


def _foliage_colours(surface: Surface) -> np.ndarray:
    """From the side a crown shows less shadow than from above, and leaves in any season."""
    above = _local_mean(surface.rgb, surface.classes == TREE, (66, 84, 52), 1.0)
    return cv2.transform(above, np.hstack([np.diag([0.55, 0.55, 0.4]), [[38], [48], [22]]]))


def _floor_colours(surface: Surface) -> np.ndarray:
    classes = surface.classes
    paved = (classes == ROAD) | (classes == SIDEWALK)
    hidden = cv2.dilate(((classes != GROUND) & ~paved).view(np.uint8), np.ones((3, 3))).view(bool)
    overhung = (classes == ROAD) & (greenness(surface.rgb) > 14)
    floor = _local_mean(surface.rgb, ~hidden & ~overhung, (104, 108, 92), 1.5)
    cv2.copyTo(surface.rgb, (~hidden).view(np.uint8), floor)
    asphalt = _local_mean(surface.rgb, paved & ~hidden & ~overhung, (112, 112, 112), 2.0)
    cv2.copyTo(asphalt, overhung.view(np.uint8), floor)
    # From the street, asphalt looks darker than from the air, and shadows lighter.
    floor = cv2.convertScaleAbs(floor, alpha=0.66, beta=38)
    cv2.copyTo(
        cv2.convertScaleAbs(floor, alpha=0.72, beta=14), (classes == ROAD).view(np.uint8), floor
    )
    return floor


def _wall_directions(surface: Surface) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nearest wall's outward normal in x and y, and whether it runs north to south."""
    smooth = cv2.GaussianBlur(surface.height_m, (9, 9), 2.0)
    along_x, along_y = (
        cv2.Sobel(smooth, cv2.CV_32F, *order, scale=-1) for order in ((1, 0), (0, 1))
    )
    length = cv2.magnitude(along_x, along_y) + 1e-3
    # The bias keeps the commonest ambiguous case, a wall at exactly 45°, on one side.
    north_south = cv2.blur(along_x * along_x - 1.25 * along_y * along_y, (7, 7)) > 1e-3
    return along_x / length, along_y / length, north_south
