"""The commands that go on until they are stopped: a server, and a worker."""

import asyncio
import gc
import logging
import os
import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import AsyncIterator, Callable
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from dataclasses import replace
from functools import partial
from secrets import token_urlsafe
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from anabranch.authoring.flow import Flow
from anabranch.cli.app import App, built_in
from anabranch.cli.exits import OK, interrupted_by
from anabranch.cli.output import Streams, counted
from anabranch.engine.engine import Engine, default_store
from anabranch.model.durations import parse_duration
from anabranch.model.errors import FlowError, UsageError, suggest
from anabranch.model.webhook import Webhook
from anabranch.nodes.web.guards import is_loopback
from anabranch.runtime.links import PUBLIC_URL
from anabranch.telemetry import FORMAT, JsonLines, Telemetry
from anabranch.telemetry.journaling import Journaling

if TYPE_CHECKING:
    from anabranch.server import Project
    from anabranch.server.app import Application

PORT = 8000
_MOST_NAMES = 10
_SPARE = 50
"""Connections beyond those that --max-requests accounts for, as of probes."""
_YOUNG = 20_000
_NO_FLOW = (
    "The app has no flow. Name its files with --app, or in pyproject.toml as app under "
    "[tool.anabranch]."
)
_log = logging.getLogger("anabranch")


def add_serve_options(parser: ArgumentParser) -> None:
    _add_options(parser, PORT, f"{PORT} by default")
    add = parser.add_argument
    add("--mcp", action="store_true", help="also offer the flows as MCP tools, at /mcp")
    add(
        "--open", action="append", default=[], metavar="FLOW",
        help="let anyone call this flow's webhook, with no token; may be repeated",
    )  # fmt: skip
    add(
        "--edit", action=BooleanOptionalAction,
        help="let the Studio change flows; by default only if nobody else can reach it",
    )  # fmt: skip
    add("--url", help="where others reach this server ($ANABRANCH_PUBLIC_URL)")
    for what, most, default, metavar, about in (
        ("body", 1024, 16, "MB", "of JSON or a form"),
        ("upload", 1 << 20, 256, "MB", "of a body with files"),
        ("requests", 10**9, 1000, "N", "in flight at once"),
    ):
        help = f"{about}; {default} by default"
        add(f"--max-{what}", type=_whole(1, most), default=default, metavar=metavar, help=help)
    for what, metavar, about in (
        ("secret", "NAME", "a secret that data from a request may name"),
        ("folder", "PATH", "a folder whose files a request may name"),
        ("host", "NAME", "a Host to accept, such as example.com or *.example.com"),
    ):
        help = f"{about}; may be repeated"
        add(f"--allow-{what}", action="append", default=[], metavar=metavar, help=help)


def add_worker_options(parser: ArgumentParser) -> None:
    _add_options(parser, None, "serve /health and /ready there")


def _add_options(parser: ArgumentParser, port: int | None, about_port: str) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on; 127.0.0.1 by default")
    add("--port", type=_whole(0, 65535), default=port, help=f"{about_port}; 0 takes a free one")
    add(
        "--max-runs", type=_whole(1, 10**9), default=200, metavar="N",
        help="runs at work here at once; 200 by default",
    )  # fmt: skip
    add(
        "--grace", type=_seconds, default=25.0, metavar="SECONDS",
        help="how long runs get to end after SIGTERM; 25 by default",
    )  # fmt: skip
    add("--log-level", choices=["debug", "info", "warning", "error"], default="info")
    add("--log-format", choices=["text", "json"], default="text", help="json is an object a line")
    add("--metrics", action="store_true", help="offer Prometheus metrics at /metrics")


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise ArgumentTypeError(f"expected a whole number from {least} to {most}, got {text!r}")
        return int(text)

    return parse


def _seconds(text: str) -> float:
    for spelling in (text, f"{text}s"):
        if (seconds := parse_duration(spelling)) is not None:
            return seconds
    raise ArgumentTypeError(f"expected seconds, or such as 90s or 2m, got {text!r}")


def serve(args: Namespace, streams: Streams) -> int:
    from anabranch.server import Limits, addresses, create_app, hosting

    project, flows = _project(args, _why_read_only(args))
    engine, telemetry = _engine(args, flows)
    app = create_app(
        engine,
        project=project,
        url=args.url,
        mcp=args.mcp,
        metrics=telemetry.metrics,
        allow_hosts=args.allow_host + [args.host] * (":" not in args.host and args.host != ""),
        allow_secrets=args.allow_secret,
        allow_folders=args.allow_folder,
        limits=Limits(
            body=args.max_body << 20, upload=args.max_upload << 20, requests=args.max_requests
        ),
    )
    if project.read_only and not app.site.flows:
        raise UsageError(f"{_NO_FLOW} {project.read_only}")
    known = [*app.site.flows, *(each.name for each in project.entries.values())]
    for name in (each for each in args.open if each not in known):
        raise UsageError(f"There is no flow {name!r} to open. {suggest(name, known)}")
    link = _link(args, app, edits=not project.read_only)

    @asynccontextmanager
    async def serving() -> AsyncIterator[None]:
        await app.prepare(address := hosting.address_of(listener))
        if (room := hosting.room_for(wanted := 2 * args.max_requests + _SPARE)) < wanted:
            advice = "Raise the hard limit (ulimit -Hn) to %d for all %d."
            _log.warning(f"Open files allow %d connections. {advice}", room, 2 * wanted, wanted)
        async with hosting.hosted(app, listener, room):
            doing = f"Serving {_named(list(app.site.flows))} at {address}"
            _announce(args, streams, doing, address, app.token, (app.site.url or address) + link)
            for hook in app.site.hooks.values():
                if hook.addresses or hook.webhook.auth == "none":
                    _log.info("%s", addresses.in_words(hook))
            yield
            app.site.waiting.end()

    with hosting.listen(args.host, args.port) as listener:
        return _work(args, engine, telemetry, serving())


def worker(args: Namespace, streams: Streams) -> int:
    if args.metrics and args.port is None:
        raise UsageError("A worker's --metrics needs a --port to offer them on.")
    flows, left_out = _flows(args)
    engine, telemetry = _engine(args, flows)
    for error in left_out:
        _log.error("A document is left out. %s", error)

    @asynccontextmanager
    async def working() -> AsyncIterator[None]:
        async with probing:
            names = _named(list(dict.fromkeys(flow.name for flow in flows)))
            probed = f"; health is at {address}/health" if address else ""
            doing = f"Working on {names}{probed}"
            _announce(args, streams, doing, address, token if args.metrics else None)
            yield

    with ExitStack() as stack:
        address = token = None
        probing: AbstractAsyncContextManager[None] = nullcontext()
        if args.port is not None:
            from anabranch.server import app, hosting

            listener = stack.enter_context(hosting.listen(args.host, args.port))
            address, token = hosting.address_of(listener), app.token_of(None)
            probing = hosting.hosted(
                app.worker_app(engine, telemetry.metrics, token), listener, _SPARE
            )
        return _work(args, engine, telemetry, working())


def _announce(
    args: Namespace, streams: Streams, doing: str, url: str | None, token: str | None,
    studio: str | None = None,
) -> None:  # fmt: skip
    """A token is shown only if it was made up."""
    shown, lines = {"url": url}, [doing]
    if token is not None:
        from anabranch.server.app import TOKEN

        shown["token"] = made_up = None if os.environ.get(TOKEN, "").strip() else token
        lines.append(f"Token: {token}" if made_up else f"The token is ${TOKEN}.")
    if studio is not None:
        shown["studio"] = studio
        lines.append(f"Open the Studio: {studio}")
    if args.json:
        streams.out.write_json(shown)
    else:
        streams.out.write(*lines)


def _named(names: list[str]) -> str:
    return ", ".join(names) if 0 < len(names) <= _MOST_NAMES else counted(len(names), "flow")


def _why_read_only(args: Namespace) -> str | None:
    """Whoever edits a flow can read any secret or file that the server can."""
    if args.edit is not None:
        return None if args.edit else "The server was started with --no-edit."
    if is_loopback(args.host) and not (args.url or os.environ.get(PUBLIC_URL) or args.allow_host):
        return None
    return "Others can reach this server, so it does not edit flows. Start it with --edit to do so."


def _link(args: Namespace, app: "Application", *, edits: bool) -> str:
    """What follows the server's address in the link to the Studio."""
    from anabranch.server.app import TOKEN, token_of

    token, is_given = app.token, bool(os.environ.get(TOKEN, "").strip())
    if edits and not args.edit:
        # Senders of webhooks may have a given token, and must not get to read secrets by it.
        app.invite(token := token_of(token_urlsafe(32)) if is_given else token)
    elif is_given and (args.json or not sys.stdout.isatty()):
        return "/"  # it is kept out of logs
    return f"/#token={quote(token, safe='')}"


def _project(args: Namespace, read_only: str | None) -> tuple["Project", list[Flow[Any]]]:
    """Its documents are loaded by the server, so the flows are only those in Python."""
    from anabranch.server import Project

    modules, flows, documents = (app := App(args.app).with_project()).apart()
    project = Project(app.folder, app=modules, documents=documents, read_only=read_only)
    project.adjust = partial(_open, args.open)
    for flow in flows:
        project.adjust(flow)
    return project, [each for each in flows if each is not built_in(each.name)]


def _flows(args: Namespace) -> tuple[list[Flow[Any]], list[FlowError]]:
    app = App(args.app).with_project()
    app.add_saved()
    if not (flows := [each for each in app.flows if each is not built_in(each.name)]):
        raise UsageError(_NO_FLOW)
    return flows, app.left_out()


def _open(names: list[str], flow: Flow[Any]) -> None:
    if flow.name in names:
        if (webhook := flow.definition.webhook or Webhook()).auth not in ("token", "none"):
            raise UsageError(
                f"The webhook of {flow.name!r} has a credential of its own, and keeps it."
            )
        flow.definition.webhook = replace(webhook, auth="none")


def _engine(args: Namespace, flows: list[Flow[Any]]) -> tuple[Engine, Telemetry]:
    """The app has loaded by now, and so has set any tracer provider or logging of its own."""
    telemetry, handler = Telemetry(metrics=args.metrics), logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonLines() if args.log_format == "json" else logging.Formatter(FORMAT))
    logging.basicConfig(level=args.log_level.upper(), handlers=[handler])
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
    store = default_store() if args.store is None else args.store
    observers = [*telemetry.observers, Journaling()]
    engine = Engine(store, flows=flows, executors=args.executors, observers=observers)
    return engine, telemetry


def _work(
    args: Namespace, engine: Engine, telemetry: Telemetry, beside: AbstractAsyncContextManager[None]
) -> int:
    """Work until a signal, and then drain. A second signal exits at once, as a crash would."""
    received: list[int] = []

    async def main() -> None:
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()

        def stop(number: int, _: object) -> None:
            if received:
                os._exit(interrupted_by(number))
            received.append(number)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(stopping.set)

        for number in (signal.SIGINT, signal.SIGTERM):
            handlers.callback(signal.signal, number, signal.signal(number, stop))
        async with engine, beside:
            if telemetry.metrics:
                telemetry.metrics.watch(engine.store)
            # The runs at work are more objects than the default expects, and die by their counts.
            gc.freeze()
            gc.set_threshold(_YOUNG)
            work = asyncio.create_task(engine.work(max_runs=args.max_runs))
            work.add_done_callback(lambda _: stopping.set())
            await stopping.wait()
            _log.info("Stopping. Runs have %g s to end, and a second signal exits now.", args.grace)
            await engine.drain(grace=args.grace)
            await work

    with telemetry, ExitStack() as handlers:
        asyncio.run(main())
    return OK
