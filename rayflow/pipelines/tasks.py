"""Cuts a job's items into tasks, and does those that its folder lacks. Ray is imported on use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rayflow.pipelines.cluster import ray_session
from rayflow.settings import PoolSettings

Worker = Callable[[Any], Mapping[str, float]]  # does a task, and returns numbers to add up


@dataclass(frozen=True)
class Batch:
    first: int  # the number of its first item in the job
    items: Any

    @property
    def name(self) -> str:
        """Also its file's."""
        return f"{self.first:07d}"


def in_batches(items: Any, fewest_batches: int, most_items: int) -> dict[str, Batch]:
    """By name. The cut depends on nothing but the count, so a rerun finds its files again."""
    size = max(min(len(items) // fewest_batches, most_items), 1)
    batches = (Batch(at, items[at : at + size]) for at in range(0, len(items), size))
    return {batch.name: batch for batch in batches}


def do_missing(
    title: str,
    make_worker: Callable[[str], Worker],
    missing: Mapping[str, Any],
    total: int,
    settings: PoolSettings,
    began: float,
) -> dict[str, Any]:
    """Returns the timings for the manifest. With nothing missing, Ray is not started."""
    if not missing:
        return {}
    with ray_session(settings.address):
        from rayflow.pipelines.pool import run_tasks

        done = total - len(missing)
        return run_tasks(title, make_worker, missing, settings, done=done).timings(began)
