"""Calls that succeed."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, Literal

from anabranch.authoring.nodes import node
from anabranch.authoring.steps import End, Loop, Scatter, Split, Try, Wait
from anabranch.engine.engine import Engine
from anabranch.runtime.context import Context
from anabranch.runtime.parameters import Expression, StatePath
from anabranch.state.blob import Blob
from anabranch.testing.conformance.common import DEPS, ROLE, Check, alike, mark, marks, run


class Size(Enum):
    SMALL = 1
    LARGE = 2


@dataclass
class Box:
    label: str = ""
    size: Size = Size.SMALL
    held: dict[Any, Any] = field(default_factory=dict)


@dataclass
class Room:
    box: Box = field(default_factory=Box)
    tags: set[str] = field(default_factory=set)
    seen: list[Any] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


def values_keep_their_types(engine: Engine, folder: Path) -> None:
    odd = [(1, True, 1.0), {2}, Decimal("0.10"), date(2020, 2, 29), b"\0" * 2000, 2**70, "\ud800"]

    def fill(room: Room) -> None:
        room.seen += [*room.seen, -0.0, Box("inner")]
        room.box.size, room.box.held[1, 2] = Size.LARGE, frozenset({None})
        del room.box.held["old"]

    def twice(item: Any) -> Any:
        return item, item

    start = Room(Box(held={"old": 1, "kept": 2}), seen=odd)
    done = alike(engine, [fill, Scatter("seen", twice, into="seen")], start)
    assert done.state.seen[:7] == [(each, each) for each in odd]


def ports_and_async_code_work(engine: Engine, folder: Path) -> None:
    @node
    async def sort(box: Box) -> Literal["named", "blank"]:
        await asyncio.sleep(0)
        return "named" if box.label else "blank"

    @node(batch=True)
    def grow(boxes: list[Box]) -> None:
        for box in boxes:
            box.size = Size.LARGE

    body = sort.route({"named": grow, "blank": End("empty")})
    assert alike(engine, body, Box("a")).state.size is Size.LARGE
    assert alike(engine, body, Box()).outcome == "empty"


def branches_tell_a_replacement_from_an_edit(engine: Engine, folder: Path) -> None:
    def edit(room: Room) -> None:
        room.box.label = "edited"
        room.box.held["a"]["x"] = 1
        room.seen.append("edit")
        room.counts["a"] += 1

    def edit_too(room: Room) -> None:
        room.box.held["a"]["y"] = 2
        room.seen.append("too")
        room.counts["b"] += 1
        room.tags.add("new")

    def replace(room: Room) -> None:
        room.box = Box(size=Size.LARGE, held=room.box.held)

    def replace_within(room: Room) -> None:
        room.box.held["a"] = {"z": 3}

    others: dict[Callable[[Room], None], str] = {
        edit_too: "completed", replace: "failed", replace_within: "failed",
    }  # fmt: skip
    for other, status in others.items():
        done = alike(engine, Split({"one": edit, "other": other}), Room(Box(held={"a": {}})))
        assert done.status == status


def a_scatter_calls_each_item_once_and_keeps_their_order(engine: Engine, folder: Path) -> None:
    def square(item: int, *, folder: str) -> int:
        mark(folder, "square")
        return item * item

    body = Scatter("items", square, into="items", inputs={"folder": "folder"})
    done = run(engine, body, {"items": list(range(500)), "folder": str(folder)})
    assert done.state["items"] == [item * item for item in range(500)]
    assert marks(folder, "square") == 500


def parameters_are_given(engine: Engine, folder: Path) -> None:
    @node
    def put(room: Room, *, label: str, to: StatePath, each: Expression[int]) -> None:
        room.box.label = label
        to.append([each(n=2), len(to.read_list())])

    step = put.with_(label="pass {{ loop.index }}", to="seen", each="{{ loop.index * 2 }}")
    done = alike(engine, Loop(step, until="{{ loop.index == 1 }}"), Room())
    assert (done.state.box.label, done.state.seen) == ("pass 1", [[0, 0], [2, 1]])


def blobs_pass_intact(engine: Engine, folder: Path) -> None:
    def reverse(blob: Blob) -> Blob:
        with blob.open() as file:
            return Blob(file.read()[::-1], blob.name, "text/x-reversed")

    contents = [b"", b"small", bytes(range(251)) * 5000]
    blobs = [Blob(content, f"{len(content)}.bin") for content in contents]
    done = run(engine, Scatter("blobs", reverse, into="blobs"), {"blobs": blobs})
    stored = engine.sync.get(done.id).state["blobs"]
    assert stored == [reverse(blob) for blob in blobs]
    assert [blob.content[::-1] for blob in stored] == contents


def the_context_says_the_same(engine: Engine, folder: Path) -> None:
    def fail(room: Room) -> None:
        raise KeyError("lost")

    def look(box: Box, ctx: Context) -> None:
        assert ctx.loop is not None and ctx.error is not None
        facts = [str(ctx.address), ctx.tries, ctx.loop.index, ctx.error.type, ctx.cancelled]
        box.held = {"facts": facts, "deps": ctx.deps, "around": ctx.parent.box.label}
        ctx.emit("looked", {"at": box.size})

    each = Loop(Scatter("seen", node(look), into="seen"), until=lambda _: True)
    done = alike(engine, Try(fail, catch=each), Room(Box("hall"), seen=[Box()]))
    assert (done.state.seen[0].held["deps"], done.state.seen[0].held["around"]) == (DEPS, "hall")

    async def events() -> list[Any]:
        return await engine.events(done.id)

    assert sum("looked" in repr(event) for event in asyncio.run(events())) == 1


@asynccontextmanager
async def _connection() -> AsyncIterator[str]:
    yield "open"


def async_code_can_share_a_resource(engine: Engine, folder: Path) -> None:
    async def use(box: Box, ctx: Context) -> None:
        box.label = await ctx.shared(_connection)

    assert alike(engine, use, Box()).state.label == "open"


def a_parked_run_goes_on(engine: Engine, folder: Path) -> None:
    @node(executor=ROLE)
    def shout(box: Box) -> None:
        box.label += f"{box.held}!"
        mark(folder, "shout")

    parked = run(engine, [shout, Wait("ask", into="held"), shout.named("again")], Box())
    assert engine.sync.signal(parked.id, "ask", {"a": 1}).state.label == "{}!{'a': 1}!"
    assert marks(folder, "shout") == 2


CHECKS: list[Check] = [
    values_keep_their_types,
    ports_and_async_code_work,
    branches_tell_a_replacement_from_an_edit,
    a_scatter_calls_each_item_once_and_keeps_their_order,
    parameters_are_given,
    blobs_pass_intact,
    the_context_says_the_same,
    async_code_can_share_a_resource,
    a_parked_run_goes_on,
]
