"""The arrays and tables of other libraries. Each is imported only when one of its values is met."""

import weakref
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from anabranch.model.errors import ValueRefused

_MODULES = {"numpy": "_numpy", "pyarrow": "_arrow", "pandas": "_pandas", "polars": "_polars"}
"""All that a stored tag can cause to be imported."""


class Kind(NamedTuple):
    """How one of a library's classes is stored. Its `tag` starts with the library's name."""

    tag: str
    cls: type
    split: Callable[[Any], list[Any]]
    join: Callable[..., Any]
    """Takes what `split` gave, as arguments."""
    show: Callable[[Any], Any]
    """The content as Python's own values, for display."""
    make: Callable[[Any, Any], Any] | None = None
    """An instance from JSON-like input, and the declared type."""
    mutable: bool = False
    family: bool = False
    """Whether the library's own subclasses come back as themselves."""


@cache
def _kinds(library: str) -> dict[str, Kind]:
    return {kind.tag: kind for kind in import_module(f"{__name__}.{_MODULES[library]}").KINDS}


def kind_of(cls: type) -> Kind | None:
    library = str(cls.__module__).partition(".")[0]
    for kind in _kinds(library).values() if library in _MODULES else ():
        if cls is kind.cls or (kind.family and issubclass(cls, kind.cls)):
            return kind
    return None


def is_tag(tag: str) -> bool:
    return tag.partition(".")[0] in _MODULES


def split(kind: Kind, value: Any) -> list[Any]:
    try:
        return kind.split(value)
    except ValueRefused:
        raise
    except Exception as error:  # each library has errors of its own
        raise ValueRefused(f"this {kind.tag} cannot be stored: {error}") from None


def join(tag: str, parts: Any) -> Any:
    try:
        return _kinds(tag.partition(".")[0])[tag].join(*parts)
    except ImportError as error:
        needed = error.name or tag.partition(".")[0]
        raise ValueRefused(f"reading the stored {tag} needs {needed}. Install it.") from None
    except Exception as error:
        raise ValueRefused(f"the stored {tag} cannot be read: {error}") from None


def by_label(labels: list[Any], columns: list[Any]) -> Any:
    """A table's columns for display. Pairs, if a label is repeated."""
    pairs = list(zip(labels, columns, strict=True))
    return named if len(named := dict(pairs)) == len(pairs) else pairs


def as_columns(data: Any) -> dict[Any, list[Any]]:
    """A table's input, which is a list for each column or a dict for each row."""
    if type(data) is list and all(isinstance(row, Mapping) for row in data):
        labels = dict.fromkeys(label for row in data for label in row)
        return {label: [row.get(label) for row in data] for label in labels}
    return {label: as_list(column) for label, column in data.items()}


def as_list(data: Any) -> list[Any]:
    if type(data) is not list:
        raise TypeError("not a list")
    return data


class Origins:
    """What live objects were read from, so that they can be stored as the same bytes again.

    Equal tables need not be written alike: chunks, padding and the library's version all show.
    """

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[weakref.ref[Any], Any]] = {}

    def add(self, value: Any, origin: Any) -> Any:
        key, known = id(value), self._by_id
        known[key] = (weakref.ref(value, lambda _: known.pop(key, None)), origin)
        return value

    def get(self, value: Any) -> Any:
        return self._by_id.get(id(value), (None, None))[1]
