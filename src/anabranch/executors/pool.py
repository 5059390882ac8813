"""The processes of a pool.

loky starts them, without importing `__main__` again. Each has a socket of its own rather than a
place in loky's executor, whose workers share their queues: there, one death breaks them all.
"""

import asyncio
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple
from weakref import WeakSet

from anabranch.contracts.executor import Job, Worker, WorkerLost

_HEADER = 8
_LOOK = 0.25
_PATIENCE = 0.5
"""Seconds that a worker gets to close what it has shared, when the engine closes."""

_lifelines = WeakSet[socket.socket]()


def _disown() -> None:
    """A fork of the engine's process would otherwise keep the workers alive after its death."""
    for each in list(_lifelines):
        each.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)


class ProcessPool:
    def __init__(self, size: int) -> None:
        self.size, self.idle = size, list[_Process]()

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[Worker]:
        while self.idle and not self.idle[-1].process.is_alive():
            await self.idle.pop().end()
        process = self.idle.pop() if self.idle else _Process()
        try:
            if not process.ready:
                await process.connect()
            yield process.run
        except BaseException:
            await process.end()
            raise
        self.idle.append(process)

    async def close(self) -> None:
        await asyncio.gather(*(each.end(_PATIENCE) for each in self.idle))


class _Process:
    ready = False
    _writer: asyncio.StreamWriter | None = None

    def __init__(self) -> None:
        from loky.backend import get_context

        self._line, line = socket.socketpair()
        # We hold its end too, so that the signal still reaches its children after it has died.
        self._lifeline, self._its_end = socket.socketpair()
        _lifelines.add(self._lifeline)
        self._surroundings: _Surroundings | None = None
        self.process: Any = get_context("loky").Process(target=_serve, args=(line, self._its_end))
        self.process.daemon = True  # or an engine that is never closed would delay the exit
        with line, _deaf():
            self.process.start()

    async def connect(self) -> None:
        self._reader, self._writer = await asyncio.open_connection(sock=self._line, limit=1 << 20)
        self._check()
        await self._receive()
        self.ready = True

    def _check(self) -> None:
        """A death does not end the line if something that the worker started has inherited it."""
        assert self._writer is not None
        if self.process.is_alive():
            asyncio.get_running_loop().call_later(_LOOK, self._check)
        else:
            self._writer.transport.abort()

    async def run(self, job: Job) -> bytes:
        assert self._writer is not None
        before, self._surroundings = self._surroundings, _Surroundings.now()
        news = None if before == self._surroundings else self._surroundings
        self._writer.write(_framed(pickle.dumps((news, job))))
        return await self._receive()

    async def _receive(self) -> bytes:
        try:
            size = int.from_bytes(await self._reader.readexactly(_HEADER))
            return await self._reader.readexactly(size)
        except (EOFError, OSError):
            await self.end(0.1)
        code = self.process.exitcode
        how = f"exited with status {code}" if code >= 0 else f"was killed by signal {-code}"
        raise WorkerLost(f"the worker {how}{'' if self.ready else ' as it started'}")

    async def end(self, patience: float = 0) -> None:
        """Returns once it is dead. A worker that is idle takes the end of its line as the hint."""
        if self._lifeline.fileno() < 0:
            return
        if self._writer is None:
            self._line.close()
        else:
            self._writer.transport.abort()
        try:
            for _ in range(int(patience / 0.005)):
                if not self.process.is_alive():
                    break
                await asyncio.sleep(0.005)
        finally:
            self._kill()

    def _kill(self) -> None:
        from loky.backend.utils import kill_process_tree

        if self.process.is_alive():
            kill_process_tree(self.process)
        self._lifeline.close()
        self._its_end.close()


class _Surroundings(NamedTuple):
    """What a program may change after its workers have started, and a call must see."""

    folder: str | None
    environment: dict[str, str]
    path: list[str]

    @classmethod
    def now(cls) -> "_Surroundings":
        folder = None
        with suppress(OSError):  # it has been deleted
            folder = os.getcwd()
        return cls(folder, dict(os.environ), sys.path.copy())

    def adopt(self) -> None:
        if self.folder is not None:
            with suppress(OSError):
                os.chdir(self.folder)
        for name in os.environ.keys() - self.environment.keys():
            del os.environ[name]
        os.environ.update(self.environment)
        sys.path[:] = self.path


@contextmanager
def _deaf() -> Iterator[None]:
    """A process inherits this, so Ctrl-C cannot reach it before it has left our group."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    from loky.backend import resource_tracker as lokys

    resource_tracker.ensure_running()  # starting these would unblock the signal
    lokys.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _framed(data: bytes) -> bytes:
    return len(data).to_bytes(_HEADER) + data


def _serve(line: socket.socket, lifeline: socket.socket) -> None:
    from multiprocessing import current_process

    current_process().daemon = False  # a node may start processes of its own
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _depend_on(lifeline)
    never = threading.Event()
    with suppress(ConnectionError), line, line.makefile("rb") as incoming:
        line.sendall(_framed(b""))
        while size := int.from_bytes(incoming.read(_HEADER)):
            news, job = pickle.loads(incoming.read(size))
            if news is not None:
                news.adopt()
            reply = job(never)
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with suppress(OSError, ValueError):
                    stream.flush()  # what a node has printed would be lost when we are killed
            line.sendall(_framed(reply))


def _depend_on(lifeline: socket.socket) -> None:
    """Die, with all that we have started, when the engine's end of this is closed."""

    def watch() -> None:
        with suppress(OSError):
            lifeline.recv(1)
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    if sys.platform != "win32":
        os.setsid()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        signal.signal(signal.SIGINT, signal.default_int_handler)  # or its children would be deaf
    if sys.platform == "linux":  # the kernel does it, even if some C code never lets a thread run
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)
    else:
        threading.Thread(target=watch, name="anabranch", daemon=True).start()
