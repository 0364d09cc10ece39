"""Splits a generation job into tasks. A task's viewpoints share one cell of the city."""

from dataclasses import dataclass

import numpy as np
import shapely

from rayflow.errors import InputError
from rayflow.geometry.camera import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.io.city import City
from rayflow.io.grid import Grid
from rayflow.io.points import Points
from rayflow.io.store import Location
from rayflow.io.tiles import Tile, tile_name
from rayflow.settings import MOST_VIEWPOINTS
from rayflow.surface.viewpoints import along_lines

CELL = 512  # fixed, so that neither viewpoints nor file names depend on a setting
_MOST_IN_TASK = 256
_PROBED_POINTS = 40


@dataclass(frozen=True)
class Task:
    name: str
    cell: Tile | None  # None for points that miss the imagery
    points: Points | None  # None: those on the roads that the network finds in the cell
    automatic: bool  # an automatic viewpoint that turns out to be unusable gets no row


def automatic_points(grid: Grid, places: np.ndarray) -> Points:
    """Points that face north, named by their place on the grid in quarter metres."""
    lon, lat = grid.coordinates(places)
    ids = [f"r{row}c{column}" for row, column in np.floor(places * 2).astype(int).tolist()]
    return Points(np.array(ids, object), lat, lon, np.zeros(len(places)))


def _inside(places: np.ndarray, bounds: Window) -> np.ndarray:
    return np.asarray(((places >= bounds[:2]) & (places < bounds[2:])).all(axis=1))


def _tasks(city: City, points: Points, automatic: bool) -> list[Task]:
    places = city.grid.places(points.lon, points.lat)
    inside = _inside(places, city.bounds) & points.on_earth
    index = np.flatnonzero(inside)
    cells = np.floor(places[inside] / CELL).astype(int)
    order = np.lexsort(cells.T[::-1])
    starts = np.flatnonzero(np.diff(cells[order], axis=0).any(axis=1)) + 1
    tasks = []
    for members in np.split(order, starts) if len(order) else []:
        row, column = cells[members[0]].tolist()
        for number, chunk in enumerate(
            np.array_split(index[members], -(-len(members) // _MOST_IN_TASK))
        ):
            tasks.append(
                Task(
                    f"{tile_name((row, column))}_{number}", (row, column), points[chunk], automatic
                )
            )
    if not automatic and not inside.all():
        tasks.append(Task("refused", None, points[~inside], automatic))
    return tasks


def _any_on_imagery(city: City, lat: np.ndarray, lon: np.ndarray) -> bool:
    places = city.grid.places(lon, lat)
    pixels = np.floor(places[_inside(places, city.bounds)]).astype(int).tolist()
    probes = (Window(row, column, row + 1, column + 1) for row, column in pixels)
    return len(pixels) > _PROBED_POINTS or any(
        city.imagery(probe)["valid"].any() for probe in probes
    )


def check_on_imagery(city: City, points: Points, what: Location | str) -> None:
    if _any_on_imagery(city, points.lat, points.lon):
        return
    if _any_on_imagery(city, points.lon, points.lat):
        raise InputError(
            f"{what}: no point lies on the imagery, "
            "but some would if latitude and longitude were swapped."
        )
    lon, lat = city.grid.coordinates(
        np.mean([city.bounds[:2], city.bounds[2:]], axis=0, keepdims=True)
    )
    raise InputError(
        f"{what}: no point lies on the imagery, which is around {lat[0]:.4f}, {lon[0]:.4f}."
    )


def plan_tasks(city: City, points: Points | None, spacing_m: float) -> list[Task]:
    if points is not None:
        return _tasks(city, points, automatic=False)
    lines = city.road_lines()
    if lines is None:
        return [Task(tile_name(cell), cell, None, automatic=True) for cell in city.tiles(CELL)]
    top, left, bottom, right = city.bounds
    lines = shapely.get_parts(shapely.clip_by_rect(lines, left, top, right, bottom))
    count = shapely.length(lines).sum() * METRES_PER_PIXEL / spacing_m
    if not count:
        raise InputError(f"{city.inputs['roads']['paths'][0]} has no drivable road on the imagery.")
    if count > MOST_VIEWPOINTS:
        raise InputError(
            f"--spacing {spacing_m:g} gives {count:,.0f} viewpoints; "
            f"the limit is {MOST_VIEWPOINTS:,}."
        )
    return _tasks(city, automatic_points(city.grid, along_lines(lines, spacing_m)), automatic=True)
