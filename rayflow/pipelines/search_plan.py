"""Checks a localization job's inputs, and works out which cells it has to search."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rayflow.classes import LANDMARK_CLASSES
from rayflow.errors import InputError
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.io.city import City, RawCity, locations_of, open_city
from rayflow.io.grid import Grid
from rayflow.io.output import INDEX_VERSION
from rayflow.io.photos import RefusedPhoto, claimed_position
from rayflow.io.queries import Query, fingerprint, picture_beside, read_landmarks, read_queries
from rayflow.io.tiles import Tile
from rayflow.localization.answer import CLAIM_RADIUS_M, LEAST_CONTEXT_M, Circle
from rayflow.localization.calibration import Calibration
from rayflow.localization.graph import MapGraph
from rayflow.localization.landmarks import Landmarks
from rayflow.models.model import Model
from rayflow.pipelines.planning import CELL
from rayflow.settings import LocateSettings
from rayflow.store import Location, PathLike

MOST_SEARCHED_KM2 = 250
_USUAL_RADIUS_M = 100.0


@dataclass(frozen=True)
class SearchPlan:
    """What every worker needs to answer any of a job's photos."""

    settings: LocateSettings
    grid: Grid
    model: Model
    calibration: Calibration
    cells: list[Tile]
    listed: MapGraph | None  # the graph of a landmark list, which then stands for the index

    @property
    def landmark_classes(self) -> tuple[int, ...]:
        return _landmark_classes(self.settings)


def _landmark_classes(settings: LocateSettings) -> tuple[int, ...]:
    return tuple(
        number for name, number in LANDMARK_CLASSES.items() if name not in (settings.without or ())
    )


def circle_of(grid: Grid, near: tuple[float, float], radius_m: float) -> Circle:
    # A place on the far side of the globe has no coordinates on the grid.
    return Circle(
        np.nan_to_num(grid.places([near[1]], [near[0]])[0], nan=1e9, posinf=1e9, neginf=1e9),
        radius_m,
    )


def cells_under(circle: Circle, cells: Sequence[Tile]) -> list[Tile]:
    corners = np.reshape(cells, (-1, 2)) * CELL
    nearest = np.clip(circle.centre, corners, corners + CELL)
    return [cells[n] for n in np.flatnonzero(circle.holds(nearest)).tolist()]


def plan_search(
    source: PathLike | Sequence[PathLike], photos: PathLike, settings: LocateSettings
) -> tuple[City, list[Query], SearchPlan]:
    city, listed = _city_and_list(source, settings)
    queries = [
        replace(
            query,
            near=query.near or settings.near,
            radius_m=query.radius_m or settings.radius or _USUAL_RADIUS_M,
            fov_deg=query.fov_deg or settings.fov,
        )
        for query in read_queries(Location(photos), str(photos))
    ]
    if settings.radius and not any(query.near for query in queries):
        raise InputError("--radius needs --near, or a table of photos with lat and lon.")
    if settings.method != "graph" and any(
        q.location and q.location.suffix == ".txt" for q in queries
    ):
        raise InputError(f"{Location(photos)}: a landmark list needs --method graph.")
    cells = _cells(city, queries, settings.method, "--near" if settings.near else Location(photos))
    model = Model.read(settings.model)
    model.check("satellite")
    return (
        city,
        queries,
        SearchPlan(
            settings, city.grid, model, Calibration.shipped(), [] if listed else cells, listed
        ),
    )


def _city_and_list(
    source: PathLike | Sequence[PathLike], settings: LocateSettings
) -> tuple[City, MapGraph | None]:
    first, *others = locations_of(source)
    if first.suffix != ".txt" or others:
        return open_city(source, settings), None
    picture = picture_beside(first.required())
    if settings.method != "graph" or not picture:
        raise InputError(
            f"{first}: a landmark list needs --method graph, "
            "and its picture beside it under the same name."
        )
    city, landmarks = (
        RawCity([picture], settings),
        read_landmarks(first).of_classes(_landmark_classes(settings)),
    )
    city.inputs["landmarks"] = {
        "paths": [str(first)],
        "fingerprint": hashlib.sha256(first.read()).hexdigest(),
    }
    on_grid = Landmarks(city.places_of_pixels(landmarks.xy)[:, ::-1], landmarks.classes)
    return city, MapGraph(on_grid, settings.window and settings.window * city.grid_pixels_per_pixel)


def _cells(city: City, queries: list[Query], method: str, what: Location | str) -> list[Tile]:
    every = city.tiles(CELL)
    hints = {(query.near, query.radius_m or 0) for query in queries}

    def reached(near: tuple[float, float], radius_m: float) -> list[Tile]:
        circle = circle_of(city.grid, near, radius_m)
        return [] if circle.window.overlap(city.bounds).empty else cells_under(circle, every)

    touching = {hint for hint in hints if not hint[0] or reached(hint[0], hint[1])}
    # A hint's surroundings are searched too, to see how well other places fit.
    cells = {
        cell
        for near, radius_m in touching
        for cell in (reached(near, max(radius_m, LEAST_CONTEXT_M)) if near else every)
    }
    if not cells:
        swapped = any(reached(near[::-1], radius_m) for near, radius_m in hints if near)
        hint = ", but one would if latitude and longitude were swapped" if swapped else ""
        raise InputError(f"{what}: no search circle touches the imagery{hint}.")
    area_km2 = len(cells) * (CELL * METRES_PER_PIXEL / 1000) ** 2
    if area_km2 > MOST_SEARCHED_KM2:
        raise InputError(
            f"That is {area_km2:,.0f} km² to search, and the limit is {MOST_SEARCHED_KM2}. "
            "Narrow it with --near and --radius."
        )
    # A claim is checked wherever it lies. No search reaches these cells unless it had them anyway.
    for query in queries if len(cells) < len(every) and method == "pose" else ():
        with suppress(RefusedPhoto):
            if claim := claimed_position(query.read()[0]):
                cells.update(reached(claim, CLAIM_RADIUS_M))
    return sorted(cells)


def job_of(city: City, photos: PathLike, queries: list[Query], plan: SearchPlan) -> dict[str, Any]:
    """Everything that decides the result, for the record and the manifest."""
    settings, model = plan.settings, plan.model
    if settings.segmenter == "default":
        model.check("segmenter")
        segmenter = model.hash_of("segmenter")
    else:
        from rayflow.localization.segment import HubSegmenter

        segmenter = HubSegmenter(settings.segmenter).digest()
    names = {
        "method",
        "near",
        "radius",
        "segmenter",
        "camera_height",
        "fov",
        "full_precision",
        "top",
        "window",
        "without",
    }
    return {
        "inputs": city.inputs
        | {"photos": {"paths": [str(Location(photos))], "fingerprint": fingerprint(queries)}},
        "settings": settings.model_dump(include=names) | {"index_version": INDEX_VERSION},
        "model": {
            "satellite_sha256": model.hash_of("satellite"),
            "segmenter_sha256": segmenter,
            "calibration_sha256": plan.calibration.digest(),
        },
    }
