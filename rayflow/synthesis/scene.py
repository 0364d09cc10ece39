"""A surface made ready to be seen from the street."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from rayflow.classes import BUILDING, NO_DATA, TREE
from rayflow.geometry.camera import Cameras
from rayflow.geometry.march import Projection, cast, project
from rayflow.geometry.scale import METRES_PER_PIXEL, RANGE_M
from rayflow.geometry.terrain import SOLID_M, Terrain, packed
from rayflow.geometry.window import Window, window_of
from rayflow.surface.compose import Surface
from rayflow.surface.layers import NO_DATA_GREY
from rayflow.synthesis.buildings import Buildings
from rayflow.synthesis.crowns import TRUNK_M, trunks, with_crowns
from rayflow.synthesis.floor import ALIGNMENT, floor_maps, local_mean, towards
from rayflow.synthesis.tidy import tidied

# Pixels of surface that a camera needs around it: its range, and the blurs that dress it.
REACH = round(RANGE_M / METRES_PER_PIXEL) + 48
AERIAL_PATCH = 256
_CLEARANCE_M = 2.0
_FARTHEST_WAY_OUT = 80
_PERIOD_M = 768  # every texture repeats within this, which keeps coordinates small
_LEAVES, _ROOF, _BARK = (78, 98, 52), (104, 98, 94), (58, 52, 44)
_TRUNK_COVER = 1.15  # on one pixel, this makes a post half a metre thick


@dataclass(frozen=True)
class Scene:
    surface: Surface
    terrain: Terrain  # buildings, decks and trunks
    crowns: Terrain | None
    floor: Tensor  # (5, H, W), as `floor_maps` gives them
    walls: Tensor
    eaves_m: Tensor
    tints: Tensor  # (2, H, W) packed: of walls, then of roofs and crowns

    @classmethod
    def of(cls, surface: Surface, seed: int, device: torch.device) -> "Scene":
        """`surface.window` must be aligned to `ALIGNMENT`."""

        def on_device(layer: np.ndarray) -> Tensor:
            return torch.from_numpy(layer).to(device)

        surface = tidied(surface)
        built, tree = surface.classes == BUILDING, surface.classes == TREE
        buildings = Buildings.of(surface, seed)
        crown_m = surface.height_m * tree
        classes, rgb = on_device(surface.classes), on_device(surface.rgb)
        standing_m = np.where(built, buildings.height_m, surface.height_m - crown_m)
        terrain = Terrain.of(on_device(standing_m), classes, rgb)
        crowns = Terrain.of(on_device(crown_m), classes, rgb) if tree.any() else None

        trunk = trunks(crown_m, surface.window) & (buildings.eaves_m == 0)
        bark = cv2.dilate(trunk.view(np.uint8), np.ones((3, 3))).view(bool)
        terrain.relief[0].masked_fill_(on_device(trunk), _TRUNK_COVER)
        terrain.relief[1].masked_fill_(on_device(bark), TRUNK_M)
        terrain.classes[1].masked_fill_(on_device(bark), TREE)
        terrain.classes[1].masked_fill_(on_device(buildings.eaves_m > 0), BUILDING)
        in_crown = torch.full_like(classes, TREE)[None]
        terrain = replace(terrain, classes=torch.cat([terrain.classes, in_crown]))

        # From the side a crown shows less shadow than from above, and leaves in any season.
        above = towards(local_mean(surface.rgb, tree, _LEAVES, 1.0), _LEAVES, 0.4, 0.45)
        roofs = towards(cv2.blur(surface.rgb, (5, 5)), _ROOF, 0.3, 0.7)
        cv2.copyTo(roofs, ((buildings.eaves_m > 0) & ~tree).view(np.uint8), above)
        buildings.tint[bark], buildings.eaves_m[bark] = _BARK, np.inf
        return cls(
            surface,
            terrain,
            crowns,
            on_device(floor_maps(surface)).permute(2, 0, 1).float(),
            on_device(buildings.walls),
            on_device(buildings.eaves_m),
            torch.stack([packed(on_device(tint)) for tint in (buildings.tint, above)]),
        )

    def steered_by(self, height_m: Tensor) -> "Scene":
        """The same scene, whose heights pass their gradients on to `height_m` (H, W)."""
        nothing = torch.stack([torch.zeros_like(height_m), height_m - height_m.detach()])

        def steered(terrain: Terrain) -> Terrain:
            return replace(terrain, relief=terrain.relief + nothing)

        crowns = self.crowns and steered(self.crowns)
        return replace(self, terrain=steered(self.terrain), crowns=crowns)

    @property
    def origin_m(self) -> tuple[float, float]:
        """Added to the map's x and y, it gives coordinates that any window agrees on."""
        top, left = (edge * METRES_PER_PIXEL % _PERIOD_M for edge in self.surface.window[:2])
        return left, top

    def look(self, cameras: Cameras, rows: int) -> tuple[Projection, Tensor | None]:
        """The geo-transformation and, if there are trees, the light on their leaves."""
        rays, light = cast(self.terrain, cameras, rows), None
        if self.crowns:
            rays, light = with_crowns(rays, self.crowns, cameras, self.origin_m)
        return project(self.terrain, cameras, rays), light

    def cameras(
        self, places: np.ndarray, heading_rad: np.ndarray, camera_height_m: float
    ) -> Cameras:
        """Cameras at `places` (B, 2), which are (row, column) on the city's grid."""
        pixels = zip(*self.surface.index_of(*places.T), strict=True)
        floor_m, clearance_m = np.transpose([self._footing(*pixel) for pixel in pixels])
        y_m, x_m = ((places - self.surface.window[:2]) * METRES_PER_PIXEL).T
        fields = np.stack([x_m, y_m, floor_m + camera_height_m, heading_rad, clearance_m])
        return Cameras(*torch.from_numpy(fields).to(self.floor))

    def _footing(self, row: int, column: int) -> tuple[float, float]:
        """The height that a camera stands on, and how far obstacles give way around it."""
        surface = self.surface

        def around(pixels: int) -> tuple[slice, slice]:
            return np.s_[row - pixels : row + pixels + 1, column - pixels : column + pixels + 1]

        own_m = float(surface.height_m[row, column])
        if own_m <= SOLID_M:
            near = around(round(_CLEARANCE_M / METRES_PER_PIXEL))
            known_wall = (surface.supplied[near] & (surface.classes[near] == BUILDING)).any()
            return 0, 0 if known_wall else _CLEARANCE_M
        # A raised place that was measured is a bridge or a roof, unless it is the foot of a wall.
        level = surface.height_m[around(2)].max() < own_m + 1.5
        if level and surface.measured[row, column] and surface.classes[row, column] != TREE:
            return own_m, 0
        solid = surface.height_m[around(_FARTHEST_WAY_OUT)] > SOLID_M
        way_out = cv2.distanceTransform(solid.view(np.uint8), cv2.DIST_L2, 5)
        pixels = min(way_out[_FARTHEST_WAY_OUT, _FARTHEST_WAY_OUT], _FARTHEST_WAY_OUT)
        return 0, _CLEARANCE_M + float(pixels) * METRES_PER_PIXEL

    def patches(self, layer: np.ndarray, places: np.ndarray) -> list[np.ndarray]:
        """The 128 m of one of the surface's layers around each camera."""
        half = AERIAL_PATCH // 2
        return [
            layer[row - half : row + half, column - half : column + half]
            for row, column in zip(*self.surface.index_of(*places.T), strict=True)
        ]

    def aerial_patches(self, places: np.ndarray, side: int) -> Tensor:
        """The imagery around each camera, scaled to (B, 3, side, side)."""
        rgb = self.surface.rgb.copy()
        rgb[self.surface.classes == NO_DATA] = NO_DATA_GREY
        patches = [
            cv2.resize(patch, (side, side), interpolation=cv2.INTER_AREA)
            for patch in self.patches(rgb, places)
        ]
        return torch.from_numpy(np.stack(patches)).to(self.floor).permute(0, 3, 1, 2) / 255


def window_around(places: np.ndarray) -> Window:
    """The surface that cameras at `places` (N, 2) need."""
    return window_of(places).grown(REACH).aligned(ALIGNMENT)
