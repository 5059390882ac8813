"""How a scatter groups its items, and how fast work may start."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from anabranch.model.retry import Duration, seconds


@dataclass(frozen=True)
class Batch:
    """Items travel in groups of up to `size`, one group for each value of `key`.

    `key` is a path in the item, an expression over `item`, or a function of it. A group also goes
    when it has had no new member for `idle`, when `held` items have been pulled since its first
    (ten sizes, and at least 10,000), and at the end.
    """

    size: int
    _: KW_ONLY
    key: str | Callable[[Any], object] | None = None
    idle: Duration | None = None
    held: int | None = None

    def __post_init__(self) -> None:
        vars(self)["idle"] = seconds(self.idle)


@dataclass(frozen=True)
class Rate:
    """At most `count` starts in any `per`, among all in one engine that hold this object.

    Rates with a `name` are one rate, whichever objects or documents they come from.
    """

    count: int
    per: Duration = 1
    _: KW_ONLY
    name: str | None = None

    def __post_init__(self) -> None:
        vars(self)["per"] = seconds(self.per)


@dataclass(frozen=True)
class Adaptive:
    """A concurrency that rises while items take less than `target`, and otherwise falls."""

    target: Duration
    _: KW_ONLY
    least: int = 1
    most: int = 100

    def __post_init__(self) -> None:
        vars(self)["target"] = seconds(self.target)
