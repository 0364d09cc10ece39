"""The default model's accuracy on places that it was not trained on, beside trivial baselines."""

from pathlib import Path

import numpy as np
import shapely
import torch
import typer
from scipy.spatial import KDTree

from rayflow.classes import BUILDING, LANDMARK_CLASSES, ROAD, SKY, bits
from rayflow.geometry.lens import Lens
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.io.city import open_city
from rayflow.localization.segment import class_odds
from rayflow.models.model import Model
from rayflow.pipelines.planning import CELL
from rayflow.pipelines.surfaces import Surfaces
from rayflow.settings import TILE_SIZE, SourceSettings
from rayflow.surface.viewpoints import along_found_roads
from rayflow.timing import Stopwatch
from rayflow.training.augment import as_photo
from rayflow.training.packs import read_pack


def _viewpoints(town: Path) -> None:
    imagery = town / "centre_ortho.tif"
    city = open_city(imagery, SourceSettings())
    surfaces = Surfaces(city, Model.read("default"), torch.device("cpu"), Stopwatch(), TILE_SIZE)
    cells = (Window.of_tile(cell, CELL) for cell in city.tiles(CELL))
    found = np.vstack(
        [along_found_roads(surfaces.surface(cell.grown(64)), cell, 10) for cell in cells]
    )
    lines = open_city(imagery, SourceSettings.of({"roads": town / "roads.geojson"})).road_lines()
    valid = city.imagery(city.bounds)["valid"]
    steps = shapely.get_coordinates(shapely.segmentize(lines, 1.0))[:, ::-1]
    index = np.floor(steps - city.bounds[:2]).astype(int)
    inside = ((index >= 0) & (index < valid.shape)).all(axis=1)
    on_imagery = steps[inside][valid[tuple(index[inside].T)]]
    scattered = np.random.default_rng(0).uniform(city.bounds[:2], city.bounds[2:], found.shape)
    for name, places in (("found", found), ("random", scattered)):
        near = np.mean(KDTree(steps).query(places)[0] * METRES_PER_PIXEL <= 6)
        covered = np.mean(KDTree(places).query(on_imagery)[0] * METRES_PER_PIXEL <= 10)
        print(
            f"{len(places)} {name} viewpoints: {near:.1%} within 6 m of a road, "
            f"{covered:.1%} of roads covered"
        )


def _overlaps(source: str, guess: np.ndarray, allowed: np.ndarray, classes: dict[str, int]) -> None:
    for name, number in classes.items():
        truly = allowed == bits(number)
        decided = truly | ((allowed & bits(number) == 0) & (allowed > 0))
        said = (guess == number) & decided
        if truly.any():
            iou = (said & truly).sum() / (said | truly).sum()
            print(
                f"{source} {name}: IoU {iou:.2f}; "
                f"answering it everywhere {truly.sum() / decided.sum():.2f}"
            )


@torch.inference_mode()
def _satellite(packs: Path) -> None:
    net = Model.read("default").satellite()
    examples = [example for example in read_pack(packs / "aerial.zip") if example.held_out]
    for source in sorted({example.source for example in examples}):
        pixels = []
        for layers in (example.layers for example in examples if example.source == source):
            whole = np.s_[: len(layers["rgb"]) // 16 * 16, : layers["rgb"].shape[1] // 16 * 16]
            logits, height_m = net(as_photo(layers["rgb"][whole])[None])
            true_m = layers.get("height_dm", 0 * layers["allowed"])[whole] / 10
            pixels.append(
                np.reshape(
                    [logits[0].argmax(dim=0), layers["allowed"][whole], height_m[0], true_m],
                    (4, -1),
                )
            )
        guess, allowed, height_m, true_m = np.hstack(pixels)
        _overlaps(source, guess, allowed.astype(int), {"building": BUILDING, "road": ROAD})
        if (roofs := (allowed == bits(BUILDING)) & (true_m > 0)).any():
            error_m, constant_m = (
                np.abs(true_m[roofs] - m).mean()
                for m in (height_m[roofs], np.median(true_m[roofs]))
            )
            print(
                f"{source} building height: mean error {error_m:.1f} m; "
                f"the best constant {constant_m:.1f} m"
            )


def _segmenter(packs: Path) -> None:
    net = Model.read("default").segmenter()
    guesses, labels = [], []
    for layers in (
        example.layers for example in read_pack(packs / "photos.zip") if example.held_out
    ):
        odds = torch.from_numpy(class_odds(net, layers["rgb"], Lens(60, 4 / 3, False))).permute(
            2, 0, 1
        )
        guesses.append(
            torch.nn.functional.interpolate(odds[None], layers["allowed"].shape)[0].argmax(dim=0)
        )
        labels.append(layers["allowed"])
    _overlaps("camvid", np.array(guesses), np.array(labels), LANDMARK_CLASSES | {"sky": SKY})


def main(data: Path, packs: Path) -> None:
    _viewpoints(data / "towns/pardubice")
    _satellite(packs)
    _segmenter(packs)


if __name__ == "__main__":
    typer.run(main)
