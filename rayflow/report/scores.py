"""Sums an evaluation's rows up as tables and a picture."""

import io
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from rayflow.io.pictures import decoded, png
from rayflow.metrics.localization import pose_scores

FROM_IMAGERY, WITH_HEIGHTS = "model, from imagery", "model, heights given"
MEAN_PANORAMA, OTHER_STREET = "baseline: the mean panorama", "baseline: another photo"
_Row = dict[str, Any]
Table = dict[str, dict[str, float | None]]  # by row and column; None is missing


@dataclass
class Summary:
    tables: dict[str, Table]
    notes: list[str]
    picture: bytes

    def as_json(self) -> dict[str, Any]:
        return {**self.tables, "notes": self.notes}

    def as_markdown(self, title: str) -> str:
        return (
            "\n\n".join([f"# {title}", *map(markdown_table, self.tables.values()), *self.notes])
            + "\n"
        )


def markdown_table(table: Table) -> str:
    """Measures run down the side, since there are more of them than of methods."""
    measures = list(dict.fromkeys(name for row in table.values() for name in row))
    lines = [["", *table]] + [
        [
            name,
            *("missing" if row.get(name) is None else f"{row[name]:.3f}" for row in table.values()),
        ]
        for name in measures
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _grouped(rows: list[_Row], key: str) -> dict[str, list[_Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def _mean(rows: list[_Row], name: str) -> float | None:
    values = [row[name] for row in rows if math.isfinite(row[name])]
    return float(np.mean(values)) if values else None


def of_synthesis(rows: list[_Row]) -> Summary:
    names = [name for name, value in rows[0].items() if isinstance(value, float)]
    table = {
        method: {name: _mean(members, name) for name in names}
        for method, members in _grouped(rows, "method").items()
    }
    missing = sorted({line for row in rows for line in row["missing"].splitlines()})
    notes = [
        "Lower is better for lpips and depth_error_m. Pixel measures reward blur; "
        "fine_detail shows it.",
        "depth_error_m compares guessed heights with given ones, so only that method has it.",
        *(f"{line}." for line in missing),
    ]
    strips = [decoded(row["picture"]) for row in rows if row["picture"]]
    width = max(strip.shape[1] for strip in strips)
    sheet = np.vstack([np.pad(s, ((0, 2), (0, width - s.shape[1]), (0, 0))) for s in strips])
    sheet = np.pad(sheet, ((24, 0), (0, 0), (0, 0)))
    for number, title in enumerate(("photo", FROM_IMAGERY, WITH_HEIGHTS)):
        cv2.putText(sheet, title, (6 + 512 * number, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3)
    return Summary({"scores": table}, notes, png(sheet))


def of_localization(rows: list[_Row]) -> Summary:
    posed: Table = {}
    graphs: Table = {}
    errors_m = {}
    for name, trials in _grouped(rows, "experiment").items():
        metres = np.array([trial["error_m"] for trial in trials])
        if trials[0]["chance_m"] is None:
            ious = {key: _mean(trials, key) for key in ("top_1", "top_3", "chance_iou")}
            graphs[name] = ious | {"centre_iou": 1.0, "median_m": float(np.median(metres))}
            continue
        sure = np.array([trial["ok"] for trial in trials])
        posed[name] = {
            **pose_scores(metres, np.array([trial["error_deg"] for trial in trials])),
            "ok": float(sure.mean()),
            "ok_within_25_m": float(np.mean(metres[sure] <= 25)) if sure.any() else None,
        }
        errors_m[name] = metres
        chance_m = np.concatenate([trial["chance_m"] for trial in trials])
    errors_m["chance"], posed["chance"] = chance_m, {**pose_scores(chance_m, np.array([90.0]))}
    notes = [
        "Pose: three boxes of 80 m a pair, with the camera off centre and the heading unknown.",
        "Graph: the paper's IoU, with windows in its pixels of 0.23 m. The camera is at the tile's "
        "centre in that test, so always answering the centre scores 1.",
    ]
    if estimated := {row["id"] for row in rows if row["pose_estimated"]}:
        notes.append(
            f"The localizer itself corrected the pose of {len(estimated)} of these pairs, "
            "which flatters it. Make the pairs with --gps-error 0 and known headings to avoid that."
        )
    return Summary({"pose": posed, "graph": graphs}, notes, _recall_plot(errors_m))


def _recall_plot(errors_m: dict[str, np.ndarray]) -> bytes:
    from matplotlib.figure import Figure

    figure, file = Figure(figsize=(6, 4), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    for name, metres in errors_m.items():
        axes.ecdf(metres, label=name, linestyle="--" if name == "chance" else "-")
    axes.set(xlim=(0, 50), xlabel="Error, m", ylabel="Share of trials within it")
    axes.legend()
    axes.grid(alpha=0.3)
    figure.savefig(file, format="png", dpi=130)
    return file.getvalue()
