"""The open sinks, which turn values into bytes."""

import csv
import io
import math
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from anabranch.expressions.values import SCALARS, as_dict, kind, to_json, to_text
from anabranch.nodes.tables import parquet
from anabranch.nodes.tables.cells import ESCAPES
from anabranch.nodes.tables.drafts import Draft, draft_of, is_gzip, mark_at, publish
from anabranch.nodes.tables.places import BadFile
from anabranch.runtime.strategy import Results, Writer

Pick = Callable[[Results], list[Any]]
_HELD = 4096
"""Rows that are packed together for Parquet."""


class _FileWriter(Writer):
    """Its position is the draft's mark, and what it `knows` of the columns."""

    knows: Any = None
    _mark: Any = None
    _draft: Draft | None = None
    _is_saved = False

    def __init__(self, file: Path, key: str, pick: Pick, *, grow: bool = False) -> None:
        self._file, self._key, self._pick = file, key, pick
        self._path = file if grow else draft_of(file, key)

    def resume(self, position: Any) -> Writer:
        self._mark, self.knows, key = position or (None, self.knows, self._key)
        if key != self._key and self._path == self._file:
            raise BadFile(self._file, "is another run's, which this one was forked from.")
        self._is_saved = position is not None
        if not (position and not self._path.exists() and self._is_published()):
            self._draft = self._open()
        return self

    def _open(self) -> Draft:
        return Draft(self._path, self._mark, packs=is_gzip(self._file))

    def _is_published(self) -> bool:
        if not self._file.is_file() or self._file.stat().st_size != self._mark[0]:
            return False
        with self._file.open("rb") as stream:
            return bool(mark_at(stream, self._mark[0]) == self._mark)

    def encode(self, values: list[Any]) -> bytes:
        raise NotImplementedError

    def _add(self, values: list[Any]) -> None:
        assert self._draft is not None
        try:
            self._draft.write(self.encode(values))
        except ValueError as error:
            raise BadFile(self._file, f"cannot be written: {error}") from None

    def write(self, results: Results) -> None:
        if values := self._pick(results):
            self._add(values)

    def save(self) -> Any:
        if self._draft is not None:
            self._mark, self._is_saved = self._draft.save(), True
        return [self._mark, self.knows, self._key]

    def finish(self) -> None:
        if self._draft is not None and self._path != self._file:
            self._draft.stream.close()
            publish(self._path, self._file)

    def close(self) -> None:
        if self._draft is not None:
            try:
                self._draft.stream.close()
            finally:
                if not self._is_saved and self._path != self._file:
                    self._path.unlink(missing_ok=True)


def _records(values: list[Any]) -> list[Mapping[str, Any]]:
    if set(map(type, values)) <= {dict}:
        return values
    records = []
    for value in values:
        if (record := as_dict(value)) is None:
            raise ValueError(f"a row must be a dict or a record, and one is {kind(value)}.")
        records.append(record)
    return records


def _keys(records: list[Mapping[str, Any]]) -> list[str]:
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    for key in keys:
        if not isinstance(key, str):
            raise ValueError(f"a column's name must be text, and one is {kind(key)}.")
    return keys


class JsonlWriter(_FileWriter):
    def encode(self, values: list[Any]) -> bytes:
        if set(map(type, values)) == {dict}:
            cells = list(chain.from_iterable(map(dict.values, values)))
            # The library would write null for what is not finite.
            if (
                set(map(type, cells)) <= SCALARS
                and set(map(type, chain.from_iterable(values))) <= {str}
                and math.isfinite(sum(filter(float.__instancecheck__, cells)))
            ):
                return msgspec.json.Encoder().encode_lines(values)
        return "".join([f"{to_json(each, -1)}\n" for each in values]).encode()


class CsvWriter(_FileWriter):
    """It `knows` the header that it has written."""

    def __init__(
        self, file: Path, key: str, pick: Pick, *, grow: bool, columns: Sequence[str] | None,
        delimiter: str, escape: str, bom: bool,
    ) -> None:  # fmt: skip
        super().__init__(file, key, pick, grow=grow)
        self._columns, self._delimiter, self._bom = columns and list(columns), delimiter, bom
        self._is_risky = ESCAPES[escape].match if escape in ESCAPES else lambda _: None

    def encode(self, values: list[Any]) -> bytes:
        records, out = _records(values), io.StringIO(newline="")
        writer = csv.writer(out, delimiter=self._delimiter)
        if self.knows is None:
            self.knows = self._columns or _keys(records[:1])
            if not self.knows:
                raise ValueError("the first row has no columns. Give them in 'columns'.")
            out.write("\ufeff" * self._bom)
            writer.writerow(map(self._cell, self.knows))
        if self._columns and self._columns != self.knows:
            raise ValueError("'columns' has changed since its header was written. Start a new run.")
        if not self._columns and (new := [key for key in _keys(records) if key not in self.knows]):
            raise ValueError(
                f"a row has the column {new[0]!r}, which the first did not. "
                "List all that are wanted in 'columns'."
            )
        columns = (self._column([row.get(name) for row in records]) for name in self.knows)
        writer.writerows(zip(*columns, strict=True))
        return out.getvalue().encode()

    def _column(self, values: list[Any]) -> list[Any]:
        kinds = set(map(type, values))
        if kinds <= {int, float, type(None)} or (
            kinds == {str} and not any(map(self._is_risky, values))
        ):
            return values
        return list(map(self._cell, values))

    def _cell(self, value: Any) -> str:
        if isinstance(value, Enum):
            return self._cell(value.value)
        text = "" if value is None else to_text(value)
        is_text = not (isinstance(value, int | float | Decimal) or hasattr(value, "isoformat"))
        return f"'{text}" if is_text and self._is_risky(text) else text

    def save(self) -> Any:
        if self.knows is None and self._columns and self._draft is not None:
            self._add([])
        return super().save()


class ParquetWriter(_FileWriter):
    """Parquet cannot be added to, so its draft is of Arrow streams. It `knows` their shapes."""

    def __init__(
        self, file: Path, key: str, pick: Pick, *, columns: Sequence[str] | None,
        types: Mapping[str, str],
    ) -> None:  # fmt: skip
        super().__init__(file, key, pick)
        parquet.arrow()
        self._columns, self._types = columns, types
        self.knows = {name: types.get(name) for name in columns or ()}
        self._held: list[Any] = []

    def _open(self) -> Draft:
        return Draft(self._path, self._mark)

    def _is_published(self) -> bool:
        return parquet.tag_of(self._file) == self._tag()

    def _tag(self) -> str:
        return f"{self._key} {self._mark}"

    def encode(self, values: list[Any]) -> bytes:
        records = _records(values)
        names = self._columns or [*_keys(records), *self._types]
        self.knows |= {name: self._types.get(name) for name in names if name not in self.knows}
        if not self.knows:
            raise ValueError("the first rows have no columns. Give them in 'columns'.")
        return parquet.packed(records, self.knows, self._types)

    def write(self, results: Results) -> None:
        self._held += self._pick(results)
        if len(self._held) >= _HELD:
            self._flush()

    def _flush(self) -> None:
        if self._held:
            self._add(self._held)
            self._held = []

    def save(self) -> Any:
        self._flush()
        return super().save()

    def finish(self) -> None:
        if self._draft is None:
            return
        out, shapes = self._path.with_suffix(".out.tmp"), self.knows or dict(self._types)
        try:
            parquet.convert(self._draft.stream, shapes, out, self._tag(), packs=is_gzip(self._file))
            publish(out, self._file)
        except parquet.arrow().ArrowException as error:
            raise BadFile(self._file, f"cannot be written: {error}") from None
        finally:
            out.unlink(missing_ok=True)
        self._draft.stream.close()
        self._path.unlink()
