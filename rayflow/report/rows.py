"""A run's rows: the small columns at hand, and any whole row on demand."""

import threading
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from rayflow.errors import InputError
from rayflow.io import output
from rayflow.store import Location


class Rows:
    def __init__(self, folder: Location, columns: list[str], expected: int) -> None:
        tables = output.read_parts(folder, columns)
        self._folder, self._parts = folder, list(tables)
        self._starts = np.cumsum([0, *map(len, tables.values())])
        if self._starts[-1] != expected:
            raise InputError(
                f"{folder.parent} has lost some of its files. Run its job again, with --overwrite."
            )
        self.table = pa.concat_tables(tables.values(), promote_options="default")
        self._group = lru_cache(16)(self._read_group)
        self._locks = [threading.Lock() for _ in self._parts]
        self._group_starts = lru_cache(None)(self._read_group_starts)

    def __len__(self) -> int:
        return len(self.table)

    def numbers(self, name: str) -> np.ndarray:
        """NaN where there is none."""
        return np.asarray(self.table[name].to_numpy(), float)

    def whole(self, number: int) -> dict[str, Any]:
        part = int(np.searchsorted(self._starts, number, "right")) - 1
        number -= self._starts[part]
        with self._locks[part]:  # or each of several threads would read the same group
            starts = self._group_starts(part)
            group = int(np.searchsorted(starts, number, "right")) - 1
            table = self._group(part, group)
        return dict(table.slice(number - starts[group], 1).to_pylist()[0])

    def _read_group_starts(self, part: int) -> np.ndarray:
        with output.part(self._folder, self._parts[part]).parquet() as file:
            sizes = (file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))
            return np.cumsum([0, *sizes])

    def _read_group(self, part: int, group: int) -> pa.Table:
        with output.part(self._folder, self._parts[part]).parquet() as file:
            return file.read_row_group(group, use_threads=False)
