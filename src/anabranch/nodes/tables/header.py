"""The delimiter and the columns of a CSV file, or why they are in doubt."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from anabranch.nodes.tables.text import LIMIT, TOO_LONG, Text, is_decoded, split_lines

_DELIMITERS = ",;\t|"
_SEP = re.compile(r'"?sep=(.)"?[,;\t]*\r?\n', re.IGNORECASE)
_SAMPLE, _SAMPLE_SIZE = 50, 1 << 15
"""The rows, and the characters, that show how a file is laid out."""


class Header(NamedTuple):
    delimiter: str
    names: list[str]
    """An empty one is of a column that must hold nothing."""
    cells: list[str] | None
    """As the file has them."""
    is_spaced: bool = False
    """Whether each of its delimiters has a space after it, which is then no part of a cell."""


class _Row(NamedTuple):
    start: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    def holds(self, other: "_Row") -> bool:
        """Whether, as a header, it has a name for each value of the other, and no more names."""
        named = {at for at, cell in enumerate(self.cells) if cell.strip()}
        used = {at for at, cell in enumerate(other.cells) if cell.strip()}
        return used <= named and max(named) < len(other.cells)


def read_header(
    text: Text, delimiter: str | None, line: int | None, columns: Sequence[str] | None
) -> Header | None:
    """Leaves the text at the first row. None if the file holds nothing."""
    text.fill(_SAMPLE_SIZE)
    if declared := _SEP.match(text.held):
        delimiter = delimiter or declared[1]
        text.drop(declared.end())
    while text.line < (line or 0):
        if not (lines := _sample(text)):
            raise text.fault(f"the file ends before line {line}, which 'header' names.")
        text.drop(len("".join(lines[: (line or 0) - text.line])))
    while (lines := _sample(text)) and _is_blank(lines, delimiter or ""):
        text.drop(len("".join(lines)))
    tables = {each: list(islice(_rows(lines, each), _SAMPLE)) for each in delimiter or _DELIMITERS}
    if not all(tables.values()):
        return None
    if line == 0:
        assert columns is not None
        wide = {each: rows for each, rows in tables.items() if len(rows[0].cells) == len(columns)}
        return Header(_delimiter(text, wide or tables), list(columns), None)
    delimiter = _delimiter(text, tables)
    first, *rows = tables[delimiter]
    written = "".join(lines[first.start : first.end])
    if not is_decoded(written):
        raise text.fault(text.undecoded, first.start)
    if "\0" in written:
        raise text.fault("it is not text: it holds a null character.", first.start)
    # A table with its index has no name for the first column, and is no title.
    is_indexed = not first.cells[0] and first.filled == len(first.cells) - 1 > 1
    if line is None and not is_indexed:
        _refuse_title(text, tables, delimiter)
    try:
        list(csv.reader(lines[first.start : first.end], delimiter=delimiter, strict=True))
    except csv.Error:
        if first.end > first.start + 1 or written.count('"') % 2:
            raise text.fault("a quote in the header is never closed.", first.start) from None
    names = [cell.replace("\ufeff", "").strip() for cell in first.cells]
    if columns is None:
        _check_names(text, names, first, rows)
    elif not len(first.cells) >= len(columns) >= first.filled:
        count = f"{len(first.cells)} columns, and 'columns' names {len(columns)}"
        raise text.fault(f"the header has {count}.", first.start)
    text.drop(len("".join(lines[: first.end])))
    is_spaced = 0 < written.count(delimiter) == written.count(f"{delimiter} ")
    return Header(delimiter, list(columns or names), first.cells, is_spaced)


def _sample(text: Text) -> list[str]:
    size = _SAMPLE_SIZE
    while not (piece := text.lines(size)) and text.held:
        if (size := size * 2) > LIMIT:
            raise text.fault(TOO_LONG)
    return split_lines(piece)


def _is_blank(texts: list[str], delimiter: str) -> bool:
    return not "".join("".join(texts).split()).strip(f'"{_DELIMITERS}{delimiter}')


def _rows(lines: list[str], delimiter: str) -> Iterator[_Row]:
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "), 0
    for cells in reader:
        if not _is_blank(cells, delimiter):
            yield _Row(start, reader.line_num, cells)
        start = reader.line_num


def _delimiter(text: Text, tables: dict[str, list[_Row]]) -> str:
    def agreeing(each: str) -> int:
        return sum(len(row.cells) == len(tables[each][0].cells) for row in tables[each])

    found = [each for each, rows in tables.items() if len(rows[0].cells) > 1] or [*tables][:1]
    best = [each for each in found if agreeing(each) == max(map(agreeing, found))]
    if len(best) > 1:
        which = " or ".join(map(repr, best))
        raise text.fault(f"the cells may be parted by {which}. Give 'delimiter'.")
    return best[0]


def _heads(first: _Row, rows: list[_Row]) -> bool:
    return 2 * sum(map(first.holds, rows)) > len(rows)


def _refuse_title(text: Text, tables: dict[str, list[_Row]], delimiter: str) -> None:
    """Skipping it would be a guess: it may be the header of rows that are all too long."""
    first, *rows = tables[delimiter]
    held = [row for row in rows if first.holds(row) and first.filled > 1]
    fitting = {at for row in held for at in range(row.start, row.end)}
    for each, table in tables.items():
        if each == delimiter and _heads(first, rows):
            continue
        for at, row in enumerate(table[1:], 2):
            wider = row.filled >= max(first.filled, 2) and row.start not in fitting
            if wider and (_heads(row, table[at:]) or len(table) == 2):
                here, there = text.line + first.start, text.line + row.start
                raise text.fault(
                    f"this looks like a title above the header, since the rows fit line {there} "
                    "and do not fit this one. Give the header's line: "
                    f"header={there}, or header={here} if it is this one.",
                    first.start,
                )


def _check_names(text: Text, names: list[str], first: _Row, rows: list[_Row]) -> None:
    advice = "Rename it, or name them all in 'columns'."
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise text.fault(f"{count} columns are called {name!r}. {advice}", first.start)
    for at in (at for at, name in enumerate(names) if not name):
        if 2 * sum(bool("".join(row.cells[at : at + 1]).strip()) for row in rows) > len(rows):
            raise text.fault(f"column {at + 1} has values and no name. {advice}", first.start)
