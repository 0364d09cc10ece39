"""The worker that turns a photo into a row of the locations dataset."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import torch

from rayflow.geometry.scale import CAMERA_HEIGHT_M
from rayflow.io.grid import GEOD
from rayflow.io.index import IndexFolder
from rayflow.io.locations import SCHEMA, Row, answer_columns
from rayflow.io.output import Claimed, part
from rayflow.io.photos import Photo, RefusedPhoto, claimed_position, read_photo
from rayflow.io.pictures import fitted, jpeg, png
from rayflow.io.queries import Query
from rayflow.io.tiles import Tile
from rayflow.localization import locate
from rayflow.localization.answer import OK_CONFIDENCE, SAME_PLACE_M, Answer, Circle, distance_m
from rayflow.localization.graph import MapGraph
from rayflow.localization.landmarks import Landmarks, photo_landmarks
from rayflow.localization.relief import COMPARED_M, Relief, reach_of
from rayflow.localization.segment import HubSegmenter, Network, view_of
from rayflow.localization.signatures import Signatures
from rayflow.localization.view import View
from rayflow.models.precision import inference_floats
from rayflow.models.resnet import folded
from rayflow.pipelines.indexing import LANDMARK_MARGIN
from rayflow.pipelines.planning import CELL
from rayflow.pipelines.search_plan import SearchPlan, cells_under, circle_of
from rayflow.pipelines.tasks import Batch

_PHOTO_HEIGHT_M = 1.6
_PREVIEW_SIDE, _LEAST_SHOWN_M = 1024, 60
_CLEARLY_WORSE = 0.15  # in score


class Locator:
    def __init__(self, plan: SearchPlan, index: IndexFolder, signatures: Signatures | None) -> None:
        self.plan, self.settings = plan, plan.settings
        self.index, self.signatures = index, signatures
        if self.settings.segmenter == "default":
            floats = inference_floats(torch.device("cpu"), self.settings.full_precision)
            self.segmenter: Network = folded(plan.model.segmenter()).to(floats)
        else:
            self.segmenter = HubSegmenter(self.settings.segmenter)
        self._relief = lru_cache(64)(index.relief)
        self._graph = lru_cache(None)(self._cell_graph)

    def row(self, query: Query) -> Row:
        row: Row = {"photo": query.name, "hints": query.hints}
        try:
            self._fill(row, query)
        except RefusedPhoto as refusal:
            row |= {"status": refusal.status, "note": str(refusal)}
        return row

    def _fill(self, row: Row, query: Query) -> None:
        data, listed = query.read()
        row["photo_sha256"] = hashlib.sha256(data).hexdigest()
        photo = read_photo(data, query.fov_deg)
        view = self.view_of(photo)
        row |= {
            "fov": view.lens.fov_deg,
            "fov_source": photo.lens_source,
            "panoramic": view.lens.panoramic,
            "pitch": math.degrees(view.lens.pitch_rad),
            "camera_height": view.camera_height_m,
            "classes": png(view.classes),
            "photo_width": photo.size[0],
            "photo_height": photo.size[1],
            "preview": jpeg(fitted(photo.rgb, _PREVIEW_SIDE)),
        }
        if listed is not None:
            listed = replace(listed, xy=listed.xy / photo.size)
            if (listed.xy > 1).any():
                raise RefusedPhoto("unreadable", "It lists landmarks outside its picture.")
        answer = self.answer(view, query, listed)
        row |= answer_columns(self.plan.grid, answer, photo.size)
        row |= self._aerial(answer) if self.plan.cells else {}
        row["status"] = "ok" if answer.confidence >= OK_CONFIDENCE else "ambiguous"
        # The answer is settled before the tags are read.
        if claim := claimed_position(data):
            row |= self._checked(claim, view, answer)

    def view_of(self, photo: Photo) -> View:
        height_m = self.settings.camera_height or (
            CAMERA_HEIGHT_M if photo.lens.wraps else _PHOTO_HEIGHT_M
        )
        return view_of(self.segmenter, photo.rgb, photo.lens, height_m)

    def _aerial(self, answer: Answer) -> Row:
        """The imagery around the answer, as far as its landmarks lie."""
        place = answer.pose.place
        away_m = [distance_m(s.place, place) + 10 for s in answer.sightings if s.place is not None]
        circle = Circle(place, min(max([_LEAST_SHOWN_M, *away_m]), COMPARED_M))
        cells = cells_under(circle, self.plan.cells)
        nearest = min(cells, key=lambda cell: np.abs(np.add(cell, 0.5) * CELL - place).max())
        window, rgb = self.index.imagery(nearest, circle.window)
        return {"aerial": jpeg(rgb), "aerial_window": list(window)}

    def answer(self, view: View, query: Query, listed: Landmarks | None = None) -> Answer:
        plan, settings = self.plan, self.settings
        circle = circle_of(plan.grid, query.near, query.radius_m or 0) if query.near else None
        cells = cells_under(circle, plan.cells) if circle else plan.cells
        if not (cells or plan.listed):
            raise RefusedPhoto("outside_imagery", "Its search circle misses the imagery.")
        heading_rad = None
        if query.heading_deg is not None:
            middle = circle.centre if circle else np.mean(cells or [(0, 0)], axis=0) * CELL
            heading_rad = math.radians(query.heading_deg) + plan.grid.north_rad(middle[None])[0]
        if self.signatures is not None:
            answer = locate.by_pose(
                view,
                self.signatures,
                self.relief_at,
                plan.calibration,
                circle,
                heading_rad,
                settings.top,
            )
            refusal = "outside_imagery", "The area searched has no imagery, or no open ground."
        else:
            landmarks = (
                photo_landmarks(view.classes, view.lens.fov_deg, view.lens.wraps)
                if listed is None
                else listed
            )
            graphs = (
                [(plan.listed, np.ones(len(plan.listed.centres), bool))]
                if plan.listed
                else [self._graph(c) for c in cells]
            )
            if circle:
                graphs = [
                    (graph, own & circle.holds(graph.centres[:, ::-1])) for graph, own in graphs
                ]
            landmarks = landmarks.of_classes(plan.landmark_classes)
            answer = locate.by_graph(
                landmarks, view.lens, graphs, not settings.window, heading_rad, settings.top
            )
            refusal = "no_landmarks", "The photo and the area searched share no class of landmark."
        if answer is None:
            raise RefusedPhoto(*refusal)
        return answer

    def relief_at(self, place: np.ndarray) -> Relief:
        row, column = np.floor(place / CELL).astype(int).tolist()
        return self._relief((row, column)).around(reach_of(place))

    def _cell_graph(self, cell: Tile) -> tuple[MapGraph, np.ndarray]:
        """The graph around a cell, and which of its places are the cell's own."""
        landmarks = self.index.landmarks(cell).of_classes(self.plan.landmark_classes)
        graph = MapGraph(landmarks, self.settings.window, widest=LANDMARK_MARGIN)
        return graph, (graph.centres[:, ::-1] // CELL == cell).all(axis=1)

    def _checked(self, claim: tuple[float, float], view: View, answer: Answer) -> Row:
        place = circle_of(self.plan.grid, claim, 0).centre
        lon, lat = self.plan.grid.coordinates(answer.pose.place[None])
        apart_m = GEOD.inv(claim[1], claim[0], lon[0], lat[0])[2]
        there = None
        if self.signatures is not None:
            there = locate.at_claim(
                view, self.signatures, self.relief_at, self.plan.calibration, place
            )
        sure = answer.confidence >= OK_CONFIDENCE
        if apart_m <= SAME_PLACE_M:
            verdict = "supported" if sure else "best_fit"
        elif there is None:
            verdict = "unchecked"
        else:
            verdict = (
                "contradicted"
                if sure and answer.pose.score - there.score > _CLEARLY_WORSE
                else "undecided"
            )
        return {
            "claim_lat": claim[0],
            "claim_lon": claim[1],
            "claim_distance_m": apart_m,
            "claim_score": there and there.score,
            "claim_verdict": verdict,
        }


class LocatorWorker:
    """Turns each batch of photos into a file."""

    def __init__(
        self,
        plan: SearchPlan,
        index: IndexFolder,
        signatures: Callable[[], Signatures | None],
        out: Claimed,
        device: str,
    ) -> None:
        out.check()
        self.locator, self.folder = Locator(plan, index, signatures()), out / "locations"

    def __call__(self, batch: Batch) -> dict[str, float]:
        table = pa.Table.from_pylist(list(map(self.locator.row, batch.items)), SCHEMA)
        part(self.folder, batch.name).write_table(table)
        return {"photos": len(table)}
