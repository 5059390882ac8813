"""A path that ends in "?" may lead nowhere."""

import pytest
from support import Box, say

from anabranch import Flow, FlowError, Loop, Scatter


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"a": {"b": [1]}}, 1),
        ({"a": {"b": []}}, None),
        ({"a": None}, None),
        ({}, None),
        ({"a": {"b": {"0?": "a key like any other"}}}, "a key like any other"),
    ],
)
async def test_a_mapping_gives_none_for_what_is_missing(engine, state, expected):
    inner = Flow("inner", dict, [])
    step = inner.embed(inputs={"x": "a.b.0?"}, outputs={"got": "x", "none": "y?"})
    run = await engine.run(Flow("outer", dict, step), state)
    assert run.state == state | {"got": expected, "none": None}


async def test_a_method_of_a_text_is_no_field(engine):
    step = Flow("inner", dict, []).embed(inputs={"x": "book.title?"}, outputs={"got": "x"})
    assert (await engine.run(Flow("outer", dict, step), {"book": "Emma"})).state["got"] is None


async def test_a_missing_list_has_no_items(engine):
    steps = [Scatter("data.rows?", str, into="out"), Loop(say("pass"), over="data.rows?")]
    flow = Flow("f", Box, steps)
    assert (await engine.run(flow, Box(out=["old"]))).state == Box()
    state = (await engine.run(flow, Box(data={"rows": [1]}))).state
    assert (state.out, state.log) == (["1"], ["pass"])


def test_it_is_still_checked_against_the_type():
    Flow("f", Box, Scatter("items?", str))
    with pytest.raises(FlowError, match="Did you mean 'items'"):
        Flow("f", Box, Scatter("itmes?", str))
