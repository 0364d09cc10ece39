"""`rayflow submit`."""

import asyncio
import logging
import os
import shlex
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import rayflow
from rayflow.errors import InputError, RayflowError
from rayflow.pipelines.cluster import environment
from rayflow.settings import JOBS, PATH_OPTIONS, SubmitSettings
from rayflow.store import Location, PathLike, redacted
from rayflow.training.config import CONFIGS

_NAMES = {"model": ("default",), "segmenter": ("default",), "config": tuple(CONFIGS)}
_MOST_PROBED = 100
_UNSEEN = 3  # the probe exits with this plus the number of the first path that it cannot see
_PROBE = (
    "import os, sys; sys.exit(next("
    f"(n for n, path in enumerate(sys.argv[1:], {_UNSEEN}) if not os.path.exists(path)), 0))"
)


def submit(command: Sequence[PathLike], **options: Any) -> int:
    """Runs `command`, such as ["generate", CITY, OUT], as a Ray job, and follows its log.

    `options` are those of `SubmitSettings`. Returns the job's exit status.
    """
    address = SubmitSettings.of(options).address or os.environ.get("RAY_ADDRESS", "")
    if not address.startswith(("http://", "https://")):
        raise InputError(
            "--address must be the cluster's dashboard, such as http://127.0.0.1:8265."
        )
    words = [os.fspath(word) for word in command]
    with tempfile.TemporaryDirectory() as shipped:
        words, inputs, out = _for_the_cluster(words[words[:1] == ["rayflow"] :], Path(shipped))
        # The job runs this very code, whatever the nodes have installed.
        package = Path(rayflow.__file__).parent
        shutil.copytree(
            package, Path(shipped, "rayflow"), ignore=shutil.ignore_patterns("__pycache__")
        )
        with _client(address) as client:
            _check_seen(client, inputs, out)
            entrypoint = shlex.join(["python", "-m", "rayflow", *words])
            job = client.submit_job(entrypoint=entrypoint, runtime_env={"working_dir": shipped})
            print(f"Submitted {job}. It runs on if you stop following it.", file=sys.stderr)
            return _followed(client, job, sys.stdout.write)


def _for_the_cluster(words: list[str], shipped: Path) -> tuple[list[str], list[Path], Path | None]:
    """The command with absolute paths, its local inputs, and its output if that is local."""
    if not words or words[0] not in JOBS:
        raise InputError(f"Give one of {', '.join(JOBS)} after `--`, with its arguments.")
    if any(redacted(word) != word for word in words):
        raise InputError(
            "A URL holds a password or a signature, which the job's record would show."
        )
    kind, remaining = JOBS[words[0]], iter(words[1:])
    arguments: list[str] = []
    options: dict[str, Any] = {}
    for word in remaining:
        if not word.startswith("--"):
            arguments.append(word)
            continue
        flag, equals, value = word[2:].partition("=")
        name = flag.replace("-", "_")
        is_flag = name in kind.model_fields and kind.model_fields[name].annotation is bool
        if is_flag and equals:
            raise InputError(f"--{flag} takes no value.")
        options[name] = is_flag or (value if equals else next(remaining, ""))
    kind.of(options)
    inputs = []
    for name in options.keys() & PATH_OPTIONS:
        value = options[name]
        on_hub = name == "segmenter" and not os.path.exists(value)
        if value in _NAMES.get(name, ()) or on_hub or "://" in value:
            continue
        file = Location(value).required()
        if name == "config":  # small enough to travel with the code
            options[name] = f"config{file.suffix}"
            (shipped / options[name]).write_bytes(file.read())
        else:
            options[name] = file.url
            inputs.append(Path(file.url))
    first = int(words[0] in ("pairs", "evaluate"))
    paths = [Location(argument) for argument in arguments[first:]]
    if len(paths) < 2:
        raise InputError(f"`{words[0]}` needs its input and its output.")
    inputs += [Path(path.required().url) for path in paths[:-1] if "://" not in path.url]
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]
    out = None if "://" in paths[-1].url else Path(paths[-1].url)
    return [words[0], *arguments[:first], *(path.url for path in paths), *flags], inputs, out


@contextmanager
def _client(address: str) -> Iterator[Any]:
    from ray.job_submission import JobSubmissionClient

    for name in ("ray", "ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        # With RAY_ADDRESS set, the client would go there instead.
        with environment({"RAY_API_SERVER_ADDRESS": address}):
            client = JobSubmissionClient(address)
    except Exception as error:  # refusals come as several kinds, some of them Ray's own
        cause = redacted(str(error).splitlines()[0]).rstrip(".")
        raise InputError(
            f"The cluster at {redacted(address)} cannot be used ({cause}). If it has a token, "
            "set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN."
        ) from None
    try:
        yield client
    except (OSError, RuntimeError) as error:
        raise RayflowError(f"The cluster at {redacted(address)} failed: {error}") from None


def _check_seen(client: Any, inputs: list[Path], out: Path | None) -> None:
    """Asks the head. It may have a folder of the output's name that is not ours, hence a marker."""
    markers = []
    if out:
        nearest = next(folder for folder in (out, *out.parents) if folder.is_dir())
        markers = [nearest / f".rayflow-probe-{uuid.uuid4().hex}"]
    if not (inputs or markers):
        return
    try:
        for marker in markers:
            marker.touch()
        paths = list(map(str, inputs[:_MOST_PROBED] + markers))
        job = client.submit_job(entrypoint=shlex.join(["python", "-c", _PROBE, *paths]))
        status = _followed(client, job, lambda _: None)
    finally:
        for marker in markers:
            with suppress(OSError):
                marker.unlink()
    if status >= _UNSEEN and status - _UNSEEN < len(paths):
        raise InputError(
            f"The cluster cannot see {[*inputs[:_MOST_PROBED], out][status - _UNSEEN]}. "
            "Use an s3:// URL, or a disk that every node shares."
        )


def _followed(client: Any, job: str, write: Any) -> int:
    async def follow() -> None:
        async for text in client.tail_job_logs(job):
            write(text)
            sys.stdout.flush()

    asyncio.run(follow())
    while not (info := client.get_job_info(job)).status.is_terminal():
        time.sleep(1)  # the log's connection was lost, but the job goes on
    if info.status == "SUCCEEDED":
        return 0
    if not info.driver_exit_code or info.driver_exit_code < 0:
        print(f"The job ended as {info.status}: {info.message.splitlines()[0]}", file=sys.stderr)
    return max(info.driver_exit_code or 1, 1)
