"""What a gather makes of its branches' changes."""

import asyncio
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support import Box

from anabranch import Flow, Split, node


def split(branches, **options):
    return Split({name: node(change, name=name) for name, change in branches.items()}, **options)


async def merged(engine, state, branches, **options):
    flow = Flow("merge", type(state), split(branches, **options))
    return await engine.run(flow, state, check=False)


def put(path, value):
    def change(state):
        *way, last = path if isinstance(path, tuple) else [path]
        for key in way:
            state = state[key]
        state[last] = value

    return change


def add(amount):
    return lambda state: state.update(n=state["n"] + amount)


@pytest.mark.parametrize("a", [[], ["a"]])
@pytest.mark.parametrize("b", [[], ["b"]])
async def test_appends_concatenate_even_if_empty(engine, a, b):
    branches = {"a": lambda s: s.log.extend(a), "b": lambda s: s.log.extend(b)}
    assert (await merged(engine, Box(log=["x"]), branches)).state.log == ["x", *a, *b]


async def test_different_keys_merge_at_any_depth(engine):
    branches = {"a": put(("d", "e", "a"), 1), "b": put(("d", "e", 2), 2), "c": lambda s: s.pop("x")}
    run = await merged(engine, {"d": {"e": {"k": 0}}, "x": None}, branches)
    assert run.state == {"d": {"e": {"k": 0, "a": 1, 2: 2}}}


@pytest.mark.parametrize(
    ("a", "b", "path"),
    [
        (put("n", 1), put("n", 1), "n"),
        (put("d", None), put(("d", "k"), 1), "d"),
        (put(("d", "k"), 1), put("d", None), "d"),
        (put(("d", 0), 1), put(("d", 0), 2), "d.0"),
        (put(("c", "k"), 2), put(("c", "k"), 3), "c.k"),
        (lambda s: s["l"].append(2), lambda s: s["l"].clear(), "l"),
        (lambda s: s["l"].clear(), lambda s: s["l"].append(2), "l"),
    ],
)
async def test_two_changes_to_one_path_fail_and_name_both_branches(engine, a, b, path):
    state = {"n": 0, "d": {"k": 0}, "l": [1], "c": Counter(k=1)}
    run = await merged(engine, state, {"a": a, "b": b})
    assert run.error.type == "MergeConflict"
    assert f"branches 'a' and 'b' both changed {path!r}" in run.error.message
    assert run.state == state


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("sum", 13), ("first", 11), ("last", 12), (lambda base, all: [base, *all], [10, 11, 12])],
)
async def test_a_rule_settles_a_conflict(engine, rule, expected):
    branches = {"a": add(1), "b": add(2), "idle": add(0)}
    assert (await merged(engine, {"n": 10}, branches, merge={"n": rule})).state == {"n": expected}


async def test_same_accepts_equal_values_only(engine):
    agreed = await merged(engine, {"n": 0}, {"a": add(1), "b": add(1)}, merge={"n": "same"})
    differed = await merged(engine, {"n": 0}, {"a": add(1), "b": add(2)}, merge={"n": "same"})
    assert agreed.state == {"n": 1}
    assert "'a' and 'b' gave 'n' different values" in differed.error.message


async def test_a_rule_holds_when_a_later_branch_has_seen_both_writers_and_writes_too(engine):
    branches = {"a": add(1), "b": add(2), "c": add(4)}
    run = await merged(engine, {"n": 0}, branches, needs={"c": ["a", "b"]}, merge={"n": "sum"})
    assert run.state == {"n": 7}


async def test_a_later_branch_may_replace_what_holds_a_ruled_path(engine):
    branches = {"a": put(("d", "n"), 1), "b": put(("d", "n"), 2), "c": put("d", None)}
    options = {"needs": {"c": ["a", "b"]}, "merge": {"d.n": "sum"}}
    assert (await merged(engine, {"d": {"n": 0}}, branches, **options)).state == {"d": None}


async def test_last_means_last_declared_whatever_the_needs(engine):
    branches = {"a": put("n", 1), "b": put("n", 2), "c": put("other", 0)}
    run = await merged(engine, {"n": 0}, branches, needs={"a": ["c"]}, merge={"n": "last"})
    assert run.state["n"] == 2


async def test_the_rule_for_a_part_overrules_the_rule_for_the_whole(engine):
    branches = {name: put("d", {"by": name, "n": 1}) for name in "ab"}
    rules = {"d.n": "sum", "d": "last"}
    run = await merged(engine, {"d": {"by": "", "n": 0}}, branches, merge=rules)
    assert run.state == {"d": {"by": "b", "n": 2}}


@pytest.mark.parametrize("kind", [dict, Counter, lambda counts: defaultdict(int, counts)])
@pytest.mark.parametrize("rules", [["d"], ["d.k", "d.0", "d.new"]])
async def test_counts_are_summed_key_by_key(engine, kind, rules):
    def count(state):
        for key in ("k", 0, "new"):
            state["d"][key] = state["d"].get(key, 0) + 1

    state = {"d": kind({"k": 5, 0: 1, "idle": 3})}
    run = await merged(engine, state, {"a": count, "b": count}, merge=dict.fromkeys(rules, "sum"))
    assert run.state["d"] == {"k": 7, 0: 3, "idle": 3, "new": 2}
    assert type(run.state["d"]) is type(state["d"])


async def test_a_count_that_a_counter_dropped_is_summed_as_zero(engine):
    branches = {"a": put("c", Counter()), "b": put("c", Counter(k=5))}
    run = await merged(engine, {"c": Counter(k=2)}, branches, merge={"c": "sum"})
    assert run.state == {"c": Counter(k=3)}


@dataclass
class Usage:
    model: str = "small"
    cost: Decimal = Decimal(1)


@dataclass
class Bill:
    usage: Usage = field(default_factory=Usage)


@pytest.mark.parametrize("path", ["usage", "usage.cost"])
async def test_a_record_is_summed_field_by_field(engine, path):
    def spend(bill):
        bill.usage.cost += Decimal("0.1")

    run = await merged(engine, Bill(), {"a": spend, "b": spend}, merge={path: "sum"})
    assert run.state.usage == Usage("small", Decimal("1.2"))


async def test_a_pydantic_field_that_both_branches_set_for_the_first_time_is_summed(engine):
    class Model(BaseModel):
        n: int = 0

    def count(model):
        model.n += 1

    run = await merged(engine, Model(), {"a": count, "b": count}, merge={"n": "sum"})
    assert run.state.model_dump(exclude_unset=True) == {"n": 2}


async def test_what_has_no_differences_cannot_be_summed(engine):
    branches = {"a": put("s", "a"), "b": put("s", "b")}
    run = await merged(engine, {"s": ""}, branches, merge={"s": "sum"})
    assert "'s', and a str has no differences" in run.error.message


@pytest.mark.parametrize("seed", range(12))
async def test_each_change_counts_once_whatever_the_needs_and_the_finishing_order(engine, seed):
    rng = random.Random(seed)
    names = [f"b{index}" for index in range(8)]
    needs = {n: [e for e in names[:at] if rng.random() < 0.3] for at, n in enumerate(names)}

    def branch(name):
        async def change(state):
            for _ in range(rng.randrange(30)):
                await asyncio.sleep(0)
            state["n"] += 10 ** names.index(name)
            state["saw"][name] = list(state["log"])
            state["log"].append(name)
            state["by"] = name

        return change

    branches = {name: branch(name) for name in rng.sample(names, len(names))}
    start, rules = {"n": 0, "log": [], "saw": {}, "by": ""}, {"n": "sum", "by": "last"}
    runs = [await merged(engine, start, branches, needs=needs, merge=rules) for _ in range(4)]
    assert len({repr(run.state) for run in runs}) == 1
    state = runs[0].state
    assert (state["n"], sorted(state["log"])) == (11111111, names)
    for name, saw in state["saw"].items():
        assert set(saw) == {each for need in needs[name] for each in (need, *state["saw"][need])}
        assert all(state["log"].index(each) < state["log"].index(name) for each in saw)
