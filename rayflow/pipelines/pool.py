"""Streams tasks through a pool of actors with Ray Data. Import it inside `ray_session`."""

import logging
import pickle
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import ray
import ray.data
import torch

from rayflow.errors import InputError, RayflowError
from rayflow.pipelines.registry import Registry
from rayflow.pipelines.surfaces import Claims

Worker = Callable[[Any], Any]
_ACTOR_MEMORY_BYTES = 1 << 30
_RETRIES = 3
# By default glibc returns each large tensor to the kernel, and faults the next one in afresh.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


@dataclass(frozen=True)
class Pool:
    actors: int
    cpus: float  # for each actor
    gpus: float

    @classmethod
    def sized(cls, tasks: int, actors: int | None, use_gpus: bool) -> "Pool":
        """One actor per device unless told otherwise, and never more than can run at once."""
        resources = ray.cluster_resources()
        cpus, gpus = max(int(resources.get("CPU", 0)), 1), int(resources.get("GPU", 0)) * use_gpus
        by_memory = max(int(resources.get("memory", 0)) // _ACTOR_MEMORY_BYTES, 1)
        count = max(min(actors or gpus or min(cpus, by_memory), tasks, 4 * cpus), 1)
        # Fewer actors than cores get more threads each, where they are sure to fit on a node.
        # GPU actors take one core at most, which leaves the rest to localization.
        single_node = len(ray.nodes()) == 1 and not gpus
        cpus_each = cpus // count if single_node and count <= cpus else min(_share(cpus, count), 1)
        return cls(count, cpus_each, _share(gpus, count))


def _share(devices: int, actors: int) -> float:
    """The largest part of one device that lets all the actors fit."""
    return int(100 / -(-actors // devices)) / 100 if devices else 0


@dataclass(frozen=True)
class Outcome:
    value: Any
    began: float  # when the actor took the task up, in seconds since the epoch


class _Actor:
    def __init__(self, make_worker: ray.ObjectRef, threads: int) -> None:
        torch.set_num_threads(threads)
        cv2.setNumThreads(threads)
        # An actor that was given no GPU still sees them all, so ask Ray and not torch.
        on_gpu = bool(ray.get_gpu_ids()) and torch.cuda.is_available()
        self.worker: Worker = ray.get(make_worker)(torch.device("cuda" if on_gpu else "cpu"))

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[bytes]]:
        began = time.time()
        try:
            value = self.worker(pickle.loads(batch["task"][0]))
        except RayflowError as error:
            value = error
        except OSError as error:
            value = RayflowError(f"The job stopped: {error}. Finished work is kept; run it again.")
        return {"outcome": [pickle.dumps(Outcome(value, began))]}


def run_tasks(
    pool: Pool, make_worker: Callable[[torch.device], Worker], tasks: Sequence[Any]
) -> Iterator[Outcome]:
    """Yields each task's outcome as it finishes. Each actor makes its worker once.

    A task with bad input does not hold up the others: its error is raised at the end.
    """
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    bad_input: InputError | None = None
    # Ray Data has no other way yet to bound an actor's retries, which are otherwise endless.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    with ray.data.DataContext.current(context):
        items = [{"task": pickle.dumps(task)} for task in tasks]
        outcomes = ray.data.from_items(items, override_num_blocks=len(items)).map_batches(
            _Actor,
            batch_size=1,
            fn_constructor_args=(ray.put(make_worker), max(int(pool.cpus), 1)),
            compute=ray.data.ActorPoolStrategy(size=pool.actors, max_tasks_in_flight_per_actor=2),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
            max_restarts=_RETRIES,
            max_task_retries=_RETRIES,
            runtime_env={"env_vars": _KEEP_FREED_MEMORY},
        )
        for batch in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
            for outcome in map(pickle.loads, batch["outcome"]):
                if isinstance(outcome.value, InputError):
                    bad_input = bad_input or outcome.value
                elif isinstance(outcome.value, RayflowError):
                    raise outcome.value
                else:
                    yield outcome
    if bad_input:
        raise bad_input


class SharedClaims(Claims):
    """Lets the actors of one job agree on which of them computes each tile."""

    def __init__(self) -> None:
        self._registry: Any = (
            ray.remote(Registry)
            .options(num_cpus=0, max_restarts=_RETRIES, max_task_retries=_RETRIES)
            .remote()
        )

    def release(self, key: Any) -> None:
        ray.get(self._registry.release.remote(key))

    def take(self, key: Any) -> bool:
        # An actor keeps its id when Ray restarts it, and so takes up its own claims again.
        return bool(
            ray.get(self._registry.claim.remote(key, ray.get_runtime_context().get_actor_id()))
        )
