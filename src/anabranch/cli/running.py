"""The commands that move a run on."""

import asyncio
from argparse import Namespace
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from anabranch.cli import report
from anabranch.cli.exits import FAILED, OK, exit_status, worst
from anabranch.cli.inputs import read_answer, read_edits
from anabranch.cli.output import Streams
from anabranch.cli.places import session_for
from anabranch.cli.session import AnySession, Options, Session
from anabranch.cli.stopping import until_stopped
from anabranch.engine.archive import MissingFlow
from anabranch.engine.run import Run
from anabranch.engine.runner import run_id
from anabranch.model.errors import AnabranchError, Misfit, StoreError, UsageError
from anabranch.model.lifecycle import ENDS, UNFINISHED

_MOMENT = 0.5
"""Seconds after which a run that has not had its turn is worth a line."""


def run(args: Namespace, streams: Streams) -> int:
    session = session_for(args, streams)
    id, start, result = session.launch(args)

    async def work() -> int:
        async with session.open(create=True) as engine:
            await start()
            session.work_on(id)
            if not args.detach:
                return await see_through(session, id, result())
            if session.json:
                session.out.write_json(report.as_json(session, await engine.get(id)))
            else:
                session.out.write(id)
            local = "A worker takes it from the store. To work on it here"
            opening = local if args.server is None else session.carry_on_with
            session.err.write(f"{opening}:", f"  {session.carry_on}")
            return OK

    return until_stopped(session, work)


def resume(args: Namespace, streams: Streams) -> int:
    session = session_for(args, streams, project=True)
    return _go_on(session, lambda: session.engine.resume(args.id, check=False), "resume", args.id)


def signal(args: Namespace, streams: Streams) -> int:
    session = session_for(args, streams, project=True)

    def send(value: Any) -> Awaitable[Run[Any]]:
        return session.engine.signal(args.id, args.wait, value, check=False)

    answer = partial(_answer, send, read_answer(args.value), args.value)
    return _go_on(session, answer, "signal", args.id, args.wait, args.value)


def correlate(args: Namespace, streams: Streams) -> int:
    session, value = session_for(args, streams, project=True), read_answer(args.value)

    async def work() -> int:
        async with session.open() as engine:
            with _needing(session, "correlate", args.key, args.value):
                send = partial(engine.correlate, args.key, block=False)
                run = await _answer(send, value, args.value)
            session.work_on(run.id, run)
            return await see_through(session, run.id, engine.join(run.id, check=False))

    return until_stopped(session, work)


async def _answer(send: Callable[[Any], Awaitable[Run[Any]]], value: Any, text: str) -> Run[Any]:
    """If only the text of an answer fits its wait, that is what was meant."""
    try:
        return await send(value)
    except Misfit as misfit:
        if isinstance(value, str):
            raise
        try:
            return await send(text)
        except Misfit:
            raise misfit from None


def fork(args: Namespace, streams: Streams) -> int:
    session = session_for(args, streams, project=True)
    edits, id = read_edits(args.set), run_id(args.new_id)
    options = [("--after", str(args.after)), *(("--set", each) for each in args.set)]
    options += [("--id", id)] if args.new_id else []

    async def work() -> int:
        async with session.open() as engine:
            source = await engine.get(args.id)
            with _needing(session, "fork", args.id, options=options):
                await engine.fork(args.id, after=args.after, edits=edits, new_id=id, block=False)
            session.err.write(f"Run {id} of {source.flow!r}, forked from {args.id}")
            session.work_on(id, source)
            return await see_through(session, id, engine.join(id, check=False))

    return until_stopped(session, work)


def _go_on(
    session: AnySession, call: Callable[[], Awaitable[Run[Any]]], name: str, id: str, *operands: str
) -> int:
    async def work() -> int:
        async with session.open() as engine:
            session.work_on(id, await engine.get(id))
            with _needing(session, name, id, *operands):
                return await see_through(session, id, call())

    return until_stopped(session, work)


@contextmanager
def _needing(
    session: AnySession, name: str, *operands: str, options: Options = ()
) -> Iterator[None]:
    """If the run's flow turns out to be missing, give the command again with the code for it."""
    try:
        yield
    except MissingFlow as missing:
        run = missing.run
        again = session.command(name, *operands, app=session.sources(run), options=options)
        raise UsageError(
            f"Run {run.id} needs the flow {run.flow!r}. Name the code that holds it:\n  {again}"
        ) from None


async def see_through(
    session: AnySession, id: str, work: Awaitable[Run[Any]], *, drives: bool = True
) -> int:
    """The result is the run at the end of the hand-offs. Exiting earlier would cut that off."""
    statuses, ahead = set[int](), deque[str]()
    result = id
    try:
        run = await watched(session, id, work)
        while True:
            ahead += (started := await session.started_by(run))
            if run.id == result and run.next is not None and run.next in started:
                result = run.next
            report.tell(session, run, aside=run.id != result)
            statuses.add(exit_status(run.status))
            if not ahead:
                return worst(statuses)
            id = ahead.popleft()
            if drives:
                session.work_on(id)
            run = await watched(session, id, join(session, id) if drives else session.follow(id))
    except StoreError as error:
        advice = [f"{session.carry_on_with}:", f"  {session.carry_on}"] if session.carry_on else []
        session.err.write(str(error), *advice)
        return FAILED


async def watched(session: AnySession, id: str, work: Awaitable[Run[Any]]) -> Run[Any]:
    if session.err.is_terminal:
        from anabranch.cli.live import watch

        work = watch(session, id, work)
    mention = asyncio.create_task(_mention_queue(session, id))
    try:
        return await work
    finally:
        mention.cancel()


async def _mention_queue(session: AnySession, id: str) -> None:
    await asyncio.sleep(_MOMENT)
    with suppress(AnabranchError):  # the work meets the same trouble, and tells of it
        if await session.has_to_wait(id):
            ahead = session.command(
                "runs", options=[("--status", each) for each in sorted(UNFINISHED)]
            )
            session.err.write(f"Run {id} waits for its turn. To see what is ahead:", f"  {ahead}")


async def join(session: AnySession, id: str) -> Run[Any]:
    """A run that cannot go on here is told as it stands, with the command that it needs."""
    try:
        return await session.engine.join(id, check=False)
    except MissingFlow:
        return await session.engine.get(id)


def cancel(args: Namespace, streams: Streams) -> int:
    session = session_for(args, streams)
    try:
        if isinstance(session, Session):
            session.app.with_project()
    except AnabranchError as error:  # broken code must not stand in the way of stopping a run
        streams.err.write(str(error), "Cancelling without the app.")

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
                session.out.write_json(report.as_json(session, run))
            if run.status == "running" and not session.is_interrupted(run):
                rest = "The process that owns it is cleaning up."
            else:
                rest = f"Its clean-up needs the flow. Finish with:\n  {session.carry_on}"
            human = session.err if session.json else session.out
            human.write(f"The cancellation of run {run.id} is stored. {rest}")
            return OK

    return until_stopped(session, work)
