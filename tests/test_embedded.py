"""Flows inside flows."""

from dataclasses import dataclass
from typing import Literal

import pytest
from support import Box, say

from anabranch import Context, Embed, End, Engine, Flow, Loop, Scatter, Split, Try, Wait, node


@dataclass
class Sum:
    terms: list[int]
    total: int = 0


@node
def add_up(state: Sum) -> None:
    while state.terms:
        state.total += state.terms.pop()


@node
async def sign(state) -> Literal["plus", "zero", "minus"]:
    return "plus" if state.n > 0 else "minus" if state.n else "zero"


@node
async def boom(state):
    raise ValueError("boom")


adder = Flow("adder", Sum, add_up)


async def run(engine, *steps, **state):
    return await engine.run(Flow("outer", Box, list(steps)), Box(**state), check=False)


async def test_only_mapped_paths_go_in_and_out_and_as_copies(engine):
    step = adder.embed(inputs={"terms": "items"}, outputs={"data.total": "total"})
    assert (await run(engine, step, items=[1, 2])).state == Box(items=[1, 2], data={"total": 3})


async def test_paths_that_are_mapped_beside_the_whole_state_overrule_it(engine):
    step = Flow("inner", Box, say("a")).embed(
        inputs={"": "", "items": "log"}, outputs={"": "", "out": "log"}
    )
    done = await run(engine, step, log=["x"])
    assert done.state == Box(log=["x", "a"], items=["x"], out=["x", "a"])


async def test_a_flow_over_the_same_type_gets_the_whole_state_and_gives_it_back(engine):
    done = await run(engine, say("a"), Flow("inner", Box, say("b")), say("c"))
    assert done.state.log == ["a", "b", "c"]


async def test_a_failed_flow_leaves_no_trace(engine):
    done = await run(engine, Try(Flow("inner", Box, [say("a"), boom]), catch=say("catch")))
    assert done.state.log == ["catch"]


async def test_parallel_flows_collide_only_on_what_they_changed(engine):
    def copier(key):
        return Flow(key, Box, node(lambda state: state.data.update({key: state.n}), name="copy"))

    done = await run(engine, Split({key: copier(key) for key in ("s1", "s2")}), n=3)
    assert done.state.data == {"s1": 3, "s2": 3}


async def test_a_node_can_read_the_state_around_its_flow(engine):
    async def peek(state: Sum, ctx: Context):
        state.total = ctx.parent.n

    step = Flow("inner", Sum, peek).embed(inputs={"terms": "items"}, outputs={"data.n": "total"})
    assert (await run(engine, step, n=4)).state.data == {"n": 4}


@pytest.mark.parametrize(("n", "log"), [(1, ["up", "next"]), (0, ["next"]), (-1, [])])
async def test_terminals_are_ports_and_an_unrouted_failed_one_is_a_failure(engine, n, log):
    ends = {"plus": End("plus"), "zero": End("zero"), "minus": End("minus", failed=True)}
    inner = Flow("inner", Box, sign.route(ends))
    done = await run(engine, inner.route({"plus": say("up"), "zero": []}), say("next"), n=n)
    assert (done.state.log, done.error and done.error.type) == (log, None if log else "FailedEnd")


async def test_a_routed_failed_terminal_is_handled(engine):
    inner = Flow("inner", Box, [say("a"), End("bad", failed=True)])
    done = await run(engine, inner.route({"bad": say("handled")}))
    assert (done.status, done.state.log) == ("completed", ["a", "handled"])


def countdown(*bottom):
    async def down(state):
        state.n -= 1

    async def up(state):
        state.data["depth"] = state.data.get("depth", 0) + 1

    deeper = [down, Embed("countdown"), up]
    return Flow("countdown", Box, sign.route({"plus": deeper, "zero": list(bottom), "minus": []}))


async def test_a_flow_can_embed_itself_three_hundred_deep(engine):
    assert (await engine.run(countdown(), Box(n=300))).state.data == {"depth": 300}


async def test_a_wait_three_hundred_deep_can_be_answered(durable):
    parked = await durable.run(countdown(Wait("go")), Box(n=300))
    assert (await durable.signal(parked.id, "go")).state.data == {"depth": 300}


async def test_endless_recursion_fails_with_advice(engine):
    done = await engine.run(countdown(), Box(n=5000), check=False)
    assert "Does the recursion ever end?" in done.error.message


async def test_the_state_chooses_among_listed_flows(engine):
    step = Embed([Flow(name, Box, say(name)) for name in ("left", "right")], by="answer")
    assert (await run(engine, step, answer="right")).state.log == ["right"]
    assert "'right'" in (await run(engine, step, answer="rihgt")).error.message


@pytest.mark.parametrize("fails", [False, True])
async def test_phases_run_around_each_entry_into_an_embedded_flow(engine, fails):
    effects = []
    body = [say("body", effects), *[boom] * fails]
    inner = Flow("inner", Box, body, pre=[say("pre", effects)], post=[say("post", effects)])
    done = await run(engine, Loop(Try(inner, catch=[]), over="items"), items=[1, 2])
    assert effects == ["pre", "body", "post"] * 2
    assert done.state.log == ([] if fails else effects)


@pytest.mark.parametrize("depth", [0, 1, 3, "in a scatter in a loop"])
async def test_a_wait_repeats_no_work_at_any_depth(store, depth):
    effects = []
    flow = Flow("work", Box, [say("charge", effects), Wait("go"), say("ship", effects)])
    if isinstance(depth, int):
        for level in range(depth):
            flow = Flow(f"level{level}", Box, flow)
    else:
        flow = Flow("outer", Box, Loop(Scatter("items", flow, item="n"), over="items"))
    async with Engine(store) as engine:
        parked = await engine.run(flow, Box(items=[1]))
    async with Engine(store, flows=[flow]) as engine:
        assert (await engine.signal(parked.id, "go")).status == "completed"
    assert effects == ["charge", "ship"]


async def test_entering_a_flow_with_the_whole_state_does_not_store_it_again(store):
    async def count(box):
        box.n += 1

    flow = Flow("f", Box, Loop(Flow("inner", Box, count), until=lambda box: box.n == 100))
    async with Engine(store) as engine:
        run = await engine.run(flow, Box(items=list(range(5000))))
        assert (await engine.get(run.id)).state == Box(n=100, items=list(range(5000)))
    # The list takes 15 kB, and is made of values too small to be stored by hash.
    assert sum(each.stat().st_size for each in store.parent.glob("runs.db*")) < 300_000
