"""Members of a batch that stand before one node, and what its call has come to for each."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from anabranch.model.errors import Refusal, UndeclaredPort
from anabranch.model.graph import DONE
from anabranch.runtime import single
from anabranch.runtime.meeting import is_sound
from anabranch.runtime.step import Step
from anabranch.state.table import Table


class Group(NamedTuple):
    """`places` are the members' in the batch, in order. `table` is their last commit, if known."""

    places: Sequence[int]
    rows: list[Any]
    table: Table | None = None

    def pick(self, chosen: Sequence[int]) -> "Group":
        if len(chosen) == len(self.rows):
            return self
        places, rows = (list(map(each.__getitem__, chosen)) for each in (self.places, self.rows))
        return Group(places, rows, self.table and self.table.pick(chosen))

    def anew(self) -> "Group":
        """Without what a call that did not commit has done to its rows."""
        assert self.table is not None
        return self._replace(rows=self.table.rows())

    def joined(self, other: "Group") -> "Group":
        places, rows = [*self.places, *other.places], self.rows + other.rows
        order = sorted(range(len(places)), key=places.__getitem__)
        return Group(sorted(places), list(map(rows.__getitem__, order)))


def misshapen(step: Step[Any] | None, outcome: Any, given: list[Any], rows: list[Any]) -> Refusal:
    each = "a port" if step else "a result"
    if is_sound(given, given, rows):
        got = f"{len(outcome)} of them" if isinstance(outcome, list | tuple) else f"{outcome!r:.80}"
        wrong = f"it must return a list with {each} for each of its {len(rows)} members, not {got}."
    else:
        wrong = (
            "it has removed, replaced or reordered the members of its batch. "
            f"Leave the list as it is, and tell members apart by {each} for each."
        )
    return UndeclaredPort(wrong) if step else Refusal(wrong)


def errors_in(step: Step[Any] | None, outcome: Any, count: int) -> dict[int, BaseException]:
    """By place, what each member that cannot go on has come to."""
    if step is None:
        return {at: each for at, each in enumerate(outcome) if isinstance(each, Exception)}
    ports = [None] if outcome is None else outcome
    with suppress(TypeError):
        if step.returns.keys() >= set(ports):
            return {}
    return {
        at: port if isinstance(port, BaseException) else single.undeclared(step, port)
        for at, port in enumerate([None] * count if outcome is None else outcome)
        if not (port is None or isinstance(port, str)) or port not in step.returns
    }


def ports_in(outcome: Any, kept: Sequence[int]) -> str | list[str]:
    """One name, if all agree."""
    if outcome is None:
        return DONE
    ports = outcome if len(kept) == len(outcome) else [outcome[at] for at in kept]
    names = {port: DONE if port is None else str.__str__(port) for port in set(ports)}
    return next(iter(names.values())) if len(names) == 1 else list(map(names.__getitem__, ports))


def spans_of(numbers: Sequence[int]) -> list[list[int]]:
    """Rising numbers, as the start and the end of each unbroken stretch."""
    if numbers and numbers[-1] - numbers[0] == len(numbers) - 1:
        return [[numbers[0], numbers[-1] + 1]]
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number:
            spans[-1][1] += 1
        else:
            spans.append([number, number + 1])
    return spans


def numbers_in(spans: list[list[int]]) -> list[int]:
    return [number for start, end in spans for number in range(start, end)]
