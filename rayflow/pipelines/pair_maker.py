"""The worker that labels, aligns and filters examples."""

import math
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import torch

from rayflow.classes import ANY_AERIAL, BUILDING, NO_DATA, ROAD, SKY
from rayflow.datasets import public
from rayflow.datasets.layouts import Item
from rayflow.datasets.public import AROUND_CAMERA
from rayflow.geometry.lens import SPHERE
from rayflow.geometry.scale import CAMERA_HEIGHT_M, PANORAMA_ROWS
from rayflow.geometry.window import Window
from rayflow.io import pairs
from rayflow.io.city import City
from rayflow.io.output import Claimed, part
from rayflow.io.photos import Photo, RefusedPhoto, read_photo
from rayflow.io.queries import Query
from rayflow.localization.answer import Circle, distance_m
from rayflow.localization.calibration import Calibration
from rayflow.localization.locate import best_near
from rayflow.localization.relief import Relief
from rayflow.localization.search import Search
from rayflow.localization.segment import view_of
from rayflow.localization.signatures import signatures_of
from rayflow.localization.view import View
from rayflow.metrics.synthesis import sky_overlap
from rayflow.models.model import Model
from rayflow.models.resnet import folded
from rayflow.pipelines.tasks import Batch
from rayflow.settings import PairsSettings
from rayflow.surface.compose import Surface, compose
from rayflow.surface.guess import guess_layers
from rayflow.surface.layers import (
    NO_DATA_GREY,
    NO_HEIGHT,
    SURFACE_LAYERS,
    Layers,
    in_decimetres,
    reader_of,
)
from rayflow.synthesis.scene import Scene
from rayflow.training.scenes import ORIGIN

_Row = dict[str, Any]
_CPU = torch.device("cpu")


class PairMaker:
    """A row is kept for each panorama, with the reason if it is dropped."""

    def __init__(
        self, city: City | None, model: Model, settings: PairsSettings, out: Claimed, device: str
    ) -> None:
        out.check()
        self.city, self.settings, self.folder = city, settings, out / "pairs"
        self.satellite, self.segmenter = folded(model.satellite()), folded(model.segmenter())
        self.table = Calibration.shipped().table

    def __call__(self, batch: Batch) -> dict[str, float]:
        rows = []
        for item in batch.items:
            lat, lon = item.position or (None, None)
            row = {"id": item.id, "status": "ok", "split": item.split, "lat": lat, "lon": lon}
            try:
                if (self._unpaired_tile if item.tile else self._panorama)(item, row):
                    rows.append(row)
            except RefusedPhoto as refusal:
                rows.append(row | {"status": refusal.status, "note": str(refusal)})
        part(self.folder, batch.name).write_table(
            pa.Table.from_pylist(rows, pairs.SCHEMA), "none", 1
        )
        return {}

    def _unpaired_tile(self, item: Item, row: _Row) -> bool:
        assert self.city and item.tile
        window = Window.of_tile(item.tile, pairs.TILE)
        layers = self.city.read(window)
        if not (_supplied(layers) & layers["valid"]).any():
            return False
        lon, lat = self.city.grid.coordinates(np.mean([window[:2], window[2:]], 0, keepdims=True))
        row |= {"lat": lat[0], "lon": lon[0]}
        row |= pairs.picture_columns(_aerial(layers, self._surface(layers)), aerial_labels=True)
        return True

    def _panorama(self, item: Item, row: _Row) -> bool:
        photo = read_photo(Query(item.id, item.street).read()[0], item.fov_deg)
        if not photo.lens.wraps:
            raise RefusedPhoto("not_a_panorama", "It does not show all 360°.")
        view = view_of(self.segmenter, photo.rgb, photo.lens, CAMERA_HEIGHT_M, poles=True)
        layers = self._street(item, photo, view)
        labelled = False
        if self.city:
            aerial, labelled = self._in_city(item, view, layers["street_classes"], row)
            layers |= aerial
        elif item.aerial_width_m:
            given, allowed = public.aerial_layers(item)
            layers |= _aerial(given, self._surface(given), allowed)
            row |= {"heading": item.heading_deg} | public.listed_landmarks(item, photo.size)
            labelled = bool(item.aerial_labels or item.elevation)
        row |= pairs.picture_columns(layers, labelled)
        return True

    def _street(self, item: Item, photo: Photo, view: View) -> Layers:
        """The photo as a level, full panorama. What it does not show has no class."""
        rows = PANORAMA_ROWS * (2 if photo.size[0] > 1.5 * 2 * PANORAMA_ROWS else 1)
        size = 2 * rows, round(2 * rows / photo.lens.aspect)
        rgb = cv2.resize(photo.rgb, size, interpolation=cv2.INTER_AREA)
        shape = PANORAMA_ROWS, 2 * PANORAMA_ROWS
        classes = SPHERE.view_of(view.classes, view.lens, shape, interpolation=cv2.INTER_NEAREST)
        if item.street_labels:
            labels = public.london_classes(item.street_labels)
            classes = cv2.resize(labels, shape[::-1], interpolation=cv2.INTER_NEAREST)
        elevation_deg = 90 - (np.arange(PANORAMA_ROWS) + 0.5) * 180 / PANORAMA_ROWS
        shown = np.abs(elevation_deg - math.degrees(view.lens.pitch_rad)) <= 180 / photo.lens.aspect
        classes[~shown | (elevation_deg < -(self.settings.below_horizon or 0))] = NO_DATA
        rgb = SPHERE.view_of(rgb, view.lens, (rows, 2 * rows))
        rgb[~shown.repeat(rows // PANORAMA_ROWS)] = NO_DATA_GREY
        return {"street": rgb, "street_classes": classes}

    def _surface(self, layers: Layers) -> Surface:
        imagery = reader_of(layers, AROUND_CAMERA, ("rgb", "valid"))
        guesses = guess_layers(self.satellite, imagery, AROUND_CAMERA, margin=0)
        read = reader_of(layers | guesses, AROUND_CAMERA, SURFACE_LAYERS)
        return compose(read, AROUND_CAMERA, bool(self.city and self.city.coarse_dsm))

    def _in_city(
        self, item: Item, view: View, classes: np.ndarray, row: _Row
    ) -> tuple[Layers, bool]:
        """The aerial layers at the best pose, which goes into `row`; and if they have labels."""
        assert self.city
        if item.position is None:
            raise RefusedPhoto("no_position", "It has no GPS tags.")
        grid, settings = self.city.grid, self.settings
        place = np.nan_to_num(
            grid.places(*np.transpose([item.position[::-1]])), posinf=1e9, neginf=1e9
        )
        layers = self._read(place)
        if not layers["valid"][pairs.TILE // 2, pairs.TILE // 2]:
            raise RefusedPhoto("outside_imagery", "It lies off the imagery.")
        surface = self._surface(layers)
        # One footprint's height does not make a skyline.
        standing = surface.classes == BUILDING
        has_heights = (
            _known_heights(layers)[standing if standing.any() else layers["valid"]].mean() > 0.7
        )
        if item.heading_deg is None and not has_heights:
            row["note"] = "With no heading, and no heights to find one by, it trains unpaired."
            return {}, False
        heading_rad = None
        if item.heading_deg is not None:
            heading_rad = math.radians(item.heading_deg) + grid.north_rad(place)[0]
        # From imagery alone, the localizer is no better than a GPS.
        poses = self._poses(view, surface, heading_rad, settings.gps_error * has_heights)
        (offset, heading_rad), overlap, overlaps = poses[0], None, [0.0]
        if has_heights:
            scene = Scene.of(surface, 0, _CPU)
            overlaps = [_sky_overlap(scene, *pose, classes) for pose in poses]
            (offset, heading_rad), overlap = poses[int(np.argmax(overlaps))], max(overlaps)
        (lon,), (lat,) = grid.coordinates(place + offset)
        row |= {"lat": lat, "lon": lon, "heading": math.degrees(heading_rad) % 360}
        row |= {"moved_m": float(distance_m(offset, ORIGIN[0])), "sky_overlap": overlap}
        row["pose_estimated"] = item.heading_deg is None or bool(np.argmax(overlaps))
        if overlap is not None and overlap < settings.sky_overlap:
            raise RefusedPhoto("misaligned", f"Its sky and the heights' overlap by {overlap:.0%}.")
        if offset.any():
            layers = self._read(place + offset)
            surface = self._surface(layers)
        return _aerial(layers, surface), bool(_supplied(layers).any())

    def _poses(
        self, view: View, surface: Surface, heading_rad: float | None, radius_m: float
    ) -> list[tuple[np.ndarray, float]]:
        """The pose as it was given, and then the localizer's within `radius_m` of it."""
        poses = [] if heading_rad is None else [(ORIGIN[0], heading_rad)]
        if radius_m or not poses:
            relief, circle = Relief.of(surface), Circle(ORIGIN[0], max(radius_m, 0.5))
            index = signatures_of(relief, circle.at_least(16).window.aligned(8))
            search = Search.of(view, self.table, lambda _: relief)
            if found := best_near(search, index, circle, heading_rad):
                poses.append((found.place, found.heading_rad))
        if not poses:
            raise RefusedPhoto("no_heading", "It has no heading, and lies inside a building.")
        return poses

    def _read(self, place: np.ndarray) -> Layers:
        assert self.city
        row, column = np.round(place[0]).astype(int).tolist()
        return self.city.read(Window(row, column, row, column).grown(pairs.TILE // 2))


@torch.inference_mode()
def _sky_overlap(scene: Scene, place: np.ndarray, heading_rad: float, classes: np.ndarray) -> float:
    cameras = scene.cameras(place[None], np.array([heading_rad]), CAMERA_HEIGHT_M)
    rendered = scene.look(cameras, len(classes))[0].classes[0].numpy()
    return sky_overlap(rendered == SKY, classes)


def _known_heights(layers: Layers) -> np.ndarray:
    return np.asarray((layers["dsm_dm"] != NO_HEIGHT) | (layers["roof_dm"] > 0))


def _supplied(layers: Layers) -> np.ndarray:
    """Where the user's data has a say. Roads say nothing of their extent, so they cover a tile."""
    covered = (layers["marks"] > 0) | (layers["dsm_dm"] != NO_HEIGHT)
    return np.asarray(covered | (layers["marks"] == ROAD).any())


def _aerial(layers: Layers, surface: Surface, allowed: np.ndarray | None = None) -> Layers:
    """Where a label leaves several classes open, the model's own answer is kept among them.

    Otherwise, adapting to a town's footprints would let the network forget its roads and trees.
    A tile with no labels is all the model's, for the same reason.
    """
    valid, supplied = layers["valid"], _supplied(layers)
    if allowed is None:
        allowed = np.where(supplied | ~supplied.any(), ANY_AERIAL, 0)
    allowed, composed = allowed.astype(int), 1 << np.where(valid, surface.classes, 0)
    cases = [~valid, allowed == 0, allowed & composed > 0]
    allowed = np.select(cases, [0, ANY_AERIAL, composed], allowed)
    rgb = np.where(valid[..., None], layers["rgb"], np.uint8(NO_DATA_GREY))
    result = {"rgb": rgb, "allowed": allowed.astype(np.uint8)}
    if (known := _known_heights(layers)).any():
        result["height_dm"] = in_decimetres(np.where(known, surface.height_m, np.nan))
    return result
