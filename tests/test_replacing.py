"""Replacing a record or a dict changes all of it, though its encoding may differ in one field."""

from dataclasses import dataclass, field

import pytest

from anabranch import Engine, Flow, Split, Try, Wait, node


@dataclass
class User:
    name: str
    email: str = ""


@dataclass
class Desk:
    user: User = field(default_factory=lambda: User("alice"))
    seats: dict[str, User] = field(default_factory=lambda: {"window": User("alice")})
    tags: dict[str, int] = field(default_factory=lambda: {"old": 1})


CASES = {
    "user": (lambda d: setattr(d, "user", User("bob")), lambda d: setattr(d.user, "email", "a@x")),
    "seats.window": (
        lambda d: d.seats.update(window=User("bob")),
        lambda d: setattr(d.seats["window"], "email", "a@x"),
    ),
    "tags": (lambda d: setattr(d, "tags", {"new": 2}), lambda d: d.tags.update(more=3)),
}
NESTINGS = {
    "plain": lambda step: step,
    "try": lambda step: Try(step, fallback={}),
    "split": lambda step: Split({"inner": step}, name="inner"),
    "embedded": lambda step: Flow("inner", Desk, step),
}


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("path", CASES)
async def test_it_conflicts_with_an_edit_by_an_unrelated_branch(engine, path, nesting):
    replace, edit = (node(each, name=f"n{at}") for at, each in enumerate(CASES[path]))
    flow = Flow("f", Desk, Split({"a": NESTINGS[nesting](replace), "b": edit}))
    run = await engine.run(flow, Desk(), check=False)
    assert run.error.type == "MergeConflict"
    assert f"'a' and 'b' both changed {path!r}" in run.error.message


async def test_the_conflict_is_still_seen_after_a_restart(store):
    replace, edit = (node(each, name=f"n{at}") for at, each in enumerate(CASES["user"]))
    flow = Flow("f", Desk, Split({"a": replace, "b": [Wait("w"), edit]}))
    async with Engine(store) as engine:
        run = await engine.run(flow, Desk())
    async with Engine(store, flows=[flow]) as engine:
        assert (await engine.signal(run.id, "w", check=False)).error.type == "MergeConflict"


async def test_a_branch_that_needs_it_may_edit_the_new_one_and_other_keys_still_merge(engine):
    replace, edit = (node(each, name=f"n{at}") for at, each in enumerate(CASES["seats.window"]))
    aisle = node(lambda desk: desk.seats.update(aisle=User("cy")), name="aisle")
    flow = Flow("f", Desk, Split({"a": replace, "b": edit, "c": aisle}, needs={"b": ["a"]}))
    run = await engine.run(flow, Desk())
    assert run.state.seats == {"window": User("bob", "a@x"), "aisle": User("cy")}
