"""Laws of the codec and of merging, on generated values and histories."""

import copy
from collections import Counter, OrderedDict, deque
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from test_codecs import BY_NAME, Money
from test_values import CLASSES, KEYS, LEAVES, RECORDS, Frozen, Pair, mutate, picture, stored

from anabranch.model.errors import MergeConflict
from anabranch.state.ancestry import Stretch
from anabranch.state.changes import apply, diff
from anabranch.state.codec import Codec
from anabranch.state.merge import Merger
from anabranch.state.wire import same
from anabranch.state.working import State

quick = settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
CODEC = Codec([*CLASSES, BY_NAME])

alike = st.sampled_from([0, 1, True, False, 1.0, 0.0, -0.0, "", "a", b"a", None])
texts = st.text(st.characters(), max_size=4)
keys = st.sampled_from(KEYS) | alike | texts | st.integers() | st.binary(max_size=3)
leaves = st.one_of(
    alike, keys, st.sampled_from(LEAVES), st.floats(), st.decimals(), st.fractions(), st.uuids(),
    st.complex_numbers(), st.dates(), st.times(), st.timedeltas(), st.builds(Money, alike),
    st.datetimes(timezones=st.none() | st.timezones()), st.binary(max_size=3).map(bytearray),
    st.builds(lambda tail: "x" * 1023 + tail, texts),
)  # fmt: skip


def holders(inner):
    lists, dicts = st.lists(inner, max_size=5), st.dictionaries(keys, inner, max_size=4)
    return st.one_of(
        lists, dicts, lists.map(tuple), lists.map(deque), dicts.map(OrderedDict),
        st.sets(keys, max_size=9), st.frozensets(keys, max_size=3), st.lists(keys).map(Counter),
        st.builds(Frozen, inner), st.builds(Pair, inner, inner),
        *(st.builds(cls, a=inner, b=inner) for cls in RECORDS),
    )  # fmt: skip


values = st.recursive(leaves, holders, max_leaves=12)


@quick
@given(values)
def test_a_value_comes_back_from_its_bytes_exactly_and_encodes_the_same_again(value):
    wire = stored(CODEC.encode(value))
    back = CODEC.decode(wire)
    assert picture(back) == picture(CODEC.copy(value)) == picture(value)
    assert same(CODEC.encode(back), wire)


@quick
@given(
    arrays.arrays(arrays.nested_dtypes(max_leaves=3), arrays.array_shapes(min_dims=0, min_side=0)),
    st.booleans(),
)
def test_an_array_comes_back_byte_for_byte(array, transposed):
    array = array.T if transposed else array
    back = CODEC.decode(stored(CODEC.encode(array)))
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert not np.shares_memory(back, array)


def leads_from_one_to_the_other(a, b):
    old, new = CODEC.encode(a), CODEC.encode(b)
    changes = diff(old, new)
    assert picture(CODEC.decode(apply(stored(old), stored(changes)))) == picture(b)
    assert picture(CODEC.decode(old)) == picture(a)
    assert (changes == []) == (picture(a) == picture(b))


@quick
@given(st.data())
def test_a_difference_leads_from_any_value_to_any_other(data):
    # From a few parts, so that the two have something in common.
    parts = st.sampled_from(data.draw(st.lists(values, min_size=1, max_size=4)))
    kind = data.draw(st.sampled_from([list, tuple, deque, lambda v: dict(enumerate(v)), Frozen]))
    a, b = (kind(data.draw(st.lists(parts | holders(parts), max_size=8))) for _ in range(2))
    leads_from_one_to_the_other(a, b)


@quick
@given(st.sampled_from([*RECORDS, dict]), values, values, st.randoms(use_true_random=False))
def test_a_commit_never_misses_a_change_in_place(kind, a, b, rng):
    state = State(CODEC, CODEC.encode(kind(a=a, b=b, c=[Money(0), np.zeros(2)])))
    replayed = stored(state.wire)
    for _ in range(4):
        working = state.working
        opaque = working.get("c") if kind is dict else working.c
        for each in opaque if type(opaque) is list and rng.random() < 0.5 else ():
            if type(each) is Money:
                each.cents = rng.choice([0, False, 0.0])
            elif type(each) is np.ndarray:
                each[rng.randrange(2)] *= -1
        for _ in range(rng.randrange(3)):
            mutate(rng, working)
        wanted = picture(working)
        replayed = apply(replayed, stored(state.commit()))
        assert picture(CODEC.decode(replayed)) == picture(state.working) == wanted
        assert state.commit() == []


# Merging

BASE = {"x": 0, "inner": {"y": 0, "z": 0}, "log": ["start"], "total": 0, "by": -1}
EDITS = {
    "set x": ("x",),
    "set y": ("inner", "y"),
    "set z": ("inner", "z"),
    "replace inner": ("inner",),
    "append": ("log",),
    "clear": ("log",),
    "add": ("total",),
    "sign": ("by",),
}
SUMS = ["sum", lambda base, values: base + sum(value - base for value in values)]
# They only shuffle, and each number of Hypothesis's own would cost more than a merge.
chances = st.randoms(use_true_random=True)


class Branch(NamedTuple):
    number: int
    rank: int
    needs: set[int]
    edits: set[str]


@st.composite
def histories(draw, edits):
    ranks = draw(st.permutations(range(draw(st.integers(2, 7)))))
    return [
        Branch(
            number,
            rank,
            {each for each in range(number) if draw(st.booleans())},
            draw(st.sets(st.sampled_from(edits), max_size=3)),
        )
        for number, rank in enumerate(ranks)
    ]


def edit(state, branch):
    """What it writes is its own, so that no edit leaves a value as it was."""
    mark = branch.number + 1
    for name in (name for name in EDITS if name in branch.edits):
        if name == "set x":
            state["x"] = mark
        elif name == "replace inner":
            state["inner"] = {"z": mark, "y": mark}
        elif name in ("set y", "set z"):
            state["inner"][name[-1]] = -mark
        elif name == "append":
            state["log"].append(mark)
        elif name == "clear":
            state["log"] = [f"cleared by {mark}"]
        elif name == "add":
            state["total"] += 10**mark
        else:
            state["by"] = branch.number
    return state


def modelled(branches, signer):
    """The merged state, or the pairs of branches that clash. It shares nothing with `merge`."""
    saw = {}
    for each in branches:
        saw[each.number] = each.needs.union(*(saw[need] for need in each.needs))

    def clash(one, other):
        a, b = EDITS[one], EDITS[other]
        settled = one == other and one in ("append", "add", "sign")
        return not settled and all(x == y for x, y in zip(a, b, strict=False))

    if clashes := {
        frozenset({a.number, b.number})
        for b in branches
        for a in branches[: b.number]
        if a.number not in saw[b.number] and any(clash(x, y) for x in a.edits for y in b.edits)
    }:
        return clashes
    state, done = copy.deepcopy(BASE), set()
    while ready := [each for each in branches if each.number not in done and each.needs <= done]:
        first = min(ready, key=lambda each: each.rank)
        done.add(first.number)
        edit(state, first)
    signers = [each for each in branches if "sign" in each.edits]
    latest = [a for a in signers if not any(a.number in saw[b.number] for b in signers)]
    if latest:
        state["by"] = {"first": min, "last": max}[signer](latest, key=lambda b: b.rank).number
    return state


def merged(branches, rules, rng):
    merger, stretches = Merger(CODEC, CODEC.encode(BASE)), []

    def finishing(some):
        return rng.sample(some, len(some))

    for each in branches:
        parents = finishing([stretches[need] for need in sorted(each.needs)])
        stretch = Stretch(str(each.number), (each.rank,), parents)
        stretch.start = merger.merge(parents, rules)
        state = State(CODEC, stretch.start)
        state.mind_swaps()
        edit(state.working, each)
        state.commit()
        stretch.end, stretch.swapped = state.wire, state.swapped
        stretches.append(stretch)
    needed = set().union(*(each.needs for each in branches))
    heads = [each for number, each in enumerate(stretches) if number not in needed]
    return CODEC.decode(merger.merge(finishing(heads), rules))


@pytest.mark.parametrize("edits", [list(EDITS), ["append", "add", "sign"]], ids=["any", "settled"])
@settings(quick, max_examples=250)
@given(st.data(), st.sampled_from(SUMS), st.sampled_from(["first", "last"]), chances)
def test_a_merge_agrees_with_a_model_whoever_finishes_first(edits, data, adder, signer, rng):
    branches, rules = data.draw(histories(edits)), {"total": adder, "by": signer}
    mirrored = [each._replace(rank=-each.rank) for each in branches]
    for history in (branches, mirrored):
        wanted = modelled(history, signer)
        if isinstance(wanted, dict):
            assert merged(history, rules, rng) == wanted
            continue
        with pytest.raises(MergeConflict) as caught:
            merged(history, rules, rng)
        assert frozenset(map(int, str(caught.value).split("'")[1:4:2])) in wanted


@quick
@given(histories(["append", "add"]), chances)
def test_merging_applies_each_change_once(branches, rng):
    state, wanted = merged(branches, {"total": "sum"}, rng), modelled(branches, "last")
    assert (state["total"], Counter(state["log"])) == (wanted["total"], Counter(wanted["log"]))


@quick
@given(st.lists(alike, min_size=2, max_size=4))
def test_same_accepts_only_values_of_one_type_and_content(written):
    base, heads = CODEC.encode({"x": "unset"}), []
    for number, value in enumerate(written):
        heads.append(Stretch(str(number), (number,), ()))
        heads[-1].start, heads[-1].end = base, CODEC.encode({"x": value})
    if len(set(map(repr, written))) == 1:
        assert repr(Merger(CODEC, base).merge(heads, {"x": "same"})) == repr({"x": written[0]})
    else:
        with pytest.raises(MergeConflict):
            Merger(CODEC, base).merge(heads, {"x": "same"})
