"""What the simulator has found, each in its smallest form."""

import asyncio
from typing import Literal

import pytest
from streaming import Job, numbers, rows
from support import Box, say
from test_batches import spy
from test_graphs import Wiring
from test_undo import World

from anabranch import Batch, Context, End, Flow, Loop, Retry, Scatter, Split, Try, Wait, node


def leaves(when):
    async def choose(state) -> Literal["stay", "leave"]:
        return "leave" if when() else "stay"

    return node(choose).route({"stay": [], "leave": End("early")})


async def test_a_loser_that_failed_while_finishing_is_not_tried_again_on_resume(durable):
    world = World("late")
    branches = {"quick": say("quick"), "slow": [Wait("go"), world.do("late")]}
    flow = Flow("race", Box, [Split(branches, join="first", losers="finish"), Wait("end")])
    run = await durable.run(flow, Box())
    await durable.signal(run.id, "go")
    assert (await durable.signal(run.id, "end")).status == "completed"
    assert len(world.keys["late"]) == 1


async def test_a_failed_clean_up_is_not_tried_again_while_another_waits(durable):
    world = World("work", "tidy")
    failing = Try(world.do("work"), finally_=world.do("tidy"))
    waiting = Try(Wait("never"), finally_=Wait("go"), name="waiting")

    async def choose(state) -> Literal["fail", "wait"]:
        return "fail" if state.n else "wait"

    item = Flow("item", Box, node(choose).route({"fail": failing, "wait": waiting}))
    run = await durable.run(Flow("all", Box, Scatter("items", item, item="n")), Box(items=[0, 1]))
    assert (await durable.signal(run.id, "go", check=False)).error.message == "tidy"
    assert len(world.keys["tidy"]) == 1


async def test_a_key_after_a_split_does_not_depend_on_whether_a_branch_ended(engine):
    world = World("pay")
    split = Split({"a": leaves(lambda: "pay" in world.keys), "b": say("b")})
    flow = Flow("retried", Box, Try([split, world.do("pay")], retry=Retry(tries=2, backoff=0)))
    await engine.run(flow, Box(), check=False)
    first, second = world.keys["pay"]
    assert first == second


async def test_a_split_that_every_branch_leaves_is_undone_too(engine):
    world = World()
    split = Split({"a": [world.do("a"), End("bad", failed=True)]}).undo(world.do("undo"))
    await engine.run(Flow("ends", Box, split), Box(), check=False)
    assert world.effects == ["a", "undo"]


async def test_going_back_drops_what_a_retried_undo_wrote_even_below_a_post(durable):
    world = World("pay", "unbook")
    inner = Flow("inner", Box, [world.book("book"), world.do("pay")], post=node(lambda state: None))
    run = await durable.run(Flow("outer", Box, inner), Box(), check=False)
    world.broken.clear()
    assert (await durable.resume(run.id)).state.log == ["book", "pay"]


async def test_a_retried_undo_is_told_the_failure_that_it_undoes(durable):
    world, errors = World("pay", "refund", "tidy"), []

    async def look(state, ctx: Context):
        errors.append(ctx.error.message)

    undo = Try([look, world.do("refund")], finally_=world.do("tidy"))
    flow = Flow("undo", Box, [say("book").undo(undo), world.do("pay")])
    run = await durable.run(flow, Box(), check=False)
    await durable.resume(run.id, check=False)
    assert errors == ["pay", "pay"]


async def test_a_gather_does_not_fire_without_a_strand_that_a_failure_cut_off(durable):
    wiring, broken, seen = Wiring(), [True], []

    def fragile(state):
        if broken:
            raise OSError
        return "done"

    wiring.node("a", "side")
    wiring.node("b", "last", port=fragile, after="a")
    wiring.node("c", {"done": "side", "other": "last"}, after="mended")
    wiring.node("x", "last", port=lambda state: seen.extend(state.log[:-1]))
    wiring.gather("side", "x")
    wiring.gather("last", "end")
    run = await durable.run(wiring.flow("a", "b", "c"), Box(), check=False)
    broken.clear()
    wiring.effects.append("mended")
    await durable.resume(run.id)
    assert seen == ["a", "c"]


async def test_a_race_is_not_run_again_by_a_gather_that_fed_it(engine):
    wiring = Wiring()
    wiring.node("a", "pair")
    wiring.node("b", "pair", after="never")
    wiring.node("c", "race", after="a")
    wiring.nodes(x="race", z="end")
    wiring.gather("pair", "x")
    wiring.gather("race", "z", join="first")
    run = await engine.run(wiring.flow("a", "b", "c"), Box())
    assert (wiring.effects, run.state.log) == (["a", "c", "z"], ["c", "z"])


async def test_undoing_a_split_leaves_the_keys_of_the_steps_after_it(engine):
    world = World("pay")
    split = Split({"a": say("a"), "b": say("b")}, join="first", losers="finish").undo(say("undo"))
    step = Try([split, world.do("pay")], retry=Retry(tries=2, backoff=0))
    await engine.run(Flow("f", Box, step), Box(), check=False)
    assert (len(world.keys["pay"]), len(set(world.keys["pay"]))) == (2, 1)


async def test_a_run_that_timed_out_stays_so_if_it_is_cancelled_in_its_clean_up(durable, clock):
    run = await durable.run(Flow("f", Box, Try(Wait("a"), finally_=Wait("b"))), Box(), timeout=5)
    clock.advance(6)
    await durable.resume(run.id)
    await durable.cancel(run.id)
    assert (await durable.signal(run.id, "b", check=False)).status == "timed_out"


async def test_members_meet_at_batch_nodes_in_two_branches_of_a_split(engine):
    calls = []
    split = Split({"a": spy("a", calls), "b": spy("b", calls)}, merge={"via": "last"})
    await asyncio.wait_for(engine.run(Flow("f", Job, Scatter(rows, split, batch=3)), Job(3)), 20)
    assert sorted(calls) == [("a", [0, 1, 2]), ("b", [0, 1, 2])]


async def test_the_items_for_which_a_function_returns_an_error_are_retried(engine):
    calls = []

    def halve(some):
        calls.append(some)
        return [OSError() if n == 3 or (n == 1 and len(calls) < 2) else n / 2 for n in some]

    scatter = Scatter(
        numbers, halve, batch=4, retry=Retry(3, backoff=0), into="out", on_error="continue",
        errors="errors",
    )  # fmt: skip
    job = (await engine.run(Flow("f", Job, scatter), Job(4))).state
    assert calls == [[0, 1, 2, 3], [1, 3], [3]]
    assert (job.out, [each["index"] for each in job.errors]) == ([0, 0.5, 1], [3])


async def test_a_batch_that_has_other_members_in_the_next_try_has_another_key(engine, clock):
    keys = {}

    async def trickle(job, ctx: Context):
        yield 0
        if not keys:
            await ctx.stored()
            clock.advance(2)
            await ctx.stored()
        yield 1

    async def send(some, ctx: Context):
        keys[tuple(some)] = ctx.key

    def check(job, ctx: Context):
        assert ctx.tries == 2

    scatter = Scatter(trickle, send, batch=Batch(3, idle=1))
    await engine.run(Flow("f", Job, Try([scatter, check], retry=Retry(2, backoff=0))), Job())
    assert keys[0,] != keys[0, 1]


@pytest.mark.parametrize("wrap", [list, Try], ids=["together", "in a try"])
@pytest.mark.parametrize("raises", [True, False])
async def test_a_retry_in_a_batch_is_told_of_the_node_that_failed(durable, wrap, raises):
    @node(batch=True, retry=Retry(2, backoff=0))
    def flaky(members: list[dict], ctx: Context):
        if raises and ctx.tries == 1:
            raise OSError
        return [OSError() if ctx.tries == 1 else None] * len(members)

    scatter = Scatter(rows, wrap([spy("a", []), flaky]), batch=2)
    run = await durable.run(Flow("f", Job, scatter), Job(2))
    retries = [each for each in await durable.events(run.id) if each.kind == "retry"]
    assert {each.address[-1].placement for each in retries} == {"flaky"}


async def test_a_batch_node_in_a_loop_is_told_the_pass_of_its_members(engine):
    calls = []

    @node(batch=True)
    def grow(members: list[dict], ctx: Context):
        calls.append((ctx.loop.index, len(members)))
        for each in members:
            each["n"] += 1

    body = Loop(grow, until=lambda row: row["n"] >= 3)
    await engine.run(Flow("f", Job, Scatter(rows, body, batch=3)), Job(3))
    assert calls == [(0, 3), (1, 2), (2, 1)]


async def test_a_batch_whose_members_all_failed_beside_a_key_value_write_goes_on(durable):
    @node(batch=True)
    def count(members: list[dict], ctx: Context) -> list[Literal["yes", "no"]]:
        ctx.kv("counts").add("calls", 1)
        return [OSError()] * len(members)

    body = [count.route({"yes": [], "no": [], "failed": Wait("go")})]
    run = await durable.run(Flow("f", Job, Scatter(rows, body, batch=2)), Job(1))
    assert (await durable.signal(run.id, "go")).status == "completed"


async def test_a_member_that_has_its_turn_at_a_key_waits_for_no_mate(durable):
    @node(batch=True)
    async def count(members: list[dict], ctx: Context):
        seen = ctx.kv("counts").get("members", 0)
        await asyncio.sleep(0)
        ctx.kv("counts")["members"] = seen + len(members)

    flow = Flow("f", Job, Scatter(rows, Try(count), batch=3))
    await asyncio.wait_for(durable.run(flow, Job(12)), 20)
    assert await durable.get_kv("counts") == {"members": 12}
