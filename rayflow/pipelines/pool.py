"""Streams tasks through a pool of actors with Ray Data. Import it inside `ray_session`."""

import gc
import logging
import pickle
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ray
import ray.data

from rayflow.errors import (
    AccessError,
    Dispossessed,
    InputError,
    RayflowError,
    StoreError,
    is_outage,
)
from rayflow.pipelines.claims import Claims, Registry
from rayflow.pipelines.cluster import is_private
from rayflow.pipelines.progress import progress_bar
from rayflow.pipelines.resources import Resources, assigned_device, beside_driver, share
from rayflow.pipelines.tasks import Worker
from rayflow.settings import PoolSettings

_ACTOR_MEMORY_BYTES = 1 << 30
_CRASH_RETRIES = 2
_OUTAGE_WAITS_S = (2, 3, 5, 10, 10, 10, 10, 20, 20, 30)
_NAMED_FAILURES = 5
_NO_CUDA = ", which torch cannot use, so it ran on the CPU"
# By default glibc returns each large tensor to the kernel, and faults the next one in afresh.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


@dataclass(frozen=True)
class Pool:
    actors: int  # to begin with
    most_actors: int
    cpus: float  # for each actor
    gpus: float

    @classmethod
    def sized(cls, tasks: int, actors: int | None, device: str) -> "Pool":
        """One actor per device unless told otherwise. On a cluster, it grows as nodes join."""
        has = Resources.of_cluster()
        on_gpus = has.uses_gpus(device)
        by_memory = max(has.memory // _ACTOR_MEMORY_BYTES, 1)
        devices = has.gpus if on_gpus else min(has.cpus, by_memory)
        count = max(min(actors or devices, tasks, 4 * has.most_cpus), 1)
        # An actor takes one core at most, which leaves a GPU node's others to localization.
        cpus = min(share(has.most_cpus, count), 1)
        gpus = share(has.most_gpus, count) if on_gpus else 0
        if is_private():
            return cls(count, count, cpus if on_gpus else max(has.cpus // count, cpus), gpus)
        return cls(count, count if actors else tasks, cpus, gpus)


@dataclass(frozen=True)
class _Outcome:
    name: str
    result: Mapping[str, float] | Exception
    began: float  # when the actor took the task up, in seconds since the epoch
    actor: str
    device: str


@dataclass
class Totals:
    sums: Counter[str] = field(default_factory=Counter)
    devices: dict[str, str] = field(default_factory=dict)  # by actor
    gpus_per_actor: float = 0
    first_task: float = float("inf")
    work_s: float = 0

    def timings(self, began: float) -> dict[str, Any]:
        """For the manifest."""
        return {
            "actors": len(self.devices),
            "gpus_per_actor": self.gpus_per_actor,
            "devices": sorted(self.devices.values()),
            "startup_s": round(self.first_task - began, 2),
            "work_s": round(self.work_s, 2),
        }


@contextmanager
def _uncollected() -> Iterator[None]:
    """Imports make millions of objects that never die, which the collector would keep checking."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _Actor:
    def __init__(self, make_worker: ray.ObjectRef) -> None:
        self.make_worker = make_worker
        self.worker: Worker | None = None

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[bytes]]:
        name, task = pickle.loads(batch["task"][0])
        result: Mapping[str, float] | Exception
        began = time.time()
        for wait_s in (*_OUTAGE_WAITS_S, 0):
            try:
                if self.worker is None:
                    with _uncollected():
                        self.worker = ray.get(self.make_worker)(assigned_device())
                    began = time.time()
                result = self.worker(task)
            except RayflowError as error:
                result = error
            except Exception as error:  # it may not pickle, and must not stop the other tasks
                result = RayflowError(f"{type(error).__name__}: {error}")
            if not is_outage(result):
                break
            time.sleep(wait_s)
        context = ray.get_runtime_context()
        gpus = "".join(f" gpu {number}" for number in ray.get_gpu_ids()) or " cpu"
        lacking = _NO_CUDA if ray.get_gpu_ids() and assigned_device() == "cpu" else ""
        device = f"node {context.get_node_id()[:8]}{gpus}{lacking}"
        outcome = _Outcome(name, result, began, str(context.get_actor_id()), device)
        return {"outcome": [pickle.dumps(outcome)]}


@contextmanager
def quiet_data() -> Iterator[ray.data.DataContext]:
    """Settings for the datasets made in the block."""
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    # Ray Data has no other way yet to bound retries, which are otherwise endless.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    with ray.data.DataContext.current(context):
        yield context


def _outcomes(
    pool: Pool, make_worker: ray.ObjectRef, tasks: Mapping[str, Any], in_flight: int
) -> Iterator[_Outcome]:
    """A task that crashes its actor every time has no outcome."""
    threads = str(max(int(pool.cpus), 1))
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), threads)
    with quiet_data() as context:
        context.max_errored_blocks = -1
        items = [{"task": pickle.dumps(item)} for item in tasks.items()]
        outcomes = ray.data.from_items(items, override_num_blocks=len(items)).map_batches(
            _Actor,
            batch_size=1,
            fn_constructor_args=(make_worker,),
            compute=ray.data.ActorPoolStrategy(
                min_size=min(pool.actors, len(items)),
                max_size=pool.most_actors,
                max_tasks_in_flight_per_actor=in_flight,
            ),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
            max_restarts=-1,  # a spot machine may die any number of times; a task may not
            max_task_retries=_CRASH_RETRIES,
            runtime_env={"env_vars": _KEEP_FREED_MEMORY | limits},
        )
        try:
            for batch in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
                yield from map(pickle.loads, batch["outcome"])
        except ray.data.exceptions.ExecutionTimeoutError:
            raise RayflowError(
                f"No task finished for {context.execution_no_progress_timeout_s / 60:.0f} minutes. "
                f"Each actor needs {pool.cpus:g} CPU and {pool.gpus:g} GPU, and the cluster has "
                "none free. Finished work is kept."
            ) from None


def run_tasks(
    title: str,
    make_worker: Callable[[str], Worker],
    tasks: Mapping[str, Any],
    settings: PoolSettings,
    device: str = "cpu",
    done: int = 0,
) -> Totals:
    """Does `tasks`, which are by name. Each actor makes its worker once, given its torch device.

    A task that fails does not hold up the others. It is tried again, and reported at the end.
    """
    pool = Pool.sized(len(tasks), settings.actors, device)
    totals, stored, left = Totals(gpus_per_actor=pool.gpus), ray.put(make_worker), dict(tasks)
    errors: dict[str, Exception] = {}
    with progress_bar(title, done + len(tasks), done, settings.quiet) as advance:
        # In the second round a task waits for no other, whose crashes would count against it.
        for in_flight in (2 if len(tasks) > 4 * pool.actors else 1, 1):
            again = {n: task for n, task in left.items() if not _is_final(errors.get(n))}
            for outcome in _outcomes(pool, stored, again, in_flight) if again else ():
                if isinstance(outcome.result, AccessError | Dispossessed):
                    raise outcome.result
                if isinstance(outcome.result, StoreError):
                    raise StoreError(f"{outcome.result} Finished work is kept; run the job again.")
                if isinstance(outcome.result, Exception):
                    errors[outcome.name] = outcome.result
                elif outcome.name in left:
                    del left[outcome.name]
                    totals.sums.update(outcome.result)
                    if _NO_CUDA in outcome.device and outcome.actor not in totals.devices:
                        print(f"An actor was given {outcome.device}.", file=sys.stderr)
                    totals.devices[outcome.actor] = outcome.device
                    totals.first_task = min(totals.first_task, outcome.began)
                    totals.work_s = time.time() - totals.first_task
                    advance(1)
    if left:
        raise _failure(list(left), len(tasks), errors)
    return totals


def _is_final(error: Exception | None) -> bool:
    return isinstance(error, InputError)


def _failure(failed: list[str], count: int, errors: dict[str, Exception]) -> Exception:
    if bad_input := next((errors[name] for name in failed if _is_final(errors.get(name))), None):
        return bad_input
    causes = [f"{name}: {errors.get(name, 'its actor crashed')}" for name in failed]
    return RayflowError(
        f"{len(failed):,} of {count:,} tasks failed every time "
        f"({'; '.join(causes[:_NAMED_FAILURES])}). "
        "The rest are finished and kept."
    )


class SharedClaims(Claims):
    """Lets the actors of one job agree on which of them computes each tile."""

    def __init__(self) -> None:
        options = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": _CRASH_RETRIES}
        self._registry: Any = (
            ray.remote(Registry).options(scheduling_strategy=beside_driver(), **options).remote()
        )

    def release(self, key: Any) -> None:
        ray.get(self._registry.release.remote(key))

    def take(self, key: Any) -> bool:
        # An actor keeps its id when Ray restarts it, and so takes up its own claims again.
        actor = ray.get_runtime_context().get_actor_id()
        return bool(ray.get(self._registry.claim.remote(key, actor)))
