"""Runs a training run's stages on Ray Train. Import it inside `ray_session`."""

import logging
import signal
import tempfile
import threading
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow.fs
import ray
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from rayflow.errors import InputError, RayflowError, is_outage
from rayflow.io.curves import Curves
from rayflow.io.output import Claimed
from rayflow.io.pairs import Pairs
from rayflow.metrics.perceptual import Lpips
from rayflow.models.model import Model
from rayflow.pipelines.cluster import is_private
from rayflow.pipelines.feed import Feed
from rayflow.pipelines.news import News
from rayflow.pipelines.progress import progress_bar
from rayflow.pipelines.resources import Resources, assigned_device, beside_driver, share
from rayflow.settings import TrainSettings
from rayflow.training.config import Config
from rayflow.training.run import Run

_RESTARTS = 5
_GPU_READERS = 6
_SCRATCH = ".ray-train"


@dataclass(frozen=True)
class Assignment:
    config: Config
    start: Model
    lpips: Lpips | None
    data: Pairs
    rows: dict[str, np.ndarray]  # by stage
    steps: dict[str, int]
    folder: Claimed


def _join(method: str, rank: int, workers: int) -> None:
    backend = "nccl" if assigned_device() == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, method, timedelta(minutes=30), workers, rank)


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        count = len(worker_group)
        if len(set(worker_group.execute(lambda: ray.get_runtime_context().get_node_id()))) > 1:
            on_cuda = worker_group.execute_single(0, assigned_device) == "cuda"
            super().on_start(worker_group, TorchConfig("nccl" if on_cuda else "gloo"))
        elif count > 1:
            # Ray's own rendezvous listens on every interface, with no token. A file needs no port.
            method = f"file://{worker_group.execute_single(0, tempfile.mkdtemp)}/rendezvous"
            ray.get(
                [
                    worker_group.execute_single_async(n, _join, method, n, count)
                    for n in range(count)
                ]
            )


class _Config(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend


def _work(arguments: dict[str, Any]) -> None:
    """What each worker runs. Ray Train starts it again after a crash, and it resumes."""
    job: Assignment = ray.get(arguments["assignment"])
    rank, news = ray.train.get_context().get_world_rank(), arguments["news"]
    device = get_device() if assigned_device() == "cuda" else torch.device("cpu")
    torch.set_num_threads(arguments["threads"])
    torch.set_flush_denormal(True)
    if ray.get(news.failure.remote()):
        return
    try:
        job.folder.check()
        run, curves = (
            Run(job.config, job.start, device, job.lpips),
            Curves(job.folder / "tensorboard"),
        )
        feed = Feed(job.data, job.rows, job.config, rank, arguments["readers"])
        for report in run.train(feed, job.steps, job.folder):
            curves.add(report.stage, report.step, report.losses, report.picture)
            ray.get(news.tell.remote(asdict(replace(report, picture=None))))
        if rank == 0:
            run.model().write(job.folder)
    except RayflowError as error:
        if is_outage(error):
            raise  # it may have passed by the next start
        ray.get(news.fail.remote(error))
        if torch.distributed.is_initialized():
            raise  # Ray Train then stops the others, and at the next start all see the failure


def _scaling(settings: TrainSettings) -> tuple[ray.train.ScalingConfig, int, int]:
    """With each worker's threads, and how many tasks read for it."""
    has, workers = Resources.of_cluster(), settings.workers
    on_gpus = has.uses_gpus(settings.device)
    if workers > (has.most_gpus if on_gpus else 4 * has.most_cpus):
        devices = f"{has.most_gpus} GPUs" if on_gpus else f"{has.most_cpus} CPUs"
        raise InputError(f"--workers {workers}: the cluster has at most {devices}.")
    # A shared cluster keeps the cores that a worker does not need, for localization.
    cores = max(has.cpus // workers, 1) if is_private() else 1
    readers = min(cores, _GPU_READERS) if on_gpus else max(cores // 4, 1)
    resources = {"CPU": min(share(has.most_cpus, workers), 1), "GPU": float(on_gpus)}
    scaling = ray.train.ScalingConfig(
        num_workers=workers, use_gpu=on_gpus, resources_per_worker=resources
    )
    return scaling, max(cores - readers, 1), readers + 2 * (on_gpus and not is_private())


def train_on_ray(job: Assignment, settings: TrainSettings) -> dict[str, Any]:
    """Returns the timings for the manifest."""
    scaling, threads, readers = _scaling(settings)
    here = beside_driver()
    news: Any = ray.remote(News).options(num_cpus=0, scheduling_strategy=here).remote()
    scratch, ended = job.folder / _SCRATCH, threading.Event()
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    # Checkpoints are rayflow's own. Ray Train keeps only its bookkeeping here, under a new name.
    store = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(scratch.fs))
    trainer = TorchTrainer(
        _work,
        train_loop_config={
            "assignment": ray.put(job),
            "news": news,
            "threads": threads,
            "readers": readers,
        },
        torch_config=_Config(),
        scaling_config=scaling,
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex,
            storage_path=scratch.path,
            storage_filesystem=store,
            failure_config=ray.train.FailureConfig(max_failures=_RESTARTS),
        ),
    )
    with ThreadPoolExecutor(1) as thread:
        followed = thread.submit(_follow, news, ended, job.steps, settings.quiet)
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit()
        except SystemExit as stop:
            # Ray Train answers Ctrl-C by exiting with status 0, and leaves that handler in place.
            raise stop if stop.code else KeyboardInterrupt from None
        except ray.train.TrainingFailedError as error:
            cause = str(error).strip().splitlines()[-1]
            raise RayflowError(f"Training failed ({cause}). Run it again to resume.") from None
        finally:
            ended.set()
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, on_interrupt)
            with suppress(OSError):
                scratch.fs.rm(scratch.path, recursive=True)
    if failure := ray.get(news.failure.remote()):
        raise failure
    return {
        "workers": settings.workers,
        "gpus_per_worker": int(bool(scaling.use_gpu)),
    } | followed.result()


def _follow(
    news: Any, ended: threading.Event, steps: dict[str, int], quiet: bool
) -> dict[str, Any]:
    """Shows the workers' reports as they come, and adds them up."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    losses, shown, last, names = {}, 0, False, list(steps)
    with progress_bar("Training", sum(steps.values()), 0, quiet) as advance:
        while not last:
            last = ended.wait(1)
            for report in ray.get(news.take.remote()):
                stage = report["stage"]
                done = sum(steps[name] for name in names[: names.index(stage)]) + report["step"]
                advance(done - shown, f"{stage}, loss {sum(report['losses'].values()):.3f}")
                shown, losses[stage] = done, report["losses"]
                totals[stage].update({n: report[n] for n in ("samples", "seconds", "waiting_s")})
    return {
        "stages": {
            stage: {
                "samples_per_s": round(sums["samples"] / sums["seconds"], 2),
                "share_waiting_for_data": round(sums["waiting_s"] / sums["seconds"], 3),
                "last_losses": {name: round(value, 4) for name, value in losses[stage].items()},
            }
            for stage, sums in totals.items()
        }
    }
