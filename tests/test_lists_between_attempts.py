"""A half-done scatter or loop keeps the list that it began with."""

import pytest
from support import Box

from anabranch import Flow, Loop, Scatter


@pytest.mark.parametrize("kind", ["scatter", "loop"])
async def test_a_phase_that_reloads_the_list_does_not_shift_finished_items(durable, kind):
    listings, calls = [["b", "c"], ["a", "b", "c"]], []

    def reload(box):
        box.items = listings.pop(0)

    def upper(item):
        calls.append(item)
        if calls == ["b", "c"]:
            raise OSError
        return item.upper()

    def collect(box):
        box.out.append(upper(box.answer))

    step = {
        "scatter": Scatter("items", upper, into="out", concurrency=1),
        "loop": Loop(collect, over="items", item="answer"),
    }[kind]
    run = await durable.run(Flow("f", Box, step, pre=[reload]), Box(), check=False)
    run = await durable.resume(run.id)
    assert (run.state.out, calls) == (["B", "C"], ["b", "c", "c"])
