"""`rayflow benchmark`: the paper recipe and the tuned path, side by side."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import torch
from torch.utils.flop_counter import FlopCounterMode

from rayflow.errors import InputError
from rayflow.geometry.camera import Cameras
from rayflow.geometry.march import march
from rayflow.geometry.terrain import Terrain
from rayflow.geometry.voxels import project_through_voxels
from rayflow.geometry.window import Window
from rayflow.io.city import City, open_city
from rayflow.models.model import Model
from rayflow.models.precision import inference_floats, street_floats
from rayflow.models.presets import PRESETS
from rayflow.models.satellite import SatelliteNet
from rayflow.models.street import Conditions, StreetNet
from rayflow.pipelines.generate import generate
from rayflow.pipelines.surfaces import Surfaces
from rayflow.pipelines.timed_commands import time_commands
from rayflow.settings import TILE_SIZE, BenchmarkSettings, SourceSettings
from rayflow.store import Location, PathLike
from rayflow.synthesis import recipe
from rayflow.synthesis.renderer import BATCH_SIZES
from rayflow.synthesis.scene import Scene, window_around
from rayflow.synthetic import Town
from rayflow.timing import Stopwatch

_TOWN_BLOCKS = 10
_PAPER_PRESET_PANORAMAS = 240  # from several cells, so that every actor has a task


def benchmark(
    source: PathLike | Sequence[PathLike] | None = None, **options: Any
) -> dict[str, Any]:
    """Times both paths on this machine, on `source` or on a synthetic town.

    `options` are those of `BenchmarkSettings`. Returns the figures.
    """
    settings = BenchmarkSettings.of(options)
    if settings.commands:
        if source:
            raise InputError("--commands makes its own inputs, so it takes no SOURCE.")
        return {"commands": time_commands(settings.address)}
    shared = {*SourceSettings.model_fields, "spacing", "full_precision"}
    inputs = settings.model_dump(include=shared) | {"address": "local"}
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
        tuned = generate(source, out, **inputs)["timings"]
        city = open_city(source, settings)
        positions = pyarrow.dataset.dataset(out / "panoramas").to_table(["lon", "lat"])
        places = city.grid.places(*(column.to_numpy() for column in positions.columns))
        paper = recipe.timed(
            lambda window: city.imagery(window)["rgb"],
            np.resize(places, (settings.recipe_panoramas + 1, 2)),
            Location(scratch),
            device,
        )
        figures = {"tuned": _per_panorama(tuned)}
        if settings.paper_preset:
            figures["tuned_paper_preset"] = _with_paper_preset(source, positions, inputs, scratch)
        floats = _floats_by_stage(device, settings.full_precision)
        rates = {kind: _matmul_gflops(device, kind) for kind in {torch.float32, *floats.values()}}
        geometry = _time_geometry(city, places[len(places) // 2], device)
    torch.set_num_threads(cores)
    work = _gflop_per_panorama(tuned["tiles_computed"], city, tuned["panoramas_rendered"])
    return {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else f"{cores} CPU cores",
        "paper_recipe": paper,
        **figures,
        "speedup": tuned["panoramas_per_s"] / paper["panoramas_per_s"],
        "geo_transformation": geometry,
        "matmul_gflops": rates[torch.float32],
        "arithmetic": {
            stage: {"floats": str(kind).removeprefix("torch."), "matmul_gflops": rates[kind]}
            for stage, kind in floats.items()
        },
        "share_of_matmul_rate": {
            stage: 1000 * gflop / figures["tuned"]["ms_by_stage"][stage] / rates[floats[stage]]
            for stage, gflop in work.items()
        },
    }


def _per_panorama(timings: dict[str, Any]) -> dict[str, Any]:
    count = timings["panoramas_rendered"]
    return {
        "panoramas": count,
        "panoramas_per_s": timings["panoramas_per_s"],
        "startup_s": timings["startup_s"],
        # Actors work side by side, so each second of theirs costs a share of a second.
        "ms_by_stage": {
            stage: 1000 * seconds / count / timings["actors"]
            for stage, seconds in timings["actor_s_by_stage"].items()
        },
    }


def _with_paper_preset(
    source: PathLike | Sequence[PathLike], positions: pa.Table, inputs: dict[str, Any], scratch: str
) -> dict[str, Any]:
    """With random weights, at consecutive viewpoints from the middle of the run."""
    model = Model.empty("paper", "full").with_part("satellite", SatelliteNet(PRESETS["paper"]))
    model.with_part("street", StreetNet(PRESETS["paper"])).write(Location(scratch) / "paper")
    points = Location(scratch) / "points.parquet"
    points.write_table(positions.slice(len(positions) // 2, _PAPER_PRESET_PANORAMAS))
    options = inputs | {"at": points.url, "model": Path(scratch, "paper")}
    return _per_panorama(generate(source, Path(scratch, "paper-out"), **options)["timings"])


def _floats_by_stage(device: torch.device, full_precision: bool) -> dict[str, torch.dtype]:
    return {
        "satellite stage": inference_floats(device, full_precision),
        "street stage": street_floats(Model.read("default").preset, device, full_precision),
    }


def _matmul_gflops(device: torch.device, floats: torch.dtype, side: int = 2048) -> float:
    matrix = torch.rand(side, side, device=device, dtype=floats)
    return 2 * side**3 / _median_ms(lambda: (matrix @ matrix)[0, 0], 5) / 1e6


@torch.inference_mode()
def _gflop_per_panorama(tiles: int, city: City, panoramas: int) -> dict[str, float]:
    """Of the two stages that are networks. The satellite stage's includes its tiles' margins."""
    model, plane = Model.read("default"), torch.zeros(1, 256, 512)
    satellite, street = model.satellite(), model.street()
    with FlopCounterMode(display=False) as counted:
        street(
            Conditions(plane.byte(), plane.expand(1, 3, -1, -1), plane, plane),
            torch.zeros(1, street.preset.latent),
        )
    street_flop = counted.get_total_flops()
    with FlopCounterMode(display=False) as counted:
        satellite(plane.expand(1, 3, -1, -1))
    windows = (
        Window.of_tile(tile, TILE_SIZE).overlap(city.bounds) for tile in city.tiles(TILE_SIZE)
    )
    pixels = tiles * np.mean([np.prod(w.grown(satellite.body.reach).shape) for w in windows])
    return {
        "satellite stage": counted.get_total_flops() / plane.numel() * pixels / panoramas / 1e9,
        "street stage": street_flop / 1e9,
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
    surface = Surfaces(city, Model.read("default"), device, Stopwatch(), 512).surface(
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
    terrain = Terrain.of(
        *(torch.from_numpy(a).to(device) for a in (surface.height_m, surface.classes, surface.rgb))
    )
    grid_ms = _median_ms(lambda: project_through_voxels(*grid)[0], 10)
    march_ms = _median_ms(lambda: _projected(terrain, cameras), 100) / batch
    return {"grid_ms": grid_ms, "march_ms": march_ms, "speedup": grid_ms / march_ms}


def _projected(terrain: Terrain, cameras: Cameras) -> torch.Tensor:
    seen = march(terrain, cameras)
    seen.colour.cpu()
    return seen.depth_m
