"""Replays a function of tensors as one CUDA graph, which spares a launch for each kernel."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UPS = 3


class Graphed:
    """For a function whose inputs and output are batches of independent items.

    A graph has fixed shapes, so a batch runs in the one recorded for the next power of two.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self._recorded: dict[int, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    def __call__(self, *batches: Tensor) -> Tensor:
        """The result is overwritten by the next call."""
        count = len(batches[0])
        size = 1 << (count - 1).bit_length()
        if size not in self._recorded:
            self._record([batch.new_zeros(size, *batch.shape[1:]) for batch in batches])
        graph, inputs, output = self._recorded[size]
        for fixed, batch in zip(inputs, batches, strict=True):
            fixed[:count] = batch
        graph.replay()
        return output[:count]

    def _record(self, inputs: list[Tensor]) -> None:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UPS):
                self.function(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = self.function(*inputs)
        self._recorded[len(inputs[0])] = graph, inputs, output
