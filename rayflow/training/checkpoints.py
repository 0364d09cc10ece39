"""A stage's weights and optimizers in one safetensors file, which loading cannot make run code."""

import safetensors.torch
import torch

from rayflow.errors import InputError
from rayflow.store import Location
from rayflow.training.stage import Stage


def save(stage: Stage, file: Location, step: int) -> None:
    tensors = {f"weights/{name}": value for name, value in stage.state_dict().items()}
    for number, optimizer in enumerate(stage.optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{name}": value for name, value in state.items()}
    tensors["step"] = torch.tensor(step)
    file.write(safetensors.torch.save({n: t.cpu().contiguous() for n, t in tensors.items()}))


def resume(stage: Stage, file: Location) -> int:
    """How many steps the checkpoint has behind it; 0 if there is none."""
    if not file.exists():
        return 0
    try:
        tensors = safetensors.torch.load(file.read())
        stage.load_state_dict({name: tensors[f"weights/{name}"] for name in stage.state_dict()})
        for number, optimizer in enumerate(stage.optimizers):
            for index, parameter in enumerate(optimizer.param_groups[0]["params"]):
                if f"{number}/{index}/step" not in tensors:
                    continue  # it has never been updated
                moments = {
                    name: torch.empty_like(parameter).copy_(tensors[f"{number}/{index}/{name}"])
                    for name in ("exp_avg", "exp_avg_sq")
                }
                step = tensors[f"{number}/{index}/step"].to(parameter.device, copy=True)
                optimizer.state[parameter] = moments | {"step": step}
    except (safetensors.SafetensorError, KeyError, RuntimeError):
        raise InputError(f"{file} is damaged. Delete it to train that stage again.") from None
    return int(tensors["step"])
