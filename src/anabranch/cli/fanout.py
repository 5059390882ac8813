"""The command that calls a list of webhooks."""

import gc
import math
from argparse import Namespace
from itertools import islice
from typing import Any

from anabranch.cli import report
from anabranch.cli.app import App
from anabranch.cli.exits import FAILED, OK, exit_status
from anabranch.cli.fanout_input import state_of
from anabranch.cli.output import Elements, Fields, Streams, counted
from anabranch.cli.running import watched
from anabranch.cli.session import Session
from anabranch.cli.stopping import until_stopped
from anabranch.contracts.clock import SystemClock
from anabranch.engine.run import Run
from anabranch.engine.runner import Request
from anabranch.model.errors import StoreError, UsageError
from anabranch.model.lifecycle import ENDS
from anabranch.nodes.web import pages, printed, request, results
from anabranch.nodes.web.printed import Printed, flow
from anabranch.runtime import fold, snapshot
from anabranch.runtime.strand import Strand

_YOUNG = 10_000
"""Objects between two collections. The calls under way outlive Python's 700, again and again."""


def fanout(args: Namespace, streams: Streams) -> int:
    session = Session(args, streams, App([]))
    resumes = args.id is not None and not args.url and args.urls is None
    state: Printed = {} if resumes else state_of(args)
    deadline = request.limit_of("deadline", args.deadline)
    id = Request(flow, state, args.id, None).id

    async def attempt() -> Run[Any]:
        if resumes:
            return await session.engine.resume(id, check=False)
        return await session.engine.run(flow, state, id=id, timeout=deadline, check=False)

    async def work() -> int:
        async with session.open(create=not resumes) as engine:
            if resumes and (name := (await engine.get(id)).flow) != flow.name:
                raise UsageError(f"Run {id} is of the flow {name!r}. Use `resume` for it.")
            session.carry_on = session.command("fanout", options=[("--id", id)])
            session.err.write(f"Run {id} of {flow.name!r}")
            try:
                is_overdue = _is_overdue(session, id)
                run = await watched(session, id, attempt())
                if is_overdue and run.status == "timed_out":  # that only ended the old attempt
                    run = await watched(session, id, attempt())
                return _tell(session, run)
            except StoreError as error:
                session.err.write(str(error), f"Carry on with:\n  {session.carry_on}")
                return FAILED

    usual = gc.get_threshold()
    gc.set_threshold(_YOUNG)
    try:
        return until_stopped(session, work)
    finally:
        gc.set_threshold(*usual)


def _root(session: Session, id: str) -> Strand:
    return snapshot.restore(session.engine.store, id, flow.codec).replay.root


def _is_overdue(session: Session, id: str) -> bool:
    """Whether the deadline of an attempt has passed while nobody was there to end it."""
    run = session.engine.store.run(id)
    if run is None or run.status in ENDS or run.flow != flow.name:
        return False
    return bool(_root(session, id).facts.get("deadline", math.inf) <= SystemClock.now())


def _so_far(session: Session, run: Run[Printed]) -> Printed:
    """The state of a run that was stopped, with a result for every call."""
    if "calls" not in (state := run.state):
        return state
    root = _root(session, run.id)
    for (_, part), child in root.children.items():
        if part == fold.GATHER:
            state = flow.codec.decode(child.state.wire)
    why = {"timed_out": "the deadline passed", "cancelled": "the run was cancelled"}
    cut = {"error": f"It had no answer when {why.get(run.status, 'another call failed')}."}
    errors = {}
    if run.status == "failed" and run.error is not None and run.error.address:
        errors[run.error.address[0].part] = {"error": run.error.message}
    replies = fold.unfolded(root, session.engine.store, flow.codec)
    answered, reply = next(replies, (None, None))
    done = state["summary"]["totalExecutions"]
    for at, call in islice(enumerate(pages.read(state["calls"])), done, None):
        printed.add(state, call, at, reply if at == answered else errors.get(at, cut))
        if at == answered:
            answered, reply = next(replies, (None, None))
    return state


def _print(session: Session, state: Printed) -> None:
    result: Any
    if "result" in state:
        result = state["result"]
    else:
        output, kept = state["output"], state["results"]
        is_listed = output in ("array", "items")  # then they need not be parsed
        result = Elements(pages.texts(kept)) if is_listed else pages.read(kept)
        if output != "items":
            result = Fields(results.fields(result, output, printed.summary_of(state)))
    session.out.write_json(result)


def _tell(session: Session, run: Run[Any]) -> int:
    if run.status != "completed":
        session.err.write(report.headline(session, run))
        if run.status in ENDS:
            _print(session, _so_far(session, run))
        if run.error is not None:
            session.err.write(f"  {run.error.message}")
        session.err.write(*(report.advice(session, run) if run.waits else ()), "")
        opening = "Send the unanswered calls"
        if run.waits:
            opening = "Then get the replies, or the question again if the deadline has passed,"
        session.err.write(f"{opening} with:", f"  {session.carry_on}")
        return exit_status(run.status)
    _print(session, run.state)
    if failed := run.state["summary"]["failed"]:
        shown = [*run.state["failures"], *["…"] * (failed > printed.MOST_FAILURES)]
        session.err.write(f"{counted(failed, 'call')} failed:", *(f"  {each}" for each in shown))
    return FAILED if failed else OK
