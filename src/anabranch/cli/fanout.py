"""The command that calls a list of webhooks."""

import json
import math
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from anabranch import nodes
from anabranch.cli import report
from anabranch.cli.app import App
from anabranch.cli.exits import FAILED, OK, exit_status
from anabranch.cli.inputs import parse_json
from anabranch.cli.output import Streams, counted
from anabranch.cli.running import watched
from anabranch.cli.session import Session
from anabranch.cli.stopping import until_stopped
from anabranch.contracts.clock import SystemClock
from anabranch.engine.run import Run
from anabranch.engine.runner import Request
from anabranch.model.durations import parse_duration
from anabranch.model.errors import StoreError, UsageError
from anabranch.model.lifecycle import ENDS
from anabranch.nodes.web import calls, parallel, request, urls
from anabranch.nodes.web.errors import RequestRefused
from anabranch.nodes.web.headers import headers_of
from anabranch.runtime import snapshot
from anabranch.runtime.strand import Strand
from anabranch.state.secret import Secret

_MOST_FAILURES = 10
_NEVER = 1e9
"""The scatter's deadline would complete the run, and what it cut off could never be sent. So
--deadline is the run's timeout, which leaves that to a new attempt, under the same keys."""
_SEVERAL = re.compile(r"\s|^[^?]*[,;]https?://|[,;]$", re.IGNORECASE)
"""A column beside the URL, or a second URL. Sent as they are, they would call the wrong one."""


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("url", nargs="*", metavar="URL", help="a webhook")
    add("--urls", metavar="FILE|-", help="more of them: one a line, or a JSON list of calls")
    add("--data", metavar="JSON|@FILE", help="the body of every call; @- is standard input")
    add("--method", default="POST", help="POST by default")
    add("--header", action="append", default=[], metavar="'NAME: VALUE'", help="may be repeated")
    auth = parser.add_mutually_exclusive_group().add_argument
    auth("--bearer", metavar="SECRET", help="the name of the environment variable with the token")
    auth("--basic", metavar="USER:SECRET", help="the same, for a password")
    auth("--auth-header", metavar="[HEADER:]SECRET", help="the same, for X-API-Key or another")
    add(
        "--max-concurrent", type=int, default=calls.CONCURRENCY, metavar="N",
        help="calls at once (%(default)s); 0 is no limit",
    )  # fmt: skip
    add("--timeout", type=_duration, default=request.TIMEOUT, help="for a try (%(default)s s)")
    add("--deadline", type=_duration, default=calls.DEADLINE, help="for all (%(default)s s)")
    add("--retries", type=int, default=0, metavar="N", help="for each call (%(default)s)")
    add("--stop-at-first", action="store_true", help="stop when a call has failed for good")
    add("--once", action="store_true", help="ask before resending what may have got through")
    add("--output", choices=get_args(calls.Output), default="array", help="array by default")
    add("--metadata", action="store_true", help="add each call's time, and a summary")
    add("--max-size", type=int, default=request.MAX_SIZE, metavar="BYTES", help="of each reply")
    add("--allow-link-local", action="store_true", help="let calls reach such addresses")
    add("--id", help="the run's id; if it exists, that run is resumed, and needs no URLs")


def fanout(args: Namespace, streams: Streams) -> int:
    """Call many webhooks at once, and print their replies as JSON."""
    session = Session(args, streams, App([]))
    resumes = args.id is not None and not args.url and args.urls is None
    state = {} if resumes else _state(args)
    deadline = request.limit_of("deadline", args.deadline)
    id = Request(nodes.fanout, state, args.id, None).id

    async def attempt() -> Run[Any]:
        if resumes:
            return await session.engine.resume(id, check=False)
        return await session.engine.run(nodes.fanout, state, id=id, timeout=deadline, check=False)

    async def work() -> int:
        async with session.open(create=not resumes) as engine:
            if resumes and (flow := (await engine.get(id)).flow) != nodes.fanout.name:
                raise UsageError(f"Run {id} is of the flow {flow!r}. Use `resume` for it.")
            session.carry_on = session.command("fanout", options=[("--id", id)])
            session.err.write(f"Run {id} of 'fanout'")
            try:
                is_overdue = _is_overdue(session, id)
                run = await watched(session, id, attempt())
                if is_overdue and run.status == "timed_out":  # that only ended the old attempt
                    run = await watched(session, id, attempt())
                return _tell(session, run)
            except StoreError as error:
                session.err.write(str(error), f"Carry on with:\n  {session.carry_on}")
                return FAILED

    return until_stopped(session, work)


def _root(session: Session, id: str) -> Strand:
    return snapshot.restore(session.engine.store, id, nodes.fanout.codec).replay.root


def _is_overdue(session: Session, id: str) -> bool:
    """Whether the deadline of an attempt has passed while nobody was there to end it."""
    run = session.engine.store.run(id)
    if run is None or run.status in ENDS or run.flow != nodes.fanout.name:
        return False
    return bool(_root(session, id).facts.get("deadline", math.inf) <= SystemClock.now())


def _so_far(session: Session, run: Run[Any]) -> Any:
    """The result of a run that was stopped. Its replies are still notes of the scatter."""
    state, notes = run.state, _root(session, run.id).notes
    if "result" not in state:
        replies: dict[Any, Any] = dict(enumerate(state.get("replies", ())))
        decode = nodes.fanout.codec.decode
        replies |= {at: decode(note[1]) for at, note in notes.items() if type(at) is int}
        why = {"timed_out": "the deadline passed", "cancelled": "the run was cancelled"}
        cut = {"error": f"It had no answer when {why.get(run.status, 'another call failed')}."}
        if run.status == "failed" and run.error is not None and run.error.address:
            replies.setdefault(run.error.address[0].part, {"error": run.error.message})
        parallel.conclude(state, (replies.get(at, cut) for at in range(len(state["calls"]))))
    return state["result"]


def _tell(session: Session, run: Run[Any]) -> int:
    if run.status != "completed":
        session.err.write(report.headline(session, run))
        if run.status in ENDS:
            session.out.write_json(_so_far(session, run))
        if run.error is not None:
            session.err.write(f"  {run.error.message}")
        session.err.write(*(report.advice(session, run) if run.waits else ()), "")
        opening = "Send the unanswered calls"
        if run.waits:
            opening = "Then get the replies, or the question again if the deadline has passed,"
        session.err.write(f"{opening} with:", f"  {session.carry_on}")
        return exit_status(run.status)
    session.out.write_json(run.state["result"])
    if failures := run.state["failures"]:
        more = ["  …"] * (len(failures) > _MOST_FAILURES)
        shown = (f"  {each}" for each in failures[:_MOST_FAILURES])
        session.err.write(f"{counted(len(failures), 'call')} failed:", *shown, *more)
    return FAILED if failures else OK


def _state(args: Namespace) -> calls.Fanout:
    listed = [_url(each.strip(), f"URL {at}") for at, each in enumerate(args.url, 1)]
    if args.urls is not None:
        listed += _read_calls(args.urls)
    if not listed:
        where = "Give some, or a file of them as --urls." if args.urls is None else ""
        raise UsageError(f"There are no URLs to call. {where or f'{args.urls} has none.'}")
    headers, auth = dict(map(_header, args.header)), _auth(args)
    if len({name.lower() for name in headers}) < len(args.header):
        raise UsageError("--header gives one name twice. Keep one, or join the values with commas.")
    headers_of(headers, auth)  # a missing secret is bad usage, and not a failure of each call
    for option in ("max_concurrent", "retries", "max_size"):
        if getattr(args, option) < 0:
            raise UsageError(f"--{option.replace('_', '-')} cannot be less than 0.")
    if args.retries > calls.MAX_RETRIES:
        raise UsageError(f"--retries cannot be more than {calls.MAX_RETRIES}.")
    return calls.plan(
        listed,
        data=None if args.data is None else _data(args.data),
        method=args.method,
        headers=headers or None,
        auth=auth,
        timeout=args.timeout,
        retries=args.retries,
        concurrency=args.max_concurrent,
        deadline=_NEVER,
        on_error="fail" if args.stop_at_first else "continue",
        once=args.once,
        output=args.output,
        metadata=args.metadata,
        max_size=args.max_size,
        hosts=["*"],  # whoever gives the credentials also gives the URLs
        link_local=args.allow_link_local,
    )


def _read(path: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).expanduser().read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _read_calls(path: str) -> Iterator[Any]:
    data, source = _read(path), "Standard input" if path == "-" else path
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise UsageError(f"{source} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    if text.lstrip().startswith(("[", "{")):
        for at, call in enumerate(calls.given(parse_json(text, source)), 1):
            _url(call if isinstance(call, str) else call["url"].strip(), f"{source}, call {at}")
            yield call
        return
    for at, line in enumerate(text.splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield _url(line, f"{source}, line {at}")


def _url(text: str, place: str) -> str:
    try:
        shown = urls.parse(text).shown
    except RequestRefused as refusal:
        raise UsageError(f"{place}: {refusal}") from None
    if _SEVERAL.search(text):
        raise UsageError(
            f"{place}: {shown!r:.200} seems to be more than one URL. Give each by itself, and "
            "write a space, comma or semicolon that is part of it as %20, %2C or %3B."
        )
    return text


def _data(argument: str) -> Any:
    if argument.startswith("@"):
        return parse_json(_read(argument[1:]), f"--data {argument}")
    return parse_json(argument, "--data")


def _header(argument: str) -> tuple[str, str]:
    name, colon, value = argument.partition(":")
    if not colon:
        raise UsageError("--header takes 'NAME: VALUE', with a colon.")
    return name.strip(), value


def _auth(args: Namespace) -> Any:
    if args.bearer is not None:
        return {"bearer": Secret(args.bearer)}
    if args.basic is not None:
        user, colon, name = args.basic.partition(":")
        if not colon:
            raise UsageError("--basic takes USER:SECRET, such as ada:API_PASSWORD.")
        return {"user": user, "password": Secret(name)}
    if args.auth_header is not None:
        header, _, name = args.auth_header.rpartition(":")
        return {"value": Secret(name.strip())} | ({"header": header.strip()} if header else {})
    return None


def _duration(text: str) -> float:
    try:
        return parse_duration(text) or float(text)
    except ValueError:
        raise ArgumentTypeError(f"expected seconds, or the like of 5m, got {text!r}") from None
