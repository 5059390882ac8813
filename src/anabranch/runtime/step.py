"""A placement, compiled: its routes are direct references, and its names are resolved."""

from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from anabranch.model.address import Address
from anabranch.model.graph import Placement
from anabranch.model.topology import Topology
from anabranch.runtime.code import Code, Definition
from anabranch.state.hints import fields_of
from anabranch.state.reach import Reach

if TYPE_CHECKING:
    from anabranch.runtime.parameters import Arguments
    from anabranch.runtime.strand import Strand

P = TypeVar("P", bound=Placement, covariant=True)


class Step(Generic[P]):
    __slots__ = (
        "arguments", "bodies", "code", "graph", "guards", "id", "narrows", "owes", "placement",
        "plan", "quick", "recovers", "rejoins", "returns", "role", "routes", "run", "sources",
        "undo",
    )  # fmt: skip

    run: Callable[["Strand", Any], Awaitable["Step[Any]"]]
    code: Code
    sources: dict[str, Code]
    arguments: dict[str | None, "Arguments"]
    """Its parameters or its fallback, by the name of the flow that they are for, if any."""

    def __init__(self, placement: P, plan: "Plan", graph: Topology | None) -> None:
        self.id = placement.id
        self.placement = placement
        self.plan = plan
        self.graph = graph
        """The graph that it stands in. None for what ends a strand."""
        self.routes: dict[str, Step[Any]] = {}
        self.returns: dict[str | None, Step[Any]] = {}
        """The routes by what a node returns, which is None for `done`."""
        self.bodies: dict[str, Body] = {}
        self.guards = False
        """A retry or a handler can see the state after a failure inside."""
        self.rejoins = False
        """A branch stops here, and its round takes over."""
        self.narrows = False
        """A branch that leaves here may thereby give up on a gather."""
        self.recovers = False
        """Only a failure leads here."""
        self.undo: Callable[[Strand, Step[Any], Address], None] | None = None
        """If it has an undo, what notes that this is owed."""
        self.owes = False
        """It, or a step that runs inside it, may have an undo."""
        self.role: str | None = None
        """That of its executor, unless it is up to whatever runs its flow."""
        self.quick: bool | None = None
        """None unless it needs nothing but calls, as a plain node does; then whether they await."""


class Body:
    __slots__ = ("entry", "graph")

    def __init__(self, graph: Topology | None, entry: Step[Any]) -> None:
        self.graph, self.entry = graph, entry


class Plan:
    """A flow, compiled once and shared by all its runs."""

    main: Body
    pre: Body | None = None
    post: Body | None = None
    twin: "Plan | None" = None
    """The same flow, compiled to be observed."""

    def __init__(self, definition: Definition, *, observed: bool = False) -> None:
        self.definition = definition
        self.observed = observed
        """Whether its steps tell observers what they do. Other plans never ask after any."""
        self.name = definition.model.name
        self.steps: dict[str, Step[Any]] = {}
        self.flows: dict[str, Plan] = {}
        self.reaches: dict[Topology | None, Reach | None] = {}
        """What the `quick` nodes of each graph can get at, once a sprint has asked."""
        self.roles: dict[str, str | None] = {}
        """Each step's `role`. Empty unless some flow of the family names an executor."""
        self.under: set[str] = set()
        """The roles that it may run under."""
        self.keys = dict.fromkeys(fields_of(definition.state) or ())
        """The fields that the state's type declares."""
        self.undoes = any(each.undo is not None for each in definition.model.walk())
        """Whether it has an undo, or, once it is compiled, any flow that it can run has."""

    @cached_property
    def executors(self) -> dict[str, str]:
        """The roles that an engine has to bind, each with a placement that names it."""
        placements = (each for flow in self.definition.family() for each in flow.model.walk())
        return {each.executor: each.id for each in placements if each.executor}

    @cached_property
    def awaits(self) -> bool:
        codes = (code for each in self.definition.family() for code in each.code.values())
        return bool(self.executors) or any(code.awaits for code in codes)
