"""The code that stands, in the engine, for code that runs in an executor."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from inspect import isawaitable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from anabranch.contracts.executor import Executor
from anabranch.model import graph as g
from anabranch.model.errors import ValueRefused
from anabranch.runtime.code import Code
from anabranch.runtime.context import Context
from anabranch.runtime.host import Host
from anabranch.runtime.parameters import Expression, Scope, StatePath
from anabranch.runtime.remote.dispatch import Dispatcher, Line, Request, dispatching
from anabranch.runtime.remote.parcels import Parcel, Unportable, pack_code
from anabranch.runtime.remote.roles import role_at
from anabranch.runtime.remote.worker import STAY, Failed, Parent, Several, Task
from anabranch.runtime.step import Step
from anabranch.state.codec import SCALARS, Codec
from anabranch.state.graft import graft
from anabranch.state.reach import reach_of

_FACTS = ("run_id", "address", "key", "tries", "loop", "error", "parent", "deps")
_IN_SCOPE = ("run_id", "loop", "error", "parent")


def remote(step: Step[Any], code: Code, roles: set[str]) -> Code:
    """`roles` are those that the step may run under."""
    call = _Remote(step, code, roles).call

    def function(argument: Any, ctx: Context[Any], /, **keywords: Any) -> Any:
        return call(argument, ctx, keywords)

    return replace(
        code, function=function, is_async=True, takes_context=True, queued=True,
        hides_context=not code.takes_context, watched=g.LOCAL in roles,
    )  # fmt: skip


async def dispatcher_of(host: Host, executor: Executor) -> Dispatcher:
    """Opened when it is first needed, and closed with the engine."""
    if (opening := host.openings.get(id(executor))) is None:
        opening = host.openings[id(executor)] = partial(dispatching, executor, host.secrets)
    dispatcher: Dispatcher = await host.shared(opening)
    return dispatcher


class _Sending:
    """What one run sends for one step. Each run pickles the code anew, as it may change."""

    def __init__(self, dispatcher: Dispatcher, task: Task) -> None:
        self.dispatcher = dispatcher
        try:
            self.line = Line(Parcel(task, dispatcher.shelf))
        except Exception as error:
            raise Unportable(
                f"its code cannot be sent to a worker: {error}. Define it in a module that "
                f"workers can import, or open connections and locks inside it. Or: {STAY}"
            ) from None
        self._latest: dict[str, tuple[Any, Parcel | str]] = {}

    def parcel(self, name: str, value: Any, content: Callable[[], Any]) -> Parcel | str:
        """The parcel for a value, or why there can be none."""
        if name not in self._latest or self._latest[name][0] is not value:
            try:
                self._latest[name] = value, Parcel(content(), self.dispatcher.shelf)
            except Exception as error:
                self._latest[name] = value, str(error).rstrip(".")
        return self._latest[name][1]


class _Remote:
    def __init__(self, step: Step[Any], code: Code, roles: set[str]) -> None:
        placement = step.placement
        self._code, self._role = code, min(roles) if len(roles) == 1 else None
        self._edits = isinstance(placement, g.Single)
        self._batch = code.batch if self._edits else placement.batch is not None
        self._once = self._edits and placement.once
        self._gives = self._edits or bool(placement.into or placement.strategy)
        # A parent may be large, and a key takes time: the code's own text shows what it asks for.
        reach = reach_of(code.function, 1)
        asked = [name for name in _FACTS if reach is None or name in reach.attributes]
        self._facts = asked if code.takes_context else []
        self._sendings = WeakKeyDictionary[Any, dict[str, _Sending]]()

    async def call(self, argument: Any, ctx: Context[Any], keywords: dict[str, Any]) -> Any:
        strand, code = ctx._strand, self._code
        run, role, timer = strand.run, self._role or role_at(strand), strand.countdown
        if (executor := run.host.executors.get(role)) is None:
            return await self._call_here(argument, ctx, keywords)
        codec, sendings = run.codec, self._sendings.get(run) or self._sendings.setdefault(run, {})
        if role not in sendings:
            dispatcher = await dispatcher_of(run.host, executor)
            if role not in sendings:
                task = Task(
                    code.function, code.takes_context, codec, self._edits, self._batch, self._gives
                )
                sendings[role] = _Sending(dispatcher, task)
        sending, several = sendings[role], self._edits and code.batch
        members = list(argument) if several else [argument]
        wires = [codec.encode(each) for each in members]
        encoded: dict[str, Any] = {}
        pickled, names = None, self._facts
        if keywords:
            encoded, rest = _sorted(codec, keywords)
            if rest:
                own = argument if self._edits else None
                portable = _Keywords.of(codec, rest, own)
                pickled = pack_code(portable, sending.dispatcher.shelf)
                names = [*names, *_IN_SCOPE * portable.evaluates]
        facts, parcels = _facts(ctx, names, sending) if names else ({}, [])
        call = (wires if several else wires[0], encoded, pickled, facts)
        request = Request(call, parcels, timer, once=self._once)
        result, changes, events = await sending.dispatcher.call(sending.line, request)
        for event in events:
            ctx.emit(*codec.decode(event))  # a worker cannot mask a secret that it was not sent
        if type(result) is Failed:
            raise result.revive()
        try:
            for member, wire, made in zip(members, wires, changes, strict=False):
                if made:
                    graft(codec, member, wire, made)
        except Exception as error:
            raise Failed.of(error, has_run=True).revive() from None
        if type(result) is Several:
            return [
                each.revive() if type(each) is Failed else codec.decode(each) for each in result
            ]
        return codec.decode(result)

    async def _call_here(self, argument: Any, ctx: Context[Any], keywords: dict[str, Any]) -> Any:
        code, strand = self._code, ctx._strand
        call = partial(code.function, argument, *[ctx] * code.takes_context, **keywords)
        if strand.countdown is not None:
            strand.countdown.start()
        result, error = (call(), None) if code.is_async else await strand.run.host.threads.run(call)
        if error is not None:
            raise strand.fail(error)  # a StopIteration would not get through a coroutine
        return await result if type(result) not in SCALARS and isawaitable(result) else result


def _facts(
    ctx: Context[Any], names: list[str], sending: _Sending
) -> tuple[dict[str, Any], list[Parcel]]:
    facts, parcels, codec = {name: getattr(ctx, name) for name in names}, [], ctx._strand.run.codec
    if facts.get("error") is not None:
        facts["error"] = facts["error"].encode()
    contents = {"deps": lambda: ctx.deps, "parent": lambda: Parent(codec, codec.encode(ctx.parent))}
    for name, content in contents.items():
        if facts.get(name) is not None:
            facts[name] = parcel = sending.parcel(name, facts[name], content)
            if isinstance(parcel, Parcel):
                facts[name] = parcel.token
                parcels.append(parcel)
    return facts, parcels


def _sorted(codec: Codec, keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that the codec takes, encoded, and the others."""
    encoded, rest = {}, {}
    for name, value in keywords.items():
        try:
            encoded[name] = codec.encode(value)
        except ValueRefused:
            rest[name] = value
    return encoded, rest


class _Keywords(NamedTuple):
    """Parameters, some of which are bound to a state and a context. A worker binds them anew."""

    values: dict[str, Any]
    scope: Scope
    """What all those are bound to. Here it has no context, and its names are in wire form."""
    evaluates: bool

    @classmethod
    def of(cls, codec: Codec, values: dict[str, Any], own: Any) -> "_Keywords":
        blank: Any = None
        scope, evaluates = Scope(None, blank), False
        scope._known.clear()

        def loosened(value: Any) -> Any:
            nonlocal evaluates
            if type(value) is dict:
                return {loosened(key): loosened(each) for key, each in value.items()}
            if type(value) is list:
                return list(map(loosened, value))
            if not isinstance(value, StatePath | Expression):
                return value
            for name, each in value._scope._known.items():
                if name not in scope._known and not (name == "state" and each is own):
                    scope._known[name] = codec.encode(each)
            if isinstance(value, StatePath):
                return value._in(scope)
            evaluates = True
            return type(value)(value._name, value._template, value._hint, scope)

        return cls(loosened(values), scope, evaluates)

    def opened(self, state: Any, ctx: Context[Any]) -> dict[str, Any]:
        scope = self.scope
        scope.ctx = ctx
        scope._known = {"state": state} | scope.codec.decode(scope._known)
        return self.values
