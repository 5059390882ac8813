"""The commands that move a run on."""

from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import Any

from anabranch.cli import report
from anabranch.cli.app import App
from anabranch.cli.exits import FAILED, OK, exit_status
from anabranch.cli.inputs import read_answer, read_input
from anabranch.cli.output import Streams
from anabranch.cli.session import Session
from anabranch.cli.stopping import until_stopped
from anabranch.engine.answers import Misfit
from anabranch.engine.archive import MissingFlow
from anabranch.engine.run import Run
from anabranch.engine.runner import Request
from anabranch.model.errors import AnabranchError, StoreError, UsageError
from anabranch.model.lifecycle import ENDS


def run(args: Namespace, streams: Streams) -> int:
    """Run a flow until it ends or needs an answer."""
    session = Session(args, streams, App(args.app))
    flow = session.app.find(args.flow)
    state = read_input(args.input, flow.state)
    # This refuses bad input before a store is made, and gives the id before any step can crash.
    id = Request(flow, state, args.id, args.timeout).id

    async def work() -> int:
        async with session.open(create=True) as engine:
            session.err.write(f"Run {id} of {flow.name!r}")
            session.carry_on = session.command("resume", id, app=session.app.sources)
            handle = await engine.start(flow, state, id=id, timeout=args.timeout, check=False)
            return await _see_through(session, id, handle)

    return until_stopped(session, work)


def resume(args: Namespace, streams: Streams) -> int:
    """Go on with an interrupted run, or start a new attempt at one that did not complete."""
    session = Session(args, streams, App(args.app).with_project())
    return _go_on(session, lambda: session.engine.resume(args.id, check=False), "resume", args.id)


def signal(args: Namespace, streams: Streams) -> int:
    """Answer a wait, and go on with its run."""
    session = Session(args, streams, App(args.app).with_project())
    value = read_answer(args.value)

    async def answer() -> Run[Any]:
        try:
            return await session.engine.signal(args.id, args.wait, value, check=False)
        except Misfit as misfit:
            if isinstance(value, str):
                raise
            try:
                return await session.engine.signal(args.id, args.wait, args.value, check=False)
            except Misfit:
                raise misfit from None

    return _go_on(session, answer, "signal", args.id, args.wait, args.value)


def _go_on(
    session: Session, call: Callable[[], Awaitable[Run[Any]]], name: str, id: str, *operands: str
) -> int:
    async def work() -> int:
        async with session.open() as engine:
            run = await engine.get(id)
            app = session.sources(run)
            session.carry_on = session.command("resume", id, app=app)
            try:
                return await _see_through(session, id, call())
            except MissingFlow:
                raise UsageError(
                    f"Run {id} needs the flow {run.flow!r}. Name the code that holds it:\n"
                    f"  {session.command(name, id, *operands, app=app)}"
                ) from None

    return until_stopped(session, work)


async def _see_through(session: Session, id: str, work: Awaitable[Run[Any]]) -> int:
    try:
        if session.err.is_terminal:
            from anabranch.cli.live import watch

            work = watch(session, id, work)
        run = await work
    except StoreError as error:
        session.err.write(str(error), f"Carry on with:\n  {session.carry_on}")
        return FAILED
    report.tell(session, run)
    return exit_status(run.status)


def cancel(args: Namespace, streams: Streams) -> int:
    """Cancel a run, whichever process owns it."""
    app = App(args.app)
    try:
        app.with_project()
    except AnabranchError as error:  # broken code must not stand in the way of stopping a run
        streams.err.write(str(error), "Cancelling without the app.")
    session = Session(args, streams, app)

    async def work() -> int:
        async with session.open() as engine:
            run = await engine.get(args.id)
            if run.status not in ENDS:
                session.carry_on = session.command("cancel", run.id, app=session.sources(run))
                run = await engine.cancel(run.id)
            elif run.status != "cancelled":
                raise UsageError(
                    f"Run {run.id} has ended ({run.status}): it is too late to cancel."
                )
            if run.status == "completed":
                raise UsageError(f"Run {run.id} completed before the cancellation reached it.")
            if run.status in ENDS or run.waits:
                report.tell(session, run, with_state=False)
                return OK
            if session.json:
                session.out.write_json(report.as_json(run))
            if run.status == "running" and not session.is_interrupted(run):
                rest = "The process that owns it is cleaning up."
            else:
                rest = f"Its clean-up needs the flow. Finish with:\n  {session.carry_on}"
            human = session.err if session.json else session.out
            human.write(f"The cancellation of run {run.id} is stored. {rest}")
            return OK

    return until_stopped(session, work)
