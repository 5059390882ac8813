"""The tree of a stream: in batches, and after its history was compacted."""

import asyncio
import re
from typing import Literal

import pytest
from streaming import eager_fixture  # noqa: F401

from anabranch import Engine, Flow, Retry, Scatter, Split, Try, node
from anabranch.cli.output import unstyled
from anabranch.cli.progress import Progress
from anabranch.cli.tree import draw
from anabranch.model.address import Address
from anabranch.runtime.events import Event


@pytest.fixture
def tree(store):
    async def tree(step, until=lambda event: False, **state):
        progress = Progress()
        async with Engine(store) as engine:
            run = await engine.run(Flow("f", dict, step), state, check=False)
            for event in await engine.events(run.id):
                progress.take(event)
                if until(event):
                    break
        lines = map(unstyled, draw(progress, 0))
        return [" ".join(re.sub(r"[\d.]+ m?s( each)?|━+─*|─+", "", x).split()) for x in lines]

    return tree


def rows(state):
    for n in range(state["n"]):
        yield {"n": n}


@node(batch=True)
def parity(rows: list[dict]) -> list[Literal["odd", "even"]]:
    if any(row["n"] == 7 for row in rows):
        raise ValueError("seven")
    return ["odd" if row["n"] % 2 else "even" for row in rows]


async def first(row: dict) -> None:
    if row["n"] % 100 == 7:
        raise ValueError("seven")


async def second(row: dict) -> None:
    pass


def same(items):
    return items


async def test_members_are_counted_and_a_halved_batch_is_no_failure(tree):
    body = parity.route({"odd": second, "even": []})
    assert await tree(Scatter(rows, body, batch=10, on_error="continue", errors="bad"), n=35) == [
        "✓ scatter:parity 35 items 1 failed port partial",
        "├ ✓ parity 34 done",
        "├ ✓ second 16 done",
        "└ item 7: ValueError: seven",
    ]


async def test_a_functions_batches_count_as_they_end(tree):
    scatter = Scatter("xs", same, batch=10, concurrency=1)
    xs = list(range(35))
    assert await tree(scatter, lambda event: event.kind == "batch", xs=xs) == [
        "● scatter:same 10/35"
    ]
    assert await tree(scatter, xs=xs) == ["✓ scatter:same 35/35"]


async def test_a_batchs_retry_is_the_scatters_and_leaves_no_step_retrying(tree):
    faults = [OSError("busy")]

    @node(batch=True, retry=Retry(2, delay=0))
    def flaky(rows: list[dict]) -> None:
        if faults:
            raise faults.pop()

    assert await tree(Scatter(rows, [second, flaky], batch=5), n=5) == [
        "✓ scatter:second 5 items 1 retry",
        "├ ✓ second 5 done",
        "└ ✓ flaky 5 done",
    ]


async def test_a_branch_may_be_called_like_a_batch(tree):
    lines = await tree(Split({"batch 1": second}))
    assert lines[1:] == ["└ ✓ batch 1", "└ ✓ second"]


@pytest.mark.parametrize("batch", [None, 7])
@pytest.mark.parametrize("over", [rows, "xs"], ids=["source", "list"])
async def test_a_compacted_scatter_has_its_true_counts(over, batch, tree, eager):
    scatter = Scatter(over, [first, second], batch=batch, on_error="continue", errors="bad")
    top, *rest = await tree(scatter, n=600, xs=[{"n": n} for n in range(600)])
    assert re.match(r"✓ scatter:first (600 items|600/600) 6 failed port partial", top)
    assert over == "xs" or not rest or top.endswith("history compacted")
    for line in rest if "compacted" in top else ():
        assert not re.search(r"\d done|running|stopped", line)


async def test_a_step_that_ended_in_a_compacted_stretch_is_not_called_stopped(tree, eager):
    reached, ended = asyncio.Event(), asyncio.Event()

    async def item(n):
        if n == 20:
            reached.set()
            await ended.wait()

    async def numbers(state):
        for n in range(600):
            yield n

    async def beside(state):
        await reached.wait()
        ended.set()

    side = Try(beside, name="side")
    lines = await tree(Split({"b": side, "a": Scatter(numbers, item, concurrency=1)}))
    assert "└ ✓ scatter:item 600 items" in lines
    assert "│ └ · side history compacted" in lines
    assert not any("stopped" in line for line in lines)


async def test_steps_keep_their_order_though_the_first_events_are_of_later_ones():
    def event(kind, *address, **data):
        return Event(0, 0, kind, Address.of(address), data)

    progress, scatter = Progress(), [("s", 0, None)]
    counts = {"address": Address.of(scatter), "items": 50, "failed": 0}
    progress.take(event("started", *scatter))
    progress.take(event("compacted", scatters=[counts], open=[Address.of([("s", 0, 50)])]))
    for index, step in [(50, "b"), (51, "a"), (51, "b")]:
        progress.take(event("committed", ("s", 0, index), (step, 0, None), port="done"))
    assert list(progress.root.children["s"].children) == ["a", "b"]
