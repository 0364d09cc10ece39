"""Splits a generation job into tasks. A task's viewpoints lie close together."""

from dataclasses import dataclass

import numpy as np
import shapely

from rayflow.errors import InputError
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.io.city import City
from rayflow.io.grid import Grid
from rayflow.io.points import Points
from rayflow.io.tiles import Tile, tile_name
from rayflow.settings import MOST_VIEWPOINTS, TILE_SIZE
from rayflow.store import Location

CELL = 512  # fixed, so that neither viewpoints nor file names depend on a setting
_MOST_CELLS_IN_FILE, _FEW_TASKS = 8, 64
_SCATTERED, _SMALL_TILE = 8, 128
_PROBED_POINTS = 40


@dataclass(frozen=True)
class Task:
    name: str
    cell: Tile | None = None  # its viewpoints are on the roads that the network finds there
    points: Points | None = None
    automatic: bool = False  # an automatic viewpoint that turns out to be unusable gets no row
    refused: bool = False  # the points miss the imagery


def most_in_file(size: int) -> int:
    """About ten seconds of one core's work, which is what a crash can cost."""
    return 256 * 512**2 // size**2


def automatic_points(grid: Grid, places: np.ndarray) -> Points:
    """Points that face north, named by their place on the grid in quarter metres."""
    lon, lat = grid.coordinates(places)
    ids = [f"r{row}c{column}" for row, column in np.floor(places * 2).astype(int).tolist()]
    return Points(np.array(ids, object), lat, lon, np.zeros(len(places)))


def _inside(places: np.ndarray, bounds: Window) -> np.ndarray:
    return np.asarray(((places >= bounds[:2]) & (places < bounds[2:])).all(axis=1))


def by_cell(places: np.ndarray) -> list[np.ndarray]:
    """The indices of the places in each cell, row by row."""
    cells = np.floor(places / CELL).astype(int)
    order = np.lexsort(cells.T[::-1])
    starts = np.flatnonzero(np.diff(cells[order], axis=0).any(axis=1)) + 1
    return np.split(order, starts) if len(order) else []


def _tasks(city: City, points: Points, automatic: bool, size: int) -> dict[str, Task]:
    places = city.grid.places(points.lon, points.lat)
    inside = _inside(places, city.bounds) & points.on_earth
    index, most = np.flatnonzero(inside), most_in_file(size)
    cells = by_cell(places[inside])
    pieces = [
        p for members in cells for p in np.array_split(index[members], -(-len(members) // most))
    ]
    # Cells with few points share a file, unless that would leave actors without a task.
    groups: list[list[np.ndarray]] = []
    cost = most
    for piece in pieces:
        cost += len(piece) + most // _MOST_CELLS_IN_FILE
        if cost > most or len(pieces) < _FEW_TASKS:
            groups.append([])
            cost = len(piece)
        groups[-1].append(piece)
    tasks = [
        Task(f"{number:06d}", points=points[np.concatenate(group)], automatic=automatic)
        for number, group in enumerate(groups)
    ]
    if not automatic and not inside.all():
        tasks.append(Task("refused", points=points[~inside], refused=True))
    return {task.name: task for task in tasks}


def tile_size_for(tasks: dict[str, Task]) -> int:
    """A few points need little of a large tile, and small ones fit around them more closely."""
    few = all(task.points and len(task.points) <= _SCATTERED for task in tasks.values())
    return _SMALL_TILE if few and len(tasks) < _FEW_TASKS else TILE_SIZE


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


def plan_tasks(city: City, points: Points | None, spacing_m: float, size: int) -> dict[str, Task]:
    if points is not None:
        return _tasks(city, points, False, size)
    lines = city.road_lines()
    if lines is None:
        return {tile_name(cell): Task(tile_name(cell), cell) for cell in city.tiles(CELL)}
    from rayflow.surface.viewpoints import along_lines  # SciPy is slow to import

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
    return _tasks(city, automatic_points(city.grid, along_lines(lines, spacing_m)), True, size)
