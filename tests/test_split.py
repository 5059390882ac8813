"""Splits: joins, needs, failures, timeouts, reports, and ways out of a branch."""

import asyncio
import threading
from typing import Literal

import pytest
from support import Box, say, until

from anabranch import Break, End, Engine, Flow, Goto, Loop, Retry, Sleep, Split, Try, Wait, node


def boom(name="boom", effects=None):
    async def function(state):
        state.log.append(name)
        if effects is not None:
            effects.append(name)
        raise ValueError(name)

    return node(function, name=name)


def when(condition, name):
    """A node that goes on once something is true, and then logs its name."""

    async def function(state):
        await until(condition)
        state.log.append(name)

    return node(function, name=name)


def hang(name="hang", effects=None):
    async def function(state):
        if effects is not None:
            effects.append(name)
        await asyncio.Event().wait()

    return node(function, name=name)


async def run(engine, *steps, **options):
    return await engine.run(Flow("flow", Box, list(steps), **options), Box(), check=False)


def statuses(run):
    return {name: entry["status"] for name, entry in run.state.data.items()}


async def test_six_sync_and_six_async_branches_all_overlap(engine):
    barrier, inside = threading.Barrier(7, timeout=20), asyncio.Barrier(6)

    def blocking(state):
        barrier.wait()
        state.n += 1

    async def waiting(state):
        if await inside.wait() == 0:
            await asyncio.to_thread(barrier.wait)
        await inside.wait()
        state.n += 1

    branches = {f"b{i}": node([blocking, waiting][i % 2], name=f"b{i}") for i in range(12)}
    assert (await run(engine, Split(branches, merge={"n": "sum"}))).state.n == 12


async def test_a_gather_fires_once_after_uneven_branches_and_merges_in_declared_order(engine):
    effects = []
    late = [when(lambda: "b" in effects, "c"), say("d"), say("e")]
    done = await run(engine, Split({"long": late, "short": say("b", effects)}), say("j", effects))
    assert (done.state.log, effects) == (["c", "d", "e", "b", "j"], ["b", "j"])


async def test_a_branch_never_sees_an_unrelated_ones_changes(engine):
    effects = []

    async def look(state):
        await until(lambda: effects)
        state.out = list(state.log)

    done = await run(engine, say("before"), Split({"a": say("a", effects), "b": look}))
    assert done.state.out == ["before"]


async def test_a_diamond_of_needs_applies_each_change_once(engine):
    async def bottom(state):
        state.out = list(state.log)

    branches = {"bottom": bottom, "left": say("l"), "right": say("r"), "top": say("t")}
    needs = {"left": ["top"], "right": ["top"], "bottom": ["right", "left"]}
    done = await run(engine, Split(branches, needs=needs))
    assert done.state.out == done.state.log == ["t", "l", "r"]


async def test_a_branch_starts_when_its_needs_have_ended_without_waiting_for_others(engine):
    effects = []
    branches = {"slow": when(lambda: effects, "slow"), "a": say("a"), "b": say("b", effects)}
    done = await run(engine, Split(branches, needs={"b": ["a"]}))
    assert done.state.log == ["slow", "a", "b"]


async def test_a_failed_need_skips_its_dependants_and_theirs(engine):
    branches = {"a": boom(), "b": say("b"), "c": say("c"), "d": say("d")}
    split = Split(branches, needs={"b": ["a"], "c": ["b"]}, on_error="continue", report="data")
    done = await run(engine, split)
    assert done.state.log == ["d"]
    assert statuses(done) == {"a": "failed", "b": "skipped", "c": "skipped", "d": "completed"}


async def test_a_conflict_between_two_needs_fails_before_their_dependant_starts(engine):
    async def write(state):
        state.n = 1

    effects = []
    branches = {"a": node(write, name="a"), "b": node(write, name="b"), "c": say("c", effects)}
    done = await run(engine, Split(branches, needs={"c": ["a", "b"]}))
    assert (done.error.type, effects) == ("MergeConflict", [])


async def test_a_failure_cancels_the_other_branches_after_their_clean_up(engine):
    effects = []
    other = Try(hang("hang", effects), finally_=say("clean", effects))
    done = await run(engine, Split({"a": [when(lambda: effects, "a"), boom()], "b": other}))
    assert (done.status, done.error.message, done.state.log) == ("failed", "boom", [])
    assert effects == ["hang", "clean"]


async def test_a_handled_failure_keeps_the_siblings_result(engine):
    effects = []
    done = await run(engine, Split({"a": Try(boom(), catch=say("catch", effects)), "b": say("b")}))
    assert (done.state.log, effects) == (["catch", "b"], ["catch"])


async def test_a_routed_failure_goes_on_with_the_report_and_no_changes(engine):
    split = Split({"a": boom(), "b": [say("b"), hang()]}, report="data")
    done = await run(engine, split.route({"failed": say("handled")}))
    assert (done.state.log, statuses(done)) == (["handled"], {"a": "failed", "b": "cancelled"})


async def test_the_report_has_each_branchs_changes_error_and_time(engine, clock):
    async def slow(state):
        clock.advance(3)
        state.n = 7

    done = await run(engine, Split({"a": slow, "b": boom()}, on_error="continue", report="data"))
    a, b = done.state.data.values()
    assert a == {"status": "completed", "changes": {"n": 7}, "error": None, "time": 3}
    assert (b["changes"], b["error"]["type"], b["error"]["message"]) == ({}, "ValueError", "boom")


@pytest.mark.parametrize(("on_error", "status"), [("fail", "failed"), ("continue", "completed")])
async def test_first_takes_the_first_to_end_even_if_it_failed(engine, on_error, status):
    done = await run(engine, Split({"a": hang(), "b": boom()}, join="first", on_error=on_error))
    assert (done.status, done.state.log) == (status, [])


async def test_any_outlasts_failures(engine):
    effects = []
    branches = {"a": boom("a", effects), "b": when(lambda: effects, "b"), "c": hang()}
    done = await run(engine, Split(branches, join="any", report="data"))
    assert done.state.log == ["b"]
    assert statuses(done) == {"a": "failed", "b": "completed", "c": "cancelled"}


async def test_a_quorum_merges_its_members_only(engine):
    branches = {"a": [say("a"), hang()], "b": say("b"), "c": boom(), "d": say("d")}
    assert (await run(engine, Split(branches, join=2))).state.log == ["b", "d"]


@pytest.mark.parametrize(
    ("branches", "needs"),
    [
        ({"a": boom("a"), "b": boom("b")}, {}),
        ({"a": boom("a"), "b": say("b")}, {"b": ["a"]}),
        ({"a": boom("a"), "b": End()}, {}),
    ],
    ids=["failed", "skipped", "ended"],
)
async def test_a_quorum_fails_as_soon_as_it_cannot_be_met(engine, branches, needs):
    done = await run(engine, Split({**branches, "c": hang()}, needs=needs, join=2))
    assert done.error.type == "QuorumNotMet"
    assert "'a' failed" in done.error.message


async def test_cancelled_losers_clean_up_before_the_gather_fires(engine):
    effects = []
    loser = Try(hang("hang", effects), finally_=[say("one", effects), say("two", effects)])
    race = Split({"loser": loser, "winner": when(lambda: effects, "winner")}, join="first")
    done = await run(engine, race, say("next", effects))
    assert (effects, done.state.log) == (["hang", "one", "two", "next"], ["winner", "next"])


async def test_a_losers_wait_is_closed(durable):
    race = Split({"ask": Wait("ask"), "a": say("a")}, join="first")
    done = await run(durable, race, Wait("later"))
    assert [wait.name for wait in done.waits] == ["later"]


async def test_losers_told_to_finish_hold_up_only_the_end_and_merge_nothing(engine):
    effects = []
    slow = [when(lambda: effects, "slow"), say("finished", effects)]
    race = Split({"slow": slow, "a": say("a")}, join="first", losers="finish", report="data")
    done = await run(engine, race, say("next", effects))
    assert (effects, done.state.log) == (["next", "finished"], ["a", "next"])
    assert statuses(done) == {"slow": "running", "a": "completed"}


async def test_a_catch_sees_the_steps_after_a_gather_though_a_loser_was_still_running(engine):
    race = Split({"slow": hang(), "a": say("a")}, join="first", losers="finish")
    done = await run(engine, Try([race, say("next"), boom()], catch=say("catch")))
    assert done.state.log == ["a", "next", "catch"]


async def test_a_resume_keeps_the_winner_and_the_state_while_a_loser_is_parked(store):
    effects = []
    branches = {"slow": [Wait("slow"), say("slow2", effects)], "a": say("a", effects)}
    race = Split(branches, join="first", losers="finish")
    flow = Flow("flow", Box, [race, say("next", effects), Wait("last"), say("end")])
    async with Engine(store) as engine:
        parked = await engine.run(flow, Box())
        assert parked.state.log == ["a", "next"]
    for wait in ("slow", "last"):
        async with Engine(store, flows=[flow]) as engine:
            done = await engine.signal(parked.id, wait)
    assert (done.state.log, effects) == (["a", "next", "end"], ["a", "next", "slow2"])


async def test_a_resume_cleans_up_the_dependant_that_had_started_in_a_race(store, clock):
    effects = []
    late = Try(hang("hang", effects), finally_=[Wait("tidy"), say("clean", effects)])
    branches = {"b": when(lambda: effects, "b"), "a": say("a"), "c": late, "d": say("d", effects)}
    flow = Flow("flow", Box, Split(branches, join=2, needs={"c": ["a"], "d": ["b"]}))
    async with Engine(store, clock=clock) as engine:
        parked = await engine.run(flow, Box())
        done = await engine.signal(parked.id, "tidy")
    assert (done.state.log, effects) == (["b", "a"], ["hang", "clean"])


@pytest.mark.parametrize("stuck", [hang(), Sleep(100)], ids=["running", "parked"])
async def test_a_timeout_fails_the_branches_that_have_not_ended(engine, clock, stuck):
    effects = []
    branches = {"a": say("a"), "b": [say("b"), say("b2"), say("b3", effects), stuck]}
    split = Split(branches, timeout=1, on_error="continue", report="data")
    running = asyncio.ensure_future(run(engine, split))
    await until(lambda: effects)
    await clock.leap(1)
    done = await running
    assert (done.state.log, statuses(done)) == (["a"], {"a": "completed", "b": "timed_out"})


async def test_a_timeout_fails_the_run_unless_failures_are_tolerated(engine, clock):
    running = asyncio.ensure_future(run(engine, Split({"a": hang()}, timeout=5)))
    await clock.leap(5)
    assert (await running).error.type == "TimeoutError"


async def test_a_timeout_does_not_reach_past_the_gather(engine, clock):
    async def later(state):
        clock.advance(10)
        effects.append("later")

    effects = []
    branches = {"slow": when(lambda: effects, "slow"), "a": say("a")}
    race = Split(branches, join="first", losers="finish", timeout=5)
    assert (await run(engine, race, later, say("end"))).state.log == ["a", "end"]


async def test_a_branch_that_ends_is_skipped_and_merges_nothing(engine):
    split = Split({"a": [say("a"), End("early")], "b": say("b")}, report="data")
    done = await run(engine, split, say("next"))
    assert (done.outcome, done.state.log) == ("done", ["b", "next"])
    assert statuses(done) == {"a": "skipped", "b": "completed"}


async def test_when_every_branch_ends_all_are_merged_by_the_splits_rules(engine):
    async def count(state):
        state.n += 1

    branches = {name: [node(count, name=name), End(name)] for name in "ab"}
    done = await run(engine, Split(branches, merge={"n": "sum"}))
    assert (done.outcome, done.state.n) == ("a", 2)


async def test_a_failed_end_decides_the_flow_and_stops_no_other_strand(engine):
    done = await run(engine, Split({"a": End("bad", failed=True), "b": say("b")}), say("next"))
    assert (done.status, done.outcome, done.state.log) == ("failed", "bad", ["b", "next"])


async def test_a_tolerated_failure_on_the_way_to_an_end_is_reported(engine):
    effects = []
    branches = {"a": [boom("a", effects), End()], "b": when(lambda: effects, "b")}
    done = await run(engine, Split(branches, on_error="continue", report="data"))
    assert (done.status, statuses(done)) == ("completed", {"a": "failed", "b": "completed"})


async def test_a_split_does_not_tolerate_a_failure_beyond_its_gather(engine):
    branches = {"a": Goto("boom"), "b": End()}
    done = await run(engine, Split(branches, on_error="continue"), boom())
    assert (done.status, done.error.message) == ("failed", "boom")


async def test_a_break_in_a_branch_leaves_the_loop_once_the_pass_has_ended(engine):
    loop = Loop([Split({"a": [say("a"), Break()], "b": say("b")}), say("rest")])
    assert (await run(engine, loop, say("after"))).state.log == ["a", "b", "rest", "after"]


async def test_a_goto_may_loop_within_a_branch(engine):
    @node
    async def again(state) -> Literal["again", "enough"]:
        state.n += 1
        return "again" if state.n < 3 else "enough"

    branch = [say("a"), again.route({"again": Goto("a"), "enough": []})]
    done = await run(engine, Split({"a": branch, "b": say("b")}), say("next"))
    assert done.state.log == ["a", "a", "a", "b", "next"]


async def test_a_new_attempt_redoes_only_the_failed_branch(durable):
    effects = []

    async def shaky(state):
        await until(lambda: "a2" in effects)
        effects.append("shaky")
        assert effects.count("shaky") > 1

    branches = {"a": [say("a", effects), say("a2", effects)], "b": [say("b", effects), shaky]}
    failed = await run(durable, Split(branches))
    assert (await durable.resume(failed.id)).state.log == ["a", "a2", "b"]
    assert sorted(effects) == ["a", "a2", "b", "shaky", "shaky"]


async def test_a_resume_matches_steps_by_address_when_the_speeds_are_reversed(store):
    effects, blocked = [], {"a2"}

    def step(name):
        async def function(state):
            await until(lambda: name not in blocked)
            effects.append(name)
            state.log.append(name)

        return node(function, name=name)

    flow = Flow("flow", Box, Split({b: [step(f"{b}{i}") for i in (1, 2, 3)] for b in "ab"}))
    blocked.add("b3")
    async with Engine(store) as engine:
        await engine.start(flow, Box(), id="run")
        await until(lambda: len(effects) == 3)
    blocked.remove("a2")
    async with Engine(store, flows=[flow]) as engine:
        await engine.resume("run", block=False)
        await until(lambda: "a3" in effects)
        blocked.clear()
        done = await engine.resume("run")
    assert done.state.log == sorted(effects) == ["a1", "a2", "a3", "b1", "b2", "b3"]


async def test_cancelling_a_parked_run_cleans_up_after_a_gather_whose_loser_is_parked(durable):
    effects = []
    branches = {"slow": Wait("slow"), "a": say("a"), "failing": boom()}
    race = Split(branches, join="any", losers="finish")
    parked = await run(durable, race, Try(Wait("last"), finally_=say("clean", effects)))
    done = await durable.cancel(parked.id)
    assert (done.status, effects, done.state.log) == ("cancelled", ["clean"], ["a", "clean"])


async def test_a_tolerated_failure_is_not_the_error_of_a_cancelled_run(durable):
    parked = await run(durable, Split({"a": boom(), "b": Wait("b")}, on_error="continue"))
    done = await durable.cancel(parked.id)
    assert (done.status, done.error) == ("cancelled", None)


async def test_a_race_that_is_won_during_a_cancellation_is_decided_by_the_next_attempt(durable):
    winner = Try(say("a"), finally_=Wait("tidy"))
    parked = await run(durable, Split({"loser": Wait("never"), "winner": winner}, join="first"))
    await durable.cancel(parked.id)
    assert (await durable.signal(parked.id, "tidy", check=False)).status == "cancelled"
    done = await durable.resume(parked.id)
    assert (done.status, done.state.log) == ("completed", ["a"])


async def test_a_step_after_a_gather_keeps_its_key_whenever_another_branch_ends(engine):
    keys, effects = [], []

    async def use_key(state, ctx):
        keys.append(ctx.key)
        assert len(keys) > 1

    async def ending(state):
        effects.append("ending")
        await until(lambda: len(effects) == 1 or len(keys) == 2)

    split = Split({"a": [ending, End()], "b": when(lambda: effects, "b")})
    done = await run(engine, Try([split, use_key], retry=Retry(tries=2, backoff=0)))
    assert (done.status, len(keys), len(set(keys))) == ("completed", 2, 1)


@pytest.mark.parametrize(
    "around",
    [
        lambda body: Loop(body, until=lambda box: True),
        lambda body: Try(body),
        lambda body: Try(node(lambda box: 1 / 0, name="divide"), catch=body),
        lambda body: Split({"inner": body, "other": say("other")}, name="outer"),
    ],
    ids=["loop", "try", "catch", "split"],
)
async def test_a_failed_end_in_a_branch_decides_the_flow_from_inside_any_container(engine, around):
    split = Split({"bad": [say("bad"), End("no", failed=True)], "good": say("good")})
    run = await engine.run(Flow("f", Box, [around(split), say("after")]), Box(), check=False)
    assert (run.status, run.outcome, run.state.log[-1]) == ("failed", "no", "after")


async def test_a_branch_does_not_store_the_state_that_it_starts_from(store):
    flow = Flow("f", Box, Split({f"b{n}": say(f"b{n}") for n in range(50)}))
    async with Engine(store) as engine:
        run = await engine.run(flow, Box(items=list(range(5000))))
        assert (await engine.get(run.id)).state == run.state
    # The list takes 15 kB, and is made of values too small to be stored by hash.
    assert sum(each.stat().st_size for each in store.parent.glob("runs.db*")) < 300_000


async def test_a_new_attempt_does_not_redo_a_branch_whose_failure_was_tolerated(durable):
    calls = []

    async def bad(box):
        calls.append("bad")
        raise OSError("down")

    split = Split({"bad": bad, "asks": Wait("w", into="answer")}, on_error="continue")
    run = await durable.run(Flow("f", Box, split), Box())
    assert (await durable.cancel(run.id)).status == "cancelled"
    assert (await durable.resume(run.id)).status == "parked"
    run = await durable.signal(run.id, "w", "yes")
    assert (run.status, run.attempt, run.state.answer, calls) == ("completed", 2, "yes", ["bad"])
