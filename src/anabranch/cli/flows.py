"""The commands that look at a flow without running it."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from anabranch.authoring.flow import Flow
from anabranch.cli.app import App
from anabranch.cli.exits import BAD_USAGE, FAILED, OK
from anabranch.cli.output import Streams, counted
from anabranch.lazy import later
from anabranch.model.errors import FlowError
from anabranch.model.lifecycle import UNFINISHED

if TYPE_CHECKING:
    from anabranch.cli.session import Session
    from anabranch.cli.stopping import until_stopped
    from anabranch.engine.schedules import Tick, upcoming
    from anabranch.model.schedule import Schedule
else:
    Session = later("anabranch.cli.session", "Session")
    until_stopped = later("anabranch.cli.stopping", "until_stopped")
    upcoming = later("anabranch.engine.schedules", "upcoming")

_MOST_IDS = 10


def check(args: Namespace, streams: Streams) -> int:
    app = App(args.app)
    try:
        flow = app.find(args.flow)
    except FlowError as error:
        if args.json:
            faults = [
                {key: value for key, value in fault._asdict().items() if value is not None}
                for fault in error.faults
            ]
            streams.out.write_json({"flow": error.flow, "faults": faults})
        else:
            streams.out.write(str(error))
        return BAD_USAGE
    if args.runs:
        session = Session(args, streams, app)
        return until_stopped(session, partial(_check_runs, session, flow))
    ticks = upcoming(flow, time.time()) if flow.definition.schedules else []
    if args.json:
        schedules = [
            {"name": each.name, "cron": each.cron, "every": each.every, "timezone": each.timezone}
            | {"next": [{"time": tick.time.isoformat(), "run": tick.run} for tick in next]}
            for each, next in ticks
        ]
        more = {"schedules": schedules} if schedules else {}
        streams.out.write_json({"flow": flow.name, "faults": []} | more)
    else:
        streams.out.write(f"Flow {flow.name!r} is fine.", *_timetable(ticks))
    return OK


def _timetable(ticks: list[tuple[Schedule, list[Tick]]]) -> Iterator[str]:
    for schedule, next in ticks:
        yield from ("", f"{schedule.name}: " * bool(schedule.name) + schedule.in_words())
        yield from (f"  {each.time:%a %Y-%m-%d %H:%M:%S %z}  {each.run}" for each in next)


async def _check_runs(session: Session, flow: Flow[Any]) -> int:
    refused: dict[str, list[str]] = {}
    unfinished = 0
    if not session.is_unused:
        async with session.open() as engine:
            refused = await engine.incompatible(flow)
            unfinished = len(engine.store.runs(status=UNFINISHED, flow=flow.name))
    runs = counted(max(unfinished, len(refused)), "unfinished run")
    if session.json:
        session.out.write_json({"flow": flow.name, "faults": [], "runs": refused})
    elif refused:
        session.out.write(
            f"Flow {flow.name!r} would refuse {len(refused):,} of its {runs}.", *_reasons(refused)
        )
        session.err.write("", "Give the flow a Migration, or let them end on their own version.")
    elif unfinished:
        session.out.write(f"Flow {flow.name!r} is fine, and can go on with its {runs}.")
    else:
        where = "There is no store at" if session.is_unused else "It has no unfinished runs in"
        session.out.write(f"Flow {flow.name!r} is fine. {where} {session.path}.")
    return FAILED if refused else OK


def _reasons(refused: dict[str, list[str]]) -> Iterator[str]:
    """A change usually breaks many runs in one way, so runs with the same reasons go together."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for id, reasons in refused.items():
        groups.setdefault(tuple(reasons), []).append(id)
    for same, ids in groups.items():
        more = f" and {len(ids) - _MOST_IDS:,} more (--json lists all)" if ids[_MOST_IDS:] else ""
        yield from ("", f"{', '.join(ids[:_MOST_IDS])}{more}:")
        yield from (f"  {reason}" for reason in same)
