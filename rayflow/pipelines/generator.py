"""The fused worker: satellite stage, geo-transformation and street stage on one device."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from rayflow.classes import BUILDING, NO_DATA
from rayflow.geometry.window import Window
from rayflow.io import panoramas
from rayflow.io.city import City
from rayflow.io.output import Claimed, part
from rayflow.io.points import Points
from rayflow.models.model import Model
from rayflow.pipelines.claims import Claims
from rayflow.pipelines.planning import CELL, Task, automatic_points, by_cell, most_in_file
from rayflow.pipelines.surfaces import Surfaces
from rayflow.settings import GenerateSettings
from rayflow.surface.viewpoints import along_found_roads
from rayflow.synthesis.panorama import Panorama
from rayflow.synthesis.renderer import Renderer
from rayflow.synthesis.scene import REACH, Scene, window_around
from rayflow.timing import Stopwatch

_GPU_ENCODERS = 12
_Pictures = list[dict[str, Any] | None]


class Generator:
    """Turns each task into files of the panorama dataset. The one named after it comes last."""

    def __init__(
        self,
        city: City,
        model: Model,
        settings: GenerateSettings,
        out: Claimed,
        claims: Claims,
        device: str,
    ) -> None:
        out.check()
        if settings.full_precision:  # or a GPU's float32 is no finer than its float16
            torch.backends.cudnn.allow_tf32 = False
        self.grid, self.settings, self.out = city.grid, settings, out
        self.device, self.watch, self.rendered = torch.device(device), Stopwatch(), 0
        self.surfaces = Surfaces(
            city,
            model,
            self.device,
            self.watch,
            out.record["tile_size"],
            out / "surface",
            claims,
            settings.full_precision,
        )
        rows = settings.size // 2
        self.renderer = Renderer(
            model.street(),
            settings.seed,
            self.device,
            self.watch,
            rows,
            settings.batch_size,
            settings.full_precision,
        )
        # With one core, a second thread would only evict the networks from its cache.
        threads = torch.get_num_threads() if device == "cpu" else _GPU_ENCODERS
        self.map = ThreadPoolExecutor(threads).map if threads > 1 else map

    def __call__(self, task: Task) -> dict[str, float]:
        tiles, rendered = self.surfaces.tiles_computed, self.rendered
        if task.cell:
            self._along_found_roads(task.name, Window.of_tile(task.cell, CELL))
        elif task.points is not None:
            self._at_points(task.name, task.points, task.automatic, task.refused)
        return self.watch.take() | {
            "panoramas": self.rendered - rendered,
            "tiles": self.surfaces.tiles_computed - tiles,
        }

    def _along_found_roads(self, name: str, cell: Window) -> None:
        surface = self.surfaces.surface(cell.grown(REACH))
        with self.watch("viewpoints"):
            places = along_found_roads(surface, cell, self.settings.spacing)
            under = surface.class_at(*places.T)
            places = places[(under != NO_DATA) & (under != BUILDING)]
        with self.watch("surface"):
            scene = Scene.of(surface, self.settings.seed, self.device) if len(places) else None
        files = max(-(-len(places) // most_in_file(self.settings.size)), 1)
        names = [*(f"{name}_{number}" for number in range(files - 1)), name]
        for file, some in zip(names, np.array_split(places, files), strict=True):
            if file == name or not part(self.out / "panoramas", file).exists():
                points = automatic_points(self.grid, some)
                self._write(file, points, self._pictures(scene, some, points) if scene else [])

    def _at_points(self, name: str, points: Points, automatic: bool, refused: bool) -> None:
        places = self.grid.places(points.lon, points.lat)
        pictures: _Pictures = [None] * len(points)
        for members in () if refused else by_cell(places):
            surface = self.surfaces.surface(window_around(places[members]))
            under = surface.class_at(*places[members].T)
            shown = members[(under != NO_DATA) & ~(automatic & (under == BUILDING))]
            if len(shown):
                with self.watch("surface"):
                    scene = Scene.of(surface, self.settings.seed, self.device)
                rendered = self._pictures(scene, places[shown], points[shown])
                for number, picture in zip(shown, rendered, strict=True):
                    pictures[number] = picture
        kept = np.flatnonzero([bool(picture) or not automatic for picture in pictures])
        self._write(name, points[kept], [pictures[number] for number in kept])

    def _pictures(self, scene: Scene, places: np.ndarray, points: Points) -> _Pictures:
        self.rendered += len(places)
        heading_rad = np.radians(points.heading_deg) + self.grid.north_rad(places)
        views = self.renderer.render(scene, places, heading_rad, self.settings.camera_height)
        with self.watch("encoding"):  # the renderer's stages pause it
            return list(self.map(Panorama.columns, views))

    def _write(self, name: str, points: Points, pictures: _Pictures) -> None:
        with self.watch("writing"):
            table = panoramas.as_table(points, pictures)
            group = panoramas.ROWS_IN_GROUP if any(pictures) else None
            part(self.out / "panoramas", name).write_table(table, "none", group)
