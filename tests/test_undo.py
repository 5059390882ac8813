"""step.undo: what is undone, in which order, on which state, and what a new attempt redoes."""

import asyncio
from dataclasses import dataclass, field
from decimal import Decimal

import pytest
from support import Box, say, until

from anabranch import (
    Context,
    End,
    Engine,
    Flow,
    FlowError,
    Goto,
    Group,
    Loop,
    Retry,
    Scatter,
    Split,
    Try,
    Wait,
    node,
)
from anabranch.runtime import snapshot


class World:
    """Effects in order, the keys that each node was given, and the nodes that are to fail."""

    def __init__(self, *broken):
        self.effects, self.keys, self.broken = [], {}, set(broken)

    def do(self, name):
        async def function(state, ctx: Context):
            self.keys.setdefault(name, []).append(ctx.key)
            if name in self.broken:
                raise OSError(name)
            self.effects.append(name)
            state.log.append(name)

        return node(function, name=name)

    def book(self, name):
        return self.do(name).undo(self.do(f"un{name}"))


async def hang(state):
    await asyncio.Event().wait()


async def test_a_failed_flow_undoes_its_committed_steps_last_first_and_then_runs_post(engine):
    w = World("car")
    flow = Flow("trip", Box, [w.book("hotel"), w.book("flight"), w.book("car")], post=w.do("post"))
    run = await engine.run(flow, Box(), check=False)
    assert w.effects == run.state.log == ["hotel", "flight", "unflight", "unhotel", "post"]
    assert (run.status, run.error.message, run.failed_undos) == ("failed", "car", [])


async def test_nothing_is_undone_after_success_or_a_routed_failure(engine):
    w = World("car")
    flow = Flow("trip", Box, [w.book("hotel"), w.book("car").route({"failed": w.do("walk")})])
    await engine.run(flow, Box())
    assert w.effects == ["hotel", "walk"]


async def test_a_try_undoes_only_its_own_steps_before_catch_and_finally(engine):
    w = World("car")
    step = Try([w.book("flight"), w.do("car")], catch=w.do("catch"), finally_=w.do("finally"))
    run = await engine.run(Flow("trip", Box, [w.book("hotel"), step]), Box())
    assert run.state.log == ["hotel", "flight", "unflight", "catch", "finally"]


@pytest.mark.parametrize("ending", ["failure", "failed end"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda step: Group("box", step),
        lambda step: Split({"a": step, "b": []}),
        lambda step: Loop(step, until=lambda _: True),
        lambda step: Flow("inner", Box, step),
        lambda step: Flow("inner", Box, step).embed(inputs={}),
        lambda step: Scatter("items", Flow("inner", Box, step)),
        lambda step: Try(step, finally_=[]),
    ],
)
async def test_what_succeeded_inside_a_container_is_undone_with_it(engine, wrap, ending):
    w = World("car")
    last = w.do("car") if ending == "failure" else End("gave up", failed=True)
    flow = Flow("trip", Box, [w.book("hotel"), wrap(w.book("flight")).undo(w.do("unbox")), last])
    await engine.run(flow, Box(items=[Box()]), check=False)
    assert w.effects == ["hotel", "flight", "unbox", "unflight", "unhotel"]


@dataclass
class Order:
    prices: list[int]
    price: int = 0
    refunded: int = 0
    log: list[str] = field(default_factory=list)


async def test_each_pass_finds_its_own_values_and_what_undos_write_adds_up(engine):
    refunds = []

    def charge(order):
        pass

    def refund(order):
        refunds.append(order.price)
        order.refunded += order.price
        order.price = 0

    loop = Loop(node(charge).undo(refund), over="prices", item="price")
    flow = Flow("order", Order, [loop, World("ship").do("ship")])
    run = await engine.run(flow, Order([0, 5, 5, 7]), check=False)
    assert (refunds, run.state.refunded, run.state.price) == ([7, 5, 5, 0], 17, 0)


async def test_a_failed_item_undoes_its_own_steps_and_spares_the_others(engine):
    undone = []

    def check(item: Box):
        assert item.n != 1

    body = [say("book").undo(node(lambda item: undone.append(item.n), name="cancel")), check]
    flow = Flow("all", Box, Scatter("items", body, on_error="continue", errors="out"))
    await engine.run(flow, Box(items=[Box(n=n) for n in range(3)]))
    assert undone == [1]


async def test_cancellation_undoes_the_steps_of_unfinished_branches(engine):
    w = World()
    flow = Flow("trip", Box, Split({"a": [w.book("hotel"), hang], "b": w.book("flight")}))
    handle = await engine.start(flow, Box(), check=False)
    await until(lambda: len(w.effects) == 2)
    assert (await engine.cancel(handle.id)).status == "cancelled"
    assert w.effects[2:] == [f"un{name}" for name in w.effects[1::-1]]


async def test_a_loser_in_a_group_is_undone_when_it_loses(engine):
    w = World()

    async def win(state):
        await until(lambda: w.effects)

    race = Split({"slow": Group("slow", [w.book("hotel"), hang]), "quick": win}, join="first")
    assert (await engine.run(Flow("race", Box, race), Box())).state.log == []
    assert w.effects == ["hotel", "unhotel"]


async def test_an_undo_outlasts_the_deadline_and_may_wait_across_engines(store, clock):
    w = World()
    undo = [Wait("confirm"), w.do("unhotel")]
    flow = Flow("trip", Box, [w.do("hotel").undo(undo), Wait("never")])
    async with Engine(store, flows=[flow], clock=clock) as engine:
        id = (await engine.run(flow, Box(), timeout=10)).id
    clock.time += 11
    async with Engine(store, flows=[flow], clock=clock) as engine:
        assert [wait.name for wait in (await engine.resume(id)).waits] == ["confirm"]
        run = await engine.signal(id, "confirm", check=False)
    assert (run.status, w.effects) == ("timed_out", ["hotel", "unhotel"])


async def test_only_what_was_undone_gets_a_new_key_in_a_retry(engine):
    w = World("car")
    body = [w.do("mail"), w.book("hotel"), w.do("car")]
    inner = Try(Group("box", body), retry=Retry(2, backoff=0))
    await engine.run(Flow("trip", Box, Try(inner, retry=Retry(2, backoff=0))), Box(), check=False)
    distinct = {name: (len(keys), len(set(keys))) for name, keys in w.keys.items()}
    assert distinct == {"mail": (4, 1), "hotel": (4, 4), "car": (4, 1), "unhotel": (4, 4)}


@pytest.mark.parametrize("wrap", [list, lambda body: Group("box", body)])
async def test_a_new_attempt_goes_back_to_the_first_step_that_was_undone(durable, wrap):
    w = World("car")
    body = [w.do("charge"), w.book("hotel"), Wait("ok"), w.book("flight"), w.do("car")]
    run = await durable.run(Flow("trip", Box, wrap(body)), Box())
    await durable.signal(run.id, "ok", check=False)
    w.broken.clear()
    w.effects.clear()
    assert (await durable.resume(run.id)).status == "parked"
    run = await durable.signal(run.id, "ok")
    assert w.effects == ["hotel", "flight", "car"]
    assert run.state.log == ["charge", "hotel", "flight", "car"]
    assert len(set(w.keys["hotel"])) == 2


async def test_a_failed_undo_is_visible_spares_no_other_and_is_neither_caught_nor_retried(engine):
    w = World("car", "unflight")
    body = [w.book("hotel"), w.book("flight"), w.do("car")]
    step = Try(body, retry=Retry(3, backoff=0), catch=w.do("catch"), name="trip")
    run = await engine.run(Flow("trip", Box, step), Box(), check=False)
    assert w.effects == ["hotel", "flight", "unhotel"]
    assert (run.error.message, run.error.cause.message) == ("unflight", "car")
    [failed] = run.failed_undos
    assert (str(failed.step), failed.error.message) == ("trip[body] > flight", "unflight")


async def test_a_failed_undo_stays_visible_when_an_outer_try_recovers(durable):
    w = World("car", "unhotel")
    step = Try(Group("box", [w.book("hotel"), w.do("car")]), catch=w.do("catch"))
    run = await durable.run(Flow("trip", Box, [step, w.do("after")]), Box())
    assert run.status == "completed"
    assert (await durable.get(run.id)).failed_undos == run.failed_undos != []
    [event] = [each for each in await durable.events(run.id) if each.kind == "undo"]
    assert (event.address[-1].placement, event.data["error"]["message"]) == ("hotel", "unhotel")


@pytest.mark.parametrize("cleanup", [None, []])
async def test_a_new_attempt_first_finishes_the_undo_that_failed(durable, cleanup):
    w = World("car", "refund")
    flight = w.do("flight").undo([w.do("unflight"), w.do("refund")])
    flow = Flow("trip", Box, [w.book("hotel"), Try([flight, w.do("car")], finally_=cleanup)])
    run = await durable.run(flow, Box(), check=False)
    w.effects.clear()
    assert (await durable.resume(run.id, check=False)).error.message == "refund"
    assert w.effects == []
    w.broken.clear()
    run = await durable.resume(run.id)
    assert (w.effects, run.failed_undos) == (["refund", "hotel", "flight", "car"], [])
    assert len(set(w.keys["refund"])) == 1


async def test_a_parked_run_with_an_undo_is_not_ended_without_its_flow(store):
    w = World()
    flow = Flow("trip", Box, [w.book("hotel"), Wait("ok")])
    async with Engine(store) as engine:
        run = await engine.run(flow, Box())
    async with Engine(store) as engine:
        assert (await engine.cancel(run.id)).status == "parked"
    async with Engine(store, flows=[flow]) as engine:
        assert (await engine.resume(run.id, check=False)).status == "cancelled"
    assert w.effects == ["hotel", "unhotel"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (say("a").undo(End()), "cannot end the flow from a phase, an undo"),
        ([say("a").undo(Goto("b")), say("b")], "cannot jump to 'b'"),
        (Try(say("a"), finally_=say("b").undo(say("c"))), "b: has an undo, but"),
        (End().undo(say("a")), "does nothing that could be undone"),
        (say("a").undo(say("a")), "is placed 2 times"),
    ],
)
def test_an_undo_that_makes_no_sense_is_refused(steps, message):
    with pytest.raises(FlowError, match=message):
        Flow("f", Box, steps)


@pytest.mark.parametrize("wrap", [list, Try, lambda body: Split({"a": Group("box", body)})])
async def test_refunds_add_up_across_scopes(engine, wrap):
    def booking(name):
        refund = node(lambda box: setattr(box, "n", box.n + 80), name=f"un{name}")
        return say(name).undo(refund)

    fails = World("car", "boat").do
    caught = Try([booking("a"), fails("boat")], catch=[])
    steps = [caught, booking("b"), booking("c"), Try(wrap([booking("d"), fails("car")]), name="t")]
    run = await engine.run(Flow("trip", Box, steps), Box(), check=False)
    # A branch that fails merges nothing, what its undo wrote included.
    assert run.state.n == (320 if wrap in (list, Try) else 240)


async def test_an_undo_leaves_what_later_steps_wrote(engine):
    def change(name, amount, add=None, remove=None):
        def function(box):
            box.data["balance"] += amount
            box.data["tags"] ^= {add or remove}
            box.items.append(add) if add else box.items.remove(remove)

        return node(function, name=name)

    hold = change("hold", -10, "hold").undo(change("release", 10, remove="hold"))
    steps = Try([hold, change("fee", -1, "visa"), World("car").do("car")], catch=[])
    start = Box(data={"balance": Decimal(100), "tags": set()})
    state = (await engine.run(Flow("f", Box, steps), start)).state
    assert (state.data, state.items) == ({"balance": 99, "tags": {"visa"}}, ["visa"])


async def test_a_long_loop_keeps_one_whole_state_and_each_undo_finds_its_own(store):
    def book(box):
        box.out.append(box.n)
        box.data[box.n] = True

    seen = []
    cancel = node(lambda box: seen.append((len(box.out), len(box.data))), name="cancel")
    flow = Flow("f", Box, [Loop(node(book).undo(cancel), over="items", item="n"), Wait("ok")])
    async with Engine(store) as engine:
        run = await engine.run(flow, Box(items=list(range(300))))
        ledger = snapshot.restore(engine.store, run.id, flow.codec).replay.root.ledger
        assert engine.store.snapshot(run.id) is not None
        assert [debt.later is None for debt in ledger.owed.values()].count(True) == 1
        await engine.cancel(run.id)
    assert seen == [(n, n) for n in range(300, 0, -1)]
