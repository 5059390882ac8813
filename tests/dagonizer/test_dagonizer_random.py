"""Random documents that Dagonizer would register: each loads, and ends in a proper way."""

import random

import pytest
from dags import DAG, NODE, dag, embed, gather, loaded, scatter, single

from anabranch import Engine

CHILD = dag(single("a", "reject-3", {"success": "end", "error": "bad"}), name="kid")
STRATEGIES = [
    {"strategy": "append", "target": "out", "field": "n"},
    {"strategy": "partition", "partitions": {"success": "fine"}},
    {"strategy": "custom", "customNode": NODE + "noop"},
]


def random_document(chance):
    names = [f"p{index}" for index in range(chance.randint(2, 8))]
    kinds = {
        name: chance.choice(["single", "single", "embed", "scatter", "gather"]) for name in names
    }
    labels = chance.sample(["main", "x", "y"], chance.randint(1, 3))
    entrypoints = {label: chance.choice(names[:4]) for label in labels}
    placements = []
    for index, name in enumerate(names):
        later = [*names[index + 1 :] * 3, "end", "bad"]
        ports = ("success", "error", "empty", "even", "odd", "all-success", "partial", "all-error")
        to = {port: chance.choice(later) for port in ports}
        if kinds[name] == "single":
            placements.append(single(name, chance.choice(["noop", "parity", "reject-3"]), to))
            if placements[-1]["node"].endswith("noop"):
                placements[-1]["outputs"] = {"success": to["success"]}
        elif kinds[name] == "embed":
            placements.append(embed(name, DAG + "kid", to, stateMapping={"input": {"n": "n"}}))
        elif kinds[name] == "scatter":
            body = chance.choice(["reject-3", {"dag": DAG + "kid"}])
            placements.append(scatter(name, body, to, "metadata.items"))
        else:
            sources = [each["@id"] for each in placements if name in each["outputs"].values()]
            sources += [f"{DAG}m/entrypoint/{each}" for each in labels if chance.random() < 0.5]
            sources = sources or [f"{DAG}m/entrypoint/{labels[0]}"]
            policy = chance.choice([None, {"includeErrors": False}])
            placements.append(gather(sources, to, name, policy, **chance.choice(STRATEGIES)))
    return dag(*placements, entrypoints=entrypoints)


@pytest.mark.parametrize("seed", range(60))
async def test_it_ends_alike_with_and_without_a_journal_and_leaves_nothing_behind(seed, tmp_path):
    chance = random.Random(seed)
    flow = loaded(tmp_path, random_document(chance), CHILD)
    items = chance.sample([1, 2, 3], chance.randint(0, 3))
    state = {"n": chance.randint(2, 3), "out": [], "fine": [], "metadata": {"items": items}}
    endings = []
    for store in (None, tmp_path / "runs.db"):
        async with Engine(store) as engine:
            run = await engine.run(flow, state, check=False)
        endings.append((run.status, run.outcome, run.state))
        # Two custom gathers that run at once both set `gatherResults`.
        assert run.outcome or "gatherResults" in run.error.message
        assert "__dagonizer" not in str(run.state)
    assert endings[0] == endings[1]
