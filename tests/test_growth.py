"""The work of a run grows no faster than the run. It is counted, and not timed."""

import asyncio
import json
from dataclasses import dataclass, field
from typing import Any

import pytest

from anabranch import Engine, Flow, Loop, Retry, Split, Try, load, node
from anabranch.authoring import building
from anabranch.expressions.texts import fields_read
from anabranch.model.errors import ValueRefused
from anabranch.model.graph import FlowModel
from anabranch.runtime import threads
from anabranch.state.codec import Codec
from anabranch.state.reach import reach_of
from anabranch.state.working import State


@dataclass
class Books:
    rows: list[Any]
    item: Any = None
    out: list[Any] = field(default_factory=list)
    size: int = 0


def rows(count):
    return [{"id": at, "tags": ["a", "b"]} for at in range(count)]


@node
async def append(books):
    books.out.append({"id": books.item["id"], "pad": [0] * 20})


@node
def idle(books):
    pass


@node
async def fail(books):
    raise ValueError("no")


@pytest.fixture(params=["durable", "no journal"])
async def either(request, tmp_path):
    async with Engine(tmp_path / "runs.db" if request.param == "durable" else None) as engine:
        yield engine


@pytest.fixture
def conversions(monkeypatch):
    """How many values have been encoded or decoded."""
    count = [0]
    for name, method in (("encode", Codec.encode), ("decode", Codec.decode)):

        def counted(*args, real=method):
            count[0] += 1
            return real(*args)

        monkeypatch.setattr(Codec, name, counted)
    return count


BODIES = {
    "try": Try(append, retry=Retry(2)),
    "failing try": [Try(fail, catch=idle), append],
    "split": Split({"a": append, "b": idle}),
    "undo": append.undo(idle.named("back")),
}


@pytest.mark.parametrize("body", BODIES)
async def test_a_pass_of_a_loop_does_not_copy_the_state(either, conversions, body):
    flow = Flow("f", Books, [Loop(BODIES[body], over="rows", item="item"), fail.named("last")])
    work = []
    for count in (40, 160):
        conversions[0] = 0
        run = await either.run(flow, Books(rows(count)), check=False)
        work.append(conversions[0])
        assert [each["id"] for each in run.state.out] == list(range(count))
        assert run.state.rows == rows(count)
    assert work[1] < 5 * work[0]


async def test_nor_does_a_branch_of_a_document(either, conversions, tmp_path):
    branches = "".join(f'    b{n}: [{{set: {{v{n}: "{{{{ state.n }}}}"}}}}]\n' for n in range(50))
    (file := tmp_path / "f.yaml").write_text(f"steps:\n- split:\n{branches}")
    run = await either.run(load(file), {"n": 7, "rows": rows(100)})
    assert run.state == {"n": 7, "rows": rows(100)} | {f"v{n}": 7 for n in range(50)}
    assert conversions[0] < 5000


@pytest.mark.parametrize("expression", ["state.rows | length", "state['rows'] | length"])
async def test_an_expression_sees_a_large_field(either, tmp_path, expression):
    step = f'{{set: {{size: "{{{{ {expression} }}}}"}}}}'
    (file := tmp_path / "f.yaml").write_text(f"state: Books\nsteps: [split: {{a: [{step}]}}]")
    assert (await either.run(load(file, app=[Books]), Books(rows(100)))).state.size == 100


async def test_what_was_appended_unseen_is_there_for_whoever_looks(either):
    async def look(books):
        books.size = len(books.out)

    async def peek(books, ctx):
        books.size = len(ctx.parent.out)

    start = Books([], {"id": -1}, rows(100))
    for last in (look, Flow("inner", Books, [peek])):
        body = [Try(idle, retry=Retry(2)), append, Try(last, name="t")]
        state = (await either.run(Flow("f", Books, [Split({"a": body})]), start)).state
        assert (state.size, len(state.out)) == (101, 101)


def test_a_use_that_is_not_written_out_may_read_anything():
    assert fields_read({"a": ["{{ state.x.y + state.z }}", "state"]}) == {"x", "z"}
    for text in ("state", "state['x']", "state.get('x')", "state.keys ()", "state .x"):
        assert fields_read(f"{{{{ {text} }}}}") is None
    assert reach_of(lambda state: state.table.query("id in @state.ids")).reads is None


def test_a_flow_is_walked_once_however_deep_it_is_embedded(monkeypatch):
    flow = Flow("f", Books, [append.undo(idle)])
    for at in range(30):
        flow = Flow(f"f{at}", Books, [idle, flow])
    walks, walk = [], FlowModel.walk
    monkeypatch.setattr(FlowModel, "walk", lambda model: walks.append(1) or walk(model))
    assert Flow("top", Books, [flow]).plan.flows["f29"].undoes
    assert len(walks) < 30 * 6


async def test_a_lone_sync_node_does_not_wake_the_loop(monkeypatch):
    monkeypatch.setattr(threads, "MOMENT", 20)
    loop, wakes = asyncio.get_running_loop(), []
    wake = loop.call_soon_threadsafe
    monkeypatch.setattr(loop, "call_soon_threadsafe", lambda *call: wakes.append(wake(*call)))
    flow = Flow("f", Books, [idle])
    async with Engine(None) as engine:
        for _ in range(50):
            await engine.run(flow, Books([]))
    assert len(wakes) < 10


def test_flows_that_embed_each_other_are_surveyed_once(tmp_path, monkeypatch):
    flows = {f"f{at}": {"steps": [{"flow": "main"}]} for at in range(30)}
    steps = [{"flow": name} for name in flows]
    (file := tmp_path / "main.yaml").write_text(json.dumps({"steps": steps, "flows": flows}))
    surveys, survey = [], building.declared_classes
    monkeypatch.setattr(building, "declared_classes", lambda *it: surveys.append(1) or survey(*it))
    assert len(load(file).plan.flows) == 30 and len(surveys) == 1


def test_an_append_copies_the_list_only_for_whoever_holds_the_old_one():
    def append():
        state.working["out"].append(len(state.working["out"]))
        state.commit()

    state = State(Codec(), {"out": []})
    append()
    first = id(state.wire["out"])
    append()
    assert id(state.wire["out"]) == first
    whole = state.wire
    append()
    part = state.wire["out"]
    append()
    assert (whole, part, state.wire) == ({"out": [0, 1]}, [0, 1, 2], {"out": [0, 1, 2, 3]})
    state.working["out"].append(4)
    state.working["bad"] = object()
    with pytest.raises(ValueRefused):
        state.commit()
    assert state.wire == {"out": [0, 1, 2, 3]}


async def test_tries_with_no_pause_let_other_tasks_have_a_turn(engine, monkeypatch):
    monkeypatch.setattr("anabranch.stores.sqlite.store._QUICK", 60)
    ready = []

    @node(retry=Retry(20_000, delay=0))
    async def poll(state):
        asyncio.get_running_loop().call_soon(ready.append, True)
        assert ready

    assert (await engine.run(Flow("f", dict, poll), {})).status == "completed"
