"""Where calls run, and that they give the same result there."""

import asyncio
import inspect
import pickle
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, suppress
from copy import copy

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import wait_until

from anabranch import (
    Embed,
    End,
    Engine,
    Flow,
    FlowError,
    Group,
    Loop,
    Retry,
    Scatter,
    Secret,
    Split,
    StatePath,
    Try,
    UsageError,
    Wait,
    load,
    node,
    save,
)  # fmt: skip
from anabranch.executors import Processes, WorkerLost
from anabranch.formats.diagrams.labels import notes
from anabranch.runtime.remote import errand
from anabranch.testing import TestEngine, conformance
from anabranch.testing.clock import VirtualClock
from anabranch.testing.conformance.common import mark, marks

_here = threading.local()


class Threads:
    """Another backend, which is quick to start. It tells calls its name."""

    blobs, size = None, 2

    def __init__(self, name="threads"):
        self.name, self.jobs, self.sent = name, 0, bytearray()

    @asynccontextmanager
    async def open(self):
        yield self

    @asynccontextmanager
    async def worker(self):
        yield self.run

    async def run(self, job):
        def work():
            _here.name = self.name
            return job(abandoned)

        self.sent += pickle.dumps(job)
        abandoned, self.jobs = threading.Event(), self.jobs + 1
        try:
            return await asyncio.to_thread(work)
        finally:
            abandoned.set()


def where():
    return getattr(_here, "name", "local")


def say(name, **options):
    return node(lambda state: state.update({name: where()}), name=name, **options)


@pytest.fixture
async def roles(store):
    async with Engine(store, executors={name: Threads(name) for name in "ab"}) as engine:
        yield engine


@pytest.fixture(name="pool", scope="module")
def pool_fixture(tmp_path_factory):
    with Engine(tmp_path_factory.mktemp("pool"), executors={"process": "process:2"}) as engine:
        yield engine.sync


# Roles


async def test_a_role_holds_at_any_depth_until_another_is_named(roles):
    inner = Flow("inner", dict, [say("embedded")])
    split = Split({"x": say("x"), "y": Split({"z": say("z")}, executor="a")}, executor="b")
    body = [
        Loop([say("looped"), say("own", executor="b")], until=lambda _: True),
        Try(say("tried"), finally_=say("finally")),
        split, say("after split"), inner, say("home", executor="local"),
        Scatter("items", [say("item")], into="items"),
        Scatter("items", lambda _: where(), into="called"),
    ]  # fmt: skip
    flow = Flow("f", dict, [say("before"), Group("g", body, executor="a"), say("after")])
    state = (await roles.run(flow, {"items": [{}]})).state
    assert (state.pop("items"), state.pop("called")) == ([{"item": "a"}], ["a"])
    assert state == (
        dict.fromkeys(["before", "home", "after"], "local")
        | dict.fromkeys(["looped", "tried", "finally", "z", "after split", "embedded"], "a")
        | dict.fromkeys(["own", "x"], "b")
    )


async def test_one_flow_runs_under_the_role_of_each_place_that_embeds_it(roles):
    leaf = Flow("leaf", dict, [node(lambda state: state["seen"].append(where()), name="n")])
    middle = Flow("middle", dict, [Split({"only": leaf})])
    steps = [Embed(middle, executor=role, name=str(role)) for role in ("a", None, "b", "local")]
    run = await roles.run(Flow("f", dict, steps), {"seen": []})
    assert run.state["seen"] == ["a", "local", "b", "local"]


async def test_an_undo_runs_under_the_role_that_was_around_its_step(roles):
    undo = node(lambda state: state["seen"].append(where()), name="undo")
    inner = Flow("inner", dict, [say("n", executor="b").undo(undo)])
    body = [inner.embed(name="here"), inner.embed(executor="a"), lambda state: 1 / 0]
    run = await roles.run(Flow("f", dict, [Try(body, catch=[])]), {"seen": []})
    assert sorted(run.state["seen"]) == ["a", "local"]


async def test_an_unbound_role_is_refused_before_anything_runs_or_resumes(store):
    flow = Flow("f", dict, [Wait("w"), say("n", executor="gpu")])
    async with Engine(store, executors={"gpu": "local"}) as engine:
        await engine.run(flow, {}, id="parked")
    async with Engine(store, flows=[flow], executors={"gpus": "process"}) as engine:
        with pytest.raises(UsageError, match=r"'n' runs in the executor 'gpu'.*mean 'gpus'"):
            await engine.run(flow, {})
        with pytest.raises(UsageError, match="--executor gpu="):
            await engine.signal("parked", "w")
        assert [run.id for run in await engine.runs()] == ["parked"]
    async with Engine(store, flows=[flow], executors={"gpu": "local"}) as engine:
        assert (await engine.signal("parked", "w")).state == {"n": "local"}


@pytest.mark.parametrize(
    "executors", [{"a": "proces"}, {"a": 4}, {"a": "process:0"}, {"local": "process"}, ["a"]]
)
def test_a_bad_binding_is_refused(executors):
    with pytest.raises(UsageError):
        Engine(None, executors=executors)


def test_a_flow_names_a_role_and_not_an_executor():
    with pytest.raises(FlowError, match="executor= takes a role"):
        Flow("f", dict, [say("n", executor=Processes())])


@pytest.mark.parametrize("ending", ["yaml", "jsonld"])
def test_roles_are_saved_loaded_and_drawn(ending, tmp_path):
    @node(executor="a")
    def first(state: dict) -> None: ...

    inner = Flow("inner", dict, [node(first, executor=None)])
    body = [
        first, Split({"x": node(first, executor="b").named("x")}, executor="a"),
        Loop(first.named("l"), max_iterations=1, executor="b"), inner.embed(executor="a"),
        Scatter("items", inner, executor="b"), Try(first.named("t"), executor="local"),
    ]  # fmt: skip
    flow = Flow("f", dict, body)
    save(flow, file := tmp_path / f"f.{ending}")
    assert load(file, app=[first]).stored.digest == flow.stored.digest
    assert "runs in a" in notes(flow.definition.model.graph.placements[0], flow.definition)


def test_a_flow_without_an_executor_loads_none():
    code = (
        "import sys, anabranch as a\n"
        "with a.Engine(None) as e: e.sync.run(a.Flow('f', dict, [lambda state: None]), {})\n"
        "assert not {'loky', 'cloudpickle', 'distributed', 'fsspec'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_a_test_engine_binds_roles_and_passes_back_offs_at_once():
    @node(executor="a", retry=Retry(2, backoff=3600), timeout=60)
    def flaky(state, ctx):
        state["where"] = where() if ctx.tries == 2 else 1 / 0

    for executor, name in ((Threads("a"), "a"), ("local", "local")):
        async with TestEngine(executors={"a": executor}) as engine:
            assert (await engine.run(Flow("f", dict, [flaky]), {})).state == {"where": name}


# The same result


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_another_backend_can_run_the_conformance_checks(check, tmp_path):
    with conformance.engine(Threads(), tmp_path) as engine:
        check(engine, tmp_path)


class Model(pydantic.BaseModel, extra="allow"):
    a: dict = {}
    b: int = 0


def change(state, path, action):
    *way, last = path
    for key in way:
        state = state[key] if isinstance(state, dict) else getattr(state, key)
    held = state if isinstance(state, dict) else vars(state)
    if action == "drop":
        state.pop(last)
    elif action == "grow":
        grown = held[last]
        grown.append(1) if isinstance(grown, list) else grown.update({"new": 1})
    else:
        value = {"copy": lambda: copy(held[last]), "dict": lambda: {"a": {}}, "int": int}[action]()
        held.update({last: value}) if held is state else setattr(state, last, value)


_PATHS = ["a", "b", "c", "aa", "ab", "aaa", "ba", "bb", "bc", "baa", "d", "e"]
_ACTIONS = st.sampled_from(["drop", "grow", "copy", "dict", "int"])
_CHANGES = st.lists(st.tuples(st.sampled_from(_PATHS), _ACTIONS), max_size=3)


@pytest.mark.parametrize("journal", [True, False])
def test_any_two_branches_merge_or_conflict_alike(journal, store):
    def doing(changes, name):
        def do(state):
            for each in changes:
                with suppress(LookupError, AttributeError, TypeError):
                    change(state, *each)

        return node(do, name=name)

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(_CHANGES, _CHANGES)
    def check(one, other):
        start = {"a": {"a": {"a": {}}, "b": []}, "b": Model(a={"a": {}}), "c": [], "d": {0}}
        outcomes = []
        for role in ("local", "a"):
            split = Split({"x": doing(one, "x"), "y": doing(other, "y")}, executor=role)
            run = engine.sync.run(Flow("f", dict, [split], types=[Model]), start, check=False)
            outcomes.append((run.error, run.state, list(run.state)))
        assert outcomes[0] == outcomes[1]

    with Engine(store if journal else None, executors={"a": Threads()}) as engine:
        check()


@pytest.mark.parametrize("options", [{}, {"batch": 500}])
async def test_calls_travel_in_chunks(options, store):
    def items(state):
        yield from ({"n": n} for n in range(3000))

    body = node(lambda row: row.update(n=-row["n"]), name="negate")
    flow = Flow("f", dict, [Scatter(items, body, into="rows", executor="a", **options)])
    async with Engine(store, executors={"a": (threads := Threads())}) as engine:
        run = await engine.run(flow, {})
    assert run.state["rows"] == [{"n": -n} for n in range(3000)] and threads.jobs < 300


async def test_calls_of_one_chunk_each_see_their_own_parent(roles):
    inner = Scatter("one", lambda item, ctx: ctx.parent["n"], into="one")
    flow = Flow("f", dict, [Scatter("items", [inner], into="items", executor="a")])
    run = await roles.run(flow, {"items": [{"n": n, "one": [0]} for n in range(400)]})
    assert [item["one"] for item in run.state["items"]] == [[n] for n in range(400)]


async def test_what_a_path_does_to_a_large_field_is_committed(roles):
    @node(executor="a")
    def put(state, *, to: StatePath):
        to.write(-1)

    steps = [node(lambda state: None, name="idle"), *(put.with_(to=f"big.{n}") for n in range(3))]
    steps = [step.named(str(at)) for at, step in enumerate(steps)]
    run = await roles.run(Flow("f", dict, steps), {"big": [0] * 5000})
    assert (await roles.get(run.id)).state["big"][:4] == [-1, -1, -1, 0]


async def test_a_traceback_names_the_file_and_the_line(roles):
    flow = Flow("f", dict, [node(lambda state: state["missing"], name="n", executor="a")])
    traceback = (await roles.run(flow, {}, check=False)).error.traceback
    assert __file__ in traceback and 'state["missing"]' in traceback


@pytest.mark.parametrize(
    ("body", "options", "most"),
    [
        ("away", {}, 256),
        ("mixed", {}, 16),
        ("away", {"timeout": 60}, 2),
        ("away", {"concurrency": 5}, 5),
    ],
)
async def test_the_default_concurrency_follows_the_executor(body, options, most, roles):
    steps = [say("n"), *[say("m", executor="local")] * (body == "mixed")]
    scatter = Scatter("items", steps, executor="a", **options)
    run = await roles.run(Flow("f", dict, [scatter]), {"items": [{}] * 300})
    going = peak = 0
    for event in await roles.events(run.id):
        if str(event.address).endswith("> n"):
            going += {"started": 1, "committed": -1}.get(event.kind, 0)
            peak = max(peak, going)
    assert peak == most


async def test_what_cannot_hold_in_a_worker_is_refused_with_advice(store):
    lock = threading.Lock()
    cases = {
        "no key-value store": lambda state, ctx: ctx.kv("space"),
        "cannot make a link": lambda state, ctx: ctx.link("review"),
        "ctx.deps cannot be sent": lambda state, ctx: ctx.deps,
        "its code cannot be sent": lambda state: lock.locked(),
    }
    async with Engine(store, deps=lock, executors={"a": Threads()}) as engine:
        for message, function in cases.items():
            step = node(function, name="n", executor="a", retry=Retry(backoff=3600))
            error = (await engine.run(Flow("f", dict, [step]), {}, check=False)).error
            assert message in error.message and 'executor="local"' in error.message


async def test_a_once_node_whose_result_is_refused_is_in_doubt(roles):
    step = node(lambda state: state.update(x=iter(())), name="n", once=True, executor="a")
    run = await roles.run(Flow("f", dict, [step]), {}, check=False)
    assert run.error.type == "ValueRefused"
    assert (await roles.resume(run.id)).status == "parked"


async def test_a_backend_is_sent_only_the_secrets_that_calls_reveal(store):
    secrets = {name: f"the value of {name}" for name in ("FIRST", "SECOND", "UNUSED")}

    @node(executor="a")
    def use(state):
        state["sizes"] = [len(Secret(name).reveal()) for name in state["names"]]

    async with Engine(store, secrets=secrets, executors={"a": (threads := Threads())}) as engine:
        await engine.run(flow := Flow("f", dict, [use]), {"names": []})
        assert b"the value" not in threads.sent
        run = await engine.run(flow, {"names": ["FIRST", "SECOND", "FIRST"]})
    assert run.state["sizes"] == [18, 19, 18]
    assert [value.encode() in threads.sent for value in secrets.values()] == [True, True, False]


@pytest.mark.parametrize("executor", ["local", "process:1", Threads()])
async def test_a_call_sees_the_present_value_of_a_secret(executor, store):
    step = node(lambda s: s.update(n=len(Secret("TURNED").reveal())), name="n", executor="a")
    async with Engine(store, secrets=(secrets := {}), executors={"a": executor}) as engine:
        for value in ("an early value", "a much later value"):
            secrets["TURNED"] = value
            assert (await engine.run(Flow("f", dict, [step]), {})).state == {"n": len(value)}


async def test_a_call_that_waits_for_a_secret_in_vain_gives_up(store, monkeypatch):
    monkeypatch.setattr(errand, "_PATIENCE", 0)
    given_up = threading.Event()

    class Slow(Threads):
        async def run(self, job):
            if b"comes too late" in pickle.dumps(job) and not given_up.is_set():
                await asyncio.to_thread(wait_until, lambda: not errand._waiting)
                given_up.set()
            return await super().run(job)

    step = node(lambda s: s.update(n=len(Secret("LATE").reveal())), name="n", executor="a")
    async with Engine(store, secrets={"LATE": "comes too late"}, executors={"a": Slow()}) as engine:
        assert (await engine.run(Flow("f", dict, [step]), {})).state == {"n": 14}
    assert given_up.is_set()


@pytest.mark.parametrize("body", [lambda _: None, node(lambda _: None, name="n", timeout=1)])
async def test_waiting_for_a_worker_is_no_part_of_a_timeout(body):
    clock = VirtualClock(0)

    class Late(Threads):
        size = 1

        @asynccontextmanager
        async def worker(self):
            clock.move_to(clock.now() + 10)
            await asyncio.sleep(0)
            yield self.run

    timeout = 1 if inspect.isfunction(body) else None
    flow = Flow("f", dict, [Scatter("items", body, timeout=timeout, executor="a")])
    async with Engine(None, clock=clock, executors={"a": Late()}) as engine:
        assert (await engine.run(flow, {"items": [{}] * 5})).status == "completed"
    assert clock.now() >= 50


class Faulty(Threads):
    """Raises `error` in place of its first workers, or of the replies to some of its jobs."""

    def __init__(self, error, *, starts=0, replies=()):
        super().__init__()
        self.error, self.starts, self.replies = error, starts, replies

    @asynccontextmanager
    async def worker(self):
        if self.starts:
            self.starts -= 1
            raise self.error
        yield self.run

    async def run(self, job):
        reply = await super().run(job)
        if self.jobs in self.replies:
            raise self.error
        return reply


@pytest.mark.parametrize(
    ("faulty", "status", "calls"),
    [  # the first job finds that the worker lacks the code, and the second brings it
        (Faulty(WorkerLost(), starts=2), "completed", 1),
        (Faulty(WorkerLost(), starts=100), "failed", 0),
        (Faulty(WorkerLost(), replies=[2]), "completed", 1),
        (Faulty(WorkerLost(), replies=[3]), "parked", 1),
        (Faulty(RuntimeError(), replies=[3]), "parked", 1),
    ],
)
async def test_a_once_node_is_in_doubt_just_if_it_may_have_run(faulty, status, calls, tmp_path):
    @node(executor="a", once=True, retry=Retry(2, backoff=0))
    def pay(state):
        mark(tmp_path, "pay")

    async with Engine(tmp_path, executors={"a": faulty}) as engine:
        run = await engine.run(Flow("f", dict, [pay]), {}, check=False)
    assert (run.status, marks(tmp_path, "pay")) == (status, calls)
    assert status != "failed" or "no worker can be started" in run.error.message


async def test_a_once_node_has_no_chunk_mates(store):
    flow = Flow("f", dict, [Scatter("items", say("n", once=True), executor="a")])
    async with Engine(store, executors={"a": (threads := Threads())}) as engine:
        await engine.run(flow, {"items": [{}] * 60})
    assert threads.jobs >= 60


@pytest.mark.parametrize("batch", [2, None])
async def test_a_batch_node_that_drops_members_is_refused_alike(batch, roles):
    step = node(lambda rows: rows.clear(), name="n", batch=True)
    for role in ("local", "a"):
        flow = Flow("f", dict, [Scatter("items", step, batch=batch, executor=role)])
        run = await roles.run(flow, {"items": [{"n": 1}, {"n": 2}]}, check=False)
        assert run.error.type == "UndeclaredPort"


async def test_a_result_that_nobody_wants_need_not_be_storable(roles):
    flow = Flow("f", dict, [Scatter("items", iter, executor="a"), End("over")])
    assert (await roles.run(flow, {"items": [[], []]})).outcome == "over"
