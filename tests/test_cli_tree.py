"""The tree that `show` and the live view draw from a run's events."""

import asyncio
import re

import pytest
from support import Box, say

from anabranch import Embed, End, Engine, Flow, Loop, Retry, Scatter, Split, Try, Wait, node
from anabranch.cli.output import unstyled
from anabranch.cli.progress import Progress
from anabranch.cli.tree import draw, duration


@pytest.fixture
def tree(store):
    async def tree(steps, height=60, **state):
        progress = Progress()
        async with Engine(store) as engine:
            run = await engine.run(Flow("f", Box, steps), Box(**state), check=False)
            for event in await engine.events(run.id):
                progress.take(event)
        lines = map(unstyled, draw(progress, 0, height))
        return [" ".join(re.sub(r"[\d.]+ m?s( each)?|━+─*|─+", "", x).split()) for x in lines]

    return tree


async def forever(state):
    await asyncio.Event().wait()


async def broken(state):
    raise ValueError("no")


async def test_items_fold_into_one_row_with_a_few_of_their_errors(tree):
    async def even(item):
        if item % 2:
            raise ValueError(f"odd {item}")

    scatter = Scatter("items", even, on_error="continue", errors="out", concurrency=1)
    assert await tree(scatter, items=list(range(2000))) == [
        "✓ scatter:even 2,000/2,000 1,000 failed port partial",
        "├ item 1: ValueError: odd 1",
        "├ item 3: ValueError: odd 3",
        "├ item 5: ValueError: odd 5",
        "└ … 997 more failed",
    ]


async def test_passes_and_their_scatters_add_up(tree):
    each = Scatter("items", [say("a")], name="each")
    loop = Loop(each, max_iterations=4, name="again").route({"exhausted": []})
    assert await tree(loop, items=[Box(), Box()]) == [
        "✓ again 4 passes port exhausted",
        "└ ✓ each 8/8 4 done",
        "└ ✓ a 8 done",
    ]


async def test_a_long_chain_keeps_its_ends_and_its_failure(tree):
    steps = [say(f"s{n}") for n in range(200)]
    steps[100] = node(broken).route({"failed": []})
    lines = await tree(steps, height=20)
    assert len(lines) <= 20
    assert (lines[0], lines[-1]) == ("✓ s0", "✓ s199")
    assert "✗ broken ValueError: no" in lines


async def test_retries_are_counted_and_a_later_success_clears_the_failure(tree):
    tries = []

    async def flaky(state):
        tries.append(1)
        assert len(tries) > 2

    guarded = Try(flaky, retry=Retry(tries=3, backoff="constant", delay=0), name="t")
    assert await tree(guarded) == ["✓ t 2 retries", "└ ✓ flaky"]


async def test_the_losers_of_an_inner_race_are_stopped_while_the_run_goes_on(tree):
    race = Split({"x": forever, "y": say("b"), "z": Wait("late")}, join="first", name="race")
    lines = await tree(Split({"a": [race, Wait("w")], "body": say("c")}, name="outer"))
    names = [line.lstrip("├└│ ") for line in lines]
    for line in ("◆ outer waiting", "○ forever stopped", "○ late stopped", "◆ w waiting", "✓ body"):
        assert line in names


async def test_a_failure_is_told_where_it_began_and_stops_the_other_branches(tree):
    assert await tree(Split({"a": forever, "b": broken}, name="both")) == [
        "✗ both",
        "├ ○ a",
        "│ └ ○ forever stopped",
        "└ ✗ b",
        "└ ✗ broken ValueError: no",
    ]


async def test_deep_recursion_stays_small(tree):
    async def down(state):
        state.n -= 1
        if not state.n:
            raise ValueError

    lines = await tree([node(down).route({"failed": End()}), Embed("f")], n=100)
    assert len(lines) < 20
    assert not any("●" in line for line in lines)


def test_durations():
    said = [duration(each) for each in (-1, 0.0021, 0.25, 61, 600, 7200, 259_200)]
    assert said == ["0.0 ms", "2.1 ms", "250 ms", "61.0 s", "10.0 min", "2.0 h", "3.0 days"]


async def test_undone_steps_are_marked_where_they_ran(tree):
    book = say("book").undo(say("unbook"))
    split = Split({"x": say("pay").undo(node(broken, name="refund"))}, name="s")
    assert await tree([Loop(book, over="items", name="l"), split, broken], items=[1, 2]) == [
        "✓ l 2/2",
        "└ ↩ book 2 done 2 undone",
        "✓ s",
        "└ ✗ x",
        "└ ✗ pay undo failed: ValueError: no",
        "✗ broken ValueError: no",
        "✗ (undo)",
        "├ ✗ refund ValueError: no",
        "└ ✓ unbook 2 done",
    ]


async def test_an_undo_inside_a_try_that_recovers(tree):
    guarded = Try([say("a").undo(say("b")), broken], catch=say("c"), name="t")
    assert await tree([guarded]) == [
        "✓ t",
        "├ ↩ a undone",
        "├ ✗ broken ValueError: no",
        "├ ✓ (undo)",
        "│ └ ✓ b",
        "└ ✓ catch",
        "└ ✓ c",
    ]


async def test_a_hand_off_leaves_no_step_open(tree):
    inner = Flow("inner", Box, [say("a"), End(start=Flow("next", Box, [say("b")]))])
    assert await tree([inner, End(start=inner)]) == ["✓ inner", "└ ✓ a"]
