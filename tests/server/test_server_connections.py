"""No connection can hold the server's memory for long, and no number of them much of it."""

import asyncio
import socket
import threading
from contextlib import ExitStack, suppress
from itertools import count
from urllib.parse import urlsplit

import pytest
from served import Client, hosted, serving
from starlette.responses import Response, StreamingResponse

from anabranch import Flow, Wait
from anabranch.server import bodies, connections

GET = b"GET / HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED = b"POST /hold HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"


class App:
    def __init__(self):
        self.holding = threading.Semaphore(0)
        self.released, self.cut = threading.Event(), threading.Event()

    async def __call__(self, scope, receive, send):
        async def large():
            try:
                for _ in range(1000):
                    yield bytes(1 << 16)
                    await asyncio.sleep(0)
            finally:
                self.cut.set()

        if scope["path"] == "/hold":
            self.holding.release()
            await asyncio.to_thread(self.released.wait)
        reply = Response(b"text" if scope["path"] == "/text" else None)
        if scope["path"] == "/large":
            reply = StreamingResponse(large())
        await reply(scope, receive, send)


@pytest.fixture
def app(monkeypatch, request):
    monkeypatch.setattr(connections, "STALL", getattr(request, "param", 30))
    with hosted(app := App(), 3) as url, ExitStack() as stack:

        def connect(data=b""):
            address = ("127.0.0.1", urlsplit(url).port)
            (made := stack.enter_context(socket.create_connection(address, 20))).sendall(data)
            return made

        app.connect, app.client = connect, Client(url)
        stack.callback(app.released.set)
        yield app


def rest(connection):
    """All that comes until the server closes it."""
    data = b""
    with suppress(ConnectionResetError):
        while more := connection.recv(1 << 16):
            data += more
    return data


@pytest.mark.parametrize(
    "head", [GET.ljust(65_537, b"x"), GET + b"a:b\r\n" * 101, GET + b"a:b\r\n" * 100 + b"\r\n"],
    ids=["bytes", "lines", "lines that end"],
)  # fmt: skip
def test_endless_headers_are_cut_off(app, head):
    assert rest(app.connect(head)).startswith(b"HTTP/1.1 400")


def test_so_are_endless_trailers(app):
    connection = app.connect(CHUNKED + b"0\r\n")
    assert app.holding.acquire(timeout=20)
    connection.sendall(b"a:".ljust(65_537, b"x"))
    assert rest(connection).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("app", [0.05], indirect=True)
def test_a_connection_that_keeps_the_server_waiting_is_closed(app):
    working = app.connect(b"GET /hold HTTP/1.1\r\nConnection: close\r\n\r\n")
    assert [rest(app.connect()), rest(app.connect(GET))] == [b"", b""]
    unread = app.connect(b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n")
    assert unread.recv(1000).startswith(b"HTTP/1.1 200")
    unread.sendall(b"x")
    rest(unread)
    deaf = app.connect(b"GET /large HTTP/1.1\r\n\r\n")
    assert app.cut.wait(20)
    assert len(rest(deaf)) < 1000 << 16
    app.released.set()
    assert rest(working).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("app", [0.05], indirect=True)
def test_between_requests_a_connection_has_longer(app, monkeypatch):
    kept = app.connect(GET + b"\r\n")
    assert kept.recv(1000).startswith(b"HTTP/1.1 200")
    assert [rest(app.connect()), rest(app.connect())] == [b"", b""]
    kept.sendall(GET + b"\r\n")
    assert kept.recv(1000).startswith(b"HTTP/1.1 200")
    monkeypatch.setattr(connections, "KEEP_ALIVE", 0)
    assert rest(kept) == b""


def test_a_reply_is_one_packet_and_a_head_needs_no_body(app):
    connection = app.connect(b"HEAD /text HTTP/1.1\r\n\r\n")
    assert connection.recv(1000).endswith(b"content-length: 4\r\n\r\n")
    connection.sendall(b"GET /text HTTP/1.1\r\n\r\n")
    assert connection.recv(1000).endswith(b"content-length: 4\r\n\r\ntext")


def test_past_the_limit_the_idlest_connection_goes_or_else_the_new_one(app):
    idle = [app.connect() for _ in range(3)]
    assert app.client.get("/").status == 200
    assert rest(idle[0]).startswith(b"HTTP/1.1 503")
    busy = [*idle[1:], app.connect()]
    for each in busy:
        each.sendall(b"GET /hold HTTP/1.1\r\nConnection: close\r\n\r\n")
        assert app.holding.acquire(timeout=20)
    assert b"retry-after: 1" in rest(app.connect())
    app.released.set()
    assert [rest(each)[9:12] for each in busy] == [b"200"] * 3


def test_only_a_few_requests_may_be_pipelined(app):
    few = (GET + b"\r\n") * 10 + GET + b"Connection: close\r\n\r\n"
    assert rest(app.connect(few)).count(b"200 OK") == 11
    assert rest(app.connect((GET + b"\r\n") * 100)) == b""


def test_a_body_that_only_drips_gets_408(store, monkeypatch):
    monkeypatch.setattr(bodies, "monotonic", count(0, 31).__next__)
    with serving(store, [Flow("ask", dict, [Wait("ok")])]) as server:
        reply = server.post("/webhook/ask", body="{", content_length="100")
        assert (reply.status, "too slow" in reply.error["message"]) == (408, True)
