"""Runs one stage's training steps on one device, with checkpoints to resume from."""

import math
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rayflow.errors import RayflowError

Batch = dict[str, Tensor]
_CHECKPOINT_EVERY_S = 120


class Stage(nn.Module):
    """What the loop needs of a stage: batches, and a step that updates its networks."""

    optimizers: list[torch.optim.Optimizer]

    def batch(self, rng: np.random.Generator) -> Batch:
        raise NotImplementedError

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """Updates the weights once, and returns each loss term."""
        raise NotImplementedError


def stacked(samples: list[Batch]) -> Batch:
    return {name: torch.stack([sample[name] for sample in samples]) for name in samples[0]}


def descend(optimizer: torch.optim.Optimizer, losses: dict[str, Tensor]) -> dict[str, Tensor]:
    """One update against the sum of `losses`, which it returns."""
    optimizer.zero_grad()
    torch.stack(list(losses.values())).sum().backward()
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    nn.utils.clip_grad_norm_(parameters, 5.0)
    optimizer.step()
    return {name: loss.detach() for name, loss in losses.items()}


def _rate_factor(step: int, steps: int) -> float:
    """A short warm-up, a plateau, and a linear fall over the last half."""
    return min((step + 1) / min(50, steps), 1, 2 * (1 - step / steps))


def train(stage: Stage, steps: int, checkpoint: Path, device: torch.device, seed: int = 0) -> None:
    """Trains until `steps` are done, continuing from `checkpoint` if it exists."""
    stage.to(device).train()
    rates = [[group["lr"] for group in optimizer.param_groups] for optimizer in stage.optimizers]
    done = _resume(stage, checkpoint, device)
    history: dict[str, list[float]] = defaultdict(list)
    saved_at = time.monotonic()
    for step in range(done, steps):
        for optimizer, base in zip(stage.optimizers, rates, strict=True):
            for group, rate in zip(optimizer.param_groups, base, strict=True):
                group["lr"] = rate * _rate_factor(step, steps)
        # Seeding each step makes a resumed run draw what an unbroken one would have.
        rng = np.random.default_rng([seed, step])
        torch.manual_seed(int(rng.integers(2**31)))
        batch = {name: value.to(device) for name, value in stage.batch(rng).items()}
        for name, loss in stage.step(batch).items():
            history[name].append(float(loss))
            if not math.isfinite(history[name][-1]):
                raise RayflowError(f"The {name} loss is not finite at step {step + 1}.")
        if time.monotonic() - saved_at > _CHECKPOINT_EVERY_S or step + 1 == steps:
            _save(stage, checkpoint, step + 1)
            means = "  ".join(f"{name} {np.mean(values):.3f}" for name, values in history.items())
            print(f"{checkpoint.stem} {step + 1}/{steps}  {means}", flush=True)
            history.clear()
            saved_at = time.monotonic()


def _save(stage: Stage, checkpoint: Path, step: int) -> None:
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    partial = checkpoint.with_suffix(".partial")
    optimizers = [optimizer.state_dict() for optimizer in stage.optimizers]
    torch.save({"step": step, "weights": stage.state_dict(), "optimizers": optimizers}, partial)
    partial.replace(checkpoint)


def _resume(stage: Stage, checkpoint: Path, device: torch.device) -> int:
    if not checkpoint.exists():
        return 0
    state = torch.load(checkpoint, map_location=device, weights_only=True)
    stage.load_state_dict(state["weights"])
    for optimizer, saved in zip(stage.optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    return int(state["step"])
