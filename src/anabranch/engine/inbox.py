"""Answering and cancelling a run, and going on with it here if nobody else does."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from anabranch.authoring.flow import Flow
from anabranch.contracts.store import Claiming, Posted, StoredRun, Taken
from anabranch.engine import answers
from anabranch.engine.following import DurableRun
from anabranch.engine.live import committed
from anabranch.engine.run import Run
from anabranch.engine.runner import CANCEL_PATIENCE
from anabranch.model.lifecycle import ENDS
from anabranch.runtime.execution import Execution, Interrupted
from anabranch.state.wire import Wire

if TYPE_CHECKING:
    from anabranch.engine.durable import Durable

_CATCH_UP = 1.0
"""Seconds that an answer waits for the steps that an overdue timer leads to."""


async def signal(runs: "Durable", id: str, wait: str, value: Any) -> DurableRun:
    run = await _catch_up(runs, id)
    taken: list[Execution] = []

    async def send(flow: Flow[Any], wait: str, value: Wire) -> bool:
        if execution := await _answer_here(runs, run, flow, wait, value):
            taken.append(execution)
            return True
        post = partial(runs.store.answer, id, wait, value)
        return await _post(runs, post, flow if runs.keeper.has_room else None, taken)

    await answers.answer(runs.archive, run, wait, value, send)
    return await _follow(runs, id, taken)


async def _answer_here(
    runs: "Durable", run: StoredRun, flow: Flow[Any], wait: str, value: Wire
) -> Execution | None:
    """Go on with a parked run as if it had the answer, which is stored with what that leads to.

    No step starts before that commit, but observers would hear of what a rival's answer then
    undoes. None if the answer has to go by the inbox.
    """
    is_ours = run.status == "parked" and run.id not in runs.live and runs.keeper.has_room
    if not is_ours or flow.definition.queue or runs.host.observers:
        return None
    if (journal := runs.store.claim_by_answer(run, wait, value)) is None:
        return None
    before, execution = journal.stored, runs.go_on(journal, flow)
    await asyncio.sleep(0)  # waiting sends the commit off, and the run may first take a breath
    await committed(execution)
    if journal.stored > before:
        return execution
    await execution.finished()
    if isinstance(execution.crashed, Taken):
        return None
    raise execution.crashed or Interrupted(f"The engine stopped before run {run.id} was answered.")


async def cancel(runs: "Durable", id: str) -> Run[Any]:
    await runs.stored(id)
    store, run = runs.store, runs.archive.find(id)
    flow, is_free = runs.archive.flow(run), store.is_free(run)
    if flow and is_free and run.status not in ENDS:
        if runs.keeper.draining or runs.archive.problems(run, flow):
            flow = None
    taken: list[Execution] = []
    here = flow if is_free and not runs.keeper.draining else None
    await _post(runs, partial(store.cancel, id), here, taken)
    run = runs.archive.find(id)
    if flow is None and run.status not in ENDS and store.is_free(run):
        if not store.flow(run.digest).cleans_up:
            from anabranch.engine.unloaded import end_cancelled

            await runs.shielded(end_cancelled(runs, run))
    else:
        started = await _follow(runs, id, taken)
        with suppress(TimeoutError):
            async with asyncio.timeout(None if here else CANCEL_PATIENCE):
                return await started.settled()
    return runs.archive.load(runs.archive.find(id))


async def _post(
    runs: "Durable",
    post: Callable[[Claiming | None], Awaitable[Posted]],
    flow: Flow[Any] | None,
    taken: list[Execution],
) -> bool:
    """With a flow, the run is claimed in the same transaction.

    Otherwise an engine that only stands by could take it, and then close in mid-step.
    """

    async def carry_out() -> bool:
        posted = await post(Claiming(flow.definition.queue) if flow else None)
        if not isinstance(posted, bool):
            taken.append(runs.go_on(posted, flow))
        return bool(posted)

    return await (runs.keeper.claiming(carry_out) if flow else runs.shielded(carry_out()))


async def _follow(runs: "Durable", id: str, taken: list[Execution]) -> DurableRun:
    if taken:
        return DurableRun(runs, id, taken.pop(), holds=True)
    await runs.stored(id)
    run = runs.archive.find(id)
    flow, execution = runs.archive.flow(run), runs.live.get(id)
    if execution is None and flow and run.status not in ENDS and runs.may_take(run, flow):
        execution = await runs.take(run, flow)
    runs.keeper.stir()
    return DurableRun(runs, id, execution)


async def _catch_up(runs: "Durable", id: str) -> StoredRun:
    """Fire a run's overdue timers, which came before any answer that comes now.

    It also brings the run to the version of its flow that is at hand.
    """
    await runs.stored(id)
    store, run = runs.store, runs.archive.find(id)
    if (flow := runs.archive.flow(run)) is None or run.status in ENDS or runs.keeper.draining:
        return run
    overdue = run.status == "parked" and run.wake and runs.has_work(run)
    if not overdue and run.digest == flow.stored.digest:
        return run
    if run.status != "pending":
        # Its waits may have other names now, and a flow that does not fit gets no answer.
        if store.is_free(run) and not overdue and await runs.take(run, flow):
            await runs.stored(id)
    # With no open wait the answer is refused anyway, and should set nothing going.
    if overdue and store.waits(run=id, limit=1) and (execution := await runs.take(run, flow)):
        await asyncio.wait([execution.finished()], timeout=_CATCH_UP)
        await runs.stored(id)
    return runs.archive.find(id)
