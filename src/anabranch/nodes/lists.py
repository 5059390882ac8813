"""The built-in nodes that work on a list in the state."""

import asyncio
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

from anabranch.authoring.nodes import node
from anabranch.expressions.template import ExpressionError
from anabranch.expressions.texts import has_expression
from anabranch.expressions.values import check_order, fresh, identity, kind
from anabranch.model.errors import Refusal, ValueRefused
from anabranch.nodes.control import condition_faults
from anabranch.runtime.parameters import PerItem, StatePath, holds

T = TypeVar("T")
Over = Annotated[StatePath, "Where the list is."]
Into = Annotated[StatePath | None, "Where the result goes. Without it, the list is replaced."]

_TURN = 256
"""After this many items, other strands get a turn, and a timeout or a cancellation can strike."""


def _check(parameters: Mapping[str, Any]) -> Iterator[str]:
    if "where" in parameters:
        yield from condition_faults("'where'", parameters["where"])
    if (by := parameters.get("by")) is not None:
        for each in by if isinstance(by, list | tuple) else [by]:
            if not has_expression(each):
                field = each if isinstance(each, str) and each.isidentifier() else "name"
                yield f"'by' is the same for every item. Write it like {{{{ item.{field} }}}}."
    if isinstance(count := parameters.get("count"), int) and count < 0:
        yield _negative(count)
    if parameters["over"].endswith("?") and parameters.get("into") is None:
        yield "needs 'into', because the list may be missing."


def _negative(count: int) -> str:
    return f"'count' must be 0 or more, but is {count}."


async def _keys(items: Sequence[Any], by: PerItem[Any] | None) -> Sequence[Any]:
    if by is None:
        return items
    keys = []
    for index, item in enumerate(items):
        try:
            keys.append(by(item=item, index=index))
        except ExpressionError as error:
            raise ExpressionError(f"for the item at index {index}, {error}") from None
        if index % _TURN == _TURN - 1:
            await asyncio.sleep(0)
    return keys


def _ranked(keys: Sequence[Any], rank: Callable[..., T], **options: Any) -> T:
    """What `sorted`, `min` or `max` makes of the positions of the keys."""
    try:
        check_order(keys)
        return rank(range(len(keys)), key=keys.__getitem__, **options)
    except (TypeError, ValueError) as error:
        raise Refusal(f"cannot put the list in order: {error}") from None


def _identity(index: int, key: Any) -> Hashable:
    try:
        return identity(key)
    except ValueError as error:
        raise Refusal(f"for the item at index {index}, {error}") from None


def _put(over: StatePath, into: StatePath | None, items: list[Any]) -> None:
    if into is None:
        over.write(items)
    else:
        into.write(fresh(items))  # or a change to one list would show in the other


@node(name="filter", check=_check)
async def filter_(
    state: Any,
    *,
    over: Over,
    where: Annotated[PerItem[Any], "The condition that an item must meet."],
    into: Into = None,
) -> None:
    """Keep the items that meet a condition."""
    items = over.read_list()
    meets = map(holds, await _keys(items, where))
    _put(over, into, [item for item, kept in zip(items, meets, strict=True) if kept])


@node(check=_check)
async def sort(
    state: Any,
    *,
    over: Over,
    by: Annotated[
        PerItem[Any] | None, "What to compare, or a list of such. Without it, the item."
    ] = None,
    descending: Annotated[bool, "Put the greatest first."] = False,
    into: Into = None,
) -> None:
    """Put a list in order. Items that compare equal stay in the order they had."""
    items = over.read_list()
    order = _ranked(await _keys(items, by), sorted, reverse=descending)
    _put(over, into, [items[at] for at in order])


@node(check=_check)
async def limit(
    state: Any,
    *,
    over: Over,
    count: Annotated[int, "How many items to keep at most."],
    keep: Annotated[Literal["first", "last"], "Which end to keep."] = "first",
    into: Into = None,
) -> None:
    """Keep the first or the last items."""
    if count < 0:
        raise Refusal(_negative(count))
    items = over.read_list()
    kept = items[:count] if keep == "first" else items[max(len(items) - count, 0) :]
    _put(over, into, list(kept))


@node(check=_check)
async def dedupe(
    state: Any,
    *,
    over: Over,
    by: Annotated[PerItem[Any] | None, "What makes items the same. Without it, the item."] = None,
    into: Into = None,
) -> None:
    """Keep the first of the items that are the same."""
    items = over.read_list()
    firsts: dict[Hashable, Any] = {}
    for index, key in enumerate(await _keys(items, by)):
        firsts.setdefault(_identity(index, key), items[index])
    _put(over, into, list(firsts.values()))


@node(check=_check)
async def group_by(
    state: Any,
    *,
    over: Over,
    by: Annotated[PerItem[Any], "The key of an item's group, such as a text or a number."],
    into: Annotated[StatePath, "Where the dict of groups goes."],
) -> None:
    """Make a dict with a list of items for each key, in the order that the keys first appear."""
    items = over.read_list()
    groups: dict[Any, list[Any]] = {}
    seen: dict[Any, Hashable] = {}
    for index, key in enumerate(await _keys(items, by)):
        same = _identity(index, key)
        try:
            # A dict takes true for 1, and would keep each nan apart.
            fits = key == key and seen.setdefault(key, same) == same
            problem = None if fits else f"{key!r}, which a dict cannot tell from other keys"
        except TypeError:
            problem = f"{kind(key)}, which cannot be a key"
        if problem:
            raise Refusal(f"the item at index {index} gives {problem}. Add '| string' to 'by'.")
        groups.setdefault(key, []).append(items[index])
    into.write(fresh(groups))


@node(check=_check)
async def pick_best(
    state: Any,
    *,
    over: Over,
    by: Annotated[
        PerItem[Any] | None, "An item's score, or a list of scores. Without it, the item."
    ] = None,
    lowest: Annotated[bool, "Take the lowest score, not the highest."] = False,
    into: Annotated[StatePath, "Where the item goes."],
) -> None:
    """Pick the item with the highest score, and of several the first.

    An empty list gives none, unless the type at `into` forbids that: then nothing changes.
    """
    if not (items := over.read_list()):
        with suppress(ValueRefused):
            into.write(None)
        return
    into.write(fresh(items[_ranked(await _keys(items, by), min if lowest else max)]))
