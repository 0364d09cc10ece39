"""The command line. It imports a command's pipeline only when that command runs."""

import inspect
import json
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

import rayflow
from rayflow import settings
from rayflow.errors import InputError, RayflowError

app = typer.Typer(
    help="Street-view panoramas from aerial imagery. Every path may be local or an fsspec URL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_Command = TypeVar("_Command", bound=Callable[..., None])


def _command(options: type[settings.Settings]) -> Callable[[_Command], _Command]:
    """Registers a command whose `**options` are the fields of a settings class."""

    def register(function: _Command) -> _Command:
        signature = inspect.signature(function)
        parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        for name, field in options.model_fields.items():
            option = typer.Option(
                f"--{name.replace('_', '-')}", help=field.description, metavar=field.title
            )
            # Values stay text here; the settings class parses and checks them.
            kind = bool if field.annotation is bool else str | None
            parameters.append(
                inspect.Parameter(
                    name,
                    inspect.Parameter.KEYWORD_ONLY,
                    default=field.default,
                    annotation=Annotated[kind, option],
                )
            )
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__annotations__ = {p.name: p.annotation for p in parameters}
        return app.command()(function)

    return register


def _argument(name: str, description: str) -> Any:
    return typer.Argument(metavar=name, help=description, show_default=False)


def _shown(path: str) -> str:
    from rayflow.io.store import redacted

    return redacted(path).rstrip("/")


def _summarize(manifest: dict[str, Any], out: str) -> None:
    counts, timings = manifest["counts"], manifest["timings"]
    typer.echo(f"{counts['ok']:,} panoramas are in {_shown(out)}/panoramas.")
    for status, count in counts.items():
        if status not in ("ok", "viewpoints"):
            typer.echo(f"{count:,} refused: {status}.")
    if timings.get("panoramas_rendered"):
        typer.echo(
            f"Rendering {timings['panoramas_rendered']:,} took {timings['work_s']:.1f} s "
            f"({timings['panoramas_per_s']:.1f} a second), "
            f"after {timings['startup_s']:.1f} s of start-up."
        )


@_command(settings.JobSettings)
def demo(
    out: Annotated[str, _argument("[OUT]", "Default: rayflow-demo.")] = "rayflow-demo",
    **options: Any,
) -> None:
    """Draw a small town and generate its panoramas. Needs no input."""
    _summarize(rayflow.demo(out, **options), out)
    typer.echo(f"Open the pictures in {_shown(out)}/export/panoramas.")


@_command(settings.IngestSettings)
def ingest(
    imagery: Annotated[list[str], _argument("IMAGERY...", "Rasters, or folders of them.")],
    city: Annotated[str, _argument("CITY", "The folder to write.")],
    **options: Any,
) -> None:
    """Cut imagery, with any heights, roads and buildings, into a city's tiles."""
    manifest = rayflow.ingest(imagery, city, **options)
    typer.echo(f"{manifest['counts']['tiles']:,} tiles are in {_shown(city)}.")


@_command(settings.GenerateSettings)
def generate(
    source: Annotated[
        list[str], _argument("SOURCE", "An ingested city, or rasters, or a folder of them.")
    ],
    out: Annotated[str, _argument("OUT", "The folder to write.")],
    **options: Any,
) -> None:
    """Generate panoramas at given points, along given roads, or along the roads found."""
    _summarize(rayflow.generate(source, out, **options), out)
    typer.echo("`rayflow export` turns them into JPEG files.")


@_command(settings.LocalizeSettings)
def localize(
    source: Annotated[
        list[str], _argument("SOURCE", "An ingested city, or rasters, or a folder of them.")
    ],
    photos: Annotated[
        str, _argument("PHOTOS", "One photo, a folder, or a table with a photo column.")
    ],
    out: Annotated[str, _argument("OUT", "The folder to write.")],
    **options: Any,
) -> None:
    """Find where each street photo was taken and which way it faced, with evidence."""
    counts = dict(rayflow.localize(source, photos, out, **options)["counts"])
    photos_count = counts.pop("photos")
    typer.echo(
        f"{photos_count:,} photos: "
        + ", ".join(f"{n:,} {status}" for status, n in counts.items())
        + "."
    )
    typer.echo(
        f"Answers are in {_shown(out)}/locations.csv, and evidence in {_shown(out)}/locations."
    )


@_command(settings.OutputSettings)
def export(
    out: Annotated[str, _argument("OUT", "A finished run.")],
    folder: Annotated[str, _argument("FOLDER", "The folder to write.")],
    **options: Any,
) -> None:
    """Write a run's panoramas as sphere JPEGs, and its maps as GeoTIFFs."""
    counts = rayflow.export(out, folder, **options)
    typer.echo(
        f"{counts['exported']:,} panoramas, height.tif and classes.tif are in {_shown(folder)}."
    )
    if counts["refused"]:
        typer.echo(f"{counts['refused']:,} refused rows have no picture.")


@_command(settings.BenchmarkSettings)
def benchmark(
    source: Annotated[list[str] | None, _argument("[SOURCE]", "Default: a synthetic town.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    **options: Any,
) -> None:
    """Time the paper recipe and the tuned path side by side."""
    figures = rayflow.benchmark(source, **options)
    if as_json:
        typer.echo(json.dumps(figures, indent=2))
        return
    paths = figures["paper_recipe"], figures["tuned"]
    rows = {
        f"{stage}, ms": [path["ms_by_stage"].get(stage, 0) for path in paths]
        for stage in paths[1]["ms_by_stage"]
    }
    for label, key in (
        ("panoramas", "panoramas"),
        ("panoramas a second", "panoramas_per_s"),
        ("start-up, s", "startup_s"),
    ):
        rows[label] = [path[key] for path in paths]
    typer.echo(f"{figures['device']:<26}{'paper recipe':>14}{'tuned':>10}")
    for label, (paper, tuned) in rows.items():
        typer.echo(
            f"{label:<26}{paper:>14.5g}{tuned:>10.5g}"
            if label == "panoramas"
            else f"{label:<26}{paper:>14.2f}{tuned:>10.2f}"
        )
    geometry = figures["geo_transformation"]
    typer.echo(f"\nEnd to end: {figures['speedup']:.1f}x.")
    typer.echo(
        f"Geo-transformation alone: {geometry['speedup']:.1f}x "
        f"({geometry['grid_ms']:.1f} ms for the grid, {geometry['march_ms']:.2f} ms for the march)."
    )


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"rayflow {rayflow.__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # A closed terminal, like Ctrl-C, should unwind and take the private Ray with it.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _frame: sys.exit(128 + number))
    try:
        app()
    except (RayflowError, OSError) as error:
        typer.echo(f"rayflow: {_shown(str(error))}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
