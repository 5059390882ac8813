"""The commands that only read runs. They import no code unless `--app` is given."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from anabranch.cli import report
from anabranch.cli.exits import OK
from anabranch.cli.output import Line, Span, Streams, clip, counted, table
from anabranch.cli.places import session_for
from anabranch.cli.session import AnySession
from anabranch.cli.stopping import until_stopped
from anabranch.engine.run import Run
from anabranch.lazy import later
from anabranch.model.graph import DONE, FAILED
from anabranch.runtime.events import Event

if TYPE_CHECKING:
    from anabranch.cli.progress import Progress
    from anabranch.cli.running import see_through
    from anabranch.cli.tree import draw
else:
    Progress = later("anabranch.cli.progress", "Progress")
    see_through = later("anabranch.cli.running", "see_through")
    draw = later("anabranch.cli.tree", "draw")

_HEADINGS = ("SEQ", "TIME", "STEP", "PORT", "CHANGED")
_MOST_PATHS = 5


def runs(args: Namespace, streams: Streams) -> int:
    session = session_for(args, streams)

    async def work() -> int:
        found = []
        if not session.is_unused:
            async with session.open() as engine:
                found = await engine.runs(status=args.status, flow=args.flow, limit=args.limit + 1)
        if session.json:
            session.out.write_json([report.as_json(session, run) for run in found[: args.limit]])
        elif found:
            session.out.write(*_table(session, found[: args.limit]))
        else:
            session.err.write(f"No runs{' match' if args.status or args.flow else ''}.")
        if found[args.limit :]:
            session.err.write(f"These are the newest {args.limit}. For more, raise --limit.")
        return OK

    return until_stopped(session, work)


def _table(session: AnySession, runs: list[Run[Any]]) -> Iterator[Line]:
    rows = [_plain("ID", "FLOW", "STATUS", "STARTED", "")]
    for run in runs:
        status = (run.status, report.STYLES.get(run.status, ""))
        rest = _plain(_local(session.created(run)), clip(_note(session, run), 60))
        rows.append([*_plain(run.id, clip(run.flow, 30)), status, *rest])
    return table(rows)


def _plain(*cells: str) -> list[Span]:
    return [(cell, "") for cell in cells]


def _local(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def _note(session: AnySession, run: Run[Any]) -> str:
    notes = [f"{counted(len(run.failed_undos), 'undo')} failed"] if run.failed_undos else []
    if session.is_interrupted(run):
        notes.append("interrupted")
    elif queued := session.is_queued(run):
        notes.append("waits for its turn")
    elif run.status == "pending":
        notes.append(f"waits for an engine{', or for its turn' * (queued is None)}")
    elif doubts := [wait.name for wait in run.waits if report.is_doubt(wait)]:
        notes.append(f"asks whether to repeat {', '.join(dict.fromkeys(doubts))}")
    elif run.waits:
        notes.append(f"waits for {', '.join(dict.fromkeys(wait.name for wait in run.waits))}")
    elif run.next:
        notes.append(f"started {run.next}")
    elif run.error:
        notes.append(f"{run.error.type}: {run.error.message}")
    elif run.outcome not in (None, DONE):
        notes.append(f"at {run.outcome}")
    return "; ".join(notes)


def show(args: Namespace, streams: Streams) -> int:
    session = session_for(args, streams)

    async def work() -> int:
        async with session.open() as engine:
            if args.after is not None:
                return await _show_after(session, args.id, args.after)
            run = await engine.get(args.id)
            if args.follow:
                return await see_through(session, run.id, session.follow(run.id), drives=False)
            if session.json:
                session.out.write_json(report.as_json(session, run))
                return OK
            progress = Progress()
            for event in await engine.events(run.id):
                progress.take(event)
            if session.is_interrupted(run):
                progress.cut_off()
            session.out.write(*draw(progress, time.time()), crop=True)
            session.out.write(
                report.headline(session, run),
                *report.state(session.plain(run.flow, run.state), session.out.width),
                *report.failure(run),
                *report.advice(session, run),
            )
        return OK

    return until_stopped(session, work)


async def _show_after(session: AnySession, id: str, after: int | str) -> int:
    state = await session.engine.state(id, after=after)
    state = session.plain((await session.engine.get(id)).flow, state)
    if session.json:
        session.out.write_json({"id": id, "after": after, "state": state})
    else:
        moment = "at its start" if after == 0 else f"after {after!r}"
        session.out.write(f"Run {id} {moment}:", *report.state(state, session.out.width))
    return OK


def history(args: Namespace, streams: Streams) -> int:
    session = session_for(args, streams)

    async def work() -> int:
        async with session.open() as engine:
            steps = [event for event in await engine.events(args.id) if event.kind == "committed"]
        if session.json:
            session.out.write_json(
                [
                    {"seq": seq, "time": moment, "address": str(address), **data}
                    for seq, moment, _, address, data in steps
                ]
            )
        elif steps:
            session.out.write(*table([_plain(*_HEADINGS), *map(_step, steps)]))
            example = session.command("show", args.id, options=[("--after", str(steps[-1].seq))])
            session.err.write("", "To see the state after a step, give its SEQ:", f"  {example}")
        else:
            session.err.write(f"Run {args.id} has committed no step.")
        return OK

    return until_stopped(session, work)


def _step(event: Event) -> list[Span]:
    port, paths = event.data["port"], event.data["changed"]
    changed = ", ".join(path or "(all)" for path in paths[:_MOST_PATHS])
    if paths[_MOST_PATHS:]:
        changed += f", and {len(paths) - _MOST_PATHS:,} more"
    return [
        *_plain(str(event.seq), _local(event.time), clip(str(event.address), 100)),
        (clip(port, 30), "red" if port == FAILED else ""),
        (clip(changed, 200), ""),
    ]
