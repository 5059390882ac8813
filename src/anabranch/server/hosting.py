"""An app on a socket of its own, by uvicorn."""

import asyncio
import socket
import sys
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp

from anabranch.model.errors import UsageError
from anabranch.server.connections import Connection, sweep

_PATIENCE = 5
"""Seconds that the last replies get to reach their readers."""


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        why = (error.strerror or str(error)).partition(" (while")[0]
        raise UsageError(f"Cannot listen on {host}, port {port}: {why}.") from None
    # Connections inherit this. Without it, a reply's body waits for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    """As this machine reaches it."""
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def room_for(connections: int) -> int:
    """Raise the limit on open files for so many, or else give how many it has room for.

    Half of the files are left to the store, to uploads and to the runs.
    """
    if sys.platform == "win32":
        return connections
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * connections if hard == resource.RLIM_INFINITY else min(2 * connections, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower limit than the one it reports
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    return connections if soft == resource.RLIM_INFINITY else min(connections, soft // 2)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are for whoever has the engine to drain."""
        yield


@asynccontextmanager
async def hosted(
    app: ASGIApp, listener: socket.socket, connections: int = 2000
) -> AsyncIterator[None]:
    """On leaving, it takes no more requests, and lets those in flight end."""

    class Bounded(Connection):
        most, by_use = connections, OrderedDict()

    config = uvicorn.Config(
        app,
        http=Bounded,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,  # a link's path is a credential
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_PATIENCE + 2,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    sweeping = asyncio.create_task(sweep(server.server_state.connections))
    try:
        yield
    finally:
        sweeping.cancel()
        server.should_exit = True
        await asyncio.wait([serving], timeout=_PATIENCE)
        # uvicorn would cancel their tasks, and log a traceback for each.
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        await serving
