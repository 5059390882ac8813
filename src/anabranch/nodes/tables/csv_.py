"""The rows of a CSV file."""

import csv
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, repeat
from operator import itemgetter
from typing import Any

from anabranch.model.errors import suggest
from anabranch.nodes.tables import cells
from anabranch.nodes.tables.header import Header, read_header
from anabranch.nodes.tables.places import BadFile
from anabranch.nodes.tables.text import LIMIT, Chunks, Text, is_decoded, split_lines


@dataclass(frozen=True)
class Csv:
    """What a flow has said of its files."""

    delimiter: str | None
    header: int | None
    columns: Sequence[str] | None
    types: Mapping[str, str]
    nulls: Sequence[str]
    point: str
    escaped: bool

    def __call__(self, text: Text, place: Any) -> Chunks:
        # The library has one limit for the whole process, and it is less than a long article.
        csv.field_size_limit(max(csv.field_size_limit(), 2 * LIMIT))
        header = read_header(text, self.delimiter, self.header, self.columns)
        if place is not None:
            text.go_to(place)
        if header is None:
            return
        if self.escaped and self.columns is None:
            header = header._replace(names=list(map(cells.unescaped, header.names)))
        for name in self.types:
            if name not in header.names:
                advice = suggest(name, header.names)
                raise BadFile(text.name, f"has no column {name!r}, which 'types' has. {advice}")
        yield from text.chunks(_Table(self, header, text).parse)


class _Misfit(Exception):
    """Why some rows cannot be read."""


class _Table:
    def __init__(self, options: Csv, header: Header, text: Text) -> None:
        self._options, self._header, self._text = options, header, text
        self._names = [name for name in header.names if name]
        self._least = header.names.index(self._names[-1]) + 1
        kinds = [options.types.get(name, "text") for name in self._names]
        self._typed = [
            (at, kind, frozenset([*options.nulls, *[""] * (kind != "text")]))
            for at, kind in enumerate(kinds)
            if kind != "text" or options.nulls
        ]

    def _reader(self, lines: Any) -> Any:
        delimiter, spaced = self._header.delimiter, self._header.is_spaced
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)

    def parse(self, piece: str, last: bool) -> tuple[list[Any], int]:
        """All at once if all is well, which is far quicker."""
        with suppress(csv.Error, _Misfit):
            if is_decoded(piece) and not self._text.numbered:
                return self._records(list(self._split(piece))), len(piece)
        return self._one_by_one(split_lines(piece), last)

    def _split(self, piece: str) -> Any:
        if '"' in piece or self._header.is_spaced:
            return self._reader(split_lines(piece))
        # With no quotes there is nothing to parse.
        if "\r" in piece:
            piece = piece.replace("\r\n", "\n").replace("\r", "\n")
        return map(str.split, piece.removesuffix("\n").split("\n"), repeat(self._header.delimiter))

    def _one_by_one(self, lines: list[str], last: bool) -> tuple[list[Any], int]:
        rows: list[Any] = []
        at = 0
        while at < len(lines):
            reader, count = self._reader(map(lines.__getitem__, range(at, len(lines)))), 1
            try:
                row = next(reader)
                count = reader.line_num
                if not is_decoded("".join(row)):
                    raise _Misfit(self._text.undecoded)
                rows += [self._text.good(each, at) for each in self._records([row])]
            except csv.Error as error:
                if "end of data" in str(error) and (at or not last):
                    break
                # Only its first line is set aside: a stray quote has swallowed the others.
                cause = "a quote is never closed, or has text after it. Inside quotes, write two."
                rows.append(self._text.bad(cause, lines[at], at))
            except _Misfit as misfit:
                more = f" It runs over {count} lines, between quotes." * (count > 1)
                rows.append(self._text.bad(f"{misfit}{more}", "".join(lines[at : at + count]), at))
            at += count
        return rows, sum(map(len, lines[:at]))

    def _records(self, rows: Sequence[Sequence[Any]]) -> list[Any]:
        if not (all(rows) and all(map(str.strip, map(itemgetter(0), rows)))):
            rows = list(compress(rows, map(str.strip, map("".join, rows))))
        if self._header.cells in rows and len(self._names) > 1:
            raise _Misfit("it repeats the header.")
        if self._least != len(self._names) or set(map(len, rows)) != {self._least}:
            rows = list(map(self._named, rows))
        if self._options.escaped:
            rows = [list(map(cells.unescaped, row)) for row in rows]
        if self._typed and rows:
            columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
            point = self._options.point
            for at, kind, nulls in self._typed:
                try:
                    columns[at] = cells.column(columns[at], kind, nulls, point)
                except cells.MISFITS:
                    expected = cells.EXPECTED[kind].format(point=point)
                    raise _Misfit(f"{self._names[at]!r} is not {expected}.") from None
            rows = list(zip(*columns, strict=True))
        return list(map(dict, map(zip, repeat(self._names), rows)))

    def _named(self, row: Sequence[str]) -> list[str]:
        """Without the empty cells that a spreadsheet leaves around a table."""
        names = self._header.names
        if len(row) < self._least or "".join(row[len(names) :]).strip():
            raise _Misfit(f"it has {len(row)} cells, and the header has {self._least}.")
        for at, (name, cell) in enumerate(zip(names, row, strict=False), 1):
            if cell.strip() and not name:
                raise _Misfit(f"it has a value in column {at}, which has no name.")
        return list(compress(row, names))
