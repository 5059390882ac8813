"""Many values as they stood at one moment, kept by column.

Where they are dicts or records with the same fields, finding and encoding what has changed takes a
few passes at C speed, and not a Python call for each field of each. The stored form of a table is
`[tag, names, columns]`. It leaves out the columns that an earlier table has, and a column of plain
scalars is its MessagePack, which those who only pass it on need not decode. The columns of a
first table may also be a list of such bytes, which hold all the values row after row.
"""

import datetime as dt
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from itertools import chain, repeat
from operator import attrgetter, is_, itemgetter
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

import msgspec

from anabranch.model.errors import ValueRefused
from anabranch.state.blob import Blob
from anabranch.state.codec import SCALARS, Codec
from anabranch.state.masking import refuse_revealed, refused
from anabranch.state.reach import Writes
from anabranch.state.records import Shape, shape_of
from anabranch.state.wire import Wire, same

T = TypeVar("T")

_PLAIN = SCALARS - {Blob}
FROZEN = SCALARS | {dt.date, dt.datetime, dt.time, dt.timedelta, Decimal, UUID}
_WHOLE = ""
"""The name of the only column of values that have no fields in common."""
_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


class _Column(NamedTuple):
    kept: tuple[Any, ...] | Callable[[], Sequence[Any]] | None
    """Its values if none of them can change, or what unpacks those."""
    stored: bytes | list[Wire] | None
    """None until it is asked for, if the values are plain."""

    @classmethod
    def of(cls, codec: Codec, values: list[Any], *, packs: bool) -> "_Column":
        kinds = set(map(type, values))
        if kinds <= _PLAIN:
            try:
                return cls(tuple(values), _packed(values) if packs else None)
            except (OverflowError, UnicodeError):
                pass
        return cls(
            tuple(values) if kinds <= FROZEN else None, [codec.encode(each, 1) for each in values]
        )

    def values(self, codec: Codec) -> Sequence[Any]:
        if self.kept is None:
            return _decoded(codec, self.stored)
        return self.kept() if callable(self.kept) else self.kept

    def pick(self, places: Sequence[int]) -> "_Column":
        kept, stored = self
        if callable(kept):
            return _Column(lambda: picked(kept(), places), None)
        return _Column(
            None if kept is None else tuple(picked(kept, places)),
            list(picked(stored, places)) if isinstance(stored, list) else None,
        )


def picked(values: Sequence[T], places: Sequence[int]) -> Sequence[T]:
    if type(places) is range:
        return values[places.start : places.stop]
    return list(map(values.__getitem__, places))


def _packed(values: list[Any]) -> bytes:
    packed = _pack(values)
    if refused:
        refuse_revealed(packed)
    return packed


def _decoded(codec: Codec, stored: Wire) -> list[Any]:
    values: list[Any] = _unpack(stored) if type(stored) is bytes else codec.decode(stored)
    return values


_Layout = tuple[Shape | None, list[str] | None, Callable[[int, str], list[Any] | None]]
"""The class of some rows, the names of their fields if they agree in those, and what gives a
column by its number and name, or None if that is known to be as it was."""


class Packed(NamedTuple):
    """Dicts with the same keys and plain scalars for values."""

    names: list[str]
    size: int
    data: bytes

    @classmethod
    def of(cls, rows: list[Any]) -> "Packed | None":
        if set(map(type, rows)) == {dict} and (names := list(rows[0])) and _agree(rows, names):
            flat = list(chain.from_iterable(map(dict.values, rows)))
            if _PLAIN.issuperset(map(type, flat)):
                with suppress(OverflowError, UnicodeError, ValueRefused):
                    _packed(names)
                    return cls(names, len(rows), _packed(flat))
        return None


class Table:
    """`changes` is its stored form: what `revise` needs to get here from the table before it."""

    changes: Wire = None
    packed: list[bytes] | None = None
    """If it holds its values only as bytes: all of them, row after row, in a few pieces."""

    def __init__(self, codec: Codec, tag: str | None, names: list[str] | None, size: int) -> None:
        self._codec, self._tag, self.names, self._size = codec, tag, names, size
        self._columns: dict[str, _Column] = {}

    @classmethod
    def of(
        cls, codec: Codec, rows: list[Any], before: "Table | None" = None, *,
        stores: bool = True, writes: Writes | None = None,
    ) -> "Table":  # fmt: skip
        """Raises ValueRefused.

        After a table `before` them, the rows get copies of what can change, so that they share
        nothing and are just what a resumed run would have.
        """
        shape, names, column_of = (writes and before and before._written(rows, writes)) or _layout(
            codec, rows
        )
        table = cls(codec, codec.tag(shape.cls) if shape else None, names, len(rows))
        old = before._columns if before and (before.names is None) == (names is None) else {}
        changed: dict[str, Wire] = {}
        for at, name in enumerate([_WHOLE] if names is None else names):
            values, former = column_of(at, name), old.get(name)
            kept = former.kept if former and isinstance(former.kept, tuple) else None
            if former and (values is None or (kept is not None and all(map(is_, values, kept)))):
                table._columns[name] = former
                continue
            assert values is not None
            column = _Column.of(codec, values, packs=stores)
            table._columns[name] = column
            if not (former and former.kept is None and same(former.stored, column.stored)):
                changed[name] = column.stored
            if before and column.kept is None:
                _put(rows, shape, name if names is not None else None, column.values(codec))
        if stores:
            if refused:
                codec.encode(names)
            table.changes = [table._tag, names, changed]
        return table

    @classmethod
    def of_packed(cls, codec: Codec, pieces: list["Packed"]) -> "Table":
        """It cannot tell which of its values a later table has left alone."""
        names, packed = pieces[0].names, [each.data for each in pieces]
        table = cls(codec, None, names, sum(each.size for each in pieces))
        columns = cache(partial(_columns, names, packed))
        table._columns = {name: _Column(partial(_one, columns, name), None) for name in names}
        table.packed, table.changes = packed, [None, names, packed]
        return table

    @property
    def holds_values(self) -> bool:
        return not any(callable(each.kept) for each in self._columns.values())

    def _written(self, rows: list[Any], writes: Writes) -> _Layout | None:
        """Like `_layout`, without a look at the fields that cannot have changed."""
        shape, reach = shape_of(type(rows[0])), writes.reach
        if self.names is None:
            return None
        if reach.keys or not reach.attributes <= shape.inert if shape else reach.attributes:
            return None
        names = list(shape.defaults if shape else rows[0])
        if shape is None and (new := writes.names - self._columns.keys()):
            # With one new name, the length tells whether a dict has it.
            if not (len(set(map(len, rows))) == 1 if len(new) == 1 else _agree(rows, names)):
                return None
        if shape and names != self.names:
            return None

        def column_of(at: int, name: str) -> list[Any] | None:
            is_frozen = name in self._columns and self._columns[name].kept is not None
            if name not in (writes.names if is_frozen else reach.attributes | reach.keys):
                return None
            return list(map((attrgetter if shape else itemgetter)(name), rows))

        return shape, names, column_of

    def pick(self, places: Sequence[int]) -> "Table":
        if len(places) == self._size:
            return self
        table = Table(self._codec, self._tag, self.names, len(places))
        table._columns = {name: each.pick(places) for name, each in self._columns.items()}
        return table

    def rows(self) -> list[Any]:
        """New values."""
        columns = {name: each.values(self._codec) for name, each in self._columns.items()}
        return _built(self._codec, self._tag, self.names, columns, self._size)


def revise(codec: Codec, changes: Wire, rows: list[Any] | int) -> list[Any]:
    """New rows, from a table's stored form and the rows before it, or else their number."""
    tag, names, stored = changes
    if isinstance(stored, list):
        columns = _columns(names, stored)
    else:
        columns = {name: _decoded(codec, each) for name, each in stored.items()}
    if isinstance(rows, int):
        return _built(codec, tag, names, columns, rows)
    if names is None:
        return columns.get(_WHOLE, rows)
    if kept := [name for name in names if name not in columns]:
        fields = [each if type(each) is dict else _fields(each) for each in rows]
        columns |= {name: list(map(itemgetter(name), fields)) for name in kept}
    return _built(codec, tag, names, columns, len(rows))


def _fields(record: Any) -> Any:
    shape = shape_of(type(record))
    assert shape is not None
    return shape.read(record)


def _built(
    codec: Codec, tag: str | None, names: list[str] | None, columns: dict[str, Any], size: int
) -> list[Any]:
    if names is None:
        return list(columns[_WHOLE])
    values = zip(*map(columns.__getitem__, names), strict=True) if names else repeat((), size)
    rows = map(dict, map(zip, repeat(names), values))
    return list(rows) if tag is None else [codec.build(tag, each) for each in rows]


def _layout(codec: Codec, rows: list[Any]) -> _Layout:
    kinds = set(map(type, rows))
    cls = kinds.pop() if len(kinds) == 1 else None
    shape = shape_of(cls) if cls and not codec.codec_for(cls) else None
    if cls is dict or shape:
        fields: list[Any] = shape.read_all(rows) if shape else rows
        names = list(fields[0])
        if _agree(fields, names):
            flat = list(chain.from_iterable(map(dict.values, fields)))
            return shape, names, lambda at, _: flat[at :: len(names)]
    return None, None, lambda *_: rows.copy()


def _agree(fields: list[Any], names: list[str]) -> bool:
    are_text = all(type(name) is str and _is_encodable(name) for name in names)
    return are_text and list(chain.from_iterable(fields)) == names * len(fields)


def _columns(names: list[str], packed: list[bytes]) -> dict[str, list[Any]]:
    flat = list(chain.from_iterable(map(_unpack, packed)))
    return {name: flat[at :: len(names)] for at, name in enumerate(names)}


def _one(columns: Callable[[], dict[str, list[Any]]], name: str) -> list[Any]:
    return columns()[name]


def _is_encodable(name: str) -> bool:
    return name.isascii() or name.encode(errors="replace").decode() == name


def _put(rows: list[Any], shape: Shape | None, name: str | None, values: Sequence[Any]) -> None:
    if name is None:
        rows[:] = values
        return
    for row, value in zip(rows, values, strict=True):
        if shape is None:
            row[name] = value
        else:
            shape.put(row, name, value)


def refusals(codec: Codec, rows: list[Any]) -> dict[int, ValueRefused]:
    """Why each row that cannot be stored cannot."""
    found = {}
    for at, row in enumerate(rows):
        try:
            codec.encode(row)
        except ValueRefused as refusal:
            found[at] = refusal
    return found
