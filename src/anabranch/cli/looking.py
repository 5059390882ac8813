"""The commands that only read a store. They import no code unless `--app` is given."""

import time
from argparse import Namespace
from typing import Any

from anabranch.cli import report
from anabranch.cli.app import App
from anabranch.cli.exits import OK
from anabranch.cli.output import Line, Streams, clip
from anabranch.cli.progress import Progress
from anabranch.cli.session import Session
from anabranch.cli.stopping import until_stopped
from anabranch.cli.tree import draw
from anabranch.engine.run import Run


def runs(args: Namespace, streams: Streams) -> int:
    """List runs, newest first."""
    session = Session(args, streams, App(args.app))

    async def work() -> int:
        found = []
        if session.has_store or session.named_store:  # where nothing has run yet, none is missing
            async with session.open() as engine:
                found = await engine.runs(status=args.status, flow=args.flow, limit=args.limit + 1)
        if session.json:
            session.out.write_json([report.as_json(run) for run in found[: args.limit]])
        elif found:
            session.out.write(*_table(session, found[: args.limit]))
        else:
            session.err.write(f"No runs{' match' if args.status or args.flow else ''}.")
        if found[args.limit :]:
            session.err.write(f"These are the newest {args.limit}. For more, raise --limit.")
        return OK

    return until_stopped(session, work)


def _table(session: Session, runs: list[Run[Any]]) -> list[Line]:
    rows = [["ID", "FLOW", "STATUS", "STARTED", ""]]
    for run in runs:
        started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(session.stored(run.id).created))
        rows.append(
            [run.id, clip(run.flow, 30), run.status, started, clip(_note(session, run), 60)]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines: list[Line] = []
    for row in rows:
        cells = [cell.ljust(width + 2) for cell, width in zip(row, widths, strict=True)]
        status = (cells[2], report.STYLES.get(row[2], ""))
        lines.append([("".join(cells[:2]), ""), status, ("".join(cells[3:]).rstrip(), "")])
    return lines


def _note(session: Session, run: Run[Any]) -> str:
    if session.is_interrupted(run):
        return "interrupted"
    if run.waits:
        return f"waits for {', '.join(dict.fromkeys(wait.name for wait in run.waits))}"
    if run.error:
        return f"{run.error.type}: {run.error.message}"
    return "" if run.outcome in (None, "done") else f"at {run.outcome}"


def show(args: Namespace, streams: Streams) -> int:
    """Print a run: its steps, its state, and what it needs."""
    session = Session(args, streams, App(args.app))

    async def work() -> int:
        async with session.open() as engine:
            run = await engine.get(args.id)
            if session.json:
                session.out.write_json(report.as_json(run))
                return OK
            progress = Progress()
            for event in await engine.events(run.id):
                progress.take(event)
            if session.is_interrupted(run):
                progress.cut_off()
            session.out.write(*draw(progress, time.time()), crop=True)
            session.out.write(
                report.headline(session, run),
                *report.state(run, session.out.width),
                *report.failure(run),
                *report.advice(session, run),
            )
        return OK

    return until_stopped(session, work)
