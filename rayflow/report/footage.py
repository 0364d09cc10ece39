"""Ordinary pictures cut from panoramas: crops, and a video along a route."""

import math
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from rayflow.errors import InputError, RayflowError
from rayflow.geometry.lens import SPHERE, Lens
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.io.pictures import decoded, jpeg
from rayflow.io.sphere import as_crop
from rayflow.report.walk import WalkSite

MOST_STEPS = 2000
_CROP, _FRAME = (480, 640), (360, 640)
_FRAMES_IN_STEP, _FRAMES_PER_S = 8, 16
_NEIGHBOURS = 8
_FARTHEST_STOP_M = 100


def _view(
    row: dict[str, Any], heading_deg: float, fov_deg: float, shape: tuple[int, int]
) -> np.ndarray:
    lens = Lens(fov_deg, shape[1] / shape[0], panoramic=False)
    return lens.view_of(
        decoded(row["image"]), SPHERE, shape, math.radians(heading_deg - row["heading"])
    )


def crop(row: dict[str, Any], heading_deg: float, fov_deg: float) -> bytes:
    picture = jpeg(_view(row, heading_deg, fov_deg, _CROP), 92)
    return as_crop(picture, row["lat"], row["lon"], heading_deg, fov_deg)


def route_through(site: WalkSite, stops: str) -> list[int]:
    """The viewpoints from each stop to the next, by short hops, which keep to the streets."""
    tree = KDTree(site.places)
    numbers = [_stop(site, tree, text.strip()) for text in stops.split(";") if text.strip()]
    if len(set(numbers)) < 2:
        raise InputError("--route needs two different stops, with a semicolon between them.")
    count = len(site.places)
    distances, others = tree.query(site.places, min(_NEIGHBOURS, count))
    starts = np.repeat(np.arange(count), others.shape[1])
    hops = sparse.csr_array(
        (distances.ravel() ** 2 + 1e-9, (starts, others.ravel())), (count, count)
    )
    route = numbers[:1]
    for start, end in pairwise(numbers):
        towards = sparse.csgraph.dijkstra(hops, False, end, return_predecessors=True)[1]
        if start != end and towards[start] < 0:
            raise InputError(f"--route: no street joins {site.ids[start]} and {site.ids[end]}.")
        while route[-1] != end:
            route.append(int(towards[route[-1]]))
    if len(route) > MOST_STEPS:
        raise InputError(f"--route passes {len(route):,} viewpoints; the limit is {MOST_STEPS:,}.")
    return route


def _stop(site: WalkSite, tree: KDTree, text: str) -> int:
    if text in site.ids:
        return site.ids.index(text)
    try:
        lat, lon = map(float, text.split(","))
        distance, number = tree.query(site.grid.places([lon], [lat])[0])
    except ValueError:
        raise InputError(f"--route: {text} is neither a viewpoint's id nor LAT,LON.") from None
    if distance * METRES_PER_PIXEL > _FARTHEST_STOP_M:
        raise InputError(f"--route: no viewpoint is within {_FARTHEST_STOP_M} m of {text}.")
    return int(number)


def video(site: WalkSite, route: list[int], fov_deg: float) -> bytes:
    """MP4. Each step zooms in on one panorama while the next fades in."""
    south, east = np.diff(site.places[route], axis=0).T
    headings = np.degrees(np.unwrap(np.arctan2(east, -south)))
    headings = np.convolve(np.pad(headings, 1, "edge"), [0.5, 0.5], "valid")
    rows = (site.rows.whole(site.shown[number]) for number in route)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "route.mp4")
        writer = cv2.VideoWriter(
            str(file), cv2.VideoWriter.fourcc(*"mp4v"), _FRAMES_PER_S, _FRAME[::-1]
        )
        if not writer.isOpened():
            raise RayflowError("This build of OpenCV cannot write MP4.")
        for (here, ahead), turn in zip(pairwise(rows), pairwise(headings), strict=True):
            for share in np.arange(_FRAMES_IN_STEP) / _FRAMES_IN_STEP:
                heading_deg = np.interp(share, [0, 1], turn)
                near, far = (
                    _view(row, float(heading_deg), fov_deg * 0.85**zoom, _FRAME)
                    for row, zoom in ((here, share), (ahead, share - 1))
                )
                fade = float(np.clip(2 * share - 0.5, 0, 1))
                frame = cv2.cvtColor(
                    cv2.addWeighted(near, 1 - fade, far, fade, 0), cv2.COLOR_RGB2BGR
                )
                cv2.putText(
                    frame, "Synthetic", (10, 348), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3
                )
                writer.write(frame)
        writer.release()
        return file.read_bytes()
