"""Scatters: bodies, gather strategies, concurrency, failures, and items that park."""

import asyncio
import gc
import threading
from dataclasses import dataclass, field
from typing import Literal

import pytest
from support import Box, say, until

from anabranch import (
    Append,
    Context,
    End,
    Engine,
    Flow,
    FlowError,
    Loop,
    Map,
    Partition,
    Reduce,
    Retry,
    Scatter,
    Sleep,
    Split,
    Strategy,
    Try,
    Wait,
    node,
)


@dataclass
class Item:
    value: int = 0
    factor: int = 1
    log: list[str] = field(default_factory=list)


async def double(item: int) -> int:
    return item * 2


async def inverse(item: int) -> float:
    return 1 / item


@node
def scale(item: Item) -> None:
    item.value *= item.factor


@node
def parity(item: Item) -> Literal["even", "odd"]:
    return "odd" if item.value % 2 else "even"


async def run(engine, items, *steps, **state):
    flow = Flow("flow", Box, list(steps), types=[Item])
    return await engine.run(flow, Box(items=list(items), **state), check=False)


def tolerant(body, **options):
    return Scatter("items", body, into="out", on_error="continue", errors="data.errors", **options)


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("nested", [False, True])
async def test_any_number_of_items_is_gathered_once(engine, count, nested):
    steps = [Scatter("items", double, into="out"), say("after")]
    body = Split({"a": steps, "b": say("b")}) if nested else steps
    done = await run(engine, range(count), body, out=["stale"])
    assert (done.state.out, done.state.log.count("after")) == ([0, 2, 4][:count], 1)


def test_a_scatter_with_no_body_is_refused():
    with pytest.raises(FlowError, match="a function, not None"):
        Flow("flow", Box, Scatter("items", None))


@pytest.mark.parametrize("into", ["out", Append("out")])
async def test_results_keep_the_sources_order_when_items_end_in_reverse(engine, into):
    ended = [4]

    async def reverse(item):
        await until(lambda: ended[-1] == item + 1)
        ended.append(item)
        return item

    assert (await run(engine, range(4), Scatter("items", reverse, into=into))).state.out == [
        *range(4)
    ]


async def test_exactly_as_many_items_as_concurrency_are_under_way(engine):
    barrier, inside, counts = asyncio.Barrier(3), set(), []

    async def work(item):
        inside.add(item)
        counts.append(len(inside))
        await barrier.wait()
        inside.remove(item)

    await run(engine, range(12), Scatter("items", work, concurrency=3))
    assert (len(counts), max(counts)) == (12, 3)


async def test_a_function_gets_a_copy_of_its_item_and_inputs_and_can_read_the_parent(engine):
    def work(item, ctx: Context, *, seen):
        item.append(ctx.parent.n)
        seen.append("changed")
        return item + seen

    scatter = Scatter("items", work, into="out", inputs={"seen": "log"})
    state = (await run(engine, [[1], [2]], scatter, n=9)).state
    assert state == Box(n=9, items=[[1], [2]], out=[[1, 9, "changed"], [2, 9, "changed"]])


@pytest.mark.parametrize(
    "body", [scale, [scale, parity.route({"even": [], "odd": []})], Flow("item", Item, scale)]
)
async def test_a_body_of_steps_works_on_the_item_and_its_final_state_is_gathered(engine, body):
    done = await run(engine, [Item(1, 2), Item(3, 4)], Scatter("items", body, into="out"))
    assert (done.state.out, done.state.items[0]) == ([Item(2, 2), Item(12, 4)], Item(1, 2))


async def test_item_and_inputs_build_the_items_state(engine):
    scatter = Scatter("items", scale, item="value", inputs={"factor": "n"}, into="out")
    assert (await run(engine, [1, 2], scatter, n=5)).state.out == [Item(5, 5), Item(10, 5)]


class Largest(Strategy):
    writes = ("data",)

    def fold(self, state, result):
        if result.value.value > state.data.get("value", 0):
            state.data = {"value": result.item, "at": result.position, "port": result.port}


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (Append("out", "value"), {"out": [0, 1, 4, 3]}),
        (Partition({"odd": "data.odd"}, "value"), {"data": {"odd": [1, 3]}}),
        (Map({"data.v": "value", "data.f": "factor"}), {"data": {"v": [1, 4, 3], "f": [1, 1, 1]}}),
        (Reduce("n", lambda total, item: total * 10 + item.value), {"n": 9143}),
        (Reduce("n", lambda total, item: total + item.value, 100), {"n": 108}),
        (Largest(), {"data": {"value": 4, "at": 1, "port": "even"}}),
    ],
)
async def test_a_strategy_folds_the_results_in_order(engine, strategy, expected):
    scatter = Scatter("items", parity, item="value", into=strategy)
    done = await run(engine, [1, 4, 3], scatter, out=[0], n=9)
    assert done.state == Box(**{"items": [1, 4, 3], "out": [0], "n": 9} | expected)


@pytest.mark.parametrize("options", [{}, {"on_error": "continue", "errors": "data.errors"}])
async def test_a_strategy_that_raises_fails_the_scatter_and_leaves_no_trace(engine, options):
    reduce = Reduce("n", lambda total, value: total + 4 // value)
    done = await run(engine, [1, 0, 2], Scatter("items", double, into=reduce, **options))
    assert (done.error.type, str(done.error.address)) == ("ZeroDivisionError", "scatter:double")
    assert (done.state.n, done.state.data) == (0, {})


async def test_a_strategy_that_raises_once_a_failed_item_lets_it_go_on_fails_the_run(engine):
    ended = []

    async def work(item):
        ended.append(item)
        await until(lambda: len(ended) == 2)
        return 1 // item - 1

    reduce = Reduce("n", lambda total, value: 1 // value)
    scatter = Scatter("items", work, into=reduce, on_error="continue", errors="out")
    assert (await run(engine, [0, 1], scatter)).error.type == "ZeroDivisionError"


@pytest.mark.parametrize(
    ("items", "port", "out"),
    [
        ([1], "all_success", [1]),
        ([0, 2], "partial", [0.5]),
        ([0], "all_error", []),
        ([], "empty", []),
    ],
)
async def test_a_tolerant_scatter_leaves_by_the_port_that_says_how_it_went(
    engine, items, port, out
):
    routed = await run(engine, items, tolerant(inverse).route({port: say(port)}), say("next"))
    unrouted = await run(engine, items, tolerant(inverse), say("next"))
    assert (routed.state.log, routed.state.out) == ([port, "next"], out)
    assert unrouted.state.log == ["next"]


async def test_errors_has_each_failed_item_with_its_index_and_failure(engine):
    [error] = (await run(engine, [1, 0], tolerant(inverse))).state.data["errors"]
    assert (error["index"], error["item"]) == (1, 0)
    assert error["failure"]["type"] == "ZeroDivisionError"
    assert error["failure"]["address"] == "scatter:inverse[1]"


async def test_an_item_that_reaches_a_failed_end_has_failed(engine):
    body = [parity.route({"even": [], "odd": End("odd", failed=True)})]
    state = (await run(engine, [1, 2], tolerant(body, item="value"))).state
    assert (state.out, state.data["errors"][0]["failure"]["type"]) == ([Item(2)], "FailedEnd")


async def test_a_failure_starts_no_more_items_and_cleans_up_those_under_way(engine):
    started, cleaned = [], []

    async def work(item: Item):
        started.append(item.value)
        await until(lambda: item.value == 1 and len(started) == 2)
        raise ValueError("boom")

    body = Try(work, finally_=node(lambda item: cleaned.append(item.value), name="clean"))
    done = await run(engine, range(9), Scatter("items", body, item="value", concurrency=2))
    assert (done.error.message, sorted(started), cleaned) == ("boom", [0, 1], [1, 0])


@pytest.mark.parametrize("as_node", [False, True])
async def test_each_item_is_retried_by_itself_with_its_own_key(engine, as_node):
    keys = []

    async def shaky(item: Item, ctx: Context):
        keys.append(ctx.key)
        item.value += 1
        if keys.count(ctx.key) < 3:
            raise ValueError
        return None if as_node else item

    body, retry = node(shaky) if as_node else shaky, Retry(tries=3, backoff=0)
    done = await run(engine, [Item(1), Item(2)], Scatter("items", body, into="out", retry=retry))
    assert (done.state.out, len(keys), len(set(keys))) == ([Item(2), Item(3)], 6, 2)


@pytest.mark.parametrize("as_node", [False, True])
async def test_a_timeout_fails_one_item_and_frees_its_slot(engine, clock, as_node):
    started = []

    async def work(item: Item):
        started.append(item)
        await until(lambda: item.value)
        return None if as_node else item

    scatter = tolerant(node(work) if as_node else work, timeout=5, concurrency=1)
    running = asyncio.ensure_future(run(engine, [Item(0), Item(1)], scatter))
    await until(lambda: started)
    await clock.leap(5)
    state = (await running).state
    assert (state.out, state.data["errors"][0]["failure"]["type"]) == ([Item(1)], "TimeoutError")


async def test_a_sleeping_item_frees_its_slot(engine, clock):
    effects = []
    scatter = Scatter("items", [say("a", effects), Sleep(1)], into="out", concurrency=1)
    running = asyncio.ensure_future(run(engine, [Item(1), Item(2), Item(3)], scatter))
    await until(lambda: [len(run.alarms or ()) for run in engine._runs.live.values()] == [3])
    assert len(effects) == 3
    clock.advance(1)
    assert [item.value for item in (await running).state.out] == [1, 2, 3]


async def test_parked_items_give_their_outputs_and_the_parent_goes_on_once(store):
    effects = []
    body = [say("ask", effects), Wait("factor", key="value", into="factor"), scale]
    scatter = Scatter("items", body, item="value", into=Append("out", "value"), concurrency=1)
    flow = Flow("flow", Box, [scatter, say("after", effects)])
    async with Engine(store) as engine:
        assert len((await engine.run(flow, Box(items=[1, 2, 3]))).waits) == 3
    for key in "312":
        async with Engine(store, flows=[flow]) as engine:
            done = await engine.correlate(key, 10)
    assert (done.state.out, effects) == ([10, 20, 30], ["ask"] * 3 + ["after"])


async def test_items_that_end_before_a_slow_one_wait_in_the_store(durable):
    ended, held = [], []

    async def work(item: int) -> Item:
        if item == 0:
            await until(lambda: len(ended) == 299)
            held.append(sum(type(each) is Item and each.factor == -1 for each in gc.get_objects()))
        ended.append(item)
        return Item(item, -1)

    scatter = Scatter("items", work, into=Append("out", "value"), concurrency=4)
    assert (await run(durable, range(300), scatter)).state.out == [*range(300)]
    assert held[0] < 20


async def test_a_new_attempt_redoes_only_the_unfinished_items(durable):
    calls = []

    async def shaky(item):
        calls.append(item)
        assert calls != [0, 1, 2]
        return item

    failed = await run(
        durable, range(4), Scatter("items", shaky, into=Append("out"), concurrency=1)
    )
    assert (await durable.resume(failed.id)).state.out == [0, 1, 2, 3]
    assert calls == [0, 1, 2, 2, 3]


async def test_a_stop_in_mid_scatter_within_a_loop_leaves_only_unfinished_items_to_run(store):
    calls, stuck = [], {(1, 2)}

    async def work(item, ctx: Context):
        calls.append(place := (ctx.loop.index, item))
        await until(lambda: place not in stuck)
        return item

    scatter = Scatter("items", work, into=Append("out"), concurrency=1)
    flow = Flow("flow", Box, Loop(scatter, over="log"))
    async with Engine(store) as engine:
        await engine.start(flow, Box(log=["a", "b"], items=[0, 1, 2, 3]), id="run")
        await until(lambda: (1, 2) in calls)
    calls.clear()
    stuck.clear()
    async with Engine(store, flows=[flow]) as engine:
        assert (await engine.resume("run")).state.out == [0, 1, 2, 3] * 2
    assert calls == [(1, 2), (1, 3)]


# With no journal, a sync function's threads pull items for themselves.


async def test_a_sync_functions_results_keep_their_order_when_items_end_in_reverse(engine):
    ended = [threading.Event() for _ in range(5)]
    ended[4].set()

    def work(item):
        assert ended[item + 1].wait(20)
        ended[item].set()
        return item * 2

    assert (await run(engine, [0, 1, 2, 3], Scatter("items", work, into="out"))).state.out == [
        0, 2, 4, 6,
    ]  # fmt: skip


async def test_a_sync_function_runs_on_exactly_as_many_threads_as_concurrency(engine):
    barrier = threading.Barrier(3, timeout=20)
    under_way, counts = set(), []

    def work(item):
        under_way.add(item)
        counts.append(len(under_way))
        barrier.wait()
        under_way.remove(item)
        return item

    items = list(range(60))
    done = await run(engine, items, Scatter("items", work, into="out", concurrency=3))
    assert (done.state.out, max(counts)) == (items, 3)


async def test_a_sync_function_gets_a_copy_of_its_item(engine):
    done = await run(engine, [[1], [2]], Scatter("items", lambda item: item.pop(), into="out"))
    assert (done.state.items, done.state.out) == ([[1], [2]], [1, 2])


class Held:
    """A sync function that blocks until it is released, and fails on the item "bad"."""

    def __init__(self):
        self.started, self.threads, self.release = [], [], threading.Event()
        self.both = threading.Barrier(2, timeout=20)

    def work(self, item):
        self.started.append(item)
        if item in ("bad", "slow"):
            self.threads.append(threading.current_thread())
            self.both.wait()
            if item == "bad":
                raise ValueError("boom")
            self.release.wait(20)

    async def finish(self):
        """Once its engine has closed, a thread ends when it has nothing more to do."""
        self.release.set()
        await until(lambda: not any(thread.is_alive() for thread in self.threads))


@pytest.fixture
def endless_stint(monkeypatch):
    """Only a stop, and not the passing of time, brings a pulling thread back."""
    monkeypatch.setattr("anabranch.runtime.scattering._STINT", 1000)


@pytest.mark.usefixtures("endless_stint")
async def test_a_sync_functions_failure_stops_every_thread_pulling():
    held = Held()
    async with Engine(None) as engine:
        scatter = Scatter("items", held.work, concurrency=2)
        failed = await run(engine, ["slow", "bad", *range(50)], scatter)
    await held.finish()
    assert (failed.status, failed.error.message) == ("failed", "boom")
    assert str(failed.error.address).endswith("[1]")
    assert sorted(held.started, key=str) == ["bad", "slow"]


@pytest.mark.usefixtures("endless_stint")
async def test_cancelling_abandons_a_sync_functions_threads_and_they_pull_no_more():
    held = Held()
    flow = Flow("f", Box, Scatter("items", held.work, concurrency=2))
    async with Engine(None) as engine:
        handle = await engine.start(flow, Box(items=["slow", "slow", *range(50)]))
        await until(lambda: len(held.threads) == 2)
        assert (await engine.cancel(handle.id)).status == "cancelled"
    await held.finish()
    assert held.started == ["slow", "slow"]


@pytest.mark.parametrize(
    "function", [lambda item: 1 / item, lambda item: inverse(item)], ids=["value", "coroutine"]
)
@pytest.mark.parametrize("concurrency", [1, 3])
async def test_a_tolerant_scatter_of_a_lambda_goes_on_past_failures(engine, function, concurrency):
    done = await run(engine, [1, 0, 2, 0, 4], tolerant(function, concurrency=concurrency))
    assert done.state.out == [1, 0.5, 0.25]
    errors = [(each["index"], each["failure"]["type"]) for each in done.state.data["errors"]]
    assert errors == [(1, "ZeroDivisionError"), (3, "ZeroDivisionError")]


async def test_the_coroutines_that_a_lambda_returns_are_awaited_side_by_side(engine):
    barrier = asyncio.Barrier(3)

    async def meet(item):
        async with asyncio.timeout(20):
            await barrier.wait()
        return item * 2

    scatter = Scatter("items", lambda item: meet(item), into="out", concurrency=3)
    assert (await run(engine, [1, 2, 3], scatter)).state.out == [2, 4, 6]


async def test_a_failure_still_holds_after_another_item_has_parked_in_its_clean_up(durable):
    started, both = [], asyncio.Barrier(2)

    async def work(item: Item):
        started.append(item.value)
        if len(started) <= 2:
            await both.wait()
        if item.value == 1:
            raise ValueError("boom")
        await asyncio.Event().wait()

    @node
    async def choose(item: Item) -> Literal["plain", "careful"]:
        return "plain" if item.value else "careful"

    body = choose.route(
        {"plain": node(work, name="plain"), "careful": Try(work, finally_=Wait("tidy"))}
    )
    parked = await run(durable, range(5), Scatter("items", [body], item="value", concurrency=2))
    assert parked.status == "parked"
    ended = await durable.signal(parked.id, "tidy", check=False)
    assert (ended.status, ended.error.message, sorted(started)) == ("failed", "boom", [0, 1])
