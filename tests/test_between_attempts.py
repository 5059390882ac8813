"""What a phase changes between two attempts, and the half-done work that it meets."""

import pytest
from support import Box, say

from anabranch import Flow, Loop, Retry, Scatter, Split, Try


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


NESTINGS = {
    "top": lambda body: body,
    "try": lambda body: Try(body, retry=Retry(2, delay=0)),
    "branch": lambda body: Split({"a": body, "b": []}),
    "embedded": lambda body: Flow("inner", Box, body),
    "deep": lambda body: Split({"a": Flow("inner", Box, Split({"b": Try(body, retry=Retry(1))}))}),
}


@pytest.mark.parametrize("nesting", NESTINGS)
async def test_unfinished_work_sees_what_pre_renewed_and_the_run_reads_back(durable, nesting):
    tokens = ["expired", "fresh"]

    def log_in(box):
        box.answer = tokens.pop(0)
        box.out.append(box.answer)

    def use(box):
        if box.answer != "fresh":
            raise PermissionError

    flow = Flow("f", Box, NESTINGS[nesting]([say("a"), use]), pre=[log_in], post=[say("post")])
    run = await durable.run(flow, Box(), check=False)
    run = await durable.resume(run.id)
    assert (run.state.answer, run.state.out) == ("fresh", ["expired", "fresh"])
    assert sorted(run.state.log) == ["a", "post", "post"]
    assert (await durable.get(run.id)).state == run.state
