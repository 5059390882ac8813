"""What an expression may see of a value, and how values are copied, written and told apart."""

import datetime as dt
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import deepcopy
from decimal import Decimal
from enum import Enum
from functools import cache
from itertools import islice
from numbers import Real
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from anabranch.model.address import Address
from anabranch.model.errors import nearest, suggest
from anabranch.state.blob import Blob
from anabranch.state.readonly import ReadOnlyDict, ReadOnlyList, ReadOnlyRecord, ReadOnlySet, behind
from anabranch.state.records import fields_in, is_url, shape_of
from anabranch.state.secret import Secret
from anabranch.state.standard import is_textual

SCALARS = frozenset({type(None), bool, int, float, str})
_IMMUTABLE = SCALARS | {bytes, Decimal, Blob, Secret, UUID, dt.date, dt.datetime, dt.timedelta}
_ABSENT: Any = object()

# By name, because the runtime is a layer above this one.
_OURS = {
    "anabranch.runtime.context.Pass": ("index", "total", "first", "last", "outer"),
    "anabranch.runtime.failure.Failure": ("type", "message", "address", "cause"),
}
_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    Blob: ("name", "media_type", "size"),
    Enum: ("name", "value"),
    PurePath: ("name", "stem", "suffix", "parent"),
    dt.datetime: ("year", "month", "day", "hour", "minute", "second", "microsecond"),
    dt.date: ("year", "month", "day"),
    dt.time: ("hour", "minute", "second", "microsecond"),
    dt.timedelta: ("days", "seconds", "microseconds"),
}


class Missing(Exception):
    """What `default` and `is defined` catch. They never need the words, which are slow to find."""

    def __str__(self) -> str:
        if len(self.args) == 1:
            return str(self.args[0])
        holder, key = self.args
        names = list(islice(members(holder), 1000))
        if isinstance(holder, Sequence) and type(key) is int:
            return f"there is no index {key} in {kind(holder)} of length {len(holder)}."
        key = key[:100] if isinstance(key, str) else key
        advice = suggest(key, names) if names else ""
        if isinstance(holder, dict) and not names:
            advice = "It is empty."
        elif isinstance(holder, Sequence) and key in ("length", "size", "count"):
            advice = "Write 'value | length'."
        return f"there is no {key!r} in {kind(holder)}. {advice}".strip()


def unknown_name(name: str, names: Iterable[str], fields: Iterable[object] = ()) -> str:
    if name in ("null", "nil"):
        return f"there is no name {name!r} here. Write 'none'."
    names = [*names, "secrets"]
    near = name if name in fields else nearest(name, islice(fields, 1000))
    if name == "item" and "state" in names and near != name:
        advice = "Give the loop or the scatter `item: NAME`, and read state.NAME."
        return f"there is no name 'item' here. {advice}"
    if "state" in names and (near == name or nearest(name, names) is None):
        return f"there is no name {name!r} here. Did you mean 'state.{near or name}'?"
    return f"there is no name {name!r} here. {suggest(name, names)}"


def named(names: Mapping[str, Any], name: str) -> Any:
    try:
        return names[name]
    except KeyError:
        raise ValueError(unknown_name(name, names, members(names.get("state")))) from None


def kind(value: Any) -> str:
    """A value's type, for a message."""
    name = value.__class__.__name__.removeprefix("ReadOnly").lower()
    if value is None or name == "str":
        return "none" if value is None else "a text"
    name = name if name in ("list", "dict", "set") else value.__class__.__name__
    return f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"


@cache
def _ours(cls: type) -> tuple[str, ...]:
    names = (f"{base.__module__}.{base.__qualname__}" for base in cls.__mro__)
    return next((_OURS[name] for name in names if name in _OURS), ())


@cache
def attributes(cls: type) -> tuple[str, ...]:
    """All that can be read from an instance. No property or method of a user's is among them."""
    if ours := _ours(cls):
        return ours
    if shape := shape_of(cls):
        return tuple(name for name in shape.defaults if not name.startswith("_"))
    if issubclass(cls, tuple):
        return getattr(cls, "_fields", ())
    return next((names for base, names in _ATTRIBUTES.items() if issubclass(cls, base)), ())


def _extras(record: Any) -> dict[str, Any]:
    is_open = shape_of(type(record)) and hasattr(type(record), "__pydantic_extra__")
    return (is_open and record.__pydantic_extra__) or {}


def members(value: Any) -> Iterable[Any]:
    value = behind(value) if type(value) is ReadOnlyRecord else value
    return value if isinstance(value, Mapping) else (*attributes(value.__class__), *_extras(value))


def look_up(holder: Any, key: Any) -> Any:
    """Both `holder.key` and `holder[key]`."""
    cls: type = type(holder)
    if cls is ReadOnlyRecord:
        return look_up(behind(holder), key)
    if type(key) is not str and not isinstance(key, _KEYS):
        raise ValueError(f"{kind(key)} cannot be a key or an index.")
    found = _ABSENT
    if cls is dict or (not attributes(cls) and isinstance(holder, Mapping)):
        found = holder.get(key, _ABSENT)  # a defaultdict would grow if it were indexed
    elif isinstance(key, str):
        if key in attributes(cls):
            found = getattr(holder, key, _ABSENT)
            found = str(found) if type(found) is Address else found
        else:
            found = _extras(holder).get(key, _ABSENT)
    elif type(key) is int and isinstance(holder, Sequence) and -len(holder) <= key < len(holder):
        found = holder[key]
    if found is _ABSENT:
        refuse_secret(holder)
        raise Missing(holder, key)
    return found


_KEYS = (str, int, float, type(None), bytes, Decimal, UUID, Enum, dt.date, dt.time, PurePath)


def as_dict(value: Any) -> Mapping[Any, Any] | None:
    """A mapping as it is, the fields of a record, and None for anything else."""
    if isinstance(value, Mapping):
        return value
    if shape_of(value.__class__) or _ours(value.__class__):
        return {name: look_up(value, name) for name in members(value)}
    return None


def refuse_secret(*values: Any) -> None:
    for value in values:
        if type(value) is Secret:
            raise ValueError(
                f"the secret {value.name} cannot be changed, compared or looked into. Put it "
                f"into a text as it is, as in 'Bearer {{{{ secrets.{value.name} }}}}'."
            )


def fresh(value: Any) -> Any:
    """A copy that shares nothing mutable with the original, and is no read-only view."""
    cls: type = type(value)
    if cls in _IMMUTABLE:
        return value
    if cls is dict or cls is ReadOnlyDict:
        return {key: each if type(each) in SCALARS else fresh(each) for key, each in value.items()}
    if cls is list or cls is ReadOnlyList:
        return [each if type(each) in SCALARS else fresh(each) for each in value]
    if cls is tuple:
        return tuple(map(fresh, value))
    if cls is ReadOnlySet:
        return set(value)
    if cls is ReadOnlyRecord:
        return fresh(behind(value))
    if _ours(cls):
        return fresh(as_dict(value))
    if (shape := shape_of(cls)) and (fields := fields_in(value)) is not None:
        return shape.build({name: fresh(each) for name, each in fields.items()})
    return deepcopy(value)


def to_text(value: Any) -> str:
    """Texts, dates and the like are written bare, and all else as JSON."""
    if type(value) is str:
        return value
    if isinstance(value, float | Decimal) and not isinstance(value, Enum):
        return str(value)
    value = _plain(value)
    return value if type(value) is str else _write(value, 0)


def to_json(value: Any, indent: int = 0) -> str:
    """Decimals and long integers keep every digit. What JSON cannot hold is refused."""
    return _write(_plain(value), indent)


_encode = msgspec.json.Encoder(decimal_format="number").encode


def _write(plain: Any, indent: int) -> str:
    return msgspec.json.format(_encode(plain), indent=indent).decode()


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, float | Decimal):
        if not (math.isfinite(value) if isinstance(value, float) else value.is_finite()):
            raise ValueError(f"JSON has no way to write {value}.")
        return float(value) if isinstance(value, float) else value
    if type(value) in SCALARS:
        return value
    cls: type = type(value)
    if isinstance(value, str | UUID) or is_textual(cls) or is_url(cls):
        return str.__str__(str(value))
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        return msgspec.to_builtins(value)
    if (fields := as_dict(value)) is not None:
        made = {to_text(key): _plain(each) for key, each in fields.items()}
        if len(made) < len(fields):
            raise ValueError("two keys of a dict would be the same in JSON, as 1 and '1' are.")
        return made
    if isinstance(value, set | frozenset):
        return [_plain(each) for each in in_order(value)]
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return [_plain(each) for each in value]
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return _plain(value.tolist())
    refuse_secret(value)
    raise ValueError(f"{kind(value)} cannot be written as text or JSON.")


def in_order(items: Iterable[Any]) -> list[Any]:
    """The members of a set, whose own order differs from one process to the next."""
    try:
        check_order(items := list(items))
        return sorted(items)
    except (TypeError, ValueError):
        return sorted(items, key=repr)


def identity(value: Any) -> Hashable:
    """Equal for values that are the same, lists and dicts too. 1 is 1.0, but is not true."""
    cls = value.__class__
    if cls is str or cls is int or value is None:
        return value  # type: ignore[no-any-return]
    if cls is bool:
        return bool, value
    if isinstance(value, list | tuple):
        return list, tuple(map(identity, value))
    if isinstance(value, set | frozenset):
        return set, frozenset(map(identity, value))
    if (fields := as_dict(value)) is not None:
        pairs = frozenset((identity(key), identity(each)) for key, each in fields.items())
        return dict if fields is value else cls, pairs
    if not isinstance(value, Hashable):
        raise ValueError(f"{kind(value)} cannot be used to tell items apart.")
    return value if value == value else (float, "nan")


def check_order(keys: Sequence[Any]) -> None:
    """Refuse keys that Python would put in no order, or in a meaningless one."""
    first = None
    for index, key in enumerate(keys):
        family = _family(key)
        if family is None:
            what = "nan" if isinstance(key, float | Decimal) else kind(key)
            raise ValueError(f"the item at index {index} gives {what}, which has no order.")
        if family != (first := first or family):
            raise ValueError(
                f"the item at index {index} gives {kind(key)} and the first gives "
                f"{kind(keys[0])}, which cannot be put in one order."
            )


def _family(key: Any) -> type | None:
    if type(key) in (str, bool):
        return type(key)
    if isinstance(key, int | float | Decimal | Real):
        return Real if key == key else None
    if isinstance(key, list | tuple):
        return list if all(map(_family, key)) else None
    return next((each for each in _ORDERED if isinstance(key, each)), None)


_ORDERED = (str, bytes, dt.datetime, dt.date, dt.time, dt.timedelta, UUID, PurePath)
