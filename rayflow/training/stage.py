"""What every stage's training step is built from."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, distributed, nn

from rayflow.classes import PALETTE
from rayflow.errors import RayflowError
from rayflow.training.config import Config

Batch = dict[str, Tensor]
Sampler = Callable[[np.random.Generator], Batch]
_LONGEST_GRADIENT = 5.0


class Diverged(RayflowError):
    """A loss or a gradient is not finite. No weight has been changed by it."""


class Stage(nn.Module):
    optimizers: list[torch.optim.Optimizer]

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """Updates the weights once, and returns each loss term."""
        raise NotImplementedError

    def picture(self, batch: Batch) -> Tensor:
        """(3, H, W) in [0, 1]: what goes in, what comes out and the truth, for the first sample."""
        raise NotImplementedError


def stacked(samples: list[Batch]) -> Batch:
    return {name: torch.stack([sample[name] for sample in samples]) for name in samples[0]}


def optimizer_for(
    parameters: Iterable[nn.Parameter], config: Config, stage: str, adversarial: bool = False
) -> torch.optim.Optimizer:
    paper = config.optimizer == "adam"
    return torch.optim.AdamW(
        parameters,
        config.phase(stage).learning_rate,
        betas=(0.5 if paper or adversarial else 0.9, 0.999),
        weight_decay=0 if paper or adversarial else 0.02,
        fused=True,
    )


def average_over_workers(tensors: list[Tensor]) -> None:
    """In place, in one message."""
    if tensors and distributed.is_initialized() and distributed.get_world_size() > 1:
        flat = torch.cat([tensor.flatten().float() for tensor in tensors])
        distributed.all_reduce(flat)
        means = (flat / distributed.get_world_size()).split([t.numel() for t in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view(tensor.shape))


def descend(optimizer: torch.optim.Optimizer, losses: dict[str, Tensor]) -> dict[str, Tensor]:
    """One update against the sum of `losses`, whose means over the workers it returns.

    Gradients are averaged here and not by DistributedDataParallel, whose hooks assume that a
    network runs once for each backward pass. A GAN's do not.
    """
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    values = torch.stack([loss.float() for loss in losses.values()])
    with torch.autocast(values.device.type, enabled=False):
        gradients = torch.autograd.grad(values.sum(), parameters, materialize_grads=True)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(gradient)  # in the weight's layout
    values = values.detach()
    average_over_workers([values, *(p.grad for p in parameters)])
    length = nn.utils.clip_grad_norm_(parameters, _LONGEST_GRADIENT)
    if not (length + values.sum()).isfinite():
        names = [name for name, value in zip(losses, values, strict=True) if not value.isfinite()]
        raise Diverged(
            f"the {names[0]} loss is not finite" if names else "a gradient is not finite"
        )
    optimizer.step()
    return dict(zip(losses, values, strict=True))


def coloured(classes: Tensor) -> Tensor:
    """Class numbers (H, W) as a picture (3, H, W)."""
    return torch.from_numpy(PALETTE).to(classes.device)[classes.long()].permute(2, 0, 1) / 255
