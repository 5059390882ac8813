"""The view of an enclosing state that many strands can share."""

import sys
from collections.abc import Iterator
from typing import Any, NoReturn

from anabranch.state.records import fields_in, shape_of


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError(
        "ctx.parent, and the state that a source or a sink sees, are read-only. "
        "Return or yield the value, or change the item's own state."
    )


class ReadOnlyList(list[Any]):
    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ReadOnlyDict(dict[Any, Any]):
    update = setdefault = pop = popitem = clear = _refuse
    __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ReadOnlySet(set[Any]):
    add = remove = discard = pop = clear = update = _refuse
    difference_update = intersection_update = symmetric_difference_update = _refuse
    __ior__ = __iand__ = __isub__ = __ixor__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (set(self),)


class ReadOnlyRecord:
    """Stands for a record, and passes `isinstance` as one."""

    __slots__ = ("__record",)
    __setattr__ = __delattr__ = _refuse

    def __init__(self, record: object) -> None:
        object.__setattr__(self, "_ReadOnlyRecord__record", record)

    def __getattribute__(self, name: str) -> Any:
        return getattr(behind(self), name)

    def __eq__(self, other: object) -> bool:
        return bool(behind(self) == other)

    def __hash__(self) -> int:
        return hash(behind(self))

    def __iter__(self) -> Iterator[Any]:
        yield from behind(self)

    def __repr__(self) -> str:
        return repr(behind(self))


def behind(view: ReadOnlyRecord) -> Any:
    return object.__getattribute__(view, "_ReadOnlyRecord__record")


def read_only(value: Any) -> Any:
    """Turn a private copy of a value into a view that refuses changes."""
    if type(value) is list:
        return ReadOnlyList(read_only(each) for each in value)
    if type(value) is tuple:
        return tuple(map(read_only, value))
    if type(value) is set:
        return ReadOnlySet(value)
    if type(value) is dict:
        return ReadOnlyDict({key: read_only(each) for key, each in value.items()})
    if (shape := shape_of(type(value))) and (fields := fields_in(value)) is not None:
        for name, each in list(fields.items()):
            if (view := read_only(each)) is not each:
                shape.put(value, name, view)
        return ReadOnlyRecord(value)
    if (numpy := sys.modules.get("numpy")) and type(value) is getattr(numpy, "ndarray", None):
        value.flags.writeable = False
    return value
