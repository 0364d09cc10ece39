"""Fits `rayflow/weights/localization.json` to the 18 CVUSA pairs that are not test pairs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from scipy.optimize import minimize

from benchmarks import pairs as public
from benchmarks.trials import Trial, city_wide, in_boxes, locator_for, true_pose, view_of
from rayflow.localization.answer import OK_CONFIDENCE
from rayflow.localization.calibration import FILE, Calibration
from rayflow.localization.likelihood import fitted_table
from rayflow.localization.relief import Viewer
from rayflow.localization.search import ROWS

_FOLDS, _BOXES = 3, 4


def table_of(pairs: list[public.Pair]) -> np.ndarray:
    aligned = []
    for pair in pairs:
        (place, heading_rad), view = true_pose(pair), view_of(pair)
        relief = locator_for(pair.imagery, pair.dsm).relief_at(place)
        seen = Viewer(relief).render(place[None], heading_rad, ROWS, view.camera_height_m)
        aligned.append((view.as_panorama(ROWS), seen.classes[0].numpy()))
    return fitted_table(aligned)


def _logistic(trials: list[Trial]) -> tuple[dict[str, float], float]:
    """No check may count against an answer, whatever a small sample suggests."""
    names = list(trials[0].answer.checks)
    checks = np.array([[*(trial.answer.checks[name] for name in names), 1] for trial in trials])
    signs = np.array([1 if trial.right else -1 for trial in trials])
    spreads = checks[:, :-1].std(axis=0)

    def loss(weights: np.ndarray) -> float:
        return float(
            np.logaddexp(0, -signs * (checks @ weights)).sum()
            + 0.25 * np.sum((weights[:-1] * spreads) ** 2)
        )

    *weights, bias = (
        minimize(loss, np.zeros(len(names) + 1), bounds=[(0, None)] * len(names) + [(None, None)])
        .x.round(3)
        .tolist()
    )
    return dict(zip(names, weights, strict=True)), bias


def main(data: Path, scratch: Path) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    pairs = [pair for pair in public.cvusa(data, scratch) if not pair.held_out]
    locator = locator_for(pairs[0].imagery, None)
    trials: list[Trial] = []
    # Confidence is fitted to answers from a table that did not see their pairs. About half of the
    # trials search where the photo is not.
    for fold in range(_FOLDS):
        tried = pairs[fold::_FOLDS]
        table = table_of([pair for pair in pairs if pair not in tried])
        locator.plan = replace(locator.plan, calibration=Calibration(table, {}, 0))
        for photos in (tried, [public.cropped(pair) for pair in tried]):
            trials += [*city_wide(photos), *city_wide(photos, without_own_tile=True)]
            trials += [
                *in_boxes(photos, _BOXES, fold),
                *in_boxes(photos, _BOXES, fold, wrong_place=True),
            ]
    calibration = Calibration(table_of(pairs), *_logistic(trials))
    if max(calibration.confidence(trial.answer.checks) for trial in trials) < OK_CONFIDENCE:
        raise SystemExit("With this calibration, none of its own trials would be `ok`.")
    FILE.write_text(calibration.as_json())
    print(
        f"{len(trials)} trials, {sum(t.right for t in trials)} right: {calibration.weights}, "
        f"bias {calibration.bias}"
    )


if __name__ == "__main__":
    typer.run(main)
