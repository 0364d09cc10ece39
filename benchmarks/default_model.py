"""The default model's accuracy on places that it was not trained on, beside trivial baselines."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import shapely
import torch
import typer
from PIL import Image
from scipy.spatial import KDTree

from rayflow.classes import BUILDING, GROUND, LANDMARK_CLASSES, ROAD, SKY, bits
from rayflow.datasets.aerial import dubai
from rayflow.datasets.layouts import public_items
from rayflow.datasets.public import aerial_layers, london_classes
from rayflow.examples import Example
from rayflow.geometry.lens import SPHERE, Lens
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.io.city import open_city
from rayflow.localization.segment import class_odds
from rayflow.metrics.consistency import reprojection_error
from rayflow.metrics.synthesis import sky_iou
from rayflow.models.model import Model
from rayflow.models.resnet import folded
from rayflow.pipelines.planning import CELL
from rayflow.pipelines.surfaces import Surfaces
from rayflow.settings import TILE_SIZE, SourceSettings
from rayflow.store import Location
from rayflow.surface.viewpoints import along_found_roads
from rayflow.synthesis.renderer import Renderer
from rayflow.synthesis.scene import REACH, Scene
from rayflow.timing import Stopwatch
from rayflow.training.packs import read_pack
from rayflow.training.scenes import guesses_for, surface_of, tile_of

_DUBAI_STEP = 3


def _viewpoints(town: Path, model: Model) -> None:
    imagery = town / "centre_ortho.tif"
    city = open_city(imagery, SourceSettings())
    surfaces = Surfaces(city, model, torch.device("cpu"), Stopwatch(), TILE_SIZE)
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
                f"{source} {name}: IoU {iou:.3f}; "
                f"answering it everywhere {truly.sum() / decided.sum():.2f}"
            )


def _london(data: Path) -> Iterator[Example]:
    """Its labels tell buildings from the rest, but not roads from other ground."""
    for item in public_items("london", [Location(data / "pairs/london")], 0):
        layers, allowed = aerial_layers(item)
        yield Example("london", {"rgb": layers["rgb"], "allowed": np.asarray(allowed)})


def _satellite(data: Path, packs: Path, model: Model) -> None:
    """Scores the composed surface, which is what `generate` renders and `export` writes."""
    net = folded(model.satellite())
    held_out = [example for example in read_pack(packs / "aerial.zip") if example.held_out]
    examples = [*held_out, *list(dubai(data))[::_DUBAI_STEP], *_london(data)]
    for source in sorted({example.source for example in examples}):
        pixels = []
        for example in (example for example in examples if example.source == source):
            surface, layers = surface_of(example, guesses_for(example, net)), example.layers
            inside = tile_of(example)[0].within(surface.window)
            true_m = layers.get("height_dm", 0 * layers["allowed"]) / 10
            maps = surface.classes[inside], layers["allowed"], surface.height_m[inside], true_m
            pixels.append(np.reshape(maps, (4, -1)).astype(np.float32))
        guess, allowed, height_m, true_m = np.hstack(pixels)
        _overlaps(source, guess, allowed.astype(int), {"building": BUILDING, "road": ROAD})
        roofs = (allowed == bits(BUILDING)) & (true_m > 0)
        for label, where in (
            (("all", roofs), ("found", roofs & (guess == BUILDING))) if roofs.any() else ()
        ):
            error_m, constant_m = (
                np.abs(true_m[where] - m).mean()
                for m in (height_m[where], np.median(true_m[where]))
            )
            print(
                f"{source} heights of {label} buildings: off by {error_m:.2f} m; "
                f"the best constant {constant_m:.2f} m"
            )


def _segmenter(data: Path, packs: Path, model: Model) -> None:
    net, photos = folded(model.segmenter()), read_pack(packs / "photos.zip")

    def classes_of(rgb: np.ndarray, lens: Lens) -> np.ndarray:
        return cv2.resize(class_odds(net, rgb, lens, poles=True), rgb.shape[1::-1]).argmax(axis=2)

    for source in ("camvid", "stanford-background"):
        held_out = [e.layers for e in photos if e.held_out and e.source == source]
        guesses = [classes_of(layers["rgb"], Lens(60, 4 / 3, False)).ravel() for layers in held_out]
        labels = np.concatenate([layers["allowed"].ravel() for layers in held_out])
        named = LANDMARK_CLASSES | {"sky": SKY, "lawn": GROUND}
        _overlaps(source, np.concatenate(guesses), labels, named)
    scores = [
        sky_iou(
            classes_of(np.array(Image.open(item.street.url).convert("RGB")), SPHERE) == SKY,
            london_classes(item.street_labels),
        )
        for item in public_items("london", [Location(data / "pairs/london")], 0)
        if item.street and item.street_labels
    ]
    print(f"london sky: IoU {np.mean(scores):.2f}")


def _consistency(town: Path, model: Model) -> None:
    """Without anchoring, each viewpoint draws its own textures: here, those of another seed."""
    city, cpu = open_city(town / "centre_ortho.tif", SourceSettings()), torch.device("cpu")
    cell = Window.of_tile(city.tiles(CELL)[len(city.tiles(CELL)) // 2], CELL)
    surface = Surfaces(city, model, cpu, Stopwatch(), 256).surface(cell.grown(REACH))
    places = along_found_roads(surface, cell, 10)
    neighbours = sorted(KDTree(places).query_pairs(11 / METRES_PER_PIXEL))[::4]
    views = [
        list(
            Renderer(model.street(), seed, cpu, Stopwatch()).render(
                Scene.of(surface, seed, cpu), places[list(members)], np.zeros(len(members)), 2.5
            )
        )
        for seed, members in (
            (0, [a for a, _ in neighbours]),
            *((n, [b for _, b in neighbours]) for n in (0, 1)),
        )
    ]
    steps_m = [
        (places[b] - places[a])[::-1] * (METRES_PER_PIXEL, -METRES_PER_PIXEL) for a, b in neighbours
    ]
    for name, others in (("anchored", views[1]), ("not anchored", views[2])):
        errors = [
            reprojection_error((a.image, b.image), (a.depth_m, b.depth_m), tuple(step_m))
            for a, b, step_m in zip(views[0], others, steps_m, strict=True)
        ]
        print(
            f"reprojection error over {len(errors)} neighbours, {name}: "
            f"{np.mean(errors):.1f} grey levels"
        )


def main(data: Path, packs: Path, model: str = "default") -> None:
    loaded = Model.read(model)
    _satellite(data, packs, loaded)
    _segmenter(data, packs, loaded)
    _consistency(data / "towns/pardubice", loaded)
    _viewpoints(data / "towns/pardubice", loaded)


if __name__ == "__main__":
    typer.run(main)
