"""The built-in gather strategies. They use nothing that a user's own cannot."""

import copy
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from anabranch.runtime.strategy import Results, Strategy
from anabranch.state import paths

_KEEP: Any = object()


class _Lists(Strategy):
    appends = True

    def start(self, state: Any) -> None:
        for path in self.writes:
            try:
                present = paths.read(state, path) is not None
            except paths.PathError:
                present = False
            if not present:
                paths.write(state, path, [])


class Append(_Lists):
    """Add each result, or its `field`, to the list at `path`."""

    def __init__(self, path: str, field: str = "") -> None:
        self.writes, self.reads = (path,), (field,)

    def fold_all(self, state: Any, results: Results) -> None:
        paths.read(state, self.writes[0]).extend(_fields(results, self.reads[0]))


class Partition(_Lists):
    """Add each result, or its `field`, to the list for its port. Other ports' are dropped."""

    def __init__(self, by_port: Mapping[str, str], field: str = "") -> None:
        self.by_port = dict(by_port)
        self.ports, self.writes, self.reads = tuple(by_port), tuple(by_port.values()), (field,)

    def fold_all(self, state: Any, results: Results) -> None:
        lists = {port: paths.read(state, path) for port, path in self.by_port.items()}
        for port, value in zip(results.ports, results.values, strict=True):
            if port in lists:
                lists[port].append(paths.read(value, self.reads[0]))


class Map(_Lists):
    """Add several fields of each result to several lists: `{list's path: result's field}`."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        self.writes, self.reads = tuple(fields), tuple(fields.values())

    def fold_all(self, state: Any, results: Results) -> None:
        for path, field in zip(self.writes, self.reads, strict=True):
            paths.read(state, path).extend(_fields(results, field))


class Reduce(Strategy):
    """Fold results into `path` with `function(total, value)`, from `initial` or what is there."""

    def __init__(
        self, path: str, function: Callable[[Any, Any], Any], initial: Any = _KEEP
    ) -> None:
        self.writes, self.function, self.initial = (path,), function, initial

    def start(self, state: Any) -> None:
        if self.initial is not _KEEP:
            paths.write(state, self.writes[0], copy.deepcopy(self.initial))

    def fold_all(self, state: Any, results: Results) -> None:
        [path] = self.writes
        paths.write(state, path, reduce(self.function, results.values, paths.read(state, path)))


def _fields(results: Results, field: str) -> list[Any]:
    return [paths.read(each, field) for each in results.values] if field else results.values
