"""Runs one stage's steps on one device, alone or as one of several workers."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed

from rayflow.errors import RayflowError
from rayflow.models.precision import has_bfloat16
from rayflow.store import Location
from rayflow.training import checkpoints
from rayflow.training.config import Config
from rayflow.training.stage import Batch, Diverged, Stage, average_over_workers

_REPORT_EVERY_S = 5


@dataclass(frozen=True)
class Course:
    name: str
    steps: int
    steps_per_epoch: float
    batches: Callable[[int], Iterator[Batch]]  # from a step onwards, the same on every run


@dataclass(frozen=True)
class Report:
    """Of the steps since the last one."""

    stage: str
    step: int
    steps: int
    losses: dict[str, float]
    samples: int
    seconds: float
    waiting_s: float
    picture: np.ndarray | None  # (H, W, 3) bytes, whenever a checkpoint has been saved


def rank_and_workers() -> tuple[int, int]:
    if distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def _rate_factor(step: int, course: Course, config: Config) -> float:
    if config.halve_every_epochs:
        return 0.5 ** (step // (config.halve_every_epochs * course.steps_per_epoch))
    return min((step + 1) / min(50, course.steps), 1, 2 * (1 - step / course.steps))


def _in_mixed_precision(config: Config, device: torch.device) -> torch.autocast:
    # bfloat16 has float32's range, so no loss needs scaling. Cached casts would miss an update.
    enabled = config.mixed_precision and has_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def follow(
    course: Course, stage: Stage, config: Config, checkpoint: Location, device: torch.device
) -> Iterator[Report]:
    """Trains until the course is done, continuing from `checkpoint` if it exists."""
    rank, workers = rank_and_workers()
    done = checkpoints.resume(stage, checkpoint)
    batches = course.batches(done) if done < course.steps else iter(())
    history: dict[str, list[Tensor]] = defaultdict(list)
    samples, waiting_s = 0, 0.0
    saved_at = reported_at = time.monotonic()
    for step in range(done, course.steps):
        asked_at = time.monotonic()
        batch = {name: value.to(device) for name, value in next(batches).items()}
        if step == done:  # the first batch waits for start-up, and not for a slow reader
            saved_at = reported_at = asked_at = time.monotonic()
        waiting_s += time.monotonic() - asked_at
        rate = config.phase(course.name).learning_rate * _rate_factor(step, course, config)
        for optimizer in stage.optimizers:
            optimizer.param_groups[0]["lr"] = rate
        # Seeding each step makes a resumed run draw what an unbroken one would have.
        torch.manual_seed(int(np.random.default_rng([config.seed, step, rank]).integers(2**31)))
        try:
            with _in_mixed_precision(config, device):
                losses = stage.step(batch)
        except Diverged as error:
            raise Diverged(
                f"Training stopped at step {step + 1} of the {course.name} stage: {error}. "
                "The last checkpoint is good. Try a lower learning rate."
            ) from None
        average_over_workers([b for b in stage.buffers() if b.is_floating_point()])
        for name, loss in losses.items():
            history[name].append(loss)
        samples += workers * config.phase(course.name).batch_size

        now, picture = time.monotonic(), None
        saving = now - saved_at > config.checkpoint_seconds or step + 1 == course.steps
        if saving and rank == 0:
            checkpoints.save(stage, checkpoint, step + 1)
            picture, saved_at = _picture(stage, batch), time.monotonic()
        if rank == 0 and (saving or now - reported_at > _REPORT_EVERY_S):
            means = {name: float(torch.stack(values).mean()) for name, values in history.items()}
            seconds = now - reported_at
            yield Report(
                course.name, step + 1, course.steps, means, samples, seconds, waiting_s, picture
            )
            samples, waiting_s, reported_at = 0, 0.0, time.monotonic()
        if not samples or rank:
            history.clear()
    _check_workers_agree(stage, workers)


@torch.no_grad()
def _picture(stage: Stage, batch: Batch) -> np.ndarray:
    # Running a network in training mode would move its statistics on this worker alone.
    modes = {module: module.training for module in stage.modules()}
    picture = stage.eval().picture(batch)
    for module, mode in modes.items():
        module.training = mode
    return (picture.clamp(0, 1) * 255).byte().permute(1, 2, 0).cpu().numpy()


def _check_workers_agree(stage: Stage, workers: int) -> None:
    if workers > 1:
        digest = hashlib.sha256()
        for value in stage.state_dict().values():
            digest.update(value.cpu().numpy().tobytes())
        digests = [""] * workers
        distributed.all_gather_object(digests, digest.hexdigest())
        if len(set(digests)) > 1:
            raise RayflowError("The workers' weights have drifted apart.")
