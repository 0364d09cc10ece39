"""What the workers of both evaluations share."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from rayflow.io.output import Claimed, part
from rayflow.io.pairs import Pairs
from rayflow.models.model import Model
from rayflow.models.resnet import folded
from rayflow.pipelines.tasks import Batch

Row = dict[str, Any]


class Judge:
    """Turns each batch of pairs into a file of scores."""

    schema: pa.Schema | None = None

    def __init__(self, data: Pairs, model: Model, out: Claimed) -> None:
        out.check()
        self.data, self.folder = data, out / "scores"
        self.satellite, self.segmenter = folded(model.satellite()), folded(model.segmenter())

    def __call__(self, batch: Batch) -> dict[str, float]:
        pairs = enumerate(map(self.data.read, batch.items), batch.first)
        rows = [row for number, pair in pairs for row in self.scores(number, pair)]
        part(self.folder, batch.name).write_table(pa.Table.from_pylist(rows, self.schema))
        return {}

    def scores(self, number: int, row: Row) -> Iterable[Row]:
        raise NotImplementedError
