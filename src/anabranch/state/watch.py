"""Tells that a value is untouched, without encoding it again."""

from collections.abc import Callable, Iterable
from itertools import chain
from operator import call, is_
from typing import Any

_flatten = chain.from_iterable
_OWN_DICTS = ("__dict__", "__pydantic_extra__", "__pydantic_private__")


class Watch:
    """Every changeable container inside a value, and the very objects that each one held.

    Identity is stricter than equality: it notices `1` becoming `True`, and a list being swapped
    for an equal one that another field holds too. The comparison runs at the speed of C.
    """

    __slots__ = (
        "_held", "_readers", "_sizes", "checks", "mappings", "records", "sequences", "wrappers",
    )  # fmt: skip

    def __init__(self) -> None:
        self.sequences: list[Any] = []
        self.mappings: list[dict[Any, Any]] = []
        self.records: list[Any] = []
        self.wrappers: list[Any] = []
        """Tuples and the like, which cannot change but lead to what can."""
        self.checks: list[Callable[[], bool]] = []
        """For each value that cannot be looked into: whether it is sure to be untouched."""
        self._readers: list[Callable[[Any], dict[Any, Any]]] = []

    def __bool__(self) -> bool:
        return bool(self.sequences or self.mappings or self.records or self.checks)

    def add_record(self, record: Any, read: Callable[[Any], dict[Any, Any]]) -> None:
        self.records.append(record)
        self._readers.append(read)

    def _look(self) -> tuple[list[int], Iterable[Any]]:
        mappings = self.mappings
        if self.records:
            mappings = [*mappings, *map(call, self._readers, self.records)]
        containers = self.sequences + mappings
        values = map(dict.values, mappings)
        return list(map(len, containers)), _flatten(chain(containers, values))

    def start(self) -> None:
        self._sizes, held = self._look()
        self._held = list(held)

    @property
    def size(self) -> int:
        """How many objects a look compares."""
        return len(self._held)

    def intact(self) -> bool:
        if self.checks and not all(map(call, self.checks)):
            return False
        sizes, held = self._look()
        return sizes == self._sizes and all(map(is_, held, self._held))

    def parts(self) -> list[Any]:
        """Every object that someone could keep, and change the value through."""
        found = [*self.sequences, *self.mappings, *self.records, *self.wrappers]
        for kind in set(map(type, self.records)):
            alike = [each for each in self.records if type(each) is kind]
            for name in _OWN_DICTS:
                if kind.__dictoffset__ if name == "__dict__" else hasattr(kind, name):
                    found += [own for each in alike if (own := getattr(each, name)) is not None]
        return found

    def absorb(self, others: "list[Watch]") -> None:
        """Take over from those that have just been found intact, as this one has."""
        for name in ("sequences", "mappings", "records", "wrappers", "checks", "_readers"):
            getattr(self, name).extend(_flatten(getattr(each, name) for each in others))
        self.start()
