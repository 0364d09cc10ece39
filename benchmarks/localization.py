"""Localization accuracy on the real pairs, beside chance."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from benchmarks import pairs as public
from benchmarks.trials import Trial, city_wide, in_another_city, in_boxes
from rayflow.io.queries import read_landmarks
from rayflow.localization.answer import OK_CONFIDENCE
from rayflow.localization.graph import MapGraph, best_candidates, photo_adjacency
from rayflow.localization.landmarks import Landmarks
from rayflow.store import Location

_BOXES = 3


def _report(name: str, stream: Iterable[Trial]) -> list[Trial]:
    trials = list(stream)
    for label, group in (
        (name, trials),
        ("… its test pairs", [t for t in trials if t.pair.held_out]),
    ):
        sure = [trial for trial in group if trial.answer.confidence >= OK_CONFIDENCE]
        chance_m = np.concatenate([trial.chance_m for trial in group])
        print(
            f"| {label} | {len(group)} | {np.median([t.error_m for t in group]):.1f} "
            f"({np.median(chance_m):.0f}) "
            f"| {np.median([t.error_deg for t in group]):.1f} (90) "
            f"| {np.mean([t.right for t in group]):.0%} ({np.mean(chance_m <= 25):.1%}) "
            f"| {len(sure)} | {sum(t.right for t in sure)} |",
            flush=True,
        )
        if all(trial.pair.held_out for trial in trials):
            break
    return trials


def _reliability(trials: list[Trial]) -> None:
    print("\n| Confidence | Trials | Mean confidence | Within 25 m |")
    confidence, right = np.array(
        [(t.answer.confidence, t.right) for t in trials if t.pair.held_out]
    ).T
    for low, high in ((0, 0.2), (0.2, 0.5), (0.5, 0.8), (0.8, 1.01)):
        member = (confidence >= low) & (confidence < high)
        if member.any():
            print(
                f"| {low} to {min(high, 1)} | {member.sum()} | {confidence[member].mean():.2f} "
                f"| {right[member].mean():.2f} |"
            )


def _iou(offsets: np.ndarray, side: float) -> np.ndarray:
    """Of two equal squares whose centres are `offsets` (N, 2) apart."""
    shared = np.prod(np.maximum(side - np.abs(offsets), 0), axis=1)
    return np.asarray(shared / (2 * side**2 - shared))


def _graph_table(data: Path) -> None:
    print(
        "\n| Window | Top-1 IoU | Mean IoU of the top 3 | Chance | Answering the centre | "
        "Median error, m |"
    )
    for window in (128, 256, None):
        rows = []
        for path in sorted((data / "pairs/cvusa/aerial").glob("*.txt")):
            street = data / "pairs/cvusa/ground" / path.name
            width, height = Image.open(street.with_suffix(".jpg")).size
            listed, graph = (
                read_landmarks(Location(street)),
                MapGraph(read_landmarks(Location(path)), window),
            )
            photo = Landmarks(listed.xy / (width, height), listed.classes)
            adjacency = photo_adjacency(photo, width / height, wraps=True, variable=window is None)
            ranked = best_candidates(
                [(graph, np.ones(len(graph.centres), bool))], photo, adjacency, 3
            )
            side = Image.open(path.with_suffix(".jpg")).width
            offsets = np.array([candidate.centre for candidate, _ in ranked]) - side / 2
            anywhere = np.random.default_rng(0).uniform(-0.5, 0.5, (2000, 2)) * side
            overlaps, error_m = (
                _iou(offsets, graph.window),
                np.linalg.norm(offsets[0]) * public.CVUSA_GSD,
            )
            rows.append(
                (
                    overlaps[0],
                    overlaps.mean(),
                    _iou(anywhere, graph.window).mean(),
                    _iou(0 * offsets, graph.window)[0],
                    error_m,
                )
            )
        top_1, top_3, chance, centre, _ = np.mean(rows, axis=0)
        print(
            f"| {window or 'variable'} | {top_1:.3f} | {top_3:.3f} | {chance:.3f} | {centre:.0f} | "
            f"{np.median(rows, axis=0)[4]:.0f} |"
        )


def main(data: Path, scratch: Path) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    london, cvusa, helsinki = (
        read(data, scratch) for read in (public.london, public.cvusa, public.helsinki)
    )
    print(
        "| Trial | Count | Median m (chance) | Median ° (chance) | Within 25 m (chance) | ok | "
        "ok and right |"
    )
    trials = [
        *_report("London, heights given, box", in_boxes(london, _BOXES)),
        *_report("CVUSA, box", in_boxes(cvusa, _BOXES)),
        *_report("CVUSA as one city, no hint", city_wide(cvusa)),
        *_report("The same without the photo's tile", city_wide(cvusa, without_own_tile=True)),
        *_report("London and Helsinki photos in it", in_another_city(london + helsinki, cvusa[0])),
        *_report("CVUSA, another pair's box", in_boxes(cvusa, 1, wrong_place=True)),
        *_report("Helsinki photos, box", in_boxes(helsinki, _BOXES)),
        *_report("London 90° crops, box", in_boxes(list(map(public.cropped, london)), _BOXES)),
        *_report("CVUSA 90° crops, box", in_boxes(list(map(public.cropped, cvusa)), 1)),
    ]
    _reliability(trials)
    _graph_table(data)


if __name__ == "__main__":
    typer.run(main)
