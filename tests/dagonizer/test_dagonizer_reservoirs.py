"""Reservoirs become batches, and adaptive throttles a concurrency that adapts."""

import pytest
from dags import DAG, NODE, dag, gather, loaded, scatter, single

from anabranch import Adaptive, node


def reservoir(capacity, field="k", **more):
    return {"mode": "reservoir", "reservoir": {"keyField": field, "capacity": capacity}} | more


@pytest.fixture
def gathered(tmp_path, anabranch_engine):
    """The batches that a node got and the order of the gather, both as indexes."""

    def gathered(items, execution, *, embedded=False, sources=("fan",)):
        batches = []

        @node(name=NODE + "note", batch=True)
        def note(states: list[dict]) -> None:
            batches.append([each["metadata"]["itemIndex"] for each in states])

        fan = scatter("fan", {"dag": DAG + "k"} if embedded else "note", execution=execution)
        join = gather(sources, strategy="append", target="out", field="metadata.itemIndex")
        others = [single(name, "inc", "join") for name in sources[1:]]
        kid = dag(single("a", "inc", "b"), single("b", "note"), name="k")
        flow = loaded(tmp_path, dag(fan, join, *others), kid, app=[note])
        state = anabranch_engine.sync.run(flow, {"items": items}).state
        assert state["metadata"] == {}
        return batches, state["out"]

    return gathered


@pytest.mark.parametrize("embedded", [False, True])
def test_a_batch_node_gets_its_batches_and_the_gather_their_order(gathered, embedded):
    items = [{"k": key} for key in "abbcaacc"]
    batches, order = gathered(items, reservoir(2), embedded=embedded)
    assert batches == [[1, 2], [0, 4], [3, 6], [5], [7]]
    assert order == [1, 2, 0, 4, 3, 6, 5, 7]


def test_a_gather_of_several_sources_takes_source_order(gathered):
    items = [{"k": key} for key in "abba"]
    assert gathered(items, reservoir(2), sources=("fan", "x")) == ([[1, 2], [0, 3]], [0, 1, 2, 3])


@pytest.mark.parametrize("field", ["a.b", "a[0]"])
def test_a_key_is_the_text_of_its_field_and_empty_without_one(gathered, field):
    def keyed(key):
        return {"a": {"b": key} if field == "a.b" else [key]}

    items = [keyed(1), {}, keyed(None), keyed("1"), 7, keyed(""), [1], {"a": None}, keyed(True)]
    batches, order = gathered(items, reservoir(9, field))
    assert batches == [[0, 3], [1, 4, 5, 6, 7], [2], [8]]
    assert order == [index for batch in batches for index in batch]


def placed(tmp_path, execution):
    flow = loaded(tmp_path, dag(scatter("fan", "inc", "end", execution=execution)))
    return flow, flow.definition.model.graph.placements[0]


def test_a_reservoirs_settings(tmp_path):
    execution = reservoir(5, concurrency=3)
    execution["reservoir"]["idleMs"] = 250
    _, fan = placed(tmp_path, execution)
    assert (fan.batch.size, fan.batch.idle, fan.concurrency) == (5, 0.25, 3)


@pytest.mark.parametrize(
    ("adaptive", "concurrency", "note"),
    [
        ({"targetLatencyMs": 200}, Adaptive(0.2, most=8), ""),
        (
            {"targetLatencyMs": 50, "minConcurrency": 2, "maxConcurrency": 6, "stepSize": 2},
            Adaptive(0.05, least=2, most=6),
            "adaptive.stepSize, which has no effect",
        ),
        ({"targetLatencyMs": 50, "minConcurrency": 20}, Adaptive(0.05, least=8, most=8), ""),
        ({"targetLatencyMs": 50, "enabled": False}, 4, ""),
        ({}, 4, "its limit stays fixed"),
    ],
)
def test_an_adaptive_throttle(adaptive, concurrency, note, tmp_path, anabranch_engine):
    throttle = {"concurrencyLimit": 4, "adaptive": {"enabled": True} | adaptive}
    flow, fan = placed(tmp_path, {"mode": "item", "concurrency": 8, "throttle": throttle})
    assert fan.concurrency == concurrency
    notes = flow.definition.description.partition("\n")[2]
    assert note in notes if note else not notes
    assert anabranch_engine.sync.run(flow, {"items": [1, 2, 3]}).outcome == "end"
