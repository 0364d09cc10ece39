"""The worker that localizes each pair's panorama in its own aerial picture."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rayflow.classes import LANDMARK_CLASSES, NO_DATA
from rayflow.datasets.layouts import CVUSA_TILE_M
from rayflow.geometry.lens import Lens
from rayflow.geometry.scale import CAMERA_HEIGHT_M, METRES_PER_PIXEL
from rayflow.geometry.window import Window
from rayflow.io.output import Claimed
from rayflow.io.pairs import Pairs, example_of
from rayflow.localization.answer import OK_CONFIDENCE, distance_m
from rayflow.localization.calibration import Calibration
from rayflow.localization.graph import MapGraph, best_candidates, photo_adjacency
from rayflow.localization.landmarks import Landmarks, map_landmarks, photo_landmarks
from rayflow.localization.locate import by_pose
from rayflow.localization.relief import UNMAPPED, Relief
from rayflow.localization.segment import view_of
from rayflow.localization.signatures import signatures_of
from rayflow.localization.view import View
from rayflow.metrics.localization import BOX_M, OFF_CENTRE_M, square_iou, turn_deg
from rayflow.models.model import Model
from rayflow.pipelines.judge import Judge, Row
from rayflow.settings import EvaluateSettings
from rayflow.surface.compose import Surface
from rayflow.training.scenes import ORIGIN, guesses_for, surface_of

_BOXES = 3
_CHANCE_DRAWS = 64
_PAPER_PIXEL_M = CVUSA_TILE_M / 750
_PAPER_ASPECT = 1232 / 224
# The paper's experiments: the aerial window in its own pixels, and the class that is left out.
_EXPERIMENTS = [
    (128, None),
    (256, None),
    (None, None),
    *((None, name) for name in LANDMARK_CLASSES),
]
_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("id", "experiment")),
        *(
            (name, pa.float64())
            for name in ("error_m", "error_deg", "top_1", "top_3", "chance_iou")
        ),
        *((name, pa.bool_()) for name in ("ok", "pose_estimated")),
        ("chance_m", pa.list_(pa.float32())),
    ]
)


class LocalizationJudge(Judge):
    """Writes a row for each trial."""

    schema = _SCHEMA

    def __init__(
        self, data: Pairs, model: Model, settings: EvaluateSettings, out: Claimed, device: str
    ) -> None:
        super().__init__(data, model, out)
        self.calibration = Calibration.shipped()

    def scores(self, number: int, row: Row) -> Iterator[Row]:
        example, rng = example_of(row), np.random.default_rng(number)
        photo, labels = example.layers["street"], example.layers["street_classes"]
        shown = np.flatnonzero((labels != NO_DATA).any(axis=1)) * len(photo) // len(labels)
        top, bottom = shown[0], shown[-1] + len(photo) // len(labels)
        # A set's panoramas often face north, so each is turned by a random angle.
        turn, columns = int(rng.integers(photo.shape[1])), photo.shape[1]
        pitch_rad = (0.5 - (top + bottom) / 2 / len(photo)) * math.pi
        lens = Lens(360, columns / (bottom - top), True, pitch_rad)
        view = view_of(self.segmenter, np.roll(photo[top:bottom], -turn, 1), lens, CAMERA_HEIGHT_M)
        heading_deg = example.heading_deg + 360 * turn / columns

        guesses = guesses_for(example, self.satellite)
        surfaces = {"pose, from imagery": surface_of(example, guesses)}
        if "height_dm" in example.layers:
            surfaces["pose, heights given"] = surface_of(example, guesses, heights=True)
        centres = rng.uniform(-1, 1, (_BOXES, 2)) * OFF_CENTRE_M / METRES_PER_PIXEL
        for experiment, surface in surfaces.items():
            for trial in self._in_boxes(view, heading_deg, Relief.of(surface), centres, rng):
                yield {
                    "id": row["id"],
                    "experiment": experiment,
                    "pose_estimated": row["pose_estimated"],
                } | trial
        for trial in _by_graph(row, view, surface, rng):
            yield {"id": row["id"]} | trial

    def _in_boxes(
        self,
        view: View,
        heading_deg: float,
        relief: Relief,
        centres: np.ndarray,
        rng: np.random.Generator,
    ) -> Iterator[Row]:
        """Each box holds the camera somewhere off its centre, so that the centre is no answer."""
        half = BOX_M / 2 / METRES_PER_PIXEL
        reach = Window(0, 0, 0, 0).grown(int(np.abs(centres).max() + half)).aligned(8)
        inner = relief.window.grown(-8).aligned(8)
        index = signatures_of(relief, reach.overlap(inner))
        for centre in centres:
            boxed = index[np.abs(index.places - centre).max(axis=1) <= half]
            answer = by_pose(view, boxed, lambda _: relief, self.calibration, None, None, 1)
            anywhere = centre + rng.uniform(-half, half, (64 * _CHANCE_DRAWS, 2))
            anywhere = anywhere[relief.kinds[relief.index_of(anywhere)] != UNMAPPED][:_CHANCE_DRAWS]
            yield {
                # With no answer, it counts as a blind guess.
                "error_m": float(
                    distance_m(answer.pose.place if answer else anywhere[0], ORIGIN[0])
                ),
                "error_deg": turn_deg(
                    math.degrees(answer.pose.heading_rad) if answer else 0, heading_deg
                ),
                "ok": bool(answer and answer.confidence >= OK_CONFIDENCE),
                "chance_m": distance_m(anywhere, ORIGIN[0]).tolist(),
            }


def _listed(rows: list[Row]) -> Landmarks:
    values = np.reshape([(row["x"], row["y"], row["class"]) for row in rows], (-1, 3))
    return Landmarks(values[:, :2], values[:, 2].astype(int))


def _by_graph(row: Row, view: View, surface: Surface, rng: np.random.Generator) -> Iterator[Row]:
    """Bonaventura et al.'s test, in metres. Published landmarks are used where a pair has them."""
    if row["aerial_landmarks"]:
        above, photo = _listed(row["aerial_landmarks"]), _listed(row["street_landmarks"])
    else:
        found = map_landmarks(surface.classes, *surface.window[:2])
        above = Landmarks(found.xy * METRES_PER_PIXEL, found.classes)
        photo = photo_landmarks(view.classes, 360, wraps=True)
    side_m = math.sqrt((surface.classes != NO_DATA).sum()) * METRES_PER_PIXEL
    for window, without in _EXPERIMENTS:
        kept = tuple(number for name, number in LANDMARK_CLASSES.items() if name != without)
        graph = MapGraph(
            above.of_classes(kept),
            window and window * _PAPER_PIXEL_M,
            side_m / 2 if not row["aerial_landmarks"] else np.inf,
        )
        seen = photo.of_classes(kept)
        adjacency = photo_adjacency(seen, _PAPER_ASPECT, wraps=True, variable=window is None)
        ranked = best_candidates([(graph, np.ones(len(graph.centres), bool))], seen, adjacency, 3)
        offsets = np.reshape([candidate.centre for candidate, _ in ranked], (-1, 2))
        overlaps = square_iou(offsets, graph.window) if ranked else np.zeros(1)
        anywhere = rng.uniform(-0.5, 0.5, (1000, 2)) * side_m
        yield {
            "experiment": f"window {window or 'variable'}" + (f", no {without}" if without else ""),
            "error_m": float(np.linalg.norm(offsets[0] if ranked else anywhere[0])),
            "top_1": overlaps[0],
            "top_3": overlaps.mean(),
            "chance_iou": square_iou(anywhere, graph.window).mean(),
        }
