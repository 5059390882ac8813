"""A step that only picks at a large field costs what it touches, and no change is missed."""

from collections import Counter
from dataclasses import dataclass, field

import pytest

from anabranch import Flow, Loop, Retry, Split, StatePath, node
from anabranch.state import bytecode
from anabranch.state import field as fields
from anabranch.state.codec import Codec
from anabranch.state.reach import reach_of
from anabranch.state.working import State

pytestmark = pytest.mark.usefixtures("little_is_large")


def shadowed():
    exec("def len(it): it.clear()\ndef step(s): len(s.a)", made := {})
    return made["step"]


@pytest.mark.parametrize(
    "function",
    [
        lambda s: s.a,
        lambda s: s.a or 1,
        lambda s: print(s.a),
        lambda s: print(s.a, s.n[0]),
        lambda s: s.n[s.a],
        lambda s: s.n[0, s.a][1],
        lambda s: (s.a, s.n)[0],
        lambda s: s.a in s.n,
        lambda s: 1 in s.a in s.n,
        lambda s: (s.a + s.n)[0],
        lambda s: s.a.get,
        lambda s: len(s.a, 1),
        lambda s: (print if s.n else len)(s.a),
        lambda s: (print or len)(s.a),
        lambda s, len=print: len(s.a),
        lambda s: [s.a[0], s.a],
        shadowed(),
    ],
)
def test_code_that_may_hold_a_value_gets_the_value(function):
    assert "a" not in reach_of(function).methods


def test_a_later_python_gets_the_value(monkeypatch):
    monkeypatch.setattr(bytecode, "_IS_KNOWN", False)
    assert reach_of(lambda s: s.later[0]) is None


def test_an_unknown_instruction_gets_the_value():
    key = [("LOAD_CONST", 0), ("BINARY_SUBSCR", None)]
    assert bytecode.methods_called(key, 0, False) == ["__getitem__"]
    assert bytecode.methods_called([("NOVELTY", None), *key], 0, False) is None


@dataclass
class Crawl:
    n: int = 0
    seen: dict = field(default_factory=dict)
    counts: dict = field(default_factory=dict)
    tally: Counter = field(default_factory=Counter)
    ids: set = field(default_factory=set)
    items: list = field(default_factory=list)


async def visit(state):
    state.n += 1
    if (key := f"k{state.n}") not in state.seen:
        state.seen[key] = {"links": [state.n]}
    state.seen[f"k{state.n // 2 + 1}"]["links"].append(0)
    state.counts[state.n // 2] = state.counts.get(state.n // 2, 0) + 1
    state.tally[key[:4], 1] += 1
    state.ids.add(state.n * 7919 % 1000)
    state.items.append({"n": state.items[-1]["n"] + len(state.items) if state.items else 0})


async def test_a_loop_that_picks_at_what_it_fills_never_goes_through_it(durable, monkeypatch):
    sizes, growth, encode = [], fields.Field.growth, Codec.encode
    monkeypatch.setattr(fields.Field, "growth", lambda it: sizes.append(it.size) or growth(it))
    monkeypatch.setattr(
        Codec,
        "encode",
        lambda it, value, *more: (
            sizes.append(len(value) if isinstance(value, list | dict | set) else 0)
            or encode(it, value, *more)
        ),
    )
    loop = Loop(visit, until=lambda state: len(state.items) == 80)
    run, expected = await durable.run(Flow("f", Crawl, loop), Crawl()), Crawl()
    assert max(sizes) < 25
    for _ in range(80):
        await visit(expected)
    assert run.state == expected == (await durable.get(run.id)).state


async def test_a_failed_try_leaves_no_trace_and_branches_see_nothing_of_each_other(durable):
    tries = []

    @node(retry=Retry(2, backoff=0))
    async def left(state):
        state.seen["0"].append("left")
        state.ids.add(f"try {len(tries)}")
        tries.append((len(state.seen["0"]), "right" in state.seen))
        if len(tries) == 1:
            del state.seen["2"]
            raise ValueError

    async def right(state):
        state.seen["right"] = state.seen["0"]

    start = Crawl(seen={str(at): [] for at in range(300)}, ids=set(range(300)))
    run = await durable.run(Flow("f", Crawl, Split({"l": left, "r": right})), start)
    assert tries == [(1, False)] * 2
    assert run.state.seen == start.seen | {"0": ["left"], "right": []}
    assert run.state.ids == start.ids | {"try 1"}
    assert run.state == (await durable.get(run.id)).state


def large():
    return Crawl(seen={str(at): [] for at in range(300)}, items=[[at] for at in range(300)])


async def test_a_path_that_is_read_in_the_middle_of_a_call_loses_nothing(durable):
    @node
    def copy(state, *, item: StatePath, entry: StatePath):
        state.items.append(item.read())
        state.seen["new"] = state.seen.setdefault("newer", entry.read())

    run = await durable.run(Flow("f", Crawl, copy.with_(item="items.7", entry="seen.7")), large())
    state = (await durable.get(run.id)).state
    assert state.items == [*large().items, [7]]
    assert state.seen == large().seen | {"newer": [], "new": []}


class Cleaner(Crawl):
    def clean(self):
        self.items.clear()


class Polisher(Cleaner):
    def clean(self):
        super().clean()


async def test_a_change_through_super_is_stored(durable):
    run = await durable.run(Flow("f", Polisher, Polisher.clean), Polisher(**vars(large())))
    assert (await durable.get(run.id)).state.items == []


class OnlyLists:
    def __get__(self, record, cls):
        return self if record is None else vars(record)["rows"]

    def __set__(self, record, value):
        assert type(value) is list
        vars(record)["rows"] = value


@dataclass
class Guarded:
    rows: list = OnlyLists()


async def test_a_descriptor_is_given_only_the_value(durable):
    def fill(state):
        state.rows = list(range(2000))

    run = await durable.run(Flow("f", Guarded, fill), Guarded([0] * 300))
    assert (await durable.get(run.id)).state.rows == list(range(2000))


def step_on(state, step):
    step(state.lend(step))
    return state.commit()


def test_a_step_that_goes_through_a_field_gets_the_value_and_a_later_loop_a_stand_in():
    state, kinds = State(codec := Codec([Crawl]), codec.encode(large())), []

    def heavy(s):
        for at in range(300):
            last = s.items[at]
        kinds.append(type(state._working.items))
        return last

    step_on(state, heavy)
    assert kinds == [list] and "items" not in state.deferred
    for _ in range(4):
        step_on(state, lambda s: s.items.append(len(s.items)))
    assert "items" in state.deferred
    assert state.snapshot().items == [*large().items, 300, 301, 302, 303]


def test_an_abandoned_step_cannot_touch_the_next_try():
    state = State(codec := Codec([Crawl]), codec.encode(large()))

    def step(s):
        for at in range(300):
            s.seen[str(at)].append(s.n)

    abandoned = state.lend(step)
    state.discard()
    step_on(state, lambda s: s.seen["0"].append("next"))
    step(abandoned)
    assert step_on(state, lambda s: s.seen["0"]) == []
    assert state.snapshot().seen == large().seen | {"0": ["next"]}
    assert abandoned.seen["0"] == [0]


def test_a_key_that_a_merge_has_left_twice_goes_for_good():
    codec = Codec()
    wire = codec.encode({"table": dict.fromkeys(range(300))})
    wire["table"][codec.encode_key(1.0)] = None
    step_on(state := State(codec, wire), lambda s: s["table"].pop(1))
    assert 1 not in state.snapshot()["table"]


QUERY = "x in @state.items"


async def test_pandas_finds_a_field_by_a_query_that_is_written_elsewhere(durable):
    pandas = pytest.importorskip("pandas")

    def pick(state):
        state.n = len(pandas.DataFrame({"x": [1, 2, 999]}).query(QUERY))

    run = await durable.run(Flow("f", Crawl, pick), Crawl(items=list(range(300))))
    assert run.state.n == 2
