"""The errors that Anabranch raises, and helpers for their messages."""

import re
from bisect import bisect
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from os.path import commonprefix
from typing import NamedTuple


class AnabranchError(Exception):
    """The base of every error that Anabranch raises."""


class Fault(NamedTuple):
    """One thing wrong with a flow, and where."""

    place: str
    message: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        where = self.file if self.line is None else f"{self.file}:{self.line}"
        return ": ".join(filter(None, (where, self.place, self.message)))


class FlowError(AnabranchError):
    """A flow is wrong. `faults` lists everything that was found."""

    def __init__(self, flow: str, faults: Iterable[Fault]) -> None:
        self.flow = flow
        self.faults = list(dict.fromkeys(faults))
        super().__init__(flow, self.faults)

    def __str__(self) -> str:
        count = f"{len(self.faults)} faults" if len(self.faults) > 1 else "a fault"
        lines = "".join(f"\n  {fault}" for fault in self.faults)
        return f"Flow {self.flow!r} has {count}:{lines}"


class UsageError(AnabranchError, ValueError):
    """A request was refused and nothing changed: bad input, an unknown run, a late answer."""


class Unknown(UsageError):
    """A request names a run, a wait or a step that there is not."""


class Conflict(UsageError):
    """A request does not fit how its run stands: an answer is late, or an id is in use."""


class Misfit(UsageError):
    """An input or an answer is not of the type that is taken. `path` leads to the field."""

    def __init__(self, message: str, path: Iterable[object] = ()) -> None:
        super().__init__(message)
        self.path = list(path)


class Overloaded(UsageError):
    """As many runs of a flow are waiting as its queue holds. Try again later."""


class StoreError(AnabranchError):
    """The store cannot be opened or written, or another process has taken the run over."""


class Refusal(AnabranchError):
    """A step failed in a way that another try cannot mend, so it is never retried."""


class ValueRefused(Refusal):
    """A value cannot be stored so that it comes back the same."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.path: list[object] = []

    def under(self, key: object) -> "ValueRefused":
        self.path.insert(0, key)
        return self

    def __str__(self) -> str:
        where = ".".join(map(str, self.path[:12])) + "..." * (len(self.path) > 12)
        return f"at {where!r}: {self.args[0]}" if where else str(self.args[0])


class UndeclaredPort(Refusal):
    """A node returned something that is not one of its ports."""


class MergeConflict(Refusal):
    """Unrelated branches changed one path, and no rule settles it."""


class ProcessKilled(Refusal):
    """The process died in a step in each of three recoveries."""


class QuorumNotMet(AnabranchError):
    """Too few branches of a split can still succeed."""


class LoopExhausted(AnabranchError):
    """A loop reached `max_iterations`, and its port `exhausted` is not routed."""


class FailedEnd(AnabranchError):
    """A flow reached a terminal that is marked as failed."""


class Shortlist:
    """Spares each of many wrong names a comparison with each of many valid ones."""

    _EACH_SIDE = 8

    def __init__(self, valid: Iterable[str]) -> None:
        self._valid = list(valid)

    @cached_property
    def _orders(self) -> dict[int, list[tuple[str, str]]]:
        return {way: sorted((each.lower()[::way], each) for each in self._valid) for way in (1, -1)}

    def near(self, name: str) -> list[str]:
        """All if they are few. Otherwise those that begin or end most like this one."""
        if len(self._valid) <= 100:
            return self._valid
        found: list[tuple[str, str]] = []
        for way, order in self._orders.items():
            at = bisect(order, (name.lower()[::way], ""))
            found += order[max(at - self._EACH_SIDE, 0) : at + self._EACH_SIDE]
        return [each for _, each in found]


def nearest(name: object, valid: Iterable[object], cutoff: float = 0.6) -> str | None:
    """The valid name that was probably meant."""
    names = {str(each).lower(): str(each) for each in valid}
    from difflib import get_close_matches

    found = get_close_matches(str(name).lower(), names, 1, cutoff)
    if not found:
        return None
    # Any two IRIs of one project are mostly alike, so what follows their common part must be too.
    common = commonprefix([typed := str(name).lower(), found[0]])  # noqa: RUF071
    cut = max(map(common.rfind, ":/")) + 1
    is_near = not cut or get_close_matches(typed[cut:], [found[0][cut:]], 1, cutoff)
    return names[found[0]] if is_near else None


def suggest(name: object, valid: Iterable[object]) -> str:
    """A sentence that offers the nearest valid name, or lists them if none is near."""
    names = {str(each): str(each) if isinstance(each, str) else each for each in valid}
    if (near := nearest(name, names)) is not None:
        return f"Did you mean {names[near]!r}?"
    if not names:
        return "There are none."
    shown = ", ".join(map(repr, islice(names.values(), 12)))
    return f"Choose from {shown}{', ...' if len(names) > 12 else '.'}"


def for_log(text: str) -> str:
    """So that it can neither pass for another record nor steer a terminal."""
    control = "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
    return re.sub(control, lambda match: ascii(match[0])[1:-1], text).replace("\n", "\n  ")
