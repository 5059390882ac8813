"""Loopback servers for the tests of HTTP. They run on a thread, so commands can call them too."""

import asyncio
import json
import os
import socket
import threading
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

import pytest
from aiohttp import web

TOKEN = "hook-9f+2c/7e41d05b"


class Seen(NamedTuple):
    method: str
    target: str
    """The path and the query, as they were sent."""
    headers: dict
    body: bytes
    peer: tuple

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def key(self):
        return self.headers["Idempotency-Key"]


class Server:
    """It answers {"path": ...}, except where `on` has other answers."""

    def __init__(self):
        self.seen, self._answers, self._counts = [], {}, Counter()
        self._loop = asyncio.new_event_loop()
        self._released = asyncio.Event()

    def on(self, path, *answers):
        """Answer with these in turn, and from then on with the last. Returns the URL."""
        self._answers[path] = answers
        return self.url + path

    def at(self, path):
        return [each for each in self.seen if each.target == path]

    async def hold(self, request):
        """An answer that waits for `release`."""
        await self._released.wait()
        return web.json_response({"path": request.path})

    def release(self):
        self._loop.call_soon_threadsafe(self._released.set)

    async def _handle(self, request):
        body = await request.clone(client_max_size=1 << 26).read()
        peer = request.transport and request.transport.get_extra_info("peername")
        self.seen.append(Seen(request.method, request.raw_path, request.headers, body, peer))
        if (answers := self._answers.get(request.path or request.raw_path)) is None:
            return web.json_response({"path": request.path})
        self._counts[request.path] += 1
        return await answers[min(self._counts[request.path], len(answers)) - 1](request)

    async def _start(self, tls):
        server = web.Server(self._handle, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.port}"

    async def _stop(self):
        # Closing TLS politely would wait for the client, whose loop may be waiting here.
        for connection in self._runner.server.connections:
            if connection.transport is not None:
                connection.transport.abort()
        await self._runner.cleanup()


@contextmanager
def serving(tls=None):
    server = Server()
    loop = server._loop
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    asyncio.run_coroutine_threadsafe(server._start(tls), loop).result()
    try:
        yield server
    finally:
        server.release()
        asyncio.run_coroutine_threadsafe(server._stop(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def reply(data=None, status=200, headers=None, **options):
    async def answer(request):
        if data is None:
            return web.Response(status=status, headers=headers, **options)
        return web.json_response(data, status=status, headers=headers)

    return answer


def redirect(to, status=307):
    return reply(status=status, headers={"Location": to})


async def drop(request):
    """The request has got through, and no reply comes."""
    request.transport.close()
    return web.Response()


async def echo(request):
    return web.json_response(dict(request.headers))


@pytest.fixture(name="server")
def server_fixture(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    # The servers listen on IPv4 alone, and the same port of ::1 may be somebody else's.
    look_up = socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, port, _=0, *more: look_up(host, port, socket.AF_INET, *more),
    )
    with serving() as server:
        yield server


@pytest.fixture(name="other")
def other_fixture():
    with serving() as server:
        yield server


@pytest.fixture(name="token")
def token_fixture(monkeypatch):
    monkeypatch.setenv("HOOK_TOKEN", TOKEN)
    return TOKEN


def stored_bytes(folder):
    return b"".join(each.read_bytes() for each in folder.rglob("*.db*"))
