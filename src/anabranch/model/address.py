"""Where a step happened."""

from collections.abc import Iterable
from typing import Any, NamedTuple

PHASES = PRE, POST = "(pre)", "(post)"
UNDO = "(undo)"
"""These stand in a frame for the placement, where a strand runs beside the flow's own steps."""


class Frame(NamedTuple):
    """One level of an address. `part` is a branch, an item's index or an iteration."""

    placement: str
    visit: int = 0
    part: str | int | None = None

    def __str__(self) -> str:
        visit = f"#{self.visit + 1}" if self.visit else ""
        return f"{self.placement}{visit}{'' if self.part is None else f'[{self.part}]'}"


class Address(tuple[Frame, ...]):
    """The frames from the flow down to a step. It prints as `scatter:check[3] > check`."""

    __slots__ = ()

    @classmethod
    def of(cls, frames: Iterable[Iterable[Any]]) -> "Address":
        """From its stored form."""
        return cls(map(Frame._make, frames))

    def __str__(self) -> str:
        return " > ".join(str(frame) for frame in self if frame.placement or frame.part)
