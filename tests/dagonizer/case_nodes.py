"""The nodes that cases/README.md describes."""

import asyncio
from typing import Literal

from anabranch import Context, node

Success = Literal["success"]


def named(name, **settings):
    return node(name=f"urn:test:node:{name}", **settings)


@named("noop")
def noop(state: dict) -> None:
    pass


@named("inc")
def inc(state: dict) -> Success:
    state["n"] = state.get("n", 0) + 1
    return "success"


@named("double")
def double(state: dict) -> None:
    state["n"] = state.get("n", 0) * 2


@named("mark")
def mark(state: dict, ctx: Context) -> Success:
    state.setdefault("trace", []).append(ctx.address[-1].placement)
    return "success"


@named("take")
def take(state: dict) -> Success:
    if "currentItem" in state["metadata"]:
        item = state["metadata"]["currentItem"]
        state["n"] = item["n"] if isinstance(item, dict) else item
    return "success"


def _n(state):
    take(state)
    return state.get("n", 0)


@named("square")
def square(state: dict) -> None:
    state["sq"] = _n(state) ** 2


@named("parity")
def parity(state: dict) -> Literal["even", "odd"]:
    return "odd" if _n(state) % 2 else "even"


@named("below-5")
def below_5(state: dict) -> Literal["again", "done"]:
    return "again" if state.get("n", 0) < 5 else "done"


@named("slow")
async def slow(state: dict) -> Success:
    await asyncio.sleep(_n(state) * 0.04)
    return "success"


@named("reject-3")
def reject_3(state: dict) -> Literal["success", "error"]:
    return "error" if _n(state) == 3 else "success"


@named("throw-3")
def throw_3(state: dict) -> Success:
    if _n(state) == 3:
        raise ValueError("it is three")
    return "success"


@named("flaky")
def flaky(state: dict) -> Success:
    state["tries"] = state.get("tries", 0) + 1
    if state["tries"] < 3:
        raise ValueError("not yet")
    return "success"


@named("hang", timeout=0.02)
async def hang(state: dict) -> Success:
    await asyncio.Event().wait()
    return "success"


@named("batch-size", batch=True)
def batch_size(states: list[dict]) -> list[Success]:
    for state in states:
        take(state)
        state["size"] = len(states)
    return ["success"] * len(states)


@named("copy-meta")
def copy_meta(state: dict) -> Success:
    state["meta"] = {key: state["metadata"].get(key) for key in ("row", "itemIndex", "tag")}
    return "success"


@named("sum-results")
def sum_results(state: dict) -> Success:
    state["total"] = sum(each["result"] or 0 for each in state["metadata"]["gatherResults"])
    return "success"


@named("approval")
def approval(state: dict) -> Literal["success", "parked"]:
    if state.get("approved"):
        return "success"
    state["metadata"]["correlationKey"] = "ticket-1"
    return "parked"
