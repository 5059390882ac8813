"""The cases of wide.py. Each takes a size and a `Trial`, and checks its own result."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import msgspec
from pydantic import BaseModel

from anabranch import Engine, Flow, Goto, Group, Loop, Retry, Scatter, Split, Try, Wait, node


@dataclass
class Trial:
    n: int
    folder: Path
    durable: bool
    cpu: float = 0.0

    def engine(self, *flows: Flow[Any]) -> Engine:
        return Engine(self.folder / "runs.db" if self.durable else None, flows=flows)

    @contextmanager
    def timed(self) -> Iterator[None]:
        """CPU time, since waiting for the disk swings by more than the limit allows for."""
        began = time.process_time()
        yield
        self.cpu += time.process_time() - began

    async def run(self, flow: Flow[Any], state: Any, **options: Any) -> Any:
        async with self.engine() as engine:
            with self.timed():
                return (await engine.run(flow, state, **options)).state


Body = Callable[[Trial], Awaitable[None]]


class Case(NamedTuple):
    title: str
    body: Body
    n: int
    journals: tuple[bool, ...]


CASES: dict[str, Case] = {}
DURABLE, VOLATILE = (True,), (False,)


def case(title: str, n: int, journals: tuple[bool, ...] = (False, True)) -> Callable[[Body], Body]:
    def add(body: Body) -> Body:
        CASES[body.__name__] = Case(title, body, n, journals)
        return body

    return add


@dataclass
class State:
    n: int = 0
    goal: int = 0
    item: Any = None
    rows: list[Any] = field(default_factory=list)
    out: list[Any] = field(default_factory=list)
    table: dict[str, Any] = field(default_factory=dict)


@node
async def count(state: State) -> None:
    state.n += 1


@node
async def idle(state: State) -> None:
    pass


@node
async def append(state: State) -> None:
    state.n += 1
    state.out.append({"id": state.n, "tags": ["new"]})


def repeat(body: Any) -> Loop[State]:
    return Loop(body, until=lambda state: state.n >= state.goal, max_iterations=10**9)


def chain(step: Any, n: int) -> list[Any]:
    return [node(step, name=f"s{at}") for at in range(n)]


def rows(n: int) -> list[dict[str, Any]]:
    return [{"id": at, "name": f"customer {at}", "score": at / 7} for at in range(n)]


# Nodes, and kinds of state


@case("Sync nodes in a row", 100)
async def sync_nodes(t: Trial) -> None:
    def step(state: State) -> None:
        state.n += 1

    assert (await t.run(Flow("f", State, chain(step, t.n)), State())).n == t.n


class Model(BaseModel):
    n: int = 0
    out: list[int] = []


class Struct(msgspec.Struct):
    n: int = 0
    out: list[int] = []


class Typed(TypedDict):
    n: int
    out: list[int]


async def _by_attribute(state: Any) -> None:
    state.n += 1
    state.out.append(state.n)


async def _by_key(state: Any) -> None:
    state["n"] += 1
    state["out"].append(state["n"])


def _kind(name: str, cls: Any, step: Any) -> None:
    async def body(t: Trial) -> None:
        state = await t.run(Flow("f", cls, chain(step, t.n)), cls(n=0, out=[]))
        assert len(state["out"] if step is _by_key else state.out) == t.n

    CASES[name.lower()] = Case(f"Steps that append, on a {name}", body, 100, (False, True))


_kind("dataclass", State, _by_attribute)
_kind("Pydantic", Model, _by_attribute)
_kind("Struct", Struct, _by_attribute)
_kind("TypedDict", Typed, _by_key)
_kind("dict", dict, _by_key)

# Nesting


@case("Nested groups and tries", 8)
async def nesting(t: Trial) -> None:
    with t.timed():
        body: Any = []
        for at in range(t.n):
            inner = [count.named(f"s{at}"), *body]
            body = [Group(f"g{at}", inner) if at % 2 else Try(inner, retry=Retry(2), name=f"t{at}")]
        flow = Flow("f", State, body)
    assert (await t.run(flow, State())).n == t.n


@case("Flows that embed the next", 8)
async def embedding(t: Trial) -> None:
    with t.timed():
        flow = Flow("f", State, [count])
        for at in range(1, t.n):
            flow = Flow(f"f{at}", State, [count, flow])
    assert (await t.run(flow, State())).n == t.n


# Splits


def _writer(key: str) -> Any:
    async def write(state: State) -> None:
        state.table[key] = 1

    return node(write, name=key)


def _split(n: int, step: Callable[[str], Any], needs: Any = None, **options: Any) -> Flow[State]:
    branches = {f"b{at}": step(f"b{at}") for at in range(n)}
    needed = {f"b{at}": [f"b{each}" for each in needs(at)] for at in range(n)} if needs else {}
    return Flow("f", State, [Split(branches, needs=needed, **options)])


def _layers(at: int) -> range:
    return range(max(0, at // 4 - 1) * 4, at // 4 * 4)


def _irregular(at: int) -> list[int]:
    return random.Random(at).sample(range(max(0, at - 20), at), min(at, 2))


@case("Building and checking a split", 200, VOLATILE)
async def split_building(t: Trial) -> None:
    with t.timed():
        assert _split(t.n, idle.named, _irregular).plan


@case("Branches that each write a key", 200)
async def split_writes(t: Trial) -> None:
    assert len((await t.run(_split(t.n, _writer), State())).table) == t.n


@case("Branches that append to one list", 200)
async def split_appends(t: Trial) -> None:
    flow = _split(t.n, append.named, merge={"n": "sum"})
    assert len((await t.run(flow, State())).out) == t.n


@case("Branches that need the layer before", 100)
async def needs_regular(t: Trial) -> None:
    assert (await t.run(_split(t.n, count.named, _layers, merge={"n": "sum"}), State())).n == t.n


@case("Branches that need two at random", 100)
async def needs_irregular(t: Trial) -> None:
    await t.run(_split(t.n, idle.named, _irregular), State())


@case("The same, and each adds to a sum", 30)
async def needs_summing(t: Trial) -> None:
    flow = _split(t.n, count.named, _irregular, merge={"n": "sum"})
    assert (await t.run(flow, State())).n == t.n


@case("The same, and each appends", 100)
async def needs_appending(t: Trial) -> None:
    flow = _split(t.n, append.named, _irregular, merge={"n": "sum"})
    assert len((await t.run(flow, State())).out) == t.n


@node
async def again(state: State) -> Literal["again", "done"]:
    return "again" if state.n < state.goal else "done"


@case("A Goto cycle through a split", 50)
async def cycle(t: Trial) -> None:
    split = Split({"a": count, "b": idle})
    flow = Flow("f", State, [split, again.route({"again": Goto(split), "done": []})])
    assert (await t.run(flow, State(goal=t.n))).n == t.n


@case("The same, with losers that finish", 30)
async def cycle_losers(t: Trial) -> None:
    async def slow(state: State) -> None:
        for _ in range(12):
            await asyncio.sleep(0)

    split = Split({"a": count, "b": slow}, join="first", losers="finish")
    flow = Flow("f", State, [split, again.route({"again": Goto(split), "done": []})])
    assert (await t.run(flow, State(goal=t.n))).n == t.n


# Loops


@case("A loop over a list", 300)
async def loop_over(t: Trial) -> None:
    flow = Flow("f", State, [Loop(count, over="rows", item="item")])
    assert (await t.run(flow, State(rows=rows(t.n)))).n == t.n


@case("A loop that appends", 500)
async def loop_appends(t: Trial) -> None:
    assert len((await t.run(Flow("f", State, [repeat(append)]), State(goal=t.n))).out) == t.n


@case("A loop that adds keys", 2000)
async def loop_keys(t: Trial) -> None:
    async def add(state: State) -> None:
        state.n += 1
        state.table[str(state.n)] = {"id": state.n}

    assert len((await t.run(Flow("f", State, [repeat(add)]), State(goal=t.n))).table) == t.n


@case("A loop that counts by key", 2000)
async def loop_counts(t: Trial) -> None:
    async def add(state: State) -> None:
        state.n += 1
        key = str(state.n * 7 % (state.n // 2 + 1))
        state.table[key] = state.table.get(key, 0) + 1

    done = await t.run(Flow("f", State, [repeat(add)]), State(goal=t.n))
    assert sum(done.table.values()) == t.n


@case("A loop that fills a set", 2000)
async def loop_members(t: Trial) -> None:
    async def add(state: State) -> None:
        state.n += 1
        if (member := state.n * 7919 % 1_000_003) not in state.item:
            state.item.add(member)

    done = await t.run(Flow("f", State, [repeat(add)]), State(goal=t.n, item=set()))
    assert len(done.item) == t.n


@case("A loop that reads the end of its list", 2000)
async def loop_reads(t: Trial) -> None:
    async def add(state: State) -> None:
        state.out.append({"id": state.out[-1]["id"] + 1 if state.out else 0})

    loop = Loop(add, until=lambda state: len(state.out) >= state.goal, max_iterations=10**9)
    assert (await t.run(Flow("f", State, [loop]), State(goal=t.n))).out[-1]["id"] == t.n - 1


@case("A loop that works off a queue", 2000)
async def loop_pops(t: Trial) -> None:
    async def take(state: State) -> None:
        state.n += state.out.pop(0)["id"]

    loop = Loop(take, until=lambda state: not state.out, max_iterations=10**9)
    assert (await t.run(Flow("f", State, [loop]), State(out=[{"id": 1}] * t.n))).n == t.n


@case("A try in a loop that appends", 150)
async def loop_tries(t: Trial) -> None:
    flow = Flow("f", State, [Loop(Try(append, retry=Retry(2)), over="rows", item="item")])
    assert len((await t.run(flow, State(rows=rows(t.n)))).out) == t.n


@case("The same, and every fifth fails", 100)
async def loop_failures(t: Trial) -> None:
    async def check(state: State) -> None:
        if state.item["id"] % 5 == 0:
            raise ValueError("no")

    body = Try([check, append], catch=idle)
    flow = Flow("f", State, [Loop(body, over="rows", item="item")])
    assert len((await t.run(flow, State(rows=rows(t.n)))).out) == t.n * 4 // 5


@case("A split in a loop over a list", 50)
async def loop_splits(t: Trial) -> None:
    flow = Flow("f", State, [Loop(Split({"a": append, "b": idle}), over="rows", item="item")])
    assert len((await t.run(flow, State(rows=rows(t.n)))).out) == t.n


@case("Undoing a loop over a list", 50)
async def loop_undo(t: Trial) -> None:
    undone = []

    async def refund(state: State) -> None:
        undone.append(state.item["id"])

    async def fail(state: State) -> None:
        raise ValueError("no")

    flow = Flow("f", State, [Loop(count.undo(refund), over="rows", item="item"), fail])
    await t.run(flow, State(rows=rows(t.n)), check=False)
    assert undone == list(range(t.n))[::-1]


@case("The same, where each pass appends and its undo pops", 50)
async def loop_undo_appends(t: Trial) -> None:
    async def take_back(state: State) -> None:
        state.n -= 1
        assert state.out.pop()["id"] == state.n + 1

    async def fail(state: State) -> None:
        raise ValueError("no")

    flow = Flow("f", State, [repeat(append.undo(take_back)), fail])
    assert await t.run(flow, State(goal=t.n), check=False) == State(goal=t.n)


@case("The same, with an undo that leaves the list alone", 50)
async def loop_undo_beside(t: Trial) -> None:
    async def fail(state: State) -> None:
        raise ValueError("no")

    flow = Flow("f", State, [repeat(append.undo(idle)), fail])
    assert len((await t.run(flow, State(goal=t.n), check=False)).out) == t.n


# Large states and scatters


@case("Ten steps that each edit a row of a list", 500)
async def large_state(t: Trial) -> None:
    async def edit(state: State) -> None:
        state.rows[state.n]["score"] = -1.0
        state.n += 1

    assert (await t.run(Flow("f", State, chain(edit, 10)), State(rows=rows(t.n)))).n == 10


@case("A scatter of flows", 200)
async def scatter(t: Trial) -> None:
    inner = Flow("inner", State, [count, append])
    flow = Flow("f", State, [Scatter("rows", inner, into="out")])
    assert len((await t.run(flow, State(rows=[State() for _ in range(t.n)]))).out) == t.n


# Runs in the store


@case("Parked items of one run, answered in turn", 20, DURABLE)
async def answers(t: Trial) -> None:
    inner = Flow("inner", State, [Wait("review", key="goal", into="n")])
    flow = Flow("f", State, [Scatter("rows", inner, into="out")])
    async with t.engine() as engine:
        with t.timed():
            run = await engine.run(flow, State(rows=[State(goal=at) for at in range(t.n)]))
            for at in range(t.n):
                run = await engine.signal(run.id, str(at), at)
    assert [each.n for each in run.state.out] == list(range(t.n))


@case("A wait in a loop, answered each time", 30, DURABLE)
async def dialogue(t: Trial) -> None:
    flow = Flow("f", State, [repeat([Wait("next"), count])])
    async with t.engine() as engine:
        with t.timed():
            run = await engine.run(flow, State(goal=t.n))
            while run.waits:
                run = await engine.signal(run.id, run.waits[0].id)
    assert run.state.n == t.n


def _afterwards(title: str, name: str, look: Callable[[Engine, Trial], Awaitable[Any]]) -> None:
    async def body(t: Trial) -> None:
        flow = Flow("f", State, [repeat(append), Wait("go")])
        async with t.engine() as engine:
            await engine.run(flow, State(goal=t.n), id="r")
        async with t.engine(flow) as engine:
            with t.timed():
                assert await look(engine, t) is not False

    CASES[name] = Case(title, body, 200, DURABLE)


_afterwards("Resuming after a loop that appends", "resume", lambda e, _: e.signal("r", "go"))
_afterwards("Its events", "events", lambda e, _: e.events("r"))
_afterwards("Its state after a step", "history", lambda e, _: e.state("r", after="append"))
_afterwards("Forking it", "fork", lambda e, _: e.fork("r", after="append"))
_afterwards("Exporting it", "export", lambda e, t: e.export("r", t.folder / "r.run"))


@case("Pruning runs", 500, DURABLE)
async def prune(t: Trial) -> None:
    flow = Flow("f", State, [count])
    async with t.engine() as engine:
        await asyncio.gather(*(engine.run(flow, State()) for _ in range(t.n)))
        with t.timed():
            assert (await engine.prune(0)).runs == t.n


@case("Runs at once", 200)
async def many_runs(t: Trial) -> None:
    flow = Flow("f", State, [count, append])
    async with t.engine() as engine:
        with t.timed():
            runs = await asyncio.gather(*(engine.run(flow, State()) for _ in range(t.n)))
    assert {run.state.n for run in runs} == {2}


@case("Readers of one run's events", 20)
async def readers(t: Trial) -> None:
    async def step(state: State) -> None:
        await asyncio.sleep(0)

    async def read(handle: Any) -> int:
        return len([event async for event in handle])

    flow = Flow("f", State, chain(step, 30))
    async with t.engine() as engine:
        with t.timed():
            handle = await engine.start(flow, State())
            counts = await asyncio.gather(*(read(handle) for _ in range(t.n)))
    assert min(counts) == max(counts) >= 60
