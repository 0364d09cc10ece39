"""What a cluster has, and what it can start. Import it inside `ray_session`."""

import os
from dataclasses import dataclass

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayflow.errors import InputError


@dataclass(frozen=True)
class Resources:
    cpus: int  # on the nodes that are up
    gpus: int
    memory: int
    most_cpus: int  # once the autoscaler has started all that it may
    most_gpus: int

    @classmethod
    def of_cluster(cls) -> "Resources":
        # Ray does not tell a job what its autoscaler may start, so the cluster's files do.
        now = {name: int(amount) for name, amount in ray.cluster_resources().items()}
        most = (
            max(now.get(name, 0), int(os.environ.get(f"RAYFLOW_MOST_{name}S", 0)))
            for name in ("CPU", "GPU")
        )
        return cls(*(now.get(name, 0) for name in ("CPU", "GPU", "memory")), *most)

    def uses_gpus(self, device: str) -> bool:
        """Refuses a job that could never be scheduled."""
        if device == "gpu" and not self.most_gpus:
            raise InputError(
                "--device gpu: the cluster has no GPU. If its autoscaler can start some, "
                "say how many in RAYFLOW_MOST_GPUS."
            )
        if not self.most_cpus:
            raise InputError(
                "The cluster has no node with a CPU for jobs. Add one or, "
                "if its autoscaler can, say how many CPUs in RAYFLOW_MOST_CPUS."
            )
        return device != "cpu" and self.most_gpus > 0


def share(devices: int, takers: int) -> float:
    """The largest part of one device that lets all the takers fit."""
    return int(100 / -(-takers // max(devices, 1))) / 100


def beside_driver(soft: bool = True) -> NodeAffinitySchedulingStrategy:
    """For what must outlive a worker's machine, which may be taken away."""
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=soft)


def assigned_device() -> str:
    """In a worker. One that was given no GPU still sees them all, so this asks Ray first."""
    if not ray.get_gpu_ids():
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
