"""A chunk of calls, as a worker runs it."""

import asyncio
import atexit
import pickle
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from contextvars import Context as Variables
from dataclasses import dataclass
from functools import cache, cached_property
from inspect import isawaitable
from itertools import zip_longest
from time import monotonic
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

from anabranch.model.address import Address
from anabranch.model.errors import Refusal, UndeclaredPort, ValueRefused
from anabranch.runtime.context import Context
from anabranch.runtime.failure import Failure
from anabranch.runtime.remote.errand import Answer, Errand
from anabranch.runtime.remote.parcels import Shelf, Unportable
from anabranch.state import masking, outside, secret
from anabranch.state.codec import SCALARS, Codec
from anabranch.state.readonly import read_only
from anabranch.state.wire import Wire
from anabranch.state.working import State

KEPT = 64
"""So many parcels stay in a worker."""
_parcels: dict[bytes, Any] = {}
"""The latest that this process was sent, oldest first."""
_lock = threading.Lock()

STAY = 'Give that node executor="local".'


class Task(NamedTuple):
    """What all calls of one step in one run have in common."""

    function: Callable[..., Any]
    takes_context: bool
    codec: Codec
    edits: bool
    """It is a node, which changes its argument."""
    batch: bool
    gives: bool
    """Someone wants its result."""


class Call(NamedTuple):
    argument: Wire
    keywords: dict[str, Wire]
    pickled: bytes | None
    """The keywords that no codec takes."""
    facts: dict[str, Any]
    """For its context. `deps` and `parent` are tokens of parcels."""


class Failed(NamedTuple):
    wire: Wire
    retry_after: float | None
    is_inconclusive: bool
    has_run: bool

    @classmethod
    def of(cls, error: BaseException, *, has_run: bool = False) -> "Failed":
        failure = Failure.of(error, Address())
        return cls(failure.encode(), failure.retry_after, failure.is_inconclusive, has_run)

    def revive(self) -> Failure:
        failure = Failure.decode(self.wire)
        _, failure.retry_after, failure.is_inconclusive, failure.has_run = self
        return failure


class Several(list[Any]):
    """The results of a batch, among which there may be failures."""


class Reply(NamedTuple):
    outcomes: list[tuple[Any, Any, Any]]
    """The result, the changes and the events of the first calls. There was no time for others."""
    seconds: float = 0
    revealed: tuple[str, ...] = ()
    lacks: tuple[bytes, ...] = ()
    unloaded: tuple[bytes, str | None, Failed] | None = None
    """A parcel that could not be opened, the module that it missed, and the failure."""


@dataclass(repr=False)
class Chunk:
    """A `Job`. It brings parcels, calls, or a secret that its calls have asked for."""

    message: bytes
    shelf: str | None

    def __call__(self, abandoned: threading.Event) -> bytes:
        return Shelf(self.shelf).pack(Variables().run(self._run, abandoned), lasting=True)

    def _run(self, abandoned: threading.Event) -> Any:
        message = pickle.loads(self.message)
        if isinstance(message, dict):
            return _load(message)
        if isinstance(message, Answer):
            return message.resume(abandoned)
        tokens, (sent, withheld), names, budget, calls = message
        with _lock:
            parcels = {token: _parcels.pop(token) for token in tokens if token in _parcels}
            _parcels.update(parcels)
        if lacks := tuple(token for token in tokens if token not in parcels):
            return Reply([], lacks=lacks)
        secret.learn(sent.values())
        secret.names.update(names)
        errand = Errand(sent, withheld)

        def run(abandoned: threading.Event) -> Reply:
            secret.source.set(errand)
            outside.allowed.set(outside.IN_RUN)
            task, outcomes, began = parcels[tokens[0]], [], monotonic()
            for call in calls:
                outcomes.append(_carry_out(task, Call(*call), parcels, abandoned))
                if monotonic() - began > budget or abandoned.is_set():
                    break
            revealed = tuple({each[2] for each in masking.refused})
            return Reply(outcomes, monotonic() - began, revealed)

        return errand.start(run, abandoned) if withheld else run(abandoned)


def _load(parcels: Mapping[bytes, bytes]) -> Reply:
    for token, data in parcels.items():
        try:
            content = pickle.loads(data)
        except BaseException as error:
            module = error.name if isinstance(error, ModuleNotFoundError) else None
            refusal = Unportable(
                f"a worker cannot load its code: {type(error).__name__}: {error}. "
                "Workers need the same Python and the same libraries as the engine."
            )
            return Reply([], unloaded=(token, module, Failed.of(refusal)))
        with _lock:
            _parcels[token] = content
            while len(_parcels) > KEPT:
                del _parcels[next(iter(_parcels))]
    return Reply([])


def _carry_out(
    task: Task, call: Call, parcels: Mapping[bytes, Any], abandoned: threading.Event
) -> tuple[Any, Any, Any]:
    codec, events, has_run = task.codec, [], False
    try:
        states = []
        if task.edits:
            states = [
                State(codec, wire) for wire in (call.argument if task.batch else [call.argument])
            ]
            for state in states:
                state.mind_swaps()
            argument = [each.working for each in states] if task.batch else states[0].working
        else:
            argument = codec.decode(call.argument)
        keywords = {name: codec.decode(wire) for name, wire in call.keywords.items()}
        args, members = [argument], list(argument) if task.batch else []
        if task.takes_context or call.pickled:
            ctx = _Context(codec, call.facts, parcels, abandoned)
            events = ctx.events
            args += [ctx] * task.takes_context
            if call.pickled:
                keywords |= pickle.loads(call.pickled).opened(argument, ctx)
        result = task.function(*args, **keywords)
        if type(result) not in SCALARS and isawaitable(result):
            result = _home().wait(result, abandoned)
        has_run = True
        if not task.batch:
            return _one(task, result), [state.commit() for state in states], events
        if list(map(id, argument)) != list(map(id, members)):
            refusal = UndeclaredPort if task.edits else Refusal  # as the engine would
            raise refusal("it must leave the members of its batch in their order.")
        return *_several(task, result, states, len(members)), events
    except BaseException as error:
        return Failed.of(error, has_run=has_run), None, events


def _several(task: Task, result: Any, states: list[State], count: int) -> tuple[Any, list[Any]]:
    """What is wrong with one member fails only that one."""
    result = [None] * count if result is None else result
    if not isinstance(result, list | tuple) or len(result) != count:
        return f"{result!r:.80}", []  # for the owner to refuse
    results, changes = Several(), list[Any]()
    for each, state in zip_longest(result, states):
        try:
            if isinstance(each, Exception):
                raise each
            encoded, changed = _one(task, each), state and state.commit()
        except Exception as error:
            encoded, changed = Failed.of(error), None
        results.append(encoded)
        changes.append(changed)
    return results, changes


def _one(task: Task, result: Any) -> Wire:
    if not task.edits:
        return task.codec.encode(result) if task.gives else None
    if result is None:
        return None
    try:
        return task.codec.encode(str.__str__(result) if isinstance(result, str) else result)
    except ValueRefused:
        return f"{result!r:.80}"  # it is no port, as the owner will say


class Parent:
    """An enclosing state, as a parcel."""

    def __init__(self, codec: Codec, wire: Wire) -> None:
        self._codec, self._wire = codec, wire

    @cached_property
    def view(self) -> Any:
        return read_only(self._codec.decode(self._wire))


def _fact(name: str) -> Any:
    return property(lambda self: self._facts[name])


class _Context(Context[Any]):
    run_id, address, key, tries, loop = map(_fact, ("run_id", "address", "key", "tries", "loop"))

    def __init__(
        self, codec: Codec, facts: dict[str, Any], parcels: Mapping[bytes, Any],
        abandoned: threading.Event,
    ) -> None:  # fmt: skip
        self._codec, self._facts, self._parcels, self._gone = codec, facts, parcels, abandoned
        self.events: list[Wire] = []
        # All that a StatePath and an Expression ask of a strand.
        strand: Any = SimpleNamespace(run=SimpleNamespace(codec=codec), state=State(codec, None))
        self._strand = strand

    def _parcel(self, name: str) -> Any:
        if isinstance(token := self._facts[name], str):
            raise Unportable(f"ctx.{name} cannot be sent to a worker: {token}. {STAY}")
        return token and self._parcels[token]

    @property
    def deps(self) -> Any:
        return self._parcel("deps")

    @property
    def parent(self) -> Any:
        parent = self._parcel("parent")
        return parent and parent.view

    @property
    def error(self) -> Failure | None:
        return Failure.decode(wire) if (wire := self._facts["error"]) else None

    @property
    def cancelled(self) -> bool:
        return self._gone.is_set()

    @property
    def stopped(self) -> NoReturn:
        raise Refusal(f"a worker is not told whether the run was stopped. {STAY}")

    def now(self) -> float:
        return time.time()

    def emit(self, name: str, data: Any = None) -> None:
        self.events.append(self._codec.encode(secret.mask([name, data])))

    def shared(self, factory: Any) -> Awaitable[Any]:
        return _home().shared(factory)

    def kv(self, namespace: str) -> NoReturn:
        raise Refusal(f"a worker has no key-value store, since only the engine commits. {STAY}")

    def link(self, *_: Any, **__: Any) -> NoReturn:
        raise Refusal(f"a worker cannot make a link, since only the engine signs them. {STAY}")


class _Home:
    """The event loop of a worker's process, on which all its async code runs."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._entered: dict[Any, asyncio.Future[Any]] = {}
        self._exits = AsyncExitStack()
        threading.Thread(target=self._loop.run_forever, name="anabranch", daemon=True).start()
        atexit.register(self._close)

    def wait(self, awaitable: Awaitable[Any], abandoned: threading.Event) -> Any:
        async def outcome() -> tuple[Any, BaseException | None]:
            try:
                return await awaitable, None
            except BaseException as error:  # SystemExit would end the loop
                return None, error

        future = asyncio.run_coroutine_threadsafe(outcome(), self._loop)
        while not abandoned.is_set():
            try:
                result, error = future.result(0.05)
            except TimeoutError:
                continue
            if error is not None:
                raise error
            return result
        future.cancel()
        raise asyncio.CancelledError

    async def shared(self, factory: Any) -> Any:
        if factory not in self._entered:
            entering = self._exits.enter_async_context(factory())
            self._entered[factory] = asyncio.ensure_future(entering)
        entered = self._entered[factory]
        try:
            return await asyncio.shield(entered)
        except Exception:
            self._entered.pop(factory, None)
            raise

    def _close(self) -> None:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(self._exits.aclose(), self._loop).result(1)


_the_home = cache(_Home)


def _home() -> _Home:
    with _lock:
        return _the_home()
