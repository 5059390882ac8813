"""Calls that fail, hang, or kill their worker."""

import asyncio
import os
import time
from functools import partial
from pathlib import Path
from typing import Any

from anabranch.authoring.flow import Flow
from anabranch.authoring.nodes import node
from anabranch.authoring.steps import Scatter, Try
from anabranch.engine.engine import Engine
from anabranch.model.retry import Retry
from anabranch.runtime.context import Context
from anabranch.state.secret import Secret
from anabranch.testing.conformance.common import (
    ROLE,
    SECRETS,
    Check,
    alike,
    mark,
    marks,
    run,
    wait_until,
)

State = dict[str, Any]


class Busy(LookupError):
    retry_after = 0.001


def _hang(ctx: Context) -> None:
    wait_until(lambda: ctx.cancelled)


def a_failure_keeps_its_class_and_traceback_and_leaves_no_trace(
    engine: Engine, folder: Path
) -> None:
    def spoil(state: State, *, error: BaseException) -> None:
        state["spoilt"] = True
        exec(compile("raise error", "theirs.py", "exec"))  # our own frames are left out

    async def spoil_later(state: State, *, error: BaseException) -> None:
        spoil(state, error=error)

    errors = (Busy("no"), SystemExit(3), asyncio.CancelledError())
    for function in (spoil, spoil_later):
        for error in errors:
            done = alike(engine, node(partial(function, error=error), name="spoil"), {})
            assert done.state == {} and done.error is not None
            assert done.error.matches(type(error)) and "theirs.py" in done.error.traceback


def retries_follow_the_exception(engine: Engine, folder: Path) -> None:
    keys = folder / "keys"

    @node(retry=Retry(5, on=LookupError, backoff=3600))  # only `retry_after` lets it go on
    def flaky(state: State, ctx: Context) -> None:
        keys.write_text(f"{keys.read_text() if ctx.tries > 1 else ''} {ctx.key}")
        raise Busy if ctx.tries < 3 else ValueError(ctx.tries)

    error = alike(engine, flaky, {}).error
    assert error is not None and (error.type, error.message) == ("ValueError", "3")
    assert keys.read_text().split() == keys.read_text().split()[:1] * 3


def what_is_refused_is_refused_alike(engine: Engine, folder: Path) -> None:
    def unstorable(state: State) -> None:
        state["inner"]["open"] = [iter(())]

    def no_port(state: State) -> Any:
        return "elsewhere"

    for function, kind in ((unstorable, "ValueRefused"), (no_port, "UndeclaredPort")):
        error = alike(engine, node(function, retry=Retry(backoff=3600)), {"inner": {}}).error
        assert error is not None and error.type == kind


def a_bad_item_spares_its_chunk(engine: Engine, folder: Path) -> None:
    def invert(item: int) -> float:
        return 1 / (item % 50)

    body = Scatter("items", invert, into="items", on_error="continue", errors="bad")
    done = alike(engine, body, {"items": list(range(200))})
    assert [each["index"] for each in done.state["bad"]] == [0, 50, 100, 150]


def a_bad_member_spares_its_batch(engine: Engine, folder: Path) -> None:
    @node(batch=True)
    def check(rows: list[State]) -> list[Any]:
        for row in rows:
            row["seen"] = iter(()) if row["n"] == 5 else len(rows)
        return [Busy("no") if row["n"] == 9 else None for row in rows]

    def invert(row: State) -> None:
        row["inverse"] = 1 / (row["n"] - 20)

    def doubled(rows: list[State]) -> list[Any]:
        return [ValueError() if row["n"] == 1 else 2 * row["n"] for row in rows]

    cases: list[Any] = [([check, invert], [5, 9, 20]), (doubled, [1])]
    for body, bad in cases:
        scatter = Scatter("rows", body, into="rows", batch=16, on_error="continue", errors="bad")
        done = alike(engine, scatter, {"rows": [{"n": n} for n in range(40)]})
        assert [each["index"] for each in done.state["bad"]] == bad


def secrets_are_revealed_masked_and_never_stored(engine: Engine, folder: Path) -> None:
    [(name, value)] = SECRETS.items()

    def leak(state: State) -> None:
        raise ValueError(f"{len(state['token'].reveal())}: {state['token'].reveal()}")

    def keep(state: State) -> None:
        state["kept"] = state["token"].reveal()

    leaked, kept = (alike(engine, each, {"token": Secret(name)}).error for each in (leak, keep))
    assert leaked is not None and leaked.message == f"{len(value)}: ***"
    assert value not in leaked.traceback
    assert kept is not None and kept.type == "ValueRefused"


def revealing_a_secret_repeats_nothing(engine: Engine, folder: Path) -> None:
    [(name, value)] = SECRETS.items()

    async def measure(item: int) -> int:
        mark(folder, item)
        return len(Secret(name).reveal()) if item % 20 == 19 else 0

    done = run(engine, Scatter("items", measure, into="items"), {"items": list(range(60))})
    assert done.state["items"] == [*[0] * 19, len(value)] * 3
    assert [marks(folder, item) for item in range(60)] == [1] * 60


def a_timeout_costs_only_the_call_that_hangs(engine: Engine, folder: Path) -> None:
    def work(item: int, ctx: Context) -> int:
        mark(folder, item)
        if item == 3:
            _hang(ctx)
        return item

    body = Scatter("items", work, into="items", timeout=1, on_error="continue", errors="bad")
    done = run(engine, body, {"items": list(range(20))})
    assert [(each["index"], each["failure"]["type"]) for each in done.state["bad"]] == [
        (3, "TimeoutError")
    ]
    assert [marks(folder, item) for item in range(20)] == [1] * 20


def a_cancelled_run_cleans_up(engine: Engine, folder: Path) -> None:
    def hang(state: State, ctx: Context) -> None:
        mark(folder, "hang")
        _hang(ctx)

    def tidy(state: State) -> None:
        state["tidied"] = True

    flow = Flow("conformance", dict, [Try(hang, finally_=tidy, executor=ROLE)])
    id = engine.sync.start(flow, {}, check=False).id
    wait_until(lambda: marks(folder, "hang"))
    engine.sync.cancel(id)
    done = engine.sync.join(id, check=False)
    assert (done.status, done.state, marks(folder, "hang")) == ("cancelled", {"tidied": True}, 1)


def a_dead_worker_costs_no_try(engine: Engine, folder: Path) -> None:
    def work(item: int, ctx: Context) -> tuple[int, int]:
        if item == 150 and mark(folder, item) == 1:
            os._exit(1)
        time.sleep(0.001)
        return item, ctx.tries

    done = run(engine, Scatter("items", work, into="items"), {"items": list(range(300))})
    assert done.state["items"] == [(item, 1) for item in range(300)]
    assert marks(folder, 150) == 2


def an_item_that_always_kills_fails_alone(engine: Engine, folder: Path) -> None:
    def work(item: int) -> int:
        if item == 70:
            mark(folder, item)
            os._exit(1)
        return item

    body = Scatter("items", work, into="items", on_error="continue", errors="bad")
    done = run(engine, body, {"items": list(range(100))})
    assert done.state["items"] == [item for item in range(100) if item != 70]
    assert [each["failure"]["type"] for each in done.state["bad"]] == ["ProcessKilled"]
    assert marks(folder, 70) == 4


def an_effect_in_doubt_is_not_repeated(engine: Engine, folder: Path) -> None:
    @node(once=True, retry=Retry(backoff=0))
    def pay(state: State) -> None:
        mark(folder, "pay")
        os._exit(1)

    assert run(engine, pay, {}).status == "parked"
    assert marks(folder, "pay") == 1


CHECKS: list[Check] = [
    a_failure_keeps_its_class_and_traceback_and_leaves_no_trace,
    retries_follow_the_exception,
    what_is_refused_is_refused_alike,
    a_bad_item_spares_its_chunk,
    a_bad_member_spares_its_batch,
    secrets_are_revealed_masked_and_never_stored,
    revealing_a_secret_repeats_nothing,
    a_timeout_costs_only_the_call_that_hangs,
    a_cancelled_run_cleans_up,
]
DEATHS: list[Check] = [
    a_dead_worker_costs_no_try,
    an_item_that_always_kills_fails_alone,
    an_effect_in_doubt_is_not_repeated,
]
