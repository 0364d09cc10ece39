"""One photo's evidence, as a single HTML file with its pictures inside."""

import math
from collections import defaultdict
from typing import Any

import cv2
import numpy as np

from rayflow.classes import COLOURS, LANDMARK_CLASSES, NAMES, NO_DATA, OCCLUDER, PALETTE, SKY
from rayflow.geometry.lens import SPHERE, Lens
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.io.grid import Grid
from rayflow.io.pictures import decoded, png
from rayflow.localization.graph import MapGraph, photo_links
from rayflow.localization.landmarks import Landmarks
from rayflow.report import wording
from rayflow.report.site import TEMPLATES, data_url

_Row = dict[str, Any]
_SIDE = 1000  # every figure is drawn this wide
_STRIP_ASPECT = 5.5  # the paper's panoramas, whose height is the graph's window


def evidence_page(stored: _Row, grid: Grid, manifest: _Row) -> str:
    """Release 0.1 stored fewer pictures, so each figure may be missing."""
    row: _Row = defaultdict(lambda: None, stored)
    figures: _Row = dict.fromkeys(("photo", "aerial", "likelihood", "graphs"))
    marks = [
        mark | {"number": number, "colour": COLOURS[LANDMARK_CLASSES[mark["class"]]]}
        for number, mark in enumerate(row["landmarks"] or [], 1)
    ]
    if row["classes"]:
        figures["photo"] = _photo(row, marks)
    if row["aerial"]:
        figures["aerial"] = _map(row, grid, Window(*row["aerial_window"]), row["aerial"], marks)
    if row["likelihood"]:
        grey = decoded(row["likelihood"])
        heat = cv2.applyColorMap(cv2.dilate(grey, np.ones((2, 2))), cv2.COLORMAP_INFERNO)[..., ::-1]
        figures["likelihood"] = _map(row, grid, Window(*row["likelihood_window"]), png(heat), [])
    if marks:
        figures["graphs"] = _graphs(row, grid, marks)
    return TEMPLATES.get_template("evidence.html").render(
        row=row,
        manifest=manifest,
        marks=marks,
        sentences=wording.explanation(row, manifest["settings"]["method"]),
        part_names=wording.PART_NAMES,
        legend={NAMES[number]: colour for number, colour in COLOURS.items()},
        **figures,
    )


def _skyline(classes: np.ndarray) -> str:
    """An SVG path along the lowest sky in each column that has any."""
    sky, scale = classes == SKY, _SIDE / classes.shape[1]
    solid = (classes < SKY) | (classes == NO_DATA)
    top = np.where(solid.any(axis=0), solid.argmax(axis=0), 0)
    drawn = sky[np.maximum(top - 1, 0), np.arange(len(top))] & (top > 0)
    return " ".join(
        f"{'L' if x and drawn[x - 1] else 'M'}{(x + 0.5) * scale:.1f},{top[x] * scale:.1f}"
        for x in np.flatnonzero(drawn)
    )


def _photo(row: _Row, marks: list[_Row]) -> _Row:
    classes = decoded(row["classes"])
    width, height = row["photo_width"] or classes.shape[1], row["photo_height"] or len(classes)
    shape = round(_SIDE * height / width), _SIDE
    classes = cv2.resize(classes, shape[::-1], interpolation=cv2.INTER_NEAREST).astype(np.uint8)
    figure: _Row = {"height": shape[0], "skyline": _skyline(classes), "rendered": None, "marks": []}
    figure["classes"] = data_url(png(PALETTE[classes], smallest=True))
    figure["preview"] = data_url(row["preview"]) if row["preview"] else None
    if row["preview"]:
        scale = _SIDE / width
        figure["marks"] = [
            m | {"x": m["photo_x"] * scale, "y": m["photo_y"] * scale} for m in marks
        ]
    if row["rendered"]:
        lens = Lens(row["fov"], width / height, row["panoramic"], math.radians(row["pitch"]))
        rendered = lens.view_of(
            decoded(row["rendered"]), SPHERE, shape, interpolation=cv2.INTER_NEAREST
        )
        figure["rendered"] = data_url(png(PALETTE[rendered], smallest=True))
        figure["map_skyline"] = _skyline(np.where(rendered == NO_DATA, SKY, rendered))
    # A full sphere's poles were not looked at.
    looked_at = np.flatnonzero((classes != OCCLUDER).any(axis=1))
    top, bottom = (looked_at[0], looked_at[-1] + 1) if len(looked_at) else (0, shape[0])
    return figure | {"box": f"0 {top} {_SIDE} {bottom - top}"}


def _map(row: _Row, grid: Grid, window: Window, picture: bytes, marks: list[_Row]) -> _Row:
    scale = _SIDE / max(window.shape)

    def placed(item: _Row, prefix: str = "") -> _Row:
        place = grid.places([item[f"{prefix}lon"]], [item[f"{prefix}lat"]])[0]
        y, x = np.nan_to_num((place - window[:2]) * scale, posinf=-1e6, neginf=-1e6)
        return dict(item) | {"x": x, "y": y}

    wide_m = max(window.shape) * METRES_PER_PIXEL
    bar_m = max(m * 10**n for n in range(7) for m in (1, 2, 5) if m * 10**n <= max(wide_m / 4, 1))
    return {
        "picture": data_url(picture),
        "size": np.multiply(window.shape[::-1], scale),
        "camera": placed(row),
        "marks": [placed(mark) for mark in marks if mark["lat"] is not None],
        "rivals": [placed(rival) for rival in row["runners_up"]],
        "claim": placed(row, "claim_") if row["claim_verdict"] else None,
        "bar": (bar_m, bar_m / METRES_PER_PIXEL * scale),
    }


def _graphs(row: _Row, grid: Grid, marks: list[_Row]) -> dict[str, _Row]:
    """Bonaventura et al.'s covisibility graphs, each drawn around the camera with north up."""

    def drawn(members: list[_Row], bearing: str, links: np.ndarray) -> _Row:
        angles = np.radians([mark[bearing] for mark in members])
        radii = [420 - 110 * (mark["number"] % 3) for mark in members]
        nodes = [
            mark | {"x": 500 + radius * math.sin(angle), "y": 500 - radius * math.cos(angle)}
            for mark, angle, radius in zip(members, angles, radii, strict=True)
        ]
        return {
            "nodes": nodes,
            "edges": [(nodes[a], nodes[b]) for a, b in np.argwhere(np.triu(links))],
        }

    across = np.array([mark["photo_bearing"] for mark in marks]) / 360
    graphs = {
        "In the photo": drawn(
            marks, "photo_bearing", photo_links(across, _STRIP_ASPECT, True, True)
        )
    }
    if matched := [mark for mark in marks if mark["lat"] is not None]:
        places = grid.places(*np.transpose([(mark["lon"], mark["lat"]) for mark in matched]))
        kinds = np.array([LANDMARK_CLASSES[mark["class"]] for mark in matched])
        links = MapGraph(Landmarks(places, kinds), None).links
        graphs["On the map"] = drawn(matched, "map_bearing", links)
    return graphs
