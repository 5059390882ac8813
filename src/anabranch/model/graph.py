"""A flow as a flat graph of placements. Code is referred to by name only."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any, Literal

from msgspec import Struct

from anabranch.model.pace import Adaptive, Batch, Rate
from anabranch.model.retry import Retry

DONE = "done"
FAILED = "failed"
AGAIN = "again"
"""The answer that has a `once` node called another time."""
LOCAL = "local"
"""The role of an executor that is the engine's own process."""
OUT = ""
"""The target of a route that leaves a body at its end."""

OnError = Literal["fail", "continue"]
Join = Literal["all", "first", "any"] | int
CLEAN_UPS = ("finally", "undo")
"""The bodies that no route leaves."""
CONCURRENCY = 16
"""Of a scatter that gives none, unless it uses an executor."""
MERGE_RULES = ("same", "sum", "first", "last")
SCATTER_PORTS = ("all_success", "partial", "all_error", "empty")


class Placement(Struct, kw_only=True, omit_defaults=True, tag_field="kind", tag=str.lower):
    """One box. `routes` leads each port to a placement of this graph or of one around it."""

    id: str
    routes: dict[str, str] = {}
    undo: "Graph | None" = None
    executor: str | None = None
    """The role of the executor for its node, or for those inside it that name none."""

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    def bodies(self) -> dict[str, "Graph"]:
        """The graphs inside that work on the same state, and share the flow's ids."""
        return {} if self.undo is None else {"undo": self.undo}


class Graph(Struct):
    entrypoints: dict[str, str]
    placements: list[Placement]

    def walk(self) -> Iterator[Placement]:
        """Every placement, those in bodies included."""
        ahead = self.placements[::-1]
        while ahead:
            yield (placement := ahead.pop())
            for body in reversed(placement.bodies().values()):
                ahead += reversed(body.placements)

    def wires(self) -> list[dict[str, str]]:
        """Its entrypoints, and the routes of each placement that stands directly in it."""
        return [self.entrypoints, *(each.routes for each in self.placements)]


class Single(Placement, kw_only=True):
    node: str
    retry: Retry | None = None
    timeout: float | None = None
    once: bool = False
    rate: Rate | None = None
    parameters: dict[str, Any] = {}


class Split(Placement, kw_only=True):
    """Its routes are its branches. `gather` is where they are meant to rejoin, if anywhere."""

    gather: str | None = None
    needs: dict[str, list[str]] = {}
    timeout: float | None = None


class Gather(Placement, kw_only=True):
    """Its sources are whatever is routed to it."""

    join: Join = "all"
    on_error: OnError = "fail"
    losers: Literal["cancel", "finish"] = "cancel"
    merge: dict[str, str] = {}
    report: str | None = None


class Source(Struct, omit_defaults=True):
    function: str
    parameters: dict[str, Any] = {}


class Scatter(Placement, kw_only=True):
    """Its body is a `function` or a `flow`. `retry` and `timeout` apply to a function.

    Its items are in the list at `over`, or come from `sources`. `concurrency` and `deadline` may be
    expressions. `key_function` takes the place of the batch's key.
    """

    over: str | None = None
    sources: dict[str, Source] = {}
    batch: Batch | None = None
    key_function: str | None = None
    rate: Rate | None = None
    function: str | None = None
    flow: str | None = None
    item: str | None = None
    inputs: dict[str, str] = {}
    into: str | None = None
    strategy: str | None = None
    parameters: dict[str, Any] = {}
    concurrency: int | str | Adaptive | None = None
    deadline: float | str | None = None
    on_error: OnError = "fail"
    errors: str | None = None
    errors_strategy: str | None = None
    retry: Retry | None = None
    timeout: float | None = None


class Loop(Placement, kw_only=True):
    body: Graph
    over: str | None = None
    item: str | None = None
    batch: int | None = None
    until: str | None = None
    skip: str | None = None
    max_iterations: int | None = None

    def bodies(self) -> dict[str, Graph]:
        return {"body": self.body} | super().bodies()


class Try(Placement, kw_only=True):
    body: Graph
    retry: Retry | None = None
    timeout: float | None = None
    catch: Graph | None = None
    fallback: dict[str, Any] | None = None
    finally_: Graph | None = None

    def bodies(self) -> dict[str, Graph]:
        parts = {"body": self.body, "catch": self.catch, "finally": self.finally_}
        own = {name: graph for name, graph in parts.items() if graph is not None}
        return own | super().bodies()


class Embedded(Placement, kw_only=True):
    """One of `flows`, named at the path `by` if there are several. "" maps the whole state."""

    flows: list[str]
    by: str | None = None
    inputs: dict[str, str] = {}
    outputs: dict[str, str] = {}
    parameters: dict[str, Any] = {}


class Wait(Placement, kw_only=True):
    ask: str | None = None
    into: str | None = None
    key: str | None = None
    key_function: str | None = None
    timeout: float | None = None


class Sleep(Placement, kw_only=True):
    seconds: float | str


class Terminal(Placement, kw_only=True):
    """Ends a strand. Equal terminals may stand in several bodies of one flow.

    If it decides its flow, the flow called `start` begins a run, with `inputs` from the state.
    """

    name: str
    failed: bool = False
    start: str | None = None
    inputs: dict[str, str] = {}


class Break(Placement):
    """Leaves the innermost loop."""


class Continue(Placement):
    """Ends the current pass of the innermost loop."""


ENDS = (Terminal, Break, Continue)
"""The kinds that end a strand. One of them may stand in several bodies."""


class FlowModel(Struct, omit_defaults=True):
    name: str
    graph: Graph
    pre: Graph | None = None
    post: Graph | None = None
    migrations: list[str] = []

    def graphs(self) -> list[Graph]:
        return [graph for graph in (self.pre, self.graph, self.post) if graph is not None]

    def walk(self) -> Iterator[Placement]:
        for graph in self.graphs():
            yield from graph.walk()

    def bodies(self) -> list[Graph]:
        """The graphs inside its placements, at any depth."""
        return [body for each in self.walk() for body in each.bodies().values()]

    def copy(self) -> "FlowModel":
        """A deep one. Inner bodies go first, since `deepcopy` takes a dozen frames a level."""
        copies: dict[int, Any] = {}
        for body in reversed(self.bodies()):
            deepcopy(body, copies)
        return deepcopy(self, copies)

    def terminals(self) -> dict[str, Terminal]:
        return {each.name: each for each in self.graph.walk() if isinstance(each, Terminal)}


def terminals_of(flows: Iterable[FlowModel]) -> dict[str, Terminal]:
    """The ports of a placement that embeds one of these flows."""
    return {name: end for flow in flows for name, end in flow.terminals().items()}
