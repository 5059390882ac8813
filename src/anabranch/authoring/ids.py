"""Placement ids. They come from names, never from positions, so that a flow can be edited."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from anabranch.authoring import steps as s
from anabranch.authoring import wiring
from anabranch.authoring.base import Step, name_of
from anabranch.authoring.nodes import Node

MAX_NESTING = 128
"""Bodies inside each other in one flow. Ids grow with the depth, and so does Python's stack.
This is as deep as a document may go, and well within that stack."""


class TooDeep(Exception):
    """Nothing more is looked at in a flow that is past `MAX_NESTING`."""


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
    body = step.branches if isinstance(step, s.Split) else step.body
    return list(flatten(list(body.values()) if isinstance(body, Mapping) else body))


def id_of(step: Any, after: str = "", depth: int = 0) -> str:
    """`after` names what precedes a Sleep, which has no node to take its name from."""
    if depth > MAX_NESTING:
        raise TooDeep
    match step:
        case s.End():
            return f"end:{text_of(step.name)}"
        case s.Goto(step=str(id)):
            return text_of(id)
        case s.Goto():
            return id_of(next(flatten(step.step), None))
        case Step(name=name) if name is not None:
            return text_of(name)
        case Node():
            return text_of(step.node_name) + destination(step.parameters)
        case s.Embed():
            names = (str(getattr(each, "name", None) or each) for each in candidates(step))
            return ("|".join(names) or "embed") + destination(step.parameters)
        case s.Scatter() if callable(step.body) and not isinstance(step.body, Step):
            return container_id("scatter", name_of(step.body))
        case s.Split() | s.Scatter() | s.Loop() | s.Try():
            first = next((each for each in inside(step) if isinstance(each, Step)), None)
            kind = type(step).__name__.lower()
            return kind if first is None else container_id(kind, id_of(first, after, depth + 1))
        case wiring.Fork():
            return fork_id(step.branches)
        case s.Sleep() if after:
            return f"sleep:{after}"
    return type(step).__name__.lower()


def container_id(kind: str, first: str) -> str:
    """`first` is the id of its first step, or the name of its function."""
    return f"{kind}:{first}"


def fork_id(branches: Iterable[str]) -> str:
    """Of a split that only leads to its branches, and so has no first step."""
    return container_id("split", next(iter(branches), ""))


def gather_id(split: str) -> str:
    return f"{split}:gather"


def usual_id(kind: str, first: str, first_kind: str) -> str | None:
    """The id that a document need not give a container. None if only loading it would tell.

    A Sleep takes its name from what precedes it, and that differs in and outside a body.
    """
    return None if first_kind == "sleep" else container_id(kind, first)


def destination(parameters: Mapping[str, Any]) -> str:
    """A node that is placed many times, such as `http` or `set`, is told by where it writes."""
    values = list(parameters.values())
    where = parameters.get("into")
    if len(values) == 1 and isinstance(values[0], Mapping):
        where = next(iter(values[0]), None)
    return f":{where}" if isinstance(where, str) else ""


def text_of(name: object) -> str:
    """A name as plain text, which a member of a str enum is not."""
    return str.__str__(name) if isinstance(name, str) else repr(name)


def candidates(embed: s.Embed) -> list[Any]:
    return list(embed.flow) if isinstance(embed.flow, list | tuple) else [embed.flow]
