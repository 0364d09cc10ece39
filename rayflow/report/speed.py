"""A benchmark's figures as text."""

from typing import Any

_PATHS = {"paper_recipe": "paper recipe", "tuned": "tuned", "tuned_paper_preset": "paper, tuned"}


def _table(corner: str, columns: list[str], rows: dict[str, list[float]]) -> list[str]:
    lines = [f"{corner:<28}" + "".join(f"{column:>15}" for column in columns)]
    return lines + [
        f"{name:<28}" + "".join(f"{v:>15.2f}" for v in row) for name, row in rows.items()
    ]


def as_text(figures: dict[str, Any]) -> str:
    if commands := figures.get("commands"):
        columns = list(next(iter(commands.values())))
        return "\n".join(
            _table("seconds", columns, {n: list(t.values()) for n, t in commands.items()})
        )
    paths = {title: figures[key] for key, title in _PATHS.items() if key in figures}
    rows = {
        f"{stage}, ms": [path["ms_by_stage"].get(stage, 0) for path in paths.values()]
        for stage in figures["tuned"]["ms_by_stage"]
    }
    labels = {
        "panoramas": "panoramas",
        "panoramas_per_s": "panoramas a second",
        "startup_s": "start-up, s",
    }
    rows |= {label: [path[key] for path in paths.values()] for key, label in labels.items()}
    rates = rows["panoramas a second"]
    rows["times the recipe"] = [rate / rates[0] for rate in rates]
    geometry, shares = figures["geo_transformation"], figures["share_of_matmul_rate"]
    return "\n".join(
        [
            *_table(figures["device"], list(paths), rows),
            "",
            f"End to end: {figures['speedup']:.1f}x.",
            f"Geo-transformation alone: {geometry['speedup']:.1f}x ({geometry['grid_ms']:.1f} ms "
            f"for the grid, {geometry['march_ms']:.2f} ms for the march).",
            *(
                f"The {stage} reaches {shares[stage]:.0%} of a {used['floats']} matrix product's "
                f"{used['matmul_gflops']:.0f} GFLOP/s."
                for stage, used in figures["arithmetic"].items()
            ),
        ]
    )
