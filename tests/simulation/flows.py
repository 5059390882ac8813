"""Scenarios as plain data."""

from collections.abc import Iterator
from dataclasses import dataclass, field

Body = list["Step"]


@dataclass(frozen=True)
class Retry:
    tries: int
    backoff: str
    delay: float


@dataclass(eq=False)
class Step:
    name: str
    routes: dict[str, Body] = field(default_factory=dict, kw_only=True)
    undo: Body = field(default_factory=list, kw_only=True)

    def bodies(self) -> list[Body]:
        return []


@dataclass(eq=False)
class Node(Step):
    ports: tuple[str, ...] = ("done",)
    fails: float = 0.0
    """The share of its calls that raise."""
    style: str = "async"
    """Or "sync", or "bare": with no context, and so with no effect on the world."""
    writes: tuple[str, ...] = ("log", "n")
    retry: Retry | None = None
    timeout: float | None = None
    error: str | None = None
    """What it does with `ctx.error`: "reads" or "raises"."""
    shielded: bool = False
    """It is part of a clean-up, which cancellation does not stop."""
    once: bool = False
    counts: str | None = None
    """How it counts its commits in the key-value store: "add" or "set"."""
    member: bool = False
    """It is inside a loose scatter. What it does depends on what it sees, and not on when."""
    batch: str | None = None
    """How it reports a bad member, if it takes a batch: it "raises" or "returns" the error."""
    brisk: bool = False
    """It takes no time."""


@dataclass(eq=False)
class Jump(Step):
    kind: str
    """It is "end", "break", "continue" or "goto". An end called "bad" is a failed one."""


@dataclass(eq=False)
class Sleep(Step):
    seconds: float
    member: bool = False


@dataclass(eq=False)
class Wait(Step):
    timeout: float | None
    member: bool = False


@dataclass(eq=False)
class Split(Step):
    branches: dict[str, Body]
    needs: dict[str, list[str]]
    join: str | int = "all"
    on_error: str = "fail"
    losers: str = "cancel"
    timeout: float | None = None
    rule: str | None = "last"
    """The rule for `tag`. With none, two branches that write it conflict."""

    def bodies(self):
        return list(self.branches.values())

    @property
    def leaves_branches(self) -> bool:
        """Whether the steps after it may start while a branch is live, or has gone elsewhere."""
        return (self.join != "all" and self.losers == "finish") or bool(jumps(self.bodies()))


@dataclass(eq=False)
class Loop(Step):
    body: Body
    over: bool
    """Otherwise it goes on until `n` is a multiple of three, for at most two passes."""
    skips: bool = False

    def bodies(self):
        return [self.body]


@dataclass(eq=False)
class Try(Step):
    body: Body
    retry: Retry | None = None
    timeout: float | None = None
    catch: Body = field(default_factory=list)
    fallback: bool = False
    finally_: Body = field(default_factory=list)

    def bodies(self):
        return [self.body, self.catch, self.finally_]


@dataclass(eq=False)
class Vertex:
    """Part of a hand-wired graph: a gather if several lead here, steps, and a way onwards."""

    name: str
    body: Body
    targets: list[str]
    chooses: bool = False
    """Its last node picks one target by its port. Otherwise it splits to all of them."""
    join: str | int = "all"


@dataclass(eq=False)
class Wired(Step):
    """A graph that need not nest, in topological order. It is the first step of its flow.

    Only a node that may go back to it can follow. Without one, it has several entrypoints.
    """

    vertices: list[Vertex]
    entries: list[str]
    on_error: str = "fail"

    def bodies(self):
        return [vertex.body for vertex in self.vertices]

    def sources(self, name: str) -> list[str]:
        return [each.name for each in self.vertices if name in each.targets]


@dataclass(eq=False)
class Flow:
    name: str
    body: Body
    pre: Body = field(default_factory=list)
    post: Body = field(default_factory=list)

    def bodies(self) -> list[Body]:
        return [self.pre, self.body, self.post]


@dataclass(eq=False)
class Embed(Step):
    flow: Flow
    mapped: bool = False

    def bodies(self):
        return self.flow.bodies()


@dataclass(frozen=True)
class Source:
    style: str
    cursor: str | None
    """It "leads" or "names" the next item, or follows "each" item or "some"."""
    count: int = 0
    """In a loose scatter. Any other's source gives the state's items."""
    bad: tuple[int, ...] = ()
    """The places at which it reports a bad item. If that fails the scatter, it is mended."""
    raises: int | None = None
    """The place at which it raises, in the first attempt."""
    slow: bool = False


@dataclass(frozen=True)
class Batch:
    size: int
    key: str | None = None
    """How it is written: as a "function", or as "text"."""
    idle: float | None = None
    held: int | None = None


@dataclass(eq=False)
class Scatter(Step):
    body: Flow | Node
    """A node stands for a function."""
    concurrency: int = 16
    on_error: str = "fail"
    retry: Retry | None = None
    timeout: float | None = None
    deadline: float | None = None
    sources: tuple[Source, ...] = ()
    batch: Batch | None = None
    gather: str = "plain"
    """Or "reduce" or "map", which come to the same."""
    sinks: bool = False
    jams: str | None = None
    """The method of its sink that raises in the first attempt, once it holds two results."""
    loose: bool = False
    """Nothing is promised of when its items run, or with which others."""
    brisk: bool = False
    """It is loose, but all of it happens in one instant."""
    shape: str = "number"
    """What a loose scatter's items are. A "state" and a flat "row" are their body's state."""

    def bodies(self):
        return self.body.bodies() if isinstance(self.body, Flow) else [[self.body]]


@dataclass(eq=False)
class Scenario:
    seed: int
    flow: Flow
    coarse: bool
    """Durations are few and often zero, so that much happens in the same instant."""
    items: list[int]
    timeout: float | None = None
    cancels: tuple[float, ...] = ()
    attempts: int = 1
    sequel: Flow | None = None
    """The flow that the end called "early" hands off to."""
    snapshots: int | None = None
    """The records between two snapshots. By default, more than any scenario writes."""
    eager: int | None = None
    """The results between two commits of a fold. With it, journals are compacted early too."""

    @property
    def needs_journal(self) -> bool:
        nodes = [step for step in self.steps() if isinstance(step, Node)]
        waits = any(isinstance(step, Wait) for step in self.steps())
        return bool(waits or self.sequel or any(node.once or node.counts for node in nodes))

    @property
    def streams(self) -> bool:
        scatters = [step for step in self.steps() if isinstance(step, Scatter)]
        return bool(self.eager) or any(each.sources or each.batch for each in scatters)

    def flows(self) -> list[Flow]:
        inside = (getattr(step, "flow", getattr(step, "body", None)) for step in self.steps())
        return [self.flow, *(each for each in inside if isinstance(each, Flow))]

    def steps(self) -> Iterator[Step]:
        return walk(self.flow.bodies() + (self.sequel.bodies() if self.sequel else []))


def walk(bodies: list[Body]) -> Iterator[Step]:
    for body in bodies:
        for step in body:
            yield step
            yield from walk([*step.bodies(), *step.routes.values(), step.undo])


def is_member(step: Step) -> bool:
    return getattr(step, "member", False)


def may_park(bodies: list[Body]) -> bool:
    return any(isinstance(s, Wait | Sleep) or getattr(s, "once", False) for s in walk(bodies))


def ends(bodies: list[Body]) -> set[str]:
    return {jump.name for jump in jumps(bodies) if jump.kind == "end"}


def jumps(bodies: list[Body]) -> list[Jump]:
    """The jumps that lead out of these bodies."""
    found, names = [], {step.name for step in walk(bodies) if not isinstance(step, Jump)}
    for step in (step for body in bodies for step in body):
        found += [step] if isinstance(step, Jump) else jumps(list(step.routes.values()))
        if not isinstance(step, Embed | Scatter):
            kept = ("break", "continue") if isinstance(step, Loop) else ()
            found += [jump for jump in jumps(step.bodies()) if jump.kind not in kept]
    return [jump for jump in found if jump.name not in names]


def show(value: object, indent: str = "") -> str:
    """A scenario, or part of one, with a line for each step."""
    deeper = indent + "  "
    if isinstance(value, list):
        return "".join(f"\n{indent}{show(each, indent)}" for each in value)
    if isinstance(value, dict):
        return "".join(f"\n{indent}{name}:{show(body, deeper)}" for name, body in value.items())
    line, below = type(value).__name__, ""
    for name, part in vars(value).items():
        first = next(iter(part.values()), None) if isinstance(part, dict) else part
        first = first[0] if isinstance(first, list) and first else first
        if isinstance(first, Step | Flow | Vertex) or (name in ("routes", "branches") and part):
            inner = part if isinstance(part, list | dict) else [part]
            below += f"\n{deeper}{name}:{show(inner, deeper + '  ')}"
        elif part and part != getattr(type(value), name, None):
            line += f" {part}" if name == "name" else f" {name}={part}"
    return line + below
