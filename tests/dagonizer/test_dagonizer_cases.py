"""The documents in cases/ end as they did in Dagonizer, or else as this file says and why."""

import itertools
import json
from contextlib import suppress
from pathlib import Path

import case_nodes
import pytest
from support import jammed

from anabranch import Engine, StoreError, load
from anabranch.cli import main
from anabranch.testing import Crash

FOLDER = Path(__file__).parent
CASES = {file.stem: json.loads(file.read_text()) for file in sorted(FOLDER.glob("cases/*.json"))}
ITEMS = {"items": [1, 2, 3, 4]}

# By case: the status, the outcome or the type of the error, and the state. Promises go by number.
PROMISED = {
    # 2, a failed try leaves no trace: the node's count never gets past 1.
    "retry-succeeds": ("failed", "ValueError", {}),
    "retry-exhausted": ("failed", "ValueError", {}),
    # 1, a step's changes commit with its port: a failed scatter's items wait in the journal.
    "scatter-node-throws": ("failed", "ValueError", ITEMS),
    # 14, parking repeats no user code: the phases run once, around the whole attempt.
    "park-resume": ("parked", None, {"n": 2, "trace": ["pre"]}),
}
MENDED = {
    "embed-child-parks": ("parked", None, {}),
    "embed-child-throws": ("failed", "bad", {"n": 3}),
    "embed-multi-entry": ("completed", "end", {"out": [1, 1]}),
    "gather-starved": ("completed", "end", {"n": 3, "out": [3]}),
    "scatter-completion-order": ("completed", "end", {"items": [3, 1, 2], "out": [3, 1, 2]}),
    "scatter-dag-throws": (
        "failed",
        "bad",
        ITEMS | {"out": ["success", "success", "error", "success"]},
    ),
    "scatter-policy-ignored": ("completed", "end", ITEMS | {"out": [1, 2, 4]}),
    "scatter-unrouted": ("failed", "fan has no route for partial", ITEMS),
}
OURS = PROMISED | MENDED
PARKING = ("park-resume", "embed-child-parks")


def expected(name):
    case = CASES[name]
    metadata = {k: v for k, v in case["expectedMetadata"].items() if "__dagonizer" not in k}
    if name in OURS:
        status, ending, state = OURS[name]
        return status, ending, state | {"metadata": metadata}
    if case["expectedTerminalOutcome"] is None:
        code = case["expectedLifecycleErrorCode"]
        ending = {"EXECUTION_ERROR": "ValueError", "NODE_TIMEOUT": "TimeoutError"}[code]
    else:
        ends = {each["name"] for each in case["documents"][0]["nodes"] if "outcome" in each}
        [ending] = ends.intersection(case["expectedExecutedNodes"])
    return case["expectedLifecycle"], ending, case["expectedFinalState"] | {"metadata": metadata}


def seen(run):
    return run.status, run.outcome or (run.error and run.error.type), run.state


def start(name):
    case = CASES[name]
    metadata = case["initialMetadata"]
    return case["initialState"] | ({"metadata": metadata} if metadata else {})


@pytest.fixture
def bundle(tmp_path):
    def write(name):
        documents = CASES[name]["documents"]
        assert documents[0]["@id"] == CASES[name]["run"]
        (file := tmp_path / "bundle.jsonld").write_text(json.dumps(documents, indent=1))
        return file

    return write


def test_every_quirk_is_mended_and_only_core_cases_are_excused():
    kinds = [case["kind"] for case in CASES.values()]
    assert (kinds.count("core"), kinds.count("quirk")) == (42, 8)
    assert {name for name, case in CASES.items() if case["kind"] == "quirk"} == MENDED.keys()


@pytest.mark.parametrize(
    ("name", "journal"),
    [each for each in itertools.product(CASES, [True, False]) if each[1] or each[0] not in PARKING],
)
async def test_a_case_ends_as_it_should(name, journal, bundle, store):
    async with Engine(store if journal else None) as engine:
        run = await engine.run(load(bundle(name), [case_nodes]), start(name), check=False)
    assert seen(run) == expected(name)


@pytest.mark.parametrize("name", CASES)
def test_its_import_ends_the_same(name, bundle, tmp_path, capsys, anabranch_engine):
    assert main(["import", str(bundle(name)), "--app", case_nodes.__file__]) == 0
    (file := tmp_path / "imported.yaml").write_text(capsys.readouterr().out)
    run = anabranch_engine.sync.run(load(file, [case_nodes]), start(name), check=False)
    assert seen(run) == expected(name)


@pytest.mark.parametrize("name", [name for name in CASES if "slow" not in str(CASES[name])])
async def test_it_ends_the_same_after_a_crash_at_any_commit(name, bundle, tmp_path):
    flow = load(bundle(name), [case_nodes])
    for commits in range(1, 200):
        store, run = tmp_path / f"{commits}.db", None
        async with Engine(store) as engine:
            with jammed(store, after=commits), suppress(StoreError):
                run = await engine.run(flow, start(name), id="r", check=False)
        if run is not None:
            break
        async with Engine(store, flows=[flow]) as engine:
            assert seen(await engine.resume("r", check=False)) == expected(name)
    assert seen(run) == expected(name)


def test_an_item_that_was_done_is_not_done_again(bundle, anabranch_engine):
    flow = load(bundle("gather-append"), [case_nodes])
    anabranch_engine.crash_after(flow, "urn:test:node:square", visit=3)
    with pytest.raises(Crash):
        anabranch_engine.sync.run(flow, start("gather-append"), id="r")
    anabranch_engine.crash_after(flow, "urn:test:node:square", visit=2)  # only one is left
    assert seen(anabranch_engine.sync.resume("r")) == expected("gather-append")


async def test_an_answer_patches_the_state_and_the_node_runs_again(bundle, durable):
    resume = CASES["park-resume"]["resume"]
    run = await durable.run(load(bundle("park-resume"), [case_nodes]), start("park-resume"))
    assert [wait.key for wait in run.waits] == ["ticket-1"]
    await durable.correlate("ticket-1", resume["patch"])
    ours = {"trace": ["pre", "post"], "metadata": resume["expectedMetadata"]}  # promise 14
    run = await durable.resume(run.id)
    assert seen(run) == ("completed", "end", resume["expectedFinalState"] | ours)


async def test_a_child_parks_the_run_until_it_is_answered(bundle, durable):
    run = await durable.run(load(bundle("embed-child-parks"), [case_nodes]), {})
    for answer in ("yes", {"approved": False}, None):
        run = await durable.signal(run.id, "ticket-1", answer)
        assert run.status == "parked"
    run = await durable.signal(run.id, "ticket-1", {"approved": True})
    assert seen(run) == ("completed", "end", {"metadata": {}})
