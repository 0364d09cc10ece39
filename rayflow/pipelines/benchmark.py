"""`rayflow benchmark`: the paper recipe and the tuned path, side by side."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.dataset
import torch

from rayflow.geometry.march import march
from rayflow.geometry.voxels import project_through_voxels
from rayflow.geometry.window import Window
from rayflow.io import panoramas
from rayflow.io.city import City, open_city
from rayflow.io.models import read_model
from rayflow.io.store import Location, PathLike
from rayflow.pipelines.generate import generate
from rayflow.pipelines.generator import BATCH_SIZES
from rayflow.pipelines.surfaces import Surfaces
from rayflow.settings import BenchmarkSettings, SourceSettings
from rayflow.synthesis import recipe
from rayflow.synthesis.scene import Scene, window_around
from rayflow.synthetic import Town
from rayflow.timing import Stopwatch

_TOWN_BLOCKS = 10


def benchmark(
    source: PathLike | Sequence[PathLike] | None = None, **options: Any
) -> dict[str, Any]:
    """Times both paths on this machine, on `source` or on a synthetic town.

    `options` are those of `BenchmarkSettings`. Returns the figures.
    """
    settings = BenchmarkSettings.of(options)
    inputs = settings.model_dump(include=set(SourceSettings.model_fields))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    torch.set_num_threads(cores)
    with tempfile.TemporaryDirectory() as scratch:
        if not source:
            source = Path(scratch, "town.tif")
            Town(_TOWN_BLOCKS).write(source, Path(scratch, "heights.tif"))
        out = Path(scratch, "out")
        tuned = generate(source, out, spacing=settings.spacing, address="local", **inputs)[
            "timings"
        ]
        city = open_city(source, settings)
        positions = pyarrow.dataset.dataset(out / "panoramas").to_table(["lon", "lat"])
        places = city.grid.places(*(column.to_numpy() for column in positions.columns))
        paper = _time_recipe(
            city, np.resize(places, (settings.recipe_panoramas + 1, 2)), Location(scratch), device
        )
        geometry = _time_geometry(city, places[len(places) // 2], device)
    torch.set_num_threads(cores)
    count = tuned["panoramas_rendered"]
    return {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else f"{cores} CPU cores",
        "paper_recipe": paper,
        "tuned": {
            "panoramas": count,
            "panoramas_per_s": tuned["panoramas_per_s"],
            "startup_s": tuned["startup_s"],
            # Actors work side by side, so each second of theirs costs a share of a second.
            "ms_by_stage": {
                stage: 1000 * s / count / tuned["actors"]
                for stage, s in tuned["actor_s_by_stage"].items()
            },
        },
        "speedup": tuned["panoramas_per_s"] / paper["panoramas_per_s"],
        "geo_transformation": geometry,
    }


def _time_recipe(
    city: City, places: np.ndarray, folder: Location, device: torch.device
) -> dict[str, Any]:
    """The first panorama warms the networks up and counts as start-up."""
    watch, began = Stopwatch(), time.perf_counter()
    paper = recipe.PaperRecipe(device, watch)
    for number, (row, column) in enumerate(places.astype(int).tolist()):
        with watch("reading"):
            patch = city.imagery(Window(row, column, row, column).grown(recipe.PATCH // 2))["rgb"]
        panorama = paper.render(patch)
        with watch("encoding"):
            files = panoramas.encoded(panorama)
        with watch("writing"):
            (folder / f"recipe-{number}").write(b"".join(files))
        if number == 0:
            startup_s = time.perf_counter() - began
            watch.take()
    count, seconds = len(places) - 1, watch.take()
    return {
        "panoramas": count,
        "panoramas_per_s": count / sum(seconds.values()),
        "startup_s": startup_s,
        "ms_by_stage": {stage: 1000 * s / count for stage, s in seconds.items()},
    }


def _median_ms(work: Callable[[], torch.Tensor], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        work().cpu()  # waits for a GPU
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times[1:])


@torch.inference_mode()
def _time_geometry(city: City, place: np.ndarray, device: torch.device) -> dict[str, float]:
    """Depth, class and colour panoramas of one place, by each method, on one core or GPU."""
    torch.set_num_threads(1)
    batch = BATCH_SIZES[device.type]
    surface = Surfaces(city, read_model("default"), device, Stopwatch(), 512).surface(
        window_around(place[None])
    )
    scene = Scene.of(surface, 0, device)
    cameras = scene.cameras(np.tile(place, (batch, 1)), np.arange(batch), recipe.CAMERA_HEIGHT_M)
    row, column = place.astype(int).tolist()
    patch = Window(row, column, row, column).grown(recipe.PATCH // 2).within(surface.window)
    height_m, classes, rgb = (
        torch.from_numpy(a[patch]).to(device)
        for a in (surface.height_m, surface.classes, surface.rgb)
    )
    grid = height_m, classes, rgb.permute(2, 0, 1) / 255, recipe.CAMERA_HEIGHT_M, 0.0, recipe.VOXELS
    grid_ms = _median_ms(lambda: project_through_voxels(*grid)[0], 10)
    march_ms = _median_ms(lambda: march(scene.terrain, cameras).depth_m, 100) / batch
    return {"grid_ms": grid_ms, "march_ms": march_ms, "speedup": grid_ms / march_ms}
