"""Feeds a training worker from the pairs dataset, through Ray Data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import ray
import ray.data
import torch

from rayflow.errors import RayflowError
from rayflow.io.pairs import Pairs, example_of
from rayflow.pipelines.pool import quiet_data
from rayflow.pipelines.resources import beside_driver
from rayflow.store import in_parallel
from rayflow.training.config import STAGES, Config
from rayflow.training.run import SamplerMaker
from rayflow.training.stage import Batch

# A task reads a few examples and cuts many samples from them, since preparing one costs the most.
_STEPS_IN_TASK = 16
_EXAMPLES_FOR_EACH_SAMPLE = {"satellite": 4, "end_to_end": _STEPS_IN_TASK}
_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class Feed:
    """A step's batch depends on the step and the worker alone, so a resumed run sees the same."""

    data: Pairs
    rows: dict[str, np.ndarray]  # by stage
    config: Config
    rank: int
    readers: int

    def count(self, stage: str) -> int:
        return len(self.rows.get(stage, ()))

    def batches(self, stage: str, sampler_of: SamplerMaker, steps: range) -> Iterator[Batch]:
        chunks = range(steps.start // _STEPS_IN_TASK, -(-steps.stop // _STEPS_IN_TASK))
        here = beside_driver(soft=False)
        with quiet_data() as context:
            context.execution_options.preserve_order = True
            context.target_max_block_size = _BLOCK_BYTES
            samples = ray.data.from_items(
                list(chunks), override_num_blocks=len(chunks)
            ).map_batches(
                _samples,  # type: ignore[arg-type]
                batch_size=None,
                fn_args=(
                    ray.put((replace(self, rows={stage: self.rows[stage]}), sampler_of)),
                    stage,
                    steps,
                ),
                compute=ray.data.TaskPoolStrategy(size=self.readers),
                # Beside their worker. Asking for a core of their own could deadlock.
                num_cpus=0,
                max_retries=3,
                scheduling_strategy=here,
            )
        size = self.config.phase(stage).batch_size
        try:
            for batch in samples.iter_batches(batch_size=size, prefetch_batches=2):
                yield {name: torch.tensor(values) for name, values in batch.items()}
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, RayflowError) else error from None


def _samples(
    block: dict[str, np.ndarray], shared: ray.ObjectRef, stage: str, steps: range
) -> Iterator[dict[str, np.ndarray]]:
    torch.set_num_threads(1)
    feed, sampler_of = ray.get(shared)
    rows, seed = feed.rows[stage], [feed.config.seed, STAGES.index(stage), feed.rank]
    wanted = feed.config.phase(stage).batch_size * _EXAMPLES_FOR_EACH_SAMPLE.get(stage, 2)
    for chunk in block["item"].tolist():
        chosen = np.random.default_rng([*seed, 0, chunk]).choice(
            rows, min(wanted, len(rows)), False
        )
        sampler = sampler_of([example_of(row) for row in in_parallel(feed.data.read, chosen)])
        for step in range(chunk * _STEPS_IN_TASK, (chunk + 1) * _STEPS_IN_TASK):
            if step in steps:
                batch = sampler(np.random.default_rng([*seed, 1, step]))
                yield {name: values.numpy() for name, values in batch.items()}
