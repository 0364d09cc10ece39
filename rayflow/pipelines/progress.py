"""The progress bar."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import Progress, TextColumn, TimeElapsedColumn

_LOG_EVERY_S = 10


class Advance(Protocol):
    def __call__(self, steps: int, note: str = "") -> None: ...


@contextmanager
def progress_bar(title: str, total: int, done: int, quiet: bool) -> Iterator[Advance]:
    """Yields a function that marks steps as done. A log, such as a Ray job's, gets lines."""
    console, logged_at = Console(stderr=True), time.monotonic()
    columns = (
        *Progress.get_default_columns(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}"),
    )
    with Progress(*columns, console=console, disable=quiet) as bar:
        task = bar.add_task(title, total=total, completed=done, note="")

        def advance(steps: int, note: str = "") -> None:
            nonlocal done, logged_at
            done += steps
            bar.update(task, completed=done, note=note)
            if not (quiet or console.is_terminal) and time.monotonic() > logged_at + _LOG_EVERY_S:
                console.print(f"{title}: {done:,} of {total:,} {note}", markup=False)
                logged_at = time.monotonic()

        yield advance
