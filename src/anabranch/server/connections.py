"""Limits on connections, which hold before anyone is authenticated. uvicorn has none of them."""

import asyncio
from collections import OrderedDict
from collections.abc import Collection
from time import monotonic
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

MAX_HEAD = 1 << 16
"""Bytes of a request's line and headers, or of its trailers."""
MAX_HEADERS = 100
MAX_PIPELINED = 16
STALL = 30.0
"""Seconds for which a connection may keep us waiting, outside a body that is being read."""
KEEP_ALIVE = 75.0
"""Seconds between requests. It is longer than a proxy's or a client's, so that they close first."""

_BUSY = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n"
    b"content-length: 0\r\n\r\n"
)


class Connection(HttpToolsProtocol):
    most: int
    """Connections at once."""
    by_use: "OrderedDict[Connection, None]"
    """Those of its server, from the one that has gone longest without a request."""
    _head = _unsent = 0
    _is_resting = False
    """Nothing has come since its last reply."""
    _stalled: float | None = None
    """When a sweep first found it keeping us waiting."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.by_use[self] = None
        if len(self.by_use) > self.most:
            oldest = next(each for each in self.by_use if each._is_idle)
            del self.by_use[oldest]  # more may come before its loss is reported
            if not oldest.transport.is_closing():
                oldest.transport.write(_BUSY)
            oldest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.by_use.pop(self, None)
        super().connection_lost(exc)

    @property
    def _is_idle(self) -> bool:
        is_answered = self.cycle is None or self.cycle.response_complete
        return is_answered and not self.transport.get_write_buffer_size()

    def data_received(self, data: bytes) -> None:
        self._head += len(data)
        if self._is_resting:
            self._is_resting, self._stalled = False, None
        while data:
            try:
                self.parser.feed_data(data)
                break
            except HttpParserError:
                self.send_400_response("The request is not valid HTTP.")
                return
            except HttpParserUpgrade as offer:
                if self.parser.get_method() == b"CONNECT":
                    self.send_400_response("This server is no proxy.")
                    return
                data = self._decline_upgrade() + data[offer.args[0] :]
        if self._head > MAX_HEAD or len(self.headers or ()) > MAX_HEADERS:
            self._refuse_head()

    def _decline_upgrade(self) -> bytes:
        """The head again, without its offer, for a new parser.

        Java's client and `curl --http2` offer HTTP/2, and the parser then drops their body.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        self.parser = HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own
        lines = b"".join(b"%s: %s\r\n" % each for each in self.headers if each[0] != b"upgrade")
        return b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, lines)

    def _refuse_head(self) -> None:
        self.headers = []
        if not self.transport.is_closing():
            self.send_400_response(
                f"The headers are over {MAX_HEAD:,} bytes or {MAX_HEADERS} lines."
            )

    def on_headers_complete(self) -> None:
        self._head, self._stalled = 0, None
        if len(self.headers) > MAX_HEADERS:
            self._refuse_head()
        elif len(self.pipeline) >= MAX_PIPELINED:
            self.transport.abort()
        if not (self.transport.is_closing() or self.parser.should_upgrade()):
            self.by_use.move_to_end(self)
            super().on_headers_complete()
            self.cycle.transport = _Outlet(self.cycle)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._head = 0
        if not self.transport.is_closing():
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not (self.transport.is_closing() or self.parser.should_upgrade()):
            super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():  # uvicorn would set a timer for each request
            self._is_resting, self._stalled = True, None
            self.flow.resume_reading()

    def resume_writing(self) -> None:
        self._stalled = None
        super().resume_writing()

    def check(self, now: float) -> None:
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        is_stalled = self._unsent >= before if self._unsent else self._is_idle
        limit = KEEP_ALIVE if self._is_resting and not self._unsent else STALL
        if not is_stalled:
            self._stalled = None
        elif self._stalled is None:
            self._stalled = now
        elif now - self._stalled >= limit:
            self.transport.abort()


class _Outlet:
    """Sends a reply's head with its body, which uvicorn would give a packet of its own."""

    __slots__ = ("_cycle", "_head", "_transport")

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle, self._transport, self._head = cycle, cycle.transport, b""

    def write(self, data: bytes) -> None:
        cycle = self._cycle
        if self._head or not cycle.expected_content_length or cycle.scope["method"] == "HEAD":
            cycle.transport = self._transport
            self._transport.write(self._head + data)
        else:
            self._head = data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


async def sweep(connections: Collection[Any]) -> None:
    """One timer for all is far cheaper than one for each request."""
    while True:
        await asyncio.sleep(STALL / 30)
        now = monotonic()
        for each in list(connections):
            each.check(now)
