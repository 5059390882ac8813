"""The nodes that the tests' documents name."""

import asyncio
import textwrap
from dataclasses import dataclass, field
from os import getcwd  # noqa: F401  a document must not be able to call it
from typing import Any, Literal

import pytest

from anabranch import Context, FlowError, StatePath, Strategy, load, node


@dataclass
class Order:
    city: str = "Oslo"
    total: int = 0
    prices: list[int] = field(default_factory=list)


@node
async def add(state: Any, *, amount: int = 1, into: StatePath) -> None:
    into.write((state.get(into, 0) if type(state) is dict else into.read()) + amount)


@node
async def put(state: Any, *, values: dict[StatePath, Any]) -> None:
    for path, value in values.items():
        path.write(value)


@node
async def big(state: dict) -> Literal["yes", "no"]:
    return "yes" if state["n"] > 3 else "no"


@node(timeout=5)
async def mark(state: dict, ctx: Context) -> None:
    state.setdefault("trace", []).append(ctx.address[-1].placement)


async def boom(state):
    raise ValueError("no luck")


async def hang(state):
    await asyncio.Event().wait()


def times(item, *, factor: int = 2):
    return item * factor


def plus(total, value):
    return total + value


def is_big(state):
    return state["n"] > 3


class Largest(Strategy):
    def __init__(self, path: str) -> None:
        self.writes = (path,)

    def fold(self, state, result):
        state[self.writes[0]] = max(state.get(self.writes[0], 0), result.value)


def _write(folder, text, name="flow.yaml"):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
    )
    return path


def _load(folder, text, name="flow.yaml", **options):
    return load(_write(folder, text, name), [__import__(__name__)], **options)


def _faults(folder, text, name="flow.yaml"):
    with pytest.raises(FlowError) as caught:
        _load(folder, text, name)
    return caught.value.faults
