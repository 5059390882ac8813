"""One step: its key, its failures, and the kinds of callable that it may hold."""

import asyncio
import threading
from typing import Literal

import pytest
from support import Box, say, until

from anabranch import (
    Context,
    End,
    Engine,
    Failure,
    Flow,
    Goto,
    Loop,
    Retry,
    RunError,
    Scatter,
    Split,
    Try,
    node,
)

AT_ONCE = Retry(tries=3, backoff=0)


def raising(error, kind="async", **options):
    def bad(box):
        box.log.append("trace")
        raise error

    async def bad_async(box):
        bad(box)

    return node(bad_async if kind == "async" else bad, name="bad", **options)


def keyed(keys, fail_until=0, **options):
    async def effect(box, ctx: Context):
        keys.append(ctx.key)
        if len(keys) < fail_until:
            raise OSError("down")

    return node(effect, **options)


async def test_a_run_goes_through_the_lifecycle_on_a_copy_of_its_input(engine, clock):
    given = Box()
    run = await engine.run(Flow("f", Box, [say("a"), say("b")]), given)
    assert (run.status, run.outcome, run.state.log, given.log) == (
        "completed",
        "done",
        ["a", "b"],
        [],
    )
    assert [change.status for change in run.history] == ["pending", "running", "completed"]
    assert {change.time for change in run.history} == {clock.now()}
    assert 0 < run.history[0].monotonic <= run.history[-1].monotonic


async def test_a_failed_terminal_fails_the_run(engine):
    run = await engine.run(Flow("f", Box, [say("a"), End("no", failed=True)]), Box(), check=False)
    assert (run.status, run.outcome, run.error.type) == ("failed", "no", "FailedEnd")


async def test_the_key_survives_retries_of_the_node_and_of_a_try(engine):
    keys = []
    await engine.run(Flow("f", Box, Try(keyed(keys, 6, retry=AT_ONCE), retry=AT_ONCE)), Box())
    assert len(keys) == 6
    assert len(set(keys)) == 1


async def test_the_key_survives_a_new_attempt_and_differs_between_runs(durable):
    keys = []
    flow = Flow("f", Box, keyed(keys, 2))
    failed = await durable.run(flow, Box(), check=False)
    await durable.resume(failed.id)
    await durable.run(flow, Box())
    assert keys[0] == keys[1] != keys[2]


async def test_the_key_differs_between_items_iterations_and_visits(engine):
    keys = []

    def item(value, ctx: Context):
        keys.append(ctx.key)

    @node
    async def again(box, ctx: Context) -> Literal["more", "enough"]:
        keys.append(ctx.key)
        box.n += 1
        return "more" if box.n < 3 else "enough"

    flow = Flow("f", Box, [
        Loop(Scatter("items", item), over="items", item="n"),
        again.route({"more": Goto("again"), "enough": []}),
    ])  # fmt: skip
    await engine.run(flow, Box(items=[0, 0]))
    assert len(keys) == len(set(keys)) == 4 + 3


async def test_the_key_is_new_for_work_that_was_cleaned_up(engine):
    keys = []
    flow = Flow("f", Box, Try(Try(keyed(keys, 3), finally_=say("clean")), retry=AT_ONCE))
    await engine.run(flow, Box())
    assert len(set(keys)) == 3


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize(
    "error",
    [OSError("x"), SystemExit(3), StopIteration(), asyncio.CancelledError(), BaseException()],
)
async def test_whatever_a_node_raises_is_a_failure(engine, kind, error):
    effects = []
    flow = Flow("f", Box, [raising(error, kind), say("after", effects)])
    run = await engine.run(flow, Box(), check=False)
    assert (run.status, str(run.error.address), effects) == ("failed", "bad", [])
    # Python itself turns a StopIteration that leaves a coroutine into a RuntimeError.
    assert run.error.type in (type(error).__name__, "RuntimeError")


@pytest.mark.parametrize("error", [asyncio.CancelledError(), SystemExit(), BaseException()])
async def test_whatever_a_condition_raises_is_a_failure(engine, error):
    def done(box):
        raise error

    run = await engine.run(Flow("f", Box, Loop(say("a"), until=done)), Box(), check=False)
    assert (run.status, run.error.type) == ("failed", type(error).__name__)


async def test_a_node_that_cancels_its_own_task_fails_and_spares_the_caller(engine):
    async def quits(box):
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    run = await engine.run(Flow("f", Box, quits), Box(), check=False)
    assert (run.status, run.error.type) == ("failed", "CancelledError")


async def test_a_task_group_that_fails_inside_a_node_cancels_nothing(engine):
    async def fails():
        raise OSError

    async def gathers(box):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(fails())
                group.create_task(asyncio.Event().wait())
        except* OSError:
            box.log.append("handled")

    run = await engine.run(Flow("f", Box, [gathers, say("after")]), Box())
    assert run.state.log == ["handled", "after"]


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_the_failed_port_gets_the_failure_and_a_clean_state(engine, kind):
    seen = []

    def handle(box, ctx: Context):
        seen.append(ctx.error)

    def later(box, ctx: Context):
        seen.append(ctx.error)

    bad = raising(KeyError("k"), kind).route({"failed": handle})
    run = await engine.run(Flow("f", Box, [say("a"), bad, later]), Box())
    assert run.state.log == ["a"]
    assert (seen[0].type, seen[0].message, str(seen[0].address)) == ("KeyError", "'k'", "bad")
    assert isinstance(seen[0], Failure)
    assert seen[0].matches(LookupError)
    assert seen[1] is None


async def test_a_failed_try_leaves_no_trace_for_the_next(engine):
    seen = []

    @node(retry=AT_ONCE)
    def flaky(box):
        seen.append((box.n, dict(box.data)))
        box.n += 1
        box.data[str(len(seen))] = 1
        if len(seen) < 3:
            raise OSError

    run = await engine.run(Flow("f", Box, flaky), Box())
    assert seen == [(0, {})] * 3
    assert (run.state.n, run.state.data) == (1, {"3": 1})


@pytest.mark.parametrize("limited", ["node", "try"])
async def test_an_abandoned_thread_cannot_reach_later_steps(engine, clock, limited):
    started, release, done, seen = threading.Event(), threading.Event(), threading.Event(), []

    def slow(box, ctx: Context):
        box.log.append("early")
        started.set()
        release.wait(20)
        box.log.append("late")
        ctx.emit("late")
        seen.append(ctx.cancelled)
        done.set()

    async def meanwhile(box):
        release.set()
        await until(done.is_set)
        box.log.append("meanwhile")

    if limited == "node":
        step = node(slow, timeout=5).route({"failed": []})
    else:
        step = Try(slow, timeout=5, fallback={})
    handle = await engine.start(Flow("f", Box, [say("a"), step, meanwhile, say("z")]), Box())
    await until(started.is_set)
    await clock.leap(5)
    assert (await handle).state.log == ["a", "meanwhile", "z"]
    assert seen == [True]
    assert "emit" not in [event.kind async for event in handle]


@pytest.mark.parametrize("uncancels", [False, True])
async def test_a_node_that_swallows_its_timeout_has_still_timed_out(engine, clock, uncancels):
    @node(timeout=5)
    async def stubborn(box):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            box.log.append("trace")
            if uncancels:
                asyncio.current_task().uncancel()

    handle = await engine.start(Flow("f", Box, stubborn.route({"failed": say("late")})), Box())
    await clock.leap(5)
    assert (await handle).state.log == ["late"]


@pytest.mark.parametrize("retry", [None, AT_ONCE])
async def test_an_undeclared_port_names_the_node_and_is_never_retried(engine, retry):
    calls = []

    @node(retry=retry)
    def choose(box) -> Literal["left", "right"]:
        calls.append(1)
        return "lift"

    with pytest.raises(RunError, match=r"'lift'.*Did you mean 'left'.*at choose"):
        await engine.run(Flow("f", Box, choose.route({"left": [], "right": []})), Box())
    assert calls == [1]


@pytest.mark.parametrize("retry", [None, AT_ONCE])
async def test_a_misspelt_field_names_the_node_and_is_never_retried(engine, retry):
    calls = []

    @node(retry=retry)
    async def typo(box):
        calls.append(1)
        box.anwser = "x"

    with pytest.raises(RunError, match=r"anwser.*Did you mean 'answer'.*at typo"):
        await engine.run(Flow("f", Box, typo), Box())
    assert calls == [1]


async def test_methods_objects_and_batch_nodes_are_nodes(engine):
    class Service:
        def plain(self, box):
            box.log.append("plain")

        @node
        async def decorated(self, box):
            box.log.append("decorated")

        async def __call__(self, box):
            box.log.append("object")

    @node(batch=True)
    def many(boxes) -> list[Literal["yes", "no"]]:
        boxes[0].log.append(f"batch of {len(boxes)}")
        return ["no"]

    service = Service()
    steps = [service.plain, service.decorated, service, many.route({"yes": [], "no": End("no")})]
    run = await engine.run(Flow("f", Box, steps), Box())
    assert (run.state.log, run.outcome) == (["plain", "decorated", "object", "batch of 1"], "no")


async def test_sync_nodes_of_many_runs_all_get_a_thread(engine):
    barrier = threading.Barrier(50, timeout=20)

    def meet(box):
        box.n = barrier.wait()

    flow = Flow("f", Box, meet)
    runs = await asyncio.gather(*(engine.run(flow, Box()) for _ in range(50)))
    assert {run.state.n for run in runs} == set(range(50))


@pytest.mark.parametrize("journal", [True, False])
async def test_the_context_gives_deps_and_a_read_only_parent(store, journal):
    deps, seen = threading.Lock(), []

    def top(box, ctx: Context):
        seen.append((ctx.deps, ctx.parent, ctx.cancelled))

    def item(value, ctx: Context):
        with pytest.raises((TypeError, AttributeError)):
            ctx.parent.n = 0
        return value + ctx.parent.n

    async with Engine(store if journal else None, deps=deps) as engine:
        flow = Flow("f", Box, [top, Scatter("items", item, into="out")])
        run = await engine.run(flow, Box(n=10, items=[1, 2]))
    assert (seen, run.state.out) == ([(deps, None, False)], [11, 12])


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_run_error_carries_the_users_exception_and_frames(engine, kind):
    error = OSError("disk")
    with pytest.raises(RunError, match="OSError: disk") as raised:
        await engine.run(Flow("f", Box, Try(raising(error, kind), finally_=say("z"))), Box())
    assert raised.value.__cause__ is error
    text = raised.value.run.error.traceback
    assert "raise error" in text
    assert all(__file__ in line for line in text.splitlines() if line.startswith("  File"))


async def test_the_history_is_read_back_with_both_its_times(durable, store):
    run = await durable.run(Flow("f", Box, say("a")), Box())
    async with Engine(store) as other:
        assert (await other.get(run.id)).history == run.history


@pytest.mark.parametrize("fault", ["ValueRefused", "UndeclaredPort", "MergeConflict"])
async def test_a_try_never_retries_a_fault_that_would_only_repeat(durable, fault):
    async def count(box):
        box.n += 1

    body = {
        "ValueRefused": node(lambda box: box.items.append(object()), name="refused"),
        "UndeclaredPort": node(lambda box: "nowhere", name="astray"),
        "MergeConflict": Split({name: node(count, name=name) for name in "ab"}),
    }[fault]
    tries = []
    flow = Flow("f", Box, Try([say("try", tries), body], retry=AT_ONCE))
    run = await durable.run(flow, Box(), check=False)
    assert (run.status, run.error.type, tries) == ("failed", fault, ["try"])


async def test_a_timeout_says_how_long_the_node_had(engine, clock):
    @node(timeout=5)
    async def stall(box):
        await asyncio.Event().wait()

    handle = await engine.start(Flow("f", Box, stall), Box(), check=False)
    await clock.leap(5)
    error = (await handle).error
    assert (error.type, error.message) == ("TimeoutError", "it took over 5 s")


@pytest.mark.parametrize("error", [GeneratorExit, KeyboardInterrupt])
@pytest.mark.parametrize("routed", [False, True])
def test_an_async_node_that_raises_what_stops_python_has_only_failed(error, routed):
    async def stop(box):
        raise error

    step = node(stop).route({"failed": say("handled")} if routed else {})
    with Engine(None) as engine:
        run = engine.sync.run(Flow("f", Box, step), Box(), check=False)
    assert run.state.log == ["handled"] if routed else run.error.type == error.__name__
