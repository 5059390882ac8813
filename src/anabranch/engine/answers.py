"""Finding the wait that an answer is for, checking the answer, and storing it."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, Literal
from weakref import WeakKeyDictionary

from anabranch.authoring.flow import Flow
from anabranch.contracts.store import StoredRun, StoredWait
from anabranch.engine.archive import Archive
from anabranch.model.errors import Conflict, Misfit, Unknown, ValueRefused, suggest
from anabranch.model.graph import AGAIN, Placement, Single, Wait
from anabranch.model.lifecycle import ENDS
from anabranch.runtime.code import Definition
from anabranch.runtime.wait import key_of
from anabranch.state.conform import conform
from anabranch.state.hints import hint_at, name_of
from anabranch.state.wire import Wire

Send = Callable[[Flow[Any], str, Wire], Awaitable[bool]]
"""Answers the wait with an id, if it is still open."""

_FEW = 8
"""Fewer open waits are read all at once, and more are searched by the store."""
_declared = WeakKeyDictionary[Flow[Any], dict[str, dict[str, Any]]]()


def correlate(archive: Archive, key: str) -> StoredWait:
    waits = archive.store.waits(key=key_of(key) or "")
    if not waits:
        raise Unknown(f"No open wait has the key {key!r}. It may have been answered already.")
    if len(waits) > 1:
        runs = ", ".join(list(dict.fromkeys(wait.run for wait in waits))[:5])
        raise Conflict(
            f"{len(waits)} open waits have the key {key!r}, in {runs}. Answer one by its id."
        )
    return waits[0]


async def answer(archive: Archive, run: StoredRun, wait: str, value: Any, send: Send) -> None:
    store, id, wait = archive.store, run.id, key_of(wait) or ""
    if run.status in ENDS:
        raise Conflict(f"Run {id} has ended ({run.status}), so the answer is too late.")
    flow = archive.needed_flow(run)
    declared = declared_waits(flow)
    for _ in range(2):  # the wait may open between our look and our write
        if (found := open_wait(archive, id, wait)) is not None:
            hints = [h for at, h in declared.get(found.name, {}).items() if at == found.flow]
            if await send(flow, found.id, _encode(flow, found.name, hints, value)):
                return
            raise Conflict(
                f"The answer is too late: wait {found.name!r} of run {id} has been answered, "
                "has timed out or was cancelled."
            )
        if not any(isinstance(each, Wait) and each.id == wait for _, each in _placements(flow)):
            if wait in declared:
                raise Conflict(f"The question of step {wait!r} of run {id} is not open.")
            break  # a `once` node is never answered before it has asked
        if await store.answer_early(id, wait, _encode(flow, wait, declared[wait].values(), value)):
            return
    if wait in declared:
        raise Conflict(
            f"Wait {wait!r} of run {id} is not open: it has been answered, has timed out or was "
            "cancelled."
        )
    names = [*declared, *(each.key for each in store.waits(run=id) if each.key)]
    raise Unknown(f"Run {id} has no open wait {wait!r}. {suggest(wait, names)}")


def open_wait(archive: Archive, run: str, wanted: str) -> StoredWait | None:
    """The one that has this id, key or name."""
    waits = archive.store.waits(run=run, limit=_FEW)
    for field in ("id", "key", "name"):
        if len(waits) < _FEW:
            found = [wait for wait in waits if getattr(wait, field) == wanted]
        else:
            only: Any = {field: wanted}
            found = archive.store.waits(run=run, **only)
        if len(found) > 1:
            ids = ", ".join(wait.id for wait in found[:5])
            raise Conflict(
                f"Run {run} has {len(found)} open waits with the {field} {wanted!r}. "
                f"Answer one by its id: {ids}{', ...' if len(found) > 5 else '.'}"
            )
        if found:
            return found[0]
    return None


def declared_waits(flow: Flow[Any]) -> dict[str, dict[str, Any]]:
    """The type that each wait takes, by its name and then by the flow that it stands in.

    None for a wait that keeps no answer.
    """
    if (declared := _declared.get(flow)) is not None:
        return declared
    declared = {}
    for each, step in _placements(flow):
        if isinstance(step, Wait):
            hint = None if step.into is None else hint_at(each.state, step.into)
        elif isinstance(step, Single) and step.once:
            hint = Literal[(AGAIN, *each.code[step.node].ports)]
        else:
            continue
        declared.setdefault(step.id, {})[each.model.name] = hint
    return _declared.setdefault(flow, declared)


def type_taken(flow: Flow[Any] | None, name: str) -> str | None:
    """The name of the type that the waits of a name take. None if they keep no answer."""
    declared = declared_waits(flow).get(name, {}) if flow else {}
    kinds = {None if hint is None else name_of(hint) for hint in declared.values()}
    return kinds.pop() if len(kinds) == 1 else "Any"


def _placements(flow: Flow[Any]) -> Iterator[tuple[Definition, Placement]]:
    return ((each, step) for each in flow.definition.family() for step in each.model.walk())


def _encode(flow: Flow[Any], name: str, hints: Iterable[Any], value: Any) -> Wire:
    try:
        for hint in hints:
            value = value if hint is None else conform(value, hint, flow.codec)
        return flow.codec.encode(value)
    except ValueRefused as refusal:
        raise Misfit(f"The answer does not fit wait {name!r}: {refusal}", refusal.path) from None
