"""The renderer against the paper recipe on one GPU, or on the CPU. Needs neither Ray nor rasterio.

It leaves out reading and the satellite stage, which `rayflow benchmark` counts.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import typer

from rayflow.classes import ROAD
from rayflow.models.model import Model
from rayflow.store import Location
from rayflow.synthesis import recipe
from rayflow.synthesis.panorama import Panorama
from rayflow.synthesis.renderer import Renderer
from rayflow.synthesis.scene import REACH, Scene
from rayflow.synthetic import Town
from rayflow.timing import Stopwatch


def main(panoramas: int = 2048, batch_size: int | None = None) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    surface, watch = Town(9).surface(), Stopwatch()
    roads = np.argwhere(surface.classes[REACH:-REACH, REACH:-REACH] == ROAD) + REACH
    places = np.random.default_rng(0).choice(roads, panoramas).astype(float)

    def views(on: torch.device) -> Callable[[np.ndarray], Iterator[Panorama]]:
        renderer = Renderer(Model.read("default").street(), 0, on, watch, batch_size=batch_size)
        scene = Scene.of(surface, 0, on)
        return lambda some: renderer.render(scene, some, np.zeros(len(some)), 2.5)

    render = views(device)
    pairs = zip(render(places[:8]), views(torch.device("cpu"))(places[:8]), strict=True)
    difference = np.mean([np.abs(a.image.astype(int) - b.image).mean() for a, b in pairs])
    list(render(places[:64]))
    watch.take()
    with ThreadPoolExecutor(os.cpu_count()) as encoders:
        began = time.perf_counter()
        list(encoders.map(Panorama.columns, render(places)))
        rate = panoramas / (time.perf_counter() - began)
    with tempfile.TemporaryDirectory() as scratch:
        paper = recipe.timed(
            lambda window: surface.rgb[window.within(surface.window)],
            places[:11],
            Location(scratch),
            device,
        )
    print(
        f"{device}: {rate:.1f} encoded panoramas a second, "
        f"{rate / paper['panoramas_per_s']:.1f}x the recipe."
    )
    print({stage: f"{1000 * s / panoramas:.2f} ms" for stage, s in watch.take().items()})
    print(f"It differs from the CPU's output by {difference:.2f} grey levels.")


if __name__ == "__main__":
    typer.run(main)
