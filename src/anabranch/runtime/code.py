"""User code, and the flow definitions that name it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from inspect import Signature
from opcode import opmap
from typing import TYPE_CHECKING, Any, NamedTuple

from anabranch.model.graph import DONE, FlowModel

if TYPE_CHECKING:
    from anabranch.model.queue import Queue
    from anabranch.model.schedule import Schedule
    from anabranch.model.webhook import Webhook
    from anabranch.runtime.strategy import Strategy

MAX_DEPTH = 1000
"""How many strands may enclose an embedded flow."""


class Parameter(NamedTuple):
    """A keyword-only argument of a node, which each placement gives a value."""

    hint: Any = Any
    default: Any = Signature.empty
    about: str = ""

    @property
    def required(self) -> bool:
        return self.default is Signature.empty


@dataclass(frozen=True, slots=True)
class Code:
    """A callable, and how to call it."""

    function: Callable[..., Any]
    is_async: bool
    takes_context: bool
    ports: tuple[str, ...] = (DONE,)
    batch: bool = False
    takes: Any = Any
    """The declared type of its first argument."""
    gives: Any = Any
    watched: bool = True
    """Whether a death of the process may be its fault."""
    queued: bool = False
    """Whether it waits for a worker, and so starts the strand's `countdown` itself."""
    hides_context: bool = False
    """Whether it takes one only for itself, and the user's code never sees it."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict, compare=False)
    check: Callable[[Mapping[str, Any]], Iterable[str]] | None = None
    """What else is wrong with the parameters, as they are written."""

    @property
    def awaits(self) -> bool:
        """Whether it may suspend the task that calls it. Only a plain function can show not."""
        body = getattr(self.function, "__code__", None)
        return self.is_async and (body is None or opmap["SEND"] in body.co_code[::2])


class Migration:
    """How the runs that started before a change to a flow are brought up to date, once each.

    `renamed` gives the new id of each placement by its old one. `state` is given the old state
    as a dict, and changes it or returns another. It is called for every copy of the state that
    a run holds, and by `check --runs`, so it must have no other effect.
    """

    def __init__(
        self,
        name: str,
        *,
        renamed: Mapping[str, str] | None = None,
        state: Callable[[dict[str, Any]], Mapping[str, Any] | None] | None = None,
    ) -> None:
        self.name, self.renamed, self.state = name, {} if renamed is None else renamed, state

    def __repr__(self) -> str:
        return f"Migration({self.name!r})"


class Definition:
    """A flow's model, its state's type, and what the names in the model stand for."""

    types: tuple[Any, ...] = ()
    """What the state may hold where its type says Any."""
    depth: int = 0
    """How many flows deep it embeds others, leaving aside any way back to itself."""
    description: str = ""
    defaults: Mapping[str, Any] = {}
    prepare: Code | None = None
    """Makes its state from an enclosing one and parameters, where it is embedded."""
    queue: Queue | None = None
    webhook: Webhook | None = None
    schedules: Sequence[Schedule] = ()
    """These three are about its own runs, and mean nothing where it is embedded."""
    beside: Sequence[Any] = ()
    """Each `Flow` under its document's `flows` that has a webhook, and so is served with it."""

    def __init__(
        self,
        model: FlowModel,
        state: Any,
        code: Mapping[str, Code] = {},
        strategies: Mapping[str, Strategy] = {},
        *,
        migrations: Sequence[Migration] = (),
    ) -> None:
        self.model, self.state, self.code = model, state, code
        self.strategies, self.migrations = strategies, migrations
        self.flows: dict[str, Definition] = {}
        self.starts: dict[str, Any] = {}
        """The `Flow` that each name in a terminal's `start` stands for."""
        self.nodes: Mapping[str, Any] = {}
        self.embeds: dict[str, Any] = {}
        """The `Node` and the `Flow` that each name was made from, which its saved form needs."""

    def filled(self, state: Any) -> Any:
        """An input with the defaults that it lacks."""
        if not (self.defaults and isinstance(state, Mapping)):
            return state
        return deepcopy(dict(self.defaults)) | dict(state)

    def family(self) -> list[Definition]:
        """Itself and every flow that it can run, at any depth."""
        found, seen = [self], {self}
        for each in found:
            found += [inner for inner in dict.fromkeys(each.flows.values()) if inner not in seen]
            seen.update(each.flows.values())
        return found

    def peers(self) -> set[Definition]:
        """Those of its family that can run it in turn, and so have the same family."""
        outers: dict[Definition, list[Definition]] = {}
        for each in self.family():
            for inner in each.flows.values():
                outers.setdefault(inner, []).append(each)
        found = [self]
        for each in found:
            found += outers.pop(each, ())
        return set(found)
