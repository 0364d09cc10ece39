"""Localization accuracy on the real pairs, beside chance."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import typer

from benchmarks import pairs as public
from benchmarks.trials import Trial, city_wide, in_another_city, in_boxes
from rayflow.localization.answer import OK_CONFIDENCE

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


if __name__ == "__main__":
    typer.run(main)
