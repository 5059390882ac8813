"""What is refused when a document is loaded, and what is only remarked on."""

import copy
import json
import random
from contextlib import suppress
from pathlib import Path

import pytest
from dags import DAG, NODE, dag, embed, gather, loaded, placement, scatter, single

from anabranch import FlowError, Strategy

A, FAN = single("a", "inc"), scatter("fan", "inc")
DISCARD = {"strategy": "discard"}
PICK = {"@type": "DagReference", "from": "state", "path": "pick", "candidates": [DAG + "m"]}
RESERVOIR = {"mode": "reservoir", "reservoir": {"keyField": " ", "capacity": 1}}


def without(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (without(dag(A), "version"), "needs the key 'version'"),
        (dag(A) | {"@context": "https://example.com"}, "'@context' must be an object"),
        (dag(A) | {"entrypoints": {}}, "needs at least one entry"),
        (dag(A) | {"entrypoints": {"main": "ends"}}, "Did you mean 'end'?"),
        (dag(A) | {"@id": "m"}, "'m' is no IRI"),
        (dag(A, context={"x": "urn:a", "y": "urn:a"}), "stand for the same IRI"),
        (dag(A | {"@type": "SingelNode"}), "Did you mean 'SingleNode'?"),
        (dag(without(A, "outputs") | {"output": {}}), "Did you mean 'outputs'?"),
        (dag(A | {"outputs": {"success": None}}), "must be text that is not empty"),
        (dag(A | {"retry": {"maxAttempts": 0}}), "a whole number from 1 up"),
        (dag(A | {"node": "tt:inc"}, context={"t": NODE}), "Did you mean 't'?"),
        (dag(single("a", "icn")), f"Did you mean '{NODE}inc'?"),
        (dag(single("a", "invoice-customer")), "give its file with --app"),
        (dag(A, A | {"name": "b"}), "its @id is another placement's too"),
        (dag(A, A | {"@id": "b"}), "its name is another placement's too"),
        (dag(single("a", "parity", {"even": "end", "od": "end"})), "Is 'od' meant to be that?"),
        (dag(single("a", "inc", "p"), placement("PhaseNode", "p", node=NODE + "inc", phase="pre")),
         "nothing may lead to a phase"),
        (dag(embed("e", DAG + "other")), f"{DAG}other"),
        (dag(embed("e", DAG + "m")), "could never end"),
        (dag(A, embed("e", PICK | {"from": "item"})), "'from' cannot be 'item'"),
        (dag(A, embed("e", PICK | {"candidates": [DAG + "m"] * 2})), "a candidate twice"),
        (dag(A, embed("e", DAG + "m", stateMapping={"input": {"a..b": "n"}})), "an empty part"),
        (dag(scatter("fan", "inc", "end", "rows[*]")), "has [*]"),
        (dag(scatter("fan", "inc", "end", "{{ rows }}")), "look like an expression"),
        (dag(scatter("fan", "inc", "end", itemKey="a.b")), "its itemKey must be one part"),
        (dag(scatter("fan", {}, "end")), "either 'node' or 'dag'"),
        (dag(scatter("fan", "inc", "end", container="cpu")), "cannot have a container"),
        (dag(scatter("fan", "inc", "end", execution=RESERVOIR)), "keyField is blank"),
        (dag(scatter("fan", "inc", "end", reducer="agregate")), "Did you mean 'aggregate'?"),
        (dag(FAN, gather(["fan"], strategy="apend")), "Did you mean 'append'?"),
        (dag(FAN, gather(["fan"], strategy="map")), "needs 'mapping'"),
        (dag(FAN, gather(["fann"], **DISCARD)), "Did you mean 'fan'?"),
        (dag(FAN, A, gather(["fan", "a"], **DISCARD)), "'a' leads to no gather"),
        (dag(FAN, gather(["fan"], policy={"quorum": 1}, **DISCARD)), "mode must be 'quorum'"),
        (dag(FAN, gather(["fan"], policy={"mode": "quorum", "quorum": 2}, **DISCARD)),
         "more than its 1 sources"),
    ],
)  # fmt: skip
def test_a_fault(tmp_path, document, message):
    with pytest.raises(FlowError) as caught:
        loaded(tmp_path, document)
    [fault] = caught.value.faults
    assert message in fault.message
    assert fault.file.endswith("bundle.jsonld") and fault.line


def test_all_faults_come_at_once_each_at_its_line(tmp_path):
    first = dag(
        single("a", "inc", "b", colour="red"),
        single("b", "icn", "e"),
        embed("e", DAG + "kdi", {"success": "ned"}),
    )
    with pytest.raises(FlowError) as caught:
        loaded(tmp_path, first, dag(A, name="kid") | {"version": 2})
    lines = (tmp_path / "bundle.jsonld").read_text().splitlines()
    assert [lines[each.line - 1].strip(" ,") for each in caught.value.faults] == [
        '"colour": "red"',
        f'"node": "{NODE}icn"',
        f'"dag": "{DAG}kdi"',
        '"success": "ned"',
        '"version": 2',
    ]


def test_a_strategy_cannot_be_a_class(tmp_path):
    class Top(Strategy):
        pass

    with pytest.raises(FlowError, match="Make it a node with the parameter 'records'"):
        loaded(tmp_path, dag(FAN, gather(["fan"], strategy="Top")), app=[Top])


def test_two_documents_of_a_bundle_cannot_have_one_id(tmp_path):
    loaded(tmp_path, dag(A), dag(A))
    with pytest.raises(FlowError, match="is the @id of two documents"):
        loaded(tmp_path, dag(A), dag(single("b", "inc")))


@pytest.mark.parametrize(
    ("document", "note"),
    [
        (dag(A, single("b", "inc")), "'b' is left out"),
        (dag(A | {"retry": {"multiplier": 3}}), "its pauses double"),
        (dag(A | {"retry": {"jitterFactor": 0.5}}), "retry.jitterFactor, which has no effect"),
        (dag(A | {"retry": {"on": ["X"]}}), "retry.on, which has no effect"),
        (dag(embed("e", DAG + "kid", container="cpu")), "the container 'cpu'"),
        (dag(embed("e", DAG + "kid")), "'p' is left out where the document is embedded"),
        (dag(A, single("b", "inc", "join"), gather(["b"], **DISCARD),
             entrypoints={"main": "a", "side": "b"}), "'a' changes nothing if its branch ends"),
    ],
)  # fmt: skip
def test_what_does_not_carry_over_is_said(tmp_path, caplog, document, note):
    kid = dag(A, placement("PhaseNode", "p", node=NODE + "inc", phase="pre"), name="kid")
    assert note in loaded(tmp_path, document, kid).definition.description
    assert note in caplog.text


def test_a_refused_setting_in_a_child_keeps_the_run_from_starting(tmp_path, anabranch_engine):
    kid = dag(single("x", "inc", retry={"abortOn": ["KeyError"]}), name="k")
    flow = loaded(tmp_path, dag(single("a", "inc", "e"), embed("e", DAG + "k", "end")), kid)
    run = anabranch_engine.sync.run(flow, {}, check=False)
    assert "'x' has retry.abortOn" in run.error.message
    assert run.state == {"metadata": {}}


def _spots(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from _spots(value[key])


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_document_loads_or_has_faults_and_nothing_else(tmp_path, seed):
    chance = random.Random(seed)
    for file in sorted(Path(__file__).parent.glob("cases/*.json")):
        for _ in range(3):
            documents = json.loads(file.read_text())["documents"]
            spots = list(_spots(documents))
            (holder, key), (other, its) = chance.choice(spots), chance.choice(spots)
            holder[key] = copy.deepcopy(
                chance.choice([other[its], other[its], None, 1, "", [], {}])
            )
            if chance.random() < 0.2:
                del holder[key]
            with suppress(FlowError):
                assert loaded(tmp_path, *documents).name
