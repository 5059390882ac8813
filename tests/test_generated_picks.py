"""Generated steps that pick at large fields come to the same with stand-ins as without.

STAND_IN_SEEDS=0:2000 tries more.
"""

import datetime
import os
import random
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import Any, TypedDict

import msgspec
import pydantic
import pytest

from anabranch import Engine, Flow, Retry, Split, Wait, node
from anabranch.model.errors import ValueRefused
from anabranch.state import field as fields
from anabranch.state import stand_ins
from anabranch.state.codec import Codec
from anabranch.state.wire import Packer, same, unpacker
from anabranch.state.working import State

pytestmark = pytest.mark.usefixtures("little_is_large")

SEEDS = range(*map(int, os.environ.get("STAND_IN_SEEDS", "0:16").split(":")))
DAY = datetime.date(2020, 1, 1)
FIELDS = ("rows", "table", "counts", "groups", "ids", "last")


@dataclass
class Row:
    tags: Any


@dataclass(unsafe_hash=True)
class Point:
    x: int


class Word(StrEnum):
    A = "a"


Plain = dataclass(type("Plain", (), {"__annotations__": dict.fromkeys(FIELDS, Any)}))
Struct = msgspec.defstruct("Struct", FIELDS)
Model = pydantic.create_model("Model", **dict.fromkeys(FIELDS, (Any, ...)))
Typed = TypedDict("Typed", dict.fromkeys(FIELDS, Any))


class Heir(Plain):
    pass


class Validated(Model, validate_assignment=True):
    @pydantic.model_validator(mode="after")
    def looks(self):
        assert not any(isinstance(each, stand_ins.StandIn) for each in vars(self).values())
        return self


TYPES = [Row, Point, Word, Plain, Struct, Model]
CODEC = Codec(TYPES)

KEYS = ['"a"', '"b"', '"é"', 'f"k{n % 9}"', "str(n)", "n % 4", "1", "True", "1.0", "None", "Word.A"]
KEYS += ['(1, "a")', "DAY", 'b"a"', "2**70", "Point(n % 2)", "frozenset([1])"]
VALUES = ["n", "True", "1", "0.0", "-0.0", "[]", "[n]", '{"v": [n]}', "Row([n])", "()", "([n],)"]
VALUES += ["{n}", '"x" * 2000', "DAY", "[[at] for at in range(9)]"]
VALUES += ["$rows[@I]", "$table.get(@K)", "$last"] * 2
INDEXES = ["-1", "-1", "0", "1", "n % 7", "-n % 5", "True", "99"]
PICKS = [
    "$table[@K] = @V", "$table[@K] = @V", "say(@K in $table)", "say($table[@K])",
    "say($table.get(@K, 5))", "poke($table[@K], n)", "poke($table.get(@K), n)",
    "poke($table.setdefault(@K, @V), n)", "del $table[@K]", "say($table.pop(@K))",
    "$table[@K] = $table.pop(@K, [])", "$table[@K] += [n]", "say(len($table))",
    "x = $table[@K] = [n]; $table[@K] = x; x.append(0)", "keep($table.get(@K))",
    "x = $table[@K]; say(x is $table[@K])",
    "x = Point(0); $table[Point(0)] = 1; $table[x] = @V; x.x = 1",
    "x = Point(1); poke($table.get(x), n); x.x = 7", "x = Point(0); $ids.discard(x); x.x = 1",
    "$rows.append(@V)", "$rows.append(@V)", "$rows.extend([@V, @V])", "say($rows[@I])",
    "poke($rows[@I], n)", "say($rows[-3:])", "poke($rows[::-2], n)", "say(len($rows))",
    "say(not $rows)", "keep($rows[@I])", "$last = $rows[@I]", "poke($last, n)",
    "say($rows.pop())", "keep($rows.pop(0))", "$rows.append($rows.pop(0))",
    "x = $rows[0]; say(x is $rows.pop(0)); $rows.extend([x, @V])",
    "$counts[@K] += 1", "say($counts[@K])", "del $counts[@K]",
    "$counts[@K] = $counts.get(@K, 0) + 1",
    "$groups[@K].append(n)", "say($groups[@K])", "say(@K in $groups)", "keep($groups[@K])",
    "$ids.add(@K)", "$ids.add(@K)", "$ids.discard(@K)", "$ids.remove(@K)", "say(@K in $ids)",
    "say(len($ids))", "$ids.add(float('nan'))", "meddle(n)", "meddle(n)",
]  # fmt: skip
RARE = [
    "say($table)", "say($rows)", "say($groups)", "say($counts)", "say(len([*$ids]))",
    "$rows.insert(0, n)", "$rows[@I] = @V", "$table.update(a=@V)", "$table = dict($table)",
    "keep($rows)", "$table[@K] = Ellipsis", "$rows.append([Ellipsis])", "$table[Ellipsis] = 1",
    "poke($rows[@I], Ellipsis)", "$table[float('nan')] = 1",
    "x = Point(n + 9); $ids.add(x); x.x += 1000",
    "x = Point(n + 9); $table[x] = 1; x.x = 1000 * x.x + len($table)",
]  # fmt: skip
DOUBTS = [
    "$table[[]] = 1", "$rows['a']", "say({1} in $ids)", "$table.get(@K, default=1)", "$ids.add()",
    "$table.pop(@K, 1, 2)", "$rows.append()", "$rows.extend(1)", "$rows[2**70]", "$ids.remove([])",
    "say($rows.pop(@I))", "$rows.pop(slice(1))", "for at in range(30): $rows.append($rows.pop(0))",
    "for at in range(30): $counts[at % 3] += 1", "for at in range(30): poke($rows[at % 2], n)",
    "for at in range(9): $rows.append($rows[0] is $rows[:2][0])",
    "x = $rows[0]; $rows[:]; say(x is $rows[0]); keep(x)",
    "for at in range(30): keep($table.get(@K)); $table[at % 2] = $table.pop(@K, at)",
    "for at in range(30): $ids.add(at % 5); $ids.discard(@K)",
    "for at in range(20): keep($groups[@K]); $groups[len($groups) % 3].append(at)",
]  # fmt: skip
"""A stand-in may give way in the middle of these."""


def poke(value, n):
    """Change it as deep down as `n` says."""
    inner = value.tags if type(value) is Row else value
    members = list(inner.values() if type(inner) is dict else inner) if _holds(inner) else []
    if members and _holds(members[0]) and n and n != 1 and type(inner) is not set:
        poke(members[0], n)
    elif type(inner) is list:
        inner.append(n)
    elif type(inner) is dict:
        inner["w"] = n


def _holds(value):
    return type(value) in (list, dict, tuple)


def inside(value):
    yield value
    if type(value) is Row:
        yield from inside(value.tags)
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from inside(each)


def source(rng, kind, rare=RARE):
    pools = rng.choices([PICKS, DOUBTS, rare], [91, 5, 4], k=rng.randint(1, 4))
    text = "".join(
        f"    try:\n        {rng.choice(pool)}\n"
        "    except (LookupError, TypeError) as e: say(repr(e))\n"
        for pool in pools
    )
    for mark, choices in (("@V", VALUES), ("@K", KEYS), ("@I", INDEXES)):
        while mark in text:
            text = text.replace(mark, rng.choice(choices[: rng.choice([4, 99])]), 1)
    for name in FIELDS:
        text = text.replace(f"${name}", f's["{name}"]' if issubclass(kind, dict) else f"s.{name}")
    return text


@cache
def compiled(text):
    exec(f"def step(s, n, say, keep, meddle):\n{text}", globals(), made := {})
    return made["step"]


def start_of(rng, kind):
    size = rng.choice([2, 8, 8])
    rows = {f"k{at}": rng.choice([{"v": [at]}, Row([at]), [at], at]) for at in range(size)}
    return kind(
        rows=list(rows.values()), table=rows, counts=Counter(list(rows)), ids=set(rows), last=0,
        groups=defaultdict(list, {key: [] for key in rows}),
    )  # fmt: skip


class Side:
    def __init__(self, wire, is_branch):
        self.state, self.replayed = State(CODEC, wire), State(CODEC, wire)
        self.said, self.kept = [], []
        if is_branch:
            self.state.mind_swaps()

    def run(self, step, n, to, is_loose):
        def say(value):
            self.said.append(repr(value))

        def meddle(n):
            for each in self.kept:
                poke(each, n)

        step(
            (self.state.loosen if is_loose else self.state.lend)(to),
            n,
            say,
            self.kept.append,
            meddle,
        )

    def commit(self):
        try:
            changes = self.state.commit()
        except ValueRefused as refusal:
            return str(refusal)
        packer = Packer()
        data, blobs = packer.pack(changes), {each.sha256: each.content for each in packer.blobs}
        self.replayed.redo(unpacker(lambda sha, _: blobs[sha])(data))
        return None


@pytest.mark.parametrize("seed", SEEDS)
def test_picking_at_a_field_comes_to_what_a_look_at_all_of_it_does(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(stand_ins, "_SHARE", rng.choice([3, 16]))
    start = start_of(rng, kind := [Plain, Struct, Model, dict][seed % 4])
    is_branch = rng.random() < 0.4
    ours, plain = sides = [Side(CODEC.encode(start), is_branch) for _ in range(2)]
    earlier, picked = [], 0
    for n in range(60):
        step, roll = compiled(text := source(rng, kind)), rng.random()
        ours.run(step, n, step, is_loose := 0.9 < roll < 0.94)
        plain.run(step, n, None, is_loose)
        picked += len(ours.state.deferred)
        assert ours.said == plain.said, (n, text)
        if is_loose and "Ellipsis" in text:
            break
        refusals = ["failed"] * 2 if roll < 0.05 else [each.commit() for each in sides]
        assert refusals[0] == refusals[1], (n, text)
        if refusals[0] and is_loose:
            break
        for each in sides if refusals[0] else ():
            each.state.discard()
        assert same(ours.state.wire, plain.state.wire), (n, text)
        assert same(ours.replayed.wire, plain.state.wire), (n, text)
        assert ours.state.swapped == plain.state.swapped, (n, text)
        assert (ours.replayed.swapped or None) == (plain.state.swapped or None), (n, text)
        if rng.random() < 0.1:  # as a branch or a try holds it
            earlier.append((ours.state.wire, CODEC.encode(CODEC.decode(ours.state.wire))))
        # What a commit has replaced by a copy is no longer the state's, so it is let go.
        held = set(map(id, inside(list(plain.state._read().values())))) if plain.state._seen else ()
        stay = [at for at, each in enumerate(plain.kept) if id(each) in held and roll < 0.8]
        for each in sides:
            each.kept[:] = [each.kept[at] for at in stay]
    assert all(same(CODEC.encode(CODEC.decode(wire)), copy) for wire, copy in earlier)
    assert picked or n < 59


def as_node(text, n, said, *, fails=False):
    """Its first try may fail after it has done its work."""
    tail = "    if tries.pop(): del said[mark:]; raise ValueError\n"
    names = {"n": n, "said": said, "say": lambda it: said.append(repr(it))}
    names |= {"tries": [False, fails], "keep": id, "meddle": id}
    kind = "async def" if n % 3 else "def"
    exec(f"{kind} step(s):\n    mark = len(said)\n{text}{tail}", made := globals() | names)
    return node(made["step"], name=f"s{n}", retry=Retry(2, backoff=0) if fails else None)


def on_plain_objects(texts, state, said):
    """With no engine. Each step gets a copy, as it would after a resume."""
    for n, text in texts.items():
        state = CODEC.decode(CODEC.encode(state))
        compiled(text)(state, n, lambda it: said.append(repr(it)), id, id)
    return CODEC.encode(state)


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_run_and_its_resume_come_to_what_plain_objects_do(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(stand_ins, "_SHARE", rng.choice([3, 16]))
    kind = [Plain, Heir, Struct, Model, Validated, Typed, dict][seed % 7]
    start = start_of(rng, kind)
    if kind is dict and seed % 2:
        start |= {"rows": deque(start["rows"]), "table": OrderedDict(start["table"])}
    storable = RARE[:5] + (RARE[6:9] if kind is dict else RARE[5:9])
    texts = {n: source(rng, kind, storable) for n in range(30)}
    said, expected = [], []
    steps = [as_node(text, n, said, fails=rng.random() < 0.1) for n, text in texts.items()]
    steps.insert(rng.randrange(30), Wait("pause"))
    flow = Flow("f", Plain if kind is Heir else kind, steps, types=TYPES)
    async with Engine(tmp_path / "runs.db") as engine:
        run = await engine.run(flow, start)
    async with Engine(tmp_path / "runs.db", flows=[flow]) as engine:
        run = await engine.signal(run.id, "pause", None)
        stored = await engine.get(run.id)
    wire = on_plain_objects(texts, start, expected)
    assert said == expected
    assert same(CODEC.encode(run.state), wire)
    assert same(CODEC.encode(stored.state), wire)


@pytest.mark.parametrize("seed", SEEDS)
async def test_branches_see_plain_objects_and_merge_as_without_stand_ins(
    seed, durable, monkeypatch
):
    rng = random.Random(seed)
    start = start_of(rng, kind := [Plain, Struct, Model, dict][seed % 4])
    texts = [{n: source(rng, kind, RARE[:9]) for n in range(at, at + 2)} for at in (0, 2)]
    expected, ends = [[], []], []
    for each, said in zip(texts, expected, strict=True):
        on_plain_objects(each, start, said)
    for large in (6, 10**9):
        monkeypatch.setattr(fields, "LARGE", large)
        said = [[], []]
        branches = {
            f"b{at}": [as_node(text, n, said[at], fails=n == 1) for n, text in each.items()]
            for at, each in enumerate(texts)
        }
        flow = Flow("f", kind, Split(branches), types=TYPES)
        run = await durable.run(flow, start, check=False)
        assert said == expected
        assert same(CODEC.encode(run.state), CODEC.encode((await durable.get(run.id)).state))
        ends.append([run.error and run.error.message, CODEC.encode(run.state)])
    assert same(*ends)
