"""The fused worker: satellite stage, geo-transformation and street stage on one device."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from rayflow.classes import BUILDING, NO_DATA
from rayflow.geometry.window import Window
from rayflow.io import panoramas
from rayflow.io.city import City
from rayflow.io.output import part
from rayflow.io.points import Points
from rayflow.io.store import Location
from rayflow.models.model import Model
from rayflow.pipelines.planning import CELL, Task, automatic_points
from rayflow.pipelines.surfaces import Claims, Surfaces
from rayflow.settings import GenerateSettings
from rayflow.surface.compose import Surface
from rayflow.surface.viewpoints import along_found_roads
from rayflow.synthesis import scene
from rayflow.synthesis.renderer import Renderer
from rayflow.timing import Stopwatch

BATCH_SIZES = {"cpu": 1, "cuda": 32}  # on a CPU, a larger batch only outgrows the cache
_GPU_ENCODERS = 8


@dataclass(frozen=True)
class Report:
    panoramas: int
    tiles: int
    seconds: dict[str, float]


class Generator:
    """Turns each task into one file of the panorama dataset."""

    def __init__(
        self,
        city: City,
        model: Model,
        settings: GenerateSettings,
        out: Location,
        claims: Claims,
        device: torch.device,
    ) -> None:
        self.grid, self.settings, self.out, self.device = city.grid, settings, out, device
        self.watch = Stopwatch()
        self.surfaces = Surfaces(
            city, model, device, self.watch, settings.tile_size, out / "surface", claims
        )
        self.renderer = Renderer(model.street(), settings.seed, device, self.watch)
        self.batch_size = settings.batch_size or BATCH_SIZES[device.type]
        # With one core, a second thread would only evict the networks from its cache.
        threads = torch.get_num_threads() if device.type == "cpu" else _GPU_ENCODERS
        self.encoders = ThreadPoolExecutor(threads) if threads > 1 else None

    def __call__(self, task: Task) -> Report:
        tiles_before = self.surfaces.tiles_computed
        points, pictures = self._pictures(task)
        with self.watch("writing"):
            table = panoramas.as_table(points, pictures)
            part(self.out / "panoramas", task.name).write_table(table, compression="none")
        count = len(pictures) - pictures.count(None)
        return Report(count, self.surfaces.tiles_computed - tiles_before, self.watch.take())

    def _pictures(self, task: Task) -> tuple[Points, list[panoramas.Encoded | None]]:
        points = task.points
        if points is None:
            assert task.cell is not None
            cell = Window.of_tile(task.cell, CELL)
            surface = self.surfaces.surface(cell.grown(scene.REACH))
            with self.watch("viewpoints"):
                places = along_found_roads(surface, cell, self.settings.spacing)
                points = automatic_points(self.grid, places)
        elif task.cell is None:
            return points, [None] * len(points)
        else:
            places = self.grid.places(points.lon, points.lat)
            surface = self.surfaces.surface(scene.window_around(places))
        under = surface.class_at(*places.T)
        if task.automatic:
            usable = (under != NO_DATA) & (under != BUILDING)
            points, places, under = points[usable], places[usable], under[usable]
        shown = under != NO_DATA
        rendered = iter(self._rendered(surface, places[shown], points.heading_deg[shown]))
        return points, [next(rendered) if has_imagery else None for has_imagery in shown]

    def _rendered(
        self, surface: Surface, places: np.ndarray, heading_deg: np.ndarray
    ) -> list[panoramas.Encoded]:
        if not len(places):
            return []
        with self.watch("surface"):
            seen = scene.Scene.of(surface, self.settings.seed, self.device)
        heading_rad = np.radians(heading_deg) + self.grid.north_rad(places)
        results: list[panoramas.Encoded | Future[panoramas.Encoded]] = []
        for start in range(0, len(places), self.batch_size):
            batch = slice(start, start + self.batch_size)
            for panorama in self.renderer.render(
                seen, places[batch], heading_rad[batch], self.settings.camera_height
            ):
                with self.watch("encoding"):
                    encoders = self.encoders
                    results.append(
                        encoders.submit(panoramas.encoded, panorama)
                        if encoders
                        else panoramas.encoded(panorama)
                    )
        with self.watch("encoding"):
            return [result.result() if isinstance(result, Future) else result for result in results]
