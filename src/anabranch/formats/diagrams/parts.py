"""What a diagram is made of, and the colours that every format gives it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Shape = Literal[
    "node", "flow", "control", "wait", "start", "end", "failure", "fallback", "point", "hidden"
]
Style = Literal["route", "failure", "aside", "hidden"]
"""An aside is no route: it shows `needs`, an undo, a hand-off, or a way back."""

GREY, RED, GREEN, AMBER = "#64748b", "#c53030", "#2f855a", "#b7791f"
COLOURS = {
    "split": "#2b6cb0",
    "scatter": "#0f8b8d",
    "loop": "#7c4dbe",
    "try": AMBER,
    "finally": AMBER,
    "catch": RED,
    "undo": RED,
    "flow": GREEN,
    "group": GREY,
    "pre": GREY,
    "post": GREY,
}
"""By the kind of a cluster."""


@dataclass(eq=False)
class Box:
    """A hidden one only marks the foot of its cluster, for a layout to lead arrows from."""

    id: str
    within: "Cluster | None"
    shape: Shape
    title: str = ""
    notes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Cluster:
    """A container. Arrows meet its border, on their way to `first` or from `last`."""

    id: str
    within: "Cluster | None"
    kind: str
    title: str = ""
    notes: list[str] = field(default_factory=list)
    parts: list["Part"] = field(default_factory=list)
    first: "Part" = field(init=False, repr=False)
    last: "Part" = field(init=False, repr=False)

    def holds(self, part: "Part") -> bool:
        """Whether the part is this cluster, or in it at any depth."""
        each: Part | None = part
        while each is not None and each is not self:
            each = each.within
        return each is self

    def walk(self) -> Iterator[tuple[int, "Part | None"]]:
        """Each part inside and its depth, with None after the parts of each cluster."""
        stack = [iter(self.parts)]
        while stack:
            if (part := next(stack[-1], None)) is None:
                stack.pop()
            if stack:
                yield len(stack), part
            if isinstance(part, Cluster):
                stack.append(iter(part.parts))


Part = Box | Cluster


class Arrow(NamedTuple):
    source: Part
    target: Part
    label: str = ""
    style: Style = "route"
    back: bool = False
    """Whether it is a loop's way back up the page."""
