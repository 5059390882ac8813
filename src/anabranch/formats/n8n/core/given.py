"""A node's parameters as an export has them. Whatever is left unread is reported."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from anabranch.nodes.n8n.templates import is_template


@dataclass
class Translated:
    """One of our steps, but for its name, its wires and the settings that every node has."""

    node: str
    """Such as `n8n.set`. It is an item node, and takes `parameters`."""
    parameters: dict[str, Any] = field(default_factory=dict)
    inputs: int = 1
    """A trigger has none."""
    outputs: Sequence[str] = ("done",)
    """A distinct name for each, by index."""
    before: list[dict[str, Any]] = field(default_factory=list)
    """Whole steps of a document, with one port, that run just before it and leave `items` alone."""
    webhook: dict[str, Any] | None = None
    schedules: list[dict[str, Any]] = field(default_factory=list)
    post: list[dict[str, Any]] = field(default_factory=list)
    """These three are for the flow that a trigger starts, as a document spells them."""
    secrets: dict[str, str] = field(default_factory=dict)
    """What each has to hold, by name."""
    unsupported: list[str] = field(default_factory=list)
    """A phrase for each thing that we lack. With any, the step must not run."""
    notes: list[str] = field(default_factory=list)
    """What the user should know, though the step runs."""


class Given:
    """A mapping of parameters, or one inside them.

    `when` says whether n8n shows a parameter. It drops one that it hides, so that counts as read.
    """

    def __init__(self, values: Any, at: str = "", faults: list[str] | None = None) -> None:
        self.faults, self._at = [] if faults is None else faults, at
        if not isinstance(values, Mapping):
            if values not in (None, "", []):
                self.faults.append(f"`{at.rstrip('.') or 'parameters'}` that is no mapping")
            values = {}
        self._values: Mapping[str, Any] = values
        self._read: set[str] = set()
        self._inner: list[Given] = []

    def __bool__(self) -> bool:
        return bool(self._values)

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def get(self, name: str, default: Any = "", *, when: bool = True) -> Any:
        """It may be an expression."""
        self._read.add(name)
        return self._values.get(name, default) if when else default

    def copied(self, *names: str) -> dict[str, Any]:
        """Those of these that are there, as they are written."""
        return {name: self.get(name) for name in names if name in self}

    def ignore(self, *names: str) -> None:
        """For what has no effect on a run in n8n."""
        self._read.update(names)

    def fixed(self, name: str, default: Any, *, when: bool = True) -> Any:
        """One that shapes the step, and so has to be known now. It has the type of `default`."""
        value = self.get(name, default, when=when)
        if is_template(value):
            return self._instead(f"an expression in `{self._at}{name}`", default)
        if type(default) is int and isinstance(value, str) and value.lstrip("-").isdecimal():
            return int(value)
        if type(default) is int and isinstance(value, float) and value.is_integer():
            return int(value)
        if default is not None and type(value) is not type(default):
            return self._instead(f"`{self._at}{name}` as {value!r:.60}", default)
        return value

    def choice(self, name: str, *choices: Any, when: bool = True) -> Any:
        """The first is the default."""
        value = self.fixed(name, choices[0], when=when)
        if value not in choices:
            return self._instead(f"`{self._at}{name}` as {value!r:.60}", choices[0])
        return value

    def flag(self, name: str, default: bool = False, *, when: bool = True) -> bool:
        return bool(self.fixed(name, default, when=when))

    def only(self, name: str, *harmless: Any, when: bool = True) -> None:
        """An option that we lack, unless it has one of these values. Its value is not shown."""
        if self.get(name, harmless[0], when=when) not in harmless:
            self.faults.append(f"the option `{self._at}{name}`")

    def under(self, *names: str, when: bool = True) -> "Given":
        name, *others = names
        inner = Given(self.get(name, None, when=when), f"{self._at}{name}.", self.faults)
        self._inner.append(inner)
        return inner.under(*others) if others else inner

    def rows(self, *names: str, when: bool = True) -> list["Given"]:
        *path, name = names
        holder = self.under(*path, when=when) if path else self
        listed, at = holder.get(name, [], when=when), holder._at + name
        if not isinstance(listed, list):
            listed = self._instead(f"`{at}` that is no list", [])
        rows = [Given(each, f"{at}.{index}.", self.faults) for index, each in enumerate(listed)]
        self._inner += rows
        return rows

    def unread(self) -> Iterator[str]:
        for name, value in self._values.items():
            if name not in self._read and value not in ({}, [], "", None):
                yield f"the option `{self._at}{name}`"
        for inner in self._inner:
            yield from inner.unread()

    def _instead(self, fault: str, default: Any) -> Any:
        self.faults.append(fault)
        return default


def unusual(**values: tuple[Any, Any]) -> dict[str, Any]:
    """Of each value and its default, those that differ."""
    return {name: value for name, (value, default) in values.items() if value != default}


def number(value: Any, default: float) -> float:
    try:
        if math.isfinite(made := float(value)):
            return int(made) if made.is_integer() else made
    except (TypeError, ValueError, OverflowError):
        pass
    return default
