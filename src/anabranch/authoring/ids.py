"""Placement ids. They come from names, never from positions, so that a flow can be edited."""

from collections.abc import Iterator
from typing import Any

from anabranch.authoring import steps as s
from anabranch.authoring.base import Step
from anabranch.authoring.nodes import Node
from anabranch.authoring.signatures import name_of


def flatten(body: Any) -> Iterator[Any]:
    """A body's steps. A bare function becomes a node; what is no step at all is passed on."""
    if isinstance(body, list | tuple):
        for each in body:
            yield from flatten(each)
    elif isinstance(body, Step):
        yield body._as_step()
    else:
        yield Node(body) if callable(body) and not isinstance(body, type) else body


def inside(step: Any) -> list[Any]:
    return list(flatten(list(step.branches.values()) if isinstance(step, s.Split) else step.body))


def id_of(step: Any, after: str = "") -> str:
    """`after` names what precedes a Sleep, which has no node to take its name from."""
    match step:
        case s.End():
            return f"end:{step.name}"
        case s.Goto(step=str(id)):
            return id
        case s.Goto():
            return id_of(next(flatten(step.step), None))
        case Step(name=name) if name is not None:
            return str(name)
        case Node():
            return step.node_name
        case s.Embed():
            return "|".join(getattr(each, "name", str(each)) for each in candidates(step))
        case s.Scatter() if callable(step.body) and not isinstance(step.body, Step):
            return f"scatter:{name_of(step.body)}"
        case s.Split() | s.Scatter() | s.Loop() | s.Try():
            first = next((each for each in inside(step) if isinstance(each, Step)), None)
            kind = type(step).__name__.lower()
            return kind if first is None else f"{kind}:{id_of(first, after)}"
        case s.Sleep() if after:
            return f"sleep:{after}"
    return type(step).__name__.lower()


def candidates(embed: s.Embed) -> list[Any]:
    return list(embed.flow) if isinstance(embed.flow, list | tuple) else [embed.flow]
