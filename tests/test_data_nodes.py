"""The built-in nodes for values, lists and files."""

import asyncio
import logging
import os
import signal
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import pytest

from anabranch import Blob, Engine, Flow, FlowError, Retry, Try, node
from anabranch.nodes import (
    dedupe,
    fail,
    filter_,
    group_by,
    limit,
    log,
    pick_best,
    read_file,
    set_,
    sort,
    switch,
    write_file,
)

ROWS = [{"k": "b", "n": 2}, {"k": "a", "n": 3}, {"k": "b", "n": 3}, {"k": "a", "n": 1}]


@dataclass
class Row:
    k: str
    n: int


@dataclass
class Table:
    rows: tuple[Row, ...] = ()
    groups: dict[str, list[Row]] = field(default_factory=dict)
    best: Row = field(default_factory=lambda: Row("none", 0))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.fixture
def after(engine):
    async def after(*steps, **state):
        return (await engine.run(Flow("f", dict, list(steps)), state)).state

    return after


@pytest.fixture
def failure(engine):
    async def failure(*steps, **state):
        run = await engine.run(Flow("f", dict, list(steps)), state, check=False)
        assert run.status == "failed"
        return run.error

    return failure


async def test_set_works_from_the_state_before(after):
    step = set_.with_(values={"a": "{{ state.b }}", "b": "{{ state.a }}", "c.d": ["{{ state.a }}"]})
    assert await after(step, a=1, b=2) == {"a": 2, "b": 1, "c": {"d": [1]}}


async def test_set_makes_the_type_that_the_state_declares(engine):
    flow = Flow("f", Table, [set_.with_(values={"best": {"k": "x", "n": "{{ 1 + 1 }}"}})])
    assert (await engine.run(flow, Table())).state.best == Row("x", 2)


@pytest.mark.parametrize(("state", "port"), [({"n": 9}, "big"), ({"n": 1, "m": 1}, "other"),
                                             ({"n": 1, "m": 0}, "default")])  # fmt: skip
async def test_switch_takes_the_first_case_and_evaluates_no_later_one(after, state, port):
    step = switch.with_(cases={"big": "{{ state.n > 5 }}", "other": "{{ state.m }}"})
    routes = {each: set_.with_(values={each: True}) for each in ("big", "other", "default")}
    assert await after(step.route(routes), **state) == state | {port: True}


@pytest.mark.parametrize(
    ("step", "positions"),
    [
        (filter_.with_(over="xs", where="{{ item.n > 1 and index != 1 }}"), [0, 2]),
        (sort.with_(over="xs", by="{{ item.k }}"), [1, 3, 0, 2]),
        (sort.with_(over="xs", by="{{ item.n }}", descending=True), [1, 2, 0, 3]),
        (sort.with_(over="xs", by=["{{ item.k }}", "{{ -item.n }}"]), [1, 3, 2, 0]),
        (limit.with_(over="xs", count="{{ 1 + 1 }}"), [0, 1]),
        (limit.with_(over="xs", count=3, keep="last"), [1, 2, 3]),
        (limit.with_(over="xs", count=5, keep="last"), [0, 1, 2, 3]),
        (limit.with_(over="xs", count=0, keep="last"), []),
        (dedupe.with_(over="xs", by="{{ item.k }}"), [0, 1]),
    ],
)
async def test_a_list_node_works_on_dicts_records_and_an_empty_list(engine, after, step, positions):
    expected = [ROWS[at] for at in positions]
    assert await after(step, xs=ROWS) == {"xs": expected}
    assert await after(step, xs=[]) == {"xs": []}
    flow = Flow("typed", Table, [step.with_(**{**step.parameters, "over": "rows"})])
    run = await engine.run(flow, {"rows": ROWS})
    assert run.state.rows == tuple(Row(**each) for each in expected)


async def test_a_result_shares_no_item_with_its_list(after):
    async def change(state):
        for each in (state["kept"][0], state["best"], state["groups"][1][0]):
            each.append("changed")

    state = await after(
        limit.with_(over="xs", count=1, into="kept"),
        pick_best.with_(over="xs", into="best"),
        group_by.with_(over="xs", by="{{ item[0] }}", into="groups"),
        change,
        xs=[[1]],
    )
    assert (state["xs"], state["best"]) == ([[1]], [1, "changed"])


async def test_dedupe_compares_contents_and_knows_true_from_one(after):
    xs = [1, True, 1.0, Decimal(1), "1", {"a": [1], "b": 2}, {"b": 2, "a": [1]}, [True], [1], None]
    kept = (await after(dedupe.with_(over="xs"), xs=xs))["xs"]
    assert repr(kept) == repr([1, True, "1", {"a": [1], "b": 2}, [True], [1], None])


async def test_groups_and_the_best_of_records(engine):
    steps = [
        group_by.with_(over="rows", by="{{ item.k }}", into="groups"),
        pick_best.with_(over="rows", by="{{ item.n }}", into="best"),
    ]
    flow = Flow("f", Table, steps)
    state = (await engine.run(flow, {"rows": ROWS})).state
    assert state.groups == {"b": [Row("b", 2), Row("b", 3)], "a": [Row("a", 3), Row("a", 1)]}
    assert state.best == Row("a", 3)
    assert (await engine.run(flow, Table())).state == Table()


async def test_the_best_of_nothing_is_none(after):
    step = pick_best.with_(over="xs?", lowest=True, into="best")
    assert await after(step, best="old") == {"best": None}
    assert await after(step, xs=[2, 1.5]) == {"xs": [2, 1.5], "best": 1.5}


@pytest.mark.parametrize(
    ("step", "xs", "words"),
    [
        (sort.with_(over="xs"), [1, "2"], "index 1 gives a text and the first gives an int"),
        (sort.with_(over="xs"), [1, True], "index 1 gives a bool"),
        (sort.with_(over="xs"), [[1], ["a"]], "cannot put the list in order"),
        (sort.with_(over="xs"), [1, None], "index 1 gives none"),
        (pick_best.with_(over="xs", into="y"), [float("nan"), 1], "index 0 gives nan"),
        (group_by.with_(over="xs", by="{{ item }}", into="y"), [1, True], "index 1 gives True"),
        (group_by.with_(over="xs", by="{{ item }}", into="y"), [[1]], "a list, which cannot be"),
        (filter_.with_(over="xs", where="{{ item.n }}"), [{"n": 1}, {}], "item at index 1, in {{"),
        (limit.with_(over="xs", count="{{ -1 }}"), [], "0 or more"),
        (dedupe.with_(over="xs"), "text", "must be a list"),
    ],
)
async def test_keys_that_make_no_sense_are_refused(failure, step, xs, words):
    assert words in (await failure(step, xs=xs)).message


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (switch.with_(cases={"a": "state.n > 1"}), "must be one expression"),
        (switch.with_(cases={"a": "{{ state.n }} > 1"}), "must be one expression"),
        (switch.with_(cases={"default": True}), "takes no condition"),
        (switch.with_(cases="{{ state.cases }}"), "written out"),
        (set_.with_(values="{{ state.values }}"), "written out"),
        (switch.with_(), "needs the parameter 'cases'"),
        (filter_.with_(over="xs", where="item.ok"), "must be one expression"),
        (filter_.with_(over="xs?", where=True), "needs 'into'"),
        (sort.with_(over="xs", by="score"), "{{ item.score }}"),
        (limit.with_(over="xs", count=-1), "0 or more"),
        (read_file.with_(path="{{ state.p }}", into="x"), "could name any file"),
        (read_file.with_(path="a", into="x", within="{{ state.p }}"), "written out"),
        (read_file.with_(path="a", into="x", encoding="utf-9"), "no encoding"),
    ],
)
def test_what_cannot_be_meant_is_a_fault(step, words):
    with pytest.raises(FlowError) as caught:
        Flow("f", dict, [step])
    assert words in str(caught.value)


async def test_a_long_list_lets_other_tasks_run(after):
    async def count():
        while True:
            turns.append(await asyncio.sleep(0))

    async def start(state):
        turns.clear()

    async def stop(state):
        state["turns"] = len(turns)

    turns, task = [], asyncio.create_task(count())
    try:
        step = filter_.with_(over="xs", where="{{ item < 2 }}")
        state = await after(start, step, stop, xs=list(range(25_600)))
    finally:
        task.cancel()
    assert state["xs"] == [0, 1]
    assert state["turns"] >= 100


async def test_log_masks_secrets_and_control_characters_and_makes_an_event(store, caplog):
    steps = [
        log.with_(message="100% {{ secrets.LOG_KEY }}\x1b", level="warning"),
        log.with_(message="{{ state }}").named("all"),
    ]
    caplog.set_level(logging.INFO)
    async with Engine(store, secrets={"LOG_KEY": "log-key-value"}) as engine:
        run = await engine.run(Flow("f", dict, steps), {"file": Blob(b"a")})
        events = [each.data for each in await engine.events(run.id) if each.kind == "emit"]
    first, second = (each for each in caplog.records if each.name == "anabranch.log")
    assert (first.levelname, first.message, first.run_id) == ("WARNING", "100% ***\\x1b", run.id)
    assert "Blob(" in second.message
    assert events[0] == {"name": "log", "data": {"level": "warning", "message": "100% ***\x1b"}}


async def test_fail_names_its_failure_and_can_pass_one_on(failure):
    first = fail.with_(message="no {{ state.what }}", type="OutOfStock")
    error = await failure(Try(first, catch=fail.named("again")), what="tea")
    assert (error.type, error.message) == ("OutOfStock", "no tea")
    assert (await failure(fail)).type == "Failed"


@pytest.mark.parametrize(
    ("content", "format"),
    [("é\r\nb", "text"), ({"a": [1, None, 2**70]}, "json"), (Blob(b"\0\xff", "a.bin"), "blob")],
)
async def test_what_is_written_is_read_back(after, content, format):
    path = "out/{{ state.name }}.bin"
    write = write_file.with_(path=path, content="{{ state.content }}")
    read = read_file.with_(path=path, format=format, into="back")
    assert (await after(write, read, name="a", content=content))["back"] == content
    assert os.listdir("out") == ["a.bin"]


async def test_a_file_as_people_save_it_is_read_or_the_cause_is_named(after, failure):
    Path("a").write_bytes(b'\xef\xbb\xbf{"a": 1}\r\n')
    assert await after(read_file.with_(path=Path("a"), format="json", into="x")) == {"x": {"a": 1}}
    Path("a").write_bytes(b"\xe9")
    step = read_file.with_(path="a", into="x")
    assert "'encoding'" in (await failure(step)).message
    assert await after(read_file.with_(path="a", into="x", encoding="latin-1")) == {"x": "é"}
    Path("a").write_text("{\n]")
    assert "line 2" in (await failure(read_file.with_(path="a", format="json", into="x"))).message
    Path("a").unlink()
    assert (await failure(step)).type == "FileNotFoundError"


@pytest.mark.parametrize(
    ("path", "within", "name"),
    [
        *(("out/{{ state.p }}", None, name) for name in ("../a", "x/a", "..", ".", "", "a\0")),
        ("out/.{{ state.p }}/a", None, "."),
        ("out/{{ state.p }}{{ state.p }}/a", None, "."),
        ("{{ state.p }}/a", None, ".."),
        ("out/{{ state.p }}", "out", "../a"),
        ("out/{{ state.p }}", "out", "link/a"),
        ("{{ state.p }}", "out", "outer/a"),
        ("{{ state.p }}", "out", "out"),
    ],
)
async def test_a_value_cannot_take_a_path_out_of_its_folder(failure, path, within, name):
    Path("out").mkdir()
    Path("out/link").symlink_to("..")
    write = write_file.with_(path=path, within=within, content="x")
    read = read_file.with_(path=path, within=within, into="x")
    assert [(await failure(step, p=name)).type for step in (write, read)] == ["PathRefused"] * 2
    assert (os.listdir(), os.listdir("out")) == (["out"], ["link"])


async def test_within_a_folder_a_value_may_be_a_whole_path(after):
    step = write_file.with_(path="{{ state.p }}", within="out", content="x")
    for path in ("out/a/b", Path("out/c").absolute()):
        await after(step, p=path)
        assert Path(path).read_text() == "x"


async def test_a_file_keeps_its_mode_and_its_links_and_outlasts_a_failed_write(
    after, failure, monkeypatch
):
    Path("a").touch(0o600)
    Path("link").symlink_to("a")
    await after(write_file.with_(path="link", content="old"))
    assert (Path("a").read_text(), Path("a").stat().st_mode & 0o777) == ("old", 0o600)

    def full(_):
        raise OSError("the disk is full")

    monkeypatch.setattr(os, "fsync", full)
    step = node(write_file.with_(path="a", content="new"), retry=Retry(1))
    assert (await failure(step)).message == "the disk is full"
    assert (Path("a").read_text(), sorted(os.listdir())) == ("old", ["a", "link"])


WRITER = Flow("writer", dict, [write_file.with_(path="a", content="new")])


def _die_while_writing(store, folder):
    async def main():
        async with Engine(store) as engine:
            Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
            await engine.run(WRITER, {}, id="r")

    os.chdir(folder)
    asyncio.run(main())


async def test_a_write_that_was_killed_leaves_the_old_file_and_is_done_again(store, spawn):
    Path("a").write_text("old")
    spawn(_die_while_writing, store, os.getcwd()).join()
    assert (Path("a").read_text(), len(os.listdir())) == ("old", 2)
    async with Engine(store) as engine:
        await engine.run(WRITER, {}, id="r")
    assert (Path("a").read_text(), os.listdir()) == ("new", ["a"])


@pytest.mark.parametrize("answer", ["no", "No ", "FALSE"])
@pytest.mark.parametrize(
    "step",
    [
        switch.with_(cases={"yes": "{{ state.answers[0] }}"}).route({"yes": [], "default": []}),
        filter_.with_(over="answers", where="{{ item }}"),
    ],
)
def test_a_text_that_says_no_is_not_taken_for_a_yes(step, answer):
    flow = Flow("f", dict, Try(step, fallback={"why": "{{ error.message }}"}))
    with Engine(None) as engine:
        assert (
            f"gives the text {answer!r}"
            in engine.sync.run(flow, {"answers": [answer]}).state["why"]
        )
        assert engine.sync.run(flow, {"answers": ["nope"]}).state == {"answers": ["nope"]}
