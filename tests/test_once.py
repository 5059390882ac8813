"""@node(once=True): it is never called twice unless someone says so."""

import asyncio
from typing import Literal

import pytest
from support import Box, say, until

from anabranch import (
    Context,
    Engine,
    Flow,
    FlowError,
    Goto,
    Loop,
    Retry,
    Split,
    Try,
    UsageError,
    Wait,
    node,
)


def payment(*outcomes, **options):
    """Each call raises, hangs or succeeds, as listed. `calls` gets its key."""
    calls = []

    async def pay(box, ctx: Context):
        outcome = [*outcomes, None][min(len(calls), len(outcomes))]
        calls.append(ctx.key)
        box.log.append("pay")
        if outcome == "hang":
            await asyncio.Event().wait()
        if outcome is not None:
            raise outcome

    return node(pay, once=True, **options), calls


@pytest.mark.parametrize(("answer", "log"), [("done", ["ship"]), ("again", ["pay", "ship"])])
async def test_one_that_was_cut_off_asks(store, answer, log):
    pay, calls = payment("hang")
    flow = Flow("f", Box, [pay, say("ship")])
    async with Engine(store) as engine:
        handle = await engine.start(flow, Box())
        await until(lambda: calls)
    async with Engine(store, flows=[flow]) as engine:
        [wait] = (await engine.resume(handle.id)).waits
        assert (wait.name, wait.ask["key"]) == ("pay", calls[0])
        assert wait.ask["answers"] == ["again", "done"]
        with pytest.raises(UsageError, match="Did you mean 'again'"):
            await engine.signal(handle.id, "pay", "agian")
        run = await engine.signal(handle.id, "pay", answer)
    assert (run.state.log, calls) == (log, [calls[0]] * len(log))


async def test_a_timeout_asks_instead_of_retrying_and_asks_anew_each_time(durable, clock):
    pay, calls = payment("hang", ConnectionResetError(), timeout=5, retry=Retry(9, backoff=0))
    handle = await durable.start(Flow("f", Box, pay), Box())
    await clock.leap(5)
    [first] = (await handle).waits
    [second] = (await durable.signal(handle.id, "pay", "again")).waits
    assert first.id != second.id and len(calls) == 2
    assert (await durable.signal(handle.id, "pay", "again")).state.log == ["pay"]


async def test_a_plain_failure_is_retried(engine):
    pay, calls = payment(ValueError(), ConnectionRefusedError(), retry=Retry(3, backoff=0))
    assert (await engine.run(Flow("f", Box, pay), Box())).state.log == ["pay"]
    assert len(calls) == 3


async def test_a_retried_try_asks_before_it_repeats_one_that_committed(durable):
    pay, calls = payment()

    tries = []

    def flaky(box):
        tries.append(box.log)
        assert len(tries) > 1

    run = await durable.run(Flow("f", Box, Try([pay, flaky], retry=Retry(2, backoff=0))), Box())
    assert "has run before" in run.waits[0].ask["why"]
    assert (await durable.signal(run.id, "pay", "done")).state.log == ["pay"]
    assert len(calls) == 1


async def test_one_that_was_undone_runs_again_unasked(durable):
    pay, calls = payment()
    body = [pay.undo(say("refund")), node(lambda box: 1 / (len(calls) - 1) and None, name="x")]
    run = await durable.run(Flow("f", Box, Try(body, retry=Retry(2, backoff=0))), Box())
    assert (run.status, len(set(calls))) == ("completed", 2)


@pytest.mark.parametrize(("answer", "log"), [("done", ["refund", "catch"]), ("again", ["catch"])])
@pytest.mark.parametrize("hang", ["hang", TimeoutError()])
async def test_an_outer_timeout_asks_before_anything_recovers(store, clock, answer, log, hang):
    pay, calls = payment(hang)
    flow = Flow("f", Box, Try([pay.undo(say("refund")), say("x")], timeout=5, catch=say("catch")))
    async with Engine(store, clock=clock) as engine:
        handle = await engine.start(flow, Box())
        await until(lambda: calls)
        clock.advance(6)
        [wait] = (await handle).waits
    async with Engine(store, flows=[flow], clock=clock) as engine:
        assert (await engine.resume(handle.id)).waits == [wait]
        run = await engine.signal(handle.id, "pay", answer)
    assert (run.state.log, run.in_doubt, len(calls)) == (log, [], 1)


async def test_a_question_that_outlasts_a_timeout_yields_to_cancellation(durable, clock):
    pay, calls = payment("hang")
    flow = Flow("f", Box, Split({"a": Try(pay, timeout=5), "b": Wait("other"), "c": stay}))
    handle = await durable.start(flow, Box())
    await until(lambda: calls)
    clock.advance(6)
    await until(lambda: len(durable.store.waits(run=handle.id)) == 2)
    run = await durable.cancel(handle.id)
    assert (run.status, [step[-1].placement for step in run.in_doubt]) == ("cancelled", ["pay"])


async def stay(box):
    await asyncio.Event().wait()


@pytest.mark.parametrize("again", [lambda race: [race, Goto(race)], lambda race: Loop(race)])
async def test_a_doubt_from_a_lost_race_is_listed_and_holds_for_the_next_round(durable, again):
    pay, calls = payment("hang")
    rounds = []

    async def win(box):
        rounds.append(1)
        await (until(lambda: calls) if len(rounds) == 1 else stay(box))

    race = Split({"a": pay, "b": win}, join="first")
    handle = await durable.start(Flow("f", Box, again(race)), Box())
    await until(lambda: durable.store.waits(run=handle.id))
    assert (len((await durable.get(handle.id)).in_doubt), len(calls)) == (1, 1)


def wrapped(error):
    outer = RuntimeError("the client gave up")
    outer.__cause__ = error
    return outer


@pytest.mark.parametrize(
    "error",
    [ExceptionGroup("", [KeyError(), TimeoutError()]), wrapped(BrokenPipeError()), SystemExit()],
)
async def test_a_lost_reply_is_recognised_inside_other_errors(durable, error):
    pay, calls = payment(error, retry=Retry(3, backoff=0))
    assert (await durable.run(Flow("f", Box, pay), Box())).status == "parked"
    assert len(calls) == 1


async def test_each_pass_and_visit_is_an_effect_of_its_own(durable):
    pay, calls = payment()

    def enough(box) -> Literal["yes", "no"]:
        return "yes" if len(box.log) == 6 else "no"

    loop = Loop(Try(pay), until=lambda box: len(box.log) % 3 == 0)
    flow = Flow("f", Box, [loop, node(enough).route({"yes": [], "no": Goto(loop)})])
    assert ((await durable.run(flow, Box())).status, len(calls)) == ("completed", 6)


async def test_a_phase_asks_in_a_new_attempt(durable):
    pay, calls = payment()
    flow = Flow("f", Box, node(lambda box: 1 / 0, name="x"), pre=pay)
    run = await durable.resume((await durable.run(flow, Box(), check=False)).id)
    run = await durable.signal(run.id, "pay", "done", check=False)
    assert (run.state.log, len(calls)) == (["pay"], 1)


@pytest.mark.parametrize("wrap", [lambda pay: pay, Try, lambda pay: Split({"a": pay})])
async def test_one_that_a_deploy_has_moved_downstream_asks(store, wrap):
    pay, calls = payment()
    async with Engine(store) as engine:
        await engine.run(Flow("f", Box, [pay, Wait("ok")]), Box(), id="r")
    async with Engine(store, flows=[Flow("f", Box, [Wait("ok"), wrap(pay)])]) as engine:
        assert (await engine.signal("r", "ok")).status == "parked"
        assert ((await engine.signal("r", "pay", "done")).state.log, len(calls)) == (["pay"], 1)


async def test_a_new_attempt_asks_after_a_cancellation_or_a_refused_result(durable):
    pay, calls = payment("hang")
    handle = await durable.start(Flow("f", Box, pay), Box())
    await until(lambda: calls)
    await durable.cancel(handle.id)
    assert (await durable.resume(handle.id)).status == "parked"
    assert (await durable.cancel(handle.id)).status == "cancelled"

    @node(once=True)
    def spoil(box):
        box.items.append(object())

    run = await durable.run(Flow("g", Box, spoil), Box(), check=False)
    assert run.error.type == "ValueRefused"
    assert "refused" in (await durable.resume(run.id)).waits[0].ask["why"]


async def test_the_answer_may_name_a_port_and_is_never_taken_early(durable):
    gate = asyncio.Event()

    @node(once=True)
    async def pay(box) -> Literal["paid", "declined"]:
        await gate.wait()
        raise TimeoutError

    flow = Flow("f", Box, pay.route({"paid": say("ship"), "declined": say("sorry")}))
    handle = await durable.start(flow, Box())
    with pytest.raises(UsageError, match="not open"):
        await durable.signal(handle.id, "pay", "again")
    gate.set()
    await handle
    assert (await durable.signal(handle.id, "pay", "declined")).state.log == ["sorry"]


async def test_with_no_journal_a_doubt_fails_the_run():
    pay, calls = payment(TimeoutError(), retry=Retry(3, backoff=0))
    async with Engine(None) as engine:
        run = await engine.run(Flow("f", Box, pay), Box(), check=False)
    assert "cannot ask" in run.error.message and len(calls) == 1


def test_a_port_called_again_is_refused():
    def pay(box) -> Literal["again", "paid"]: ...

    with pytest.raises(FlowError, match="cannot be a port"):
        Flow("f", Box, node(pay, once=True).route({"again": [], "paid": []}))


@pytest.mark.parametrize("undone", [False, True])
async def test_a_try_that_is_entered_anew_asks_unless_it_was_undone(durable, undone):
    pay, calls = payment()
    body = [pay.undo(say("refund")) if undone else pay, node(lambda box: 1 / 0, name="ship")]
    run = await durable.run(Flow("f", Box, Try(body, finally_=say("release"))), Box(), check=False)
    for _ in range(3):
        run = await durable.resume(run.id, check=False)
        if not undone:
            run = await durable.signal(run.id, "pay", "done", check=False)
        assert run.error.type == "ZeroDivisionError"
    assert len(set(calls)) == len(calls) == (4 if undone else 1)
