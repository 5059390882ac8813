"""Flat graphs wired by hand, whose splits and gathers need not nest."""

import pytest
from support import Box, until

from anabranch import Engine, Flow
from anabranch.model.graph import (
    FlowModel,
    Gather,
    Graph,
    Single,
    Split,
    Terminal,
    Wait,
)
from anabranch.runtime.code import Code, Definition


class Wiring:
    """Its nodes log their ids, in the state and in `effects`."""

    def __init__(self):
        self.placements, self.code, self.effects = [Terminal(id="end", name="done")], {}, []

    def node(self, id, to, *, port=lambda state: "done", after=None):
        routes = to if isinstance(to, dict) else {"done": to}

        async def function(state):
            await until(lambda: after is None or after in self.effects)
            state.log.append(id)
            self.effects.append(id)
            return port(state)

        self.code[id] = Code(function, is_async=True, takes_context=False, ports=tuple(routes))
        self.placements.append(Single(id=id, node=id, routes=routes))

    def nodes(self, **routes):
        for id, to in routes.items():
            self.node(id, to)

    def split(self, id, *branches):
        self.placements.append(Split(id=id, routes={branch: branch for branch in branches}))

    def gather(self, id, to, **options):
        self.placements.append(Gather(id=id, routes={"done": to}, **options))

    def flow(self, *entrypoints):
        graph = Graph({each: each for each in entrypoints}, self.placements)
        return Flow.from_definition(Definition(FlowModel("wired", graph), Box, self.code))


@pytest.fixture
def wiring():
    return Wiring()


def explode(state):
    raise ValueError("boom")


async def test_entrypoints_run_at_once_and_are_merged_at_their_ends(engine, wiring):
    wiring.node("a", "end", after="b")
    wiring.node("b", "end")
    assert (await engine.run(wiring.flow("a", "b"), Box())).state.log == ["a", "b"]


async def test_a_gather_of_entrypoints_fires_once_after_uneven_ways(engine, wiring):
    wiring.nodes(b="join", c="d", d="e", e="join", j="end")
    wiring.gather("join", "j")
    run = await engine.run(wiring.flow("b", "c"), Box())
    assert (run.state.log, wiring.effects.count("j")) == (["b", "c", "d", "e", "j"], 1)


async def test_a_source_that_was_not_chosen_counts_as_skipped(engine, wiring):
    wiring.split("fork", "choose", "z")
    wiring.node("choose", {"x": "x", "y": "y"}, port=lambda state: "y")
    wiring.nodes(x="join", y="join", z="join", j="end")
    wiring.gather("join", "j")
    assert (await engine.run(wiring.flow("fork"), Box())).state.log == ["choose", "y", "z", "j"]


async def test_a_gather_fires_as_soon_as_a_strand_has_turned_away_from_it(engine, wiring):
    wiring.node("choose", {"in": "join", "away": "slow"}, port=lambda state: "away", after="z")
    wiring.node("slow", "end", after="j")
    wiring.nodes(z="join", j="end")
    wiring.gather("join", "j")
    await engine.run(wiring.flow("choose", "z"), Box())
    assert wiring.effects == ["z", "choose", "j", "slow"]


@pytest.mark.parametrize("entrypoints", [["a"], ["a", "b"]])
async def test_a_quorum_that_too_few_strands_can_reach_fails(engine, wiring, entrypoints):
    wiring.nodes(**dict.fromkeys(entrypoints, "join"))
    wiring.gather("join", "end", join=3)
    run = await engine.run(wiring.flow(*entrypoints), Box(), check=False)
    assert run.error.type == "QuorumNotMet"


def crossed(wiring):
    """b feeds both gathers, which no nesting of splits can say."""
    wiring.nodes(a="ab", b="fork", left="ab", right="bc", x="all", y="all", z="end")
    wiring.split("fork", "left", "right")
    wiring.gather("ab", "x")
    wiring.gather("bc", "y")
    wiring.gather("all", "z")
    return wiring.flow("a", "b", "c")


async def test_crossed_gathers_fire_independently_and_count_a_shared_ancestor_once(engine, wiring):
    wiring.node("c", "bc", after="x")
    run = await engine.run(crossed(wiring), Box())
    assert run.state.log == ["a", "b", "left", "x", "right", "c", "y", "z"]
    assert sorted(wiring.effects) == sorted(run.state.log)


async def test_crossed_gathers_resume_after_one_has_fired(store, wiring):
    wiring.placements.append(Wait(id="c", routes={"done": "bc"}))
    flow = crossed(wiring)
    async with Engine(store) as engine:
        parked = await engine.run(flow, Box())
    assert "x" in wiring.effects
    async with Engine(store, flows=[flow]) as engine:
        run = await engine.signal(parked.id, "c")
    assert run.state.log == ["a", "b", "left", "x", "right", "y", "z"]
    assert sorted(wiring.effects) == sorted(run.state.log)


async def test_the_branches_of_an_open_split_each_count_towards_a_quorum(engine, wiring):
    wiring.node("a", "join", port=explode)
    wiring.node("b", "fork", after="a")
    wiring.split("fork", "x", "y")
    wiring.nodes(x="join", y="join")
    wiring.gather("join", "end", join=2)
    assert (await engine.run(wiring.flow("a", "b"), Box())).state.log == ["b", "x", "y"]


async def test_a_cycle_through_a_split_and_its_gather_fires_once_a_round(engine, wiring):
    wiring.split("fork", "a", "b")
    wiring.nodes(a="join", b="b2", b2="join")
    wiring.gather("join", "j")
    again = {"again": "fork", "out": "end"}
    wiring.node("j", again, port=lambda state: "again" if len(state.log) < 12 else "out")
    assert (await engine.run(wiring.flow("fork"), Box())).state.log == ["a", "b", "b2", "j"] * 3


async def test_a_loser_of_one_round_cannot_arrive_in_the_next(engine, wiring):
    wiring.split("fork", "slow", "quick")
    wiring.node("slow", "join", after="last")
    wiring.nodes(quick="join", last="end")
    wiring.gather("join", "j", join="first", losers="finish")
    again = {"again": "fork", "out": "last"}
    wiring.node("j", again, port=lambda state: "again" if len(state.log) < 6 else "out")
    run = await engine.run(wiring.flow("fork"), Box())
    assert run.state.log == [*["quick", "j"] * 3, "last"]
    assert [wiring.effects.count(id) for id in ("slow", "j")] == [3, 3]


async def test_a_cycle_inside_one_branch_holds_up_the_gather_around_it(engine, wiring):
    wiring.split("fork", "a", "b")
    wiring.nodes(a="inner", b="inner", other="outer", z="end")
    wiring.gather("inner", "j")
    wiring.gather("outer", "z")
    again = {"again": "fork", "out": "outer"}
    wiring.node("j", again, port=lambda state: "again" if len(state.log) < 6 else "out")
    run = await engine.run(wiring.flow("fork", "other"), Box())
    assert run.state.log == [*["a", "b", "j"] * 2, "other", "z"]


async def test_a_cycle_through_an_open_split_sends_each_rounds_strand_to_one_gather(engine, wiring):
    wiring.split("fork", "side", "j")
    wiring.nodes(side="outer", other="outer", z="end")
    again = {"again": "fork", "out": "outer"}
    wiring.node("j", again, port=lambda state: "again" if len(state.log) < 3 else "out")
    wiring.gather("outer", "z")
    run = await engine.run(wiring.flow("fork", "other"), Box())
    assert run.state.log == [*["side", "j"] * 3, "other", "z"]


async def test_a_failure_goes_to_the_gather_that_its_strand_was_bound_for(engine, wiring):
    wiring.node("a", "join", port=explode)
    wiring.nodes(b="join", j="end")
    wiring.gather("join", "j", on_error="continue")
    assert (await engine.run(wiring.flow("a", "b"), Box())).state.log == ["b", "j"]


async def test_a_failure_that_is_bound_for_no_gather_stops_the_other_entrypoints(engine, wiring):
    wiring.node("a", "end", port=explode)
    wiring.node("b", "end", after="never")
    run = await engine.run(wiring.flow("a", "b"), Box(), check=False)
    assert (run.error.message, wiring.effects) == ("boom", ["a"])
