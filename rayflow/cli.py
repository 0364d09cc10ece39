"""The command line. It imports a command's pipeline only when that command runs."""

import atexit
import gc
import inspect
import json
import os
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
    from rayflow.store import redacted

    return redacted(path).rstrip("/")


def _has_desktop() -> bool:
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())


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
    """Draw a small town, generate its panoramas and locate a few. Needs no input."""
    import webbrowser
    from pathlib import Path

    from rayflow.pipelines.demo import PAGES

    _summarize(rayflow.demo(out, **options), out)
    for title, page in PAGES.items():
        typer.echo(f"{title}: {_shown(out)}/{page}")
        if sys.stdout.isatty() and not options["quiet"] and "://" not in out and _has_desktop():
            webbrowser.open(Path(out, page).expanduser().resolve().as_uri())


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
    typer.echo("`rayflow view` walks through them, and `rayflow export` writes them as files.")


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
    typer.echo(f"Answers are in {_shown(out)}/locations.csv. `rayflow view` shows the evidence.")


@_command(settings.PairsSettings)
def pairs(
    layout: Annotated[str, _argument("LAYOUT", "city, london, cvusa, cvact or vigor.")],
    inputs: Annotated[
        list[str],
        _argument(
            "INPUT...", "A set's folder. For city: imagery, panoramas, or both in that order."
        ),
    ],
    out: Annotated[str, _argument("PAIRS", "The folder to write.")],
    **options: Any,
) -> None:
    """Label, align and split examples for `train` and `evaluate`."""
    counts = dict(rayflow.pairs(layout, inputs, out, **options)["counts"])
    del counts["rows"]
    kept = f"{counts.pop('train'):,} examples to train on and {counts.pop('test'):,} to test"
    typer.echo(f"{kept} are in {_shown(out)}/pairs.")
    if between := counts.pop("between", 0):
        typer.echo(f"{between:,} are too near a test example to train on.")
    for status, count in counts.items():
        typer.echo(f"{count:,} dropped: {status}. Each row's note says more.")


@_command(settings.TrainSettings)
def train(
    pairs: Annotated[str, _argument("PAIRS", "The output of `rayflow pairs`.")],
    run: Annotated[str, _argument("RUN", "The folder to write.")],
    **options: Any,
) -> None:
    """Train each stage, and then all of them end to end. Run it again to resume."""
    for stage, figures in rayflow.train(pairs, run, **options)["timings"]["stages"].items():
        typer.echo(
            f"{stage}: {figures['samples_per_s']:.1f} samples a second, "
            f"{figures['share_waiting_for_data']:.0%} of the time waiting for data."
        )
    typer.echo(f"Use it with --model {_shown(run)}. Its curves are in {_shown(run)}/tensorboard.")


@_command(settings.EvaluateSettings)
def evaluate(
    task: Annotated[str, _argument("TASK", "synthesis or localization.")],
    pairs: Annotated[str, _argument("PAIRS", "The output of `rayflow pairs`.")],
    out: Annotated[str, _argument("OUT", "The folder to write.")],
    **options: Any,
) -> None:
    """Score a model on the test pairs, beside trivial baselines."""
    from rayflow.store import Location

    rayflow.evaluate(task, pairs, out, **options)
    typer.echo((Location(out) / "scores.md").read().decode())
    typer.echo(f"scores.json, scores.md and scores.png are in {_shown(out)}.")


@_command(settings.ExportSettings)
def export(
    out: Annotated[str, _argument("OUT", "A finished run.")],
    folder: Annotated[str, _argument("FOLDER", "The folder to write.")],
    **options: Any,
) -> None:
    """Write a run as a site that opens offline, and as files for other tools."""
    counts = rayflow.export(out, folder, **options)
    typer.echo(f"{counts['exported']:,} exported. Open {_shown(folder)}/index.html.")
    if counts["refused"]:
        typer.echo(f"{counts['refused']:,} refused rows are listed with the reason.")


@_command(settings.ViewSettings)
def view(out: Annotated[str, _argument("OUT", "A finished run.")], **options: Any) -> None:
    """Open a run in the browser: walk its streets, or read each photo's evidence."""
    rayflow.view(out, **options)


@_command(settings.SubmitSettings)
def submit(
    command: Annotated[list[str], _argument("-- COMMAND...", "Such as: generate CITY OUT.")],
    **options: Any,
) -> None:
    """Run a command as a job on a Ray cluster, and exit with its status."""
    raise typer.Exit(rayflow.submit(command, **options))


@_command(settings.BenchmarkSettings)
def benchmark(
    source: Annotated[list[str] | None, _argument("[SOURCE]", "Default: a synthetic town.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    **options: Any,
) -> None:
    """Time the paper recipe and the tuned path side by side, or time every command."""
    from rayflow.report.speed import as_text

    figures = rayflow.benchmark(source, **options)
    typer.echo(json.dumps(figures, indent=2) if as_json else as_text(figures))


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


def run_job(command: str) -> None:
    """For the scripts in `jobs/`, which take the command's own arguments, or a file of them."""
    main(lambda: [command, *job_arguments(sys.argv[1:])])


def job_arguments(words: list[str]) -> list[str]:
    """A job file lists `arguments`, and options by name. Options after the file override it."""
    if not words or not words[0].endswith((".yaml", ".yml", ".json", ".toml")):
        return words
    from rayflow.io.configs import read_mapping
    from rayflow.store import Location

    options = read_mapping(Location(words[0]))
    arguments = options.pop("arguments", None)
    if not isinstance(arguments, list):
        raise InputError(
            f"{_shown(words[0])} needs `arguments`, a list of the input and the output."
        )
    flags = [
        f"--{str(name).replace('_', '-')}"
        + (
            ""
            if value is True
            else f"={','.join(map(str, value)) if isinstance(value, list) else value}"
        )
        for name, value in options.items()
        if value is not False and value is not None
    ]
    return [*map(str, arguments), *flags, *words[1:]]


def main(arguments: Callable[[], list[str] | None] = lambda: None) -> None:
    # A closed terminal, like Ctrl-C, should unwind and take the private Ray with it.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _frame: sys.exit(128 + number))
    atexit.register(gc.freeze)  # or the interpreter spends a second collecting before it ends
    try:
        app(arguments())
    except (RayflowError, OSError) as error:
        typer.echo(f"rayflow: {_shown(str(error))}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
