"""The command that carries on with all that a stopped process has left."""

import asyncio
from argparse import Namespace
from typing import Any

from anabranch.cli import report
from anabranch.cli.app import App
from anabranch.cli.exits import BAD_USAGE, FAILED, OK, exit_status, worst
from anabranch.cli.output import Streams, counted
from anabranch.cli.running import join
from anabranch.cli.session import Session
from anabranch.cli.stopping import until_stopped
from anabranch.contracts.store import StoredRun
from anabranch.model.errors import StoreError, UsageError
from anabranch.model.lifecycle import UNFINISHED

_LOOK = 0.2


def recover(args: Namespace, streams: Streams) -> int:
    session = Session(args, streams, App(args.app).with_project())
    recovery = _Recovery(session)

    async def work() -> int:
        if not session.is_unused:
            async with session.open():
                await recovery.carry_out()
        if BAD_USAGE in recovery.statuses:
            return BAD_USAGE
        if session.json:
            session.out.write_json(recovery.results)
        elif not recovery.statuses:
            session.err.write("Nothing to recover.")
        return worst(recovery.statuses)

    return until_stopped(session, work)


class _Recovery:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.statuses: set[int] = set()
        self.results: list[dict[str, Any]] = []
        self._seen: set[str] = set()
        self._going: dict[str, asyncio.Task[None]] = {}

    async def carry_out(self) -> None:
        """All at once, and each is told as soon as it has ended or needs an answer."""
        session = self._session
        session.carry_on = session.command("recover", app=session.app.sources)
        unfinished, foreign = session.engine.store.runs(status=UNFINISHED), []
        async with asyncio.TaskGroup() as self._group:
            for run in filter(session.is_stranded, unfinished[::-1]):
                if session.app.flow_for(run.flow):
                    self._add(run.id)
                else:
                    foreign.append(run)
            if self._seen:
                session.err.write(f"Recovering {counted(len(self._seen), 'run')}")
            await self._leave_queued()
        if foreign:
            self._tell_of(foreign)

    def _add(self, id: str) -> None:
        if id not in self._seen:
            self._seen.add(id)
            self._going[id] = task = self._group.create_task(self._see_through(id))
            task.add_done_callback(lambda _: self._going.pop(id))

    async def _leave_queued(self) -> None:
        """Once all that remain wait for their turn, nothing here can bring that about."""
        session, going = self._session, self._going
        while going:
            await asyncio.wait(going.values(), timeout=_LOOK)
            try:
                if going and all(session.is_queued(session.stored(id)) for id in going):
                    break
            except StoreError:  # each run meets it too, and tells of it
                continue
        if going:
            session.err.write(
                f"Left {counted(len(going), 'run')} in line, behind runs that are parked or at "
                "work elsewhere. A worker or a later `recover` takes each in its turn."
            )
            self.statuses.add(OK)
        for task in going.values():
            task.cancel()

    async def _see_through(self, id: str) -> None:
        session = self._session
        try:
            run = await join(session, id)
            started = await session.started_by(run)
        except (StoreError, UsageError) as error:  # one run's trouble must not stop the others
            session.err.write(str(error))
            self.statuses.add(FAILED)
            return
        report.tell(session, run, aside=True)
        self.statuses.add(exit_status(run.status))
        if session.json:
            self.results.append(report.as_json(self._session, run))
        for each in started:
            self._add(each)

    def _tell_of(self, foreign: list[StoredRun]) -> None:
        """They may be another app's, so they are no fault, unless there is no app at all."""
        session = self._session
        by_flow = {run.flow: run for run in foreign}
        app = dict.fromkeys(source for run in by_flow.values() for source in session.sources(run))
        session.err.write(
            f"Left {counted(len(foreign), 'run')} of {', '.join(map(repr, by_flow))}, for want of "
            "the flow. Name the code that holds it:",
            f"  {session.command('recover', app=list(app))}",
        )
        self.statuses.add(OK if session.app.flows else BAD_USAGE)
