"""Tables as people save them: any delimiter, a title above the header, empty rows."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from rayflow.errors import InputError
from rayflow.store import Location

Aliases = Mapping[str, tuple[str, ...]]  # a column's name, and what else people call it
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_LARGE = {"radius"}  # columns whose values may run into the thousands
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_BRACKETS = re.compile(r"\(.*?\)|\[.*?\]")
_OTHER_UNIT = re.compile(r"[(\[]\s*(km|kilomet|mi\b|mile|ft|f[eo]+t|y(ar)?d|mm|rad|gon)", re.I)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")


@dataclass(frozen=True)
class Table:
    location: Location
    columns: dict[str, list[Any]]
    lines: list[int]  # each row's line in the file

    def numbers(self, name: str) -> list[float]:
        """NaN for an empty cell or a missing column. Anything else must be a number."""
        cells = self.columns.get(name, [None] * len(self.lines))
        return [
            self._number(cell, name, line) for cell, line in zip(cells, self.lines, strict=True)
        ]

    def _number(self, cell: Any, name: str, line: int) -> float:
        if isinstance(cell, int | float):
            return float(cell)
        text = (
            str(cell)
            .strip()
            .lower()
            .replace("\N{MINUS SIGN}", "-")
            .removeprefix("'")
            .removesuffix("°")
            .strip()
        )
        if text in _MISSING:
            return math.nan
        if not _NUMBER.fullmatch(text):
            raise InputError(
                f"{self.location}, row {line}: {name} is {cell!r}, which is not a decimal number."
            )
        if name in _LARGE and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
            raise InputError(
                f"{self.location}, row {line}: {name} {cell} could be thousands or a decimal. "
                "Write it without the separator."
            )
        return float(text.replace(",", "."))


def _plain(header: str) -> str:
    """ "Latitude (°)" and " latitude " name the same column."""
    return re.sub(r"[^a-z0-9]", "", re.sub(r"[(\[].*", "", header.lower()))


def matched_columns(location: Location, headers: list[str], aliases: Aliases) -> dict[str, int]:
    """The index among `headers` of each column that is present."""
    plain = [_plain(header) for header in headers]
    found = {}
    for name, others in aliases.items():
        if alias := next((alias for alias in (name, *others) if alias in plain), None):
            if plain.count(alias) > 1:
                raise InputError(f"{location} has more than one {alias} column.")
            found[name] = plain.index(alias)
            if name != "id" and _OTHER_UNIT.search(header := headers[found[name]]):
                raise InputError(f"{location}: give {header!r} in metres or degrees.")
    return found


def read_text(location: Location) -> str:
    try:
        return location.required().read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{location} is not UTF-8 text. Save it with that encoding.") from None


def read_table(location: Location, aliases: Aliases, required: tuple[str, ...]) -> Table:
    """The columns named in `aliases`, from Parquet or delimited text."""
    if location.required().suffix in (".parquet", ".pq"):
        return _from_parquet(location, aliases, required)
    if location.suffix in (".xlsx", ".xls", ".ods") or location.is_folder():
        raise InputError(f"{location} is not a text table. Save it as CSV (UTF-8).")
    text = read_text(location)
    # A title such as "Photo survey" can pass for a header, so the fullest one counts.
    best = max(_headers(text, aliases, required), key=lambda header: header[0], default=None)
    if best is None:
        raise InputError(f"{location} has no header with the columns {' and '.join(required)}.")
    _, delimiter, number = best
    reader = _reader(text, delimiter)
    *_, header = islice(_opening_rows(reader), number + 1)
    found = matched_columns(location, header, aliases)
    try:
        return _body(location, header, found, [(reader.line_num, row) for row in reader])
    except csv.Error as error:
        raise InputError(f"{location}, row {reader.line_num}: {error}.") from None


def _reader(text: str, delimiter: str) -> Any:
    lines = io.StringIO(text, newline=None)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _opening_rows(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    for _ in range(_HEADER_WITHIN):
        try:
            yield next(reader, [])
        except csv.Error:  # quotes around a title, or around cells with another delimiter
            yield []


def _headers(
    text: str, aliases: Aliases, required: tuple[str, ...]
) -> Iterator[tuple[int, str, int]]:
    """Each row that could be the header: how many columns it names, its delimiter and number."""
    for delimiter in _DELIMITERS:
        for number, row in enumerate(_opening_rows(_reader(text, delimiter))):
            # With one required column, a whole line of another delimiter could pass for it.
            single = (cell for cell in row if not set(_BRACKETS.sub("", cell)) & set(_DELIMITERS))
            words = set(map(_plain, single))
            named = {name for name, others in aliases.items() if words & {name, *others}}
            if named >= set(required):
                yield len(named), delimiter, number


def _body(
    location: Location, header: list[str], found: dict[str, int], rows: list[tuple[int, list[str]]]
) -> Table:
    columns: dict[str, list[Any]] = {name: [] for name in found}
    lines = []
    for line, row in rows:
        cells = [cell.strip() for cell in row]
        if not any(cells) or row == header:
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"{location}, row {line}: there are more values than columns. "
                "With decimal commas, separate the columns with semicolons."
            )
        for name, index in found.items():
            columns[name].append(cells[index] if index < len(cells) else "")
        lines.append(line)
    return Table(location, columns, lines)


def _from_parquet(location: Location, aliases: Aliases, required: tuple[str, ...]) -> Table:
    try:
        table = location.read_table()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{location} cannot be read as Parquet: {error}") from None
    found = matched_columns(location, table.column_names, aliases)
    if not found.keys() >= set(required):
        raise InputError(f"{location} has no columns {' and '.join(required)}.")
    columns = {name: table.column(index).to_pylist() for name, index in found.items()}
    return Table(location, columns, list(range(1, len(table) + 1)))
