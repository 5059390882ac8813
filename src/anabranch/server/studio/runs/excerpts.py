"""Stored values as JSON, cut to what a page shows. What is left out is not even decoded."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from anabranch.formats.plain import plain
from anabranch.model.errors import Unknown
from anabranch.server.studio.runs.shapes import Changed, Cut, Excerpt
from anabranch.state import changes
from anabranch.state.blob import Blob
from anabranch.state.codec import Untyped
from anabranch.state.masking import mask_text
from anabranch.state.wire import TAG, VALUE, Wire

Path = Sequence[str | int]

_PAGE, _FEW, _KEYS = 50, 20, 100
_LONG_TEXT, _TEXT = 20_000, 2000
_PARTS, _DEPTH, _CHANGES = 1000, 24, 50
_untyped = Untyped()


def _opened(wire: Wire) -> Any:
    """Its top level as JSON has it. The parts of a list or a dict may still be encoded."""
    if type(wire) is dict and VALUE not in wire:
        if TAG in wire:
            return {key: each for key, each in wire.items() if type(key) is str}
        if set(map(type, wire)) <= {str}:
            return wire
    return wire if type(wire) in (list, str) else plain(_untyped.decode(wire))


def _at(wire: Wire, path: Path) -> Wire:
    try:
        for key in path:
            if not isinstance(holder := _opened(wire), list | dict):
                raise LookupError
            wire = holder[key]  # type: ignore[index]
    except (LookupError, TypeError):
        raise Unknown(f"There is nothing at {_dotted(path)!r:.200}.") from None
    return wire


def _dotted(path: Path) -> str:
    return "".join(f"[{key}]" if type(key) is int else f".{key}" for key in path).removeprefix(".")


def excerpt(
    wire: Wire, source: str, path: Path = (), start: int = 0, *, is_page: bool = False,
    room: int = _PARTS,
) -> Excerpt:  # fmt: skip
    """From `start` on, in a list, a dict or a text."""
    cuts: list[Cut] = []

    def cut(wire: Wire, at: list[str | int], start: int, is_page: bool) -> Any:
        nonlocal room
        value, room = _opened(wire), room - 1
        if type(wire) is Blob or not isinstance(value, str | list | dict):
            return value
        unit: Any = {list: "items", dict: "keys"}.get(type(value), "characters")
        if isinstance(value, str):
            value = mask_text(value)
            most = _LONG_TEXT if is_page else _TEXT if room > 0 else 100
            room -= min(most, len(value)) // 100
        elif is_page:
            most = _PAGE
        else:
            is_full = room <= 0 or len(at) - len(path) > _DEPTH
            most = 0 if is_full else _FEW if unit == "items" else _KEYS
        shown = max(0, min(most, len(value) - start))
        if shown < len(value):
            cuts.append(Cut(path=at, start=start, shown=shown, length=len(value), unit=unit))
        if isinstance(value, str):
            return value[start : start + shown]
        if isinstance(value, list):
            return [cut(value[it], [*at, it], 0, False) for it in range(start, start + shown)]
        pairs = islice(value.items(), start, start + shown)
        return {key: cut(each, [*at, key], 0, False) for key, each in pairs}

    value = cut(_at(wire, path), list(path), start, is_page)
    return Excerpt(value=value, source=source, path=list(path), cuts=cuts)


def changed(old: Wire, new: Wire, sources: tuple[str, str]) -> tuple[list[Changed], int]:
    """The first changes, and how many more there are."""
    found: dict[tuple[Any, ...], tuple[int, int]] = {}
    every = changes.diff(old, new)
    spliced = {tuple(each[1]) for each in every if each[0] == changes.SPLICE}
    for operation, path, *arguments in every:
        start = 0
        if not all(type(key) is str for key in path):  # below here it is encoded
            odd = next(at for at, key in enumerate(path) if type(key) is not str)
            operation, path = changes.SET, path[:odd]
        elif type(before := changes.at(old, path)) is list:
            if operation == changes.APPEND:
                start = len(before)
            elif operation == changes.EDIT and path not in spliced:
                path = (*path, arguments[0])
            elif operation != changes.SET and arguments:
                start = arguments[0]
        found.setdefault(path, (operation, start))

    def side(wire: Wire, source: str, path: Path, start: int) -> Excerpt | None:
        try:
            return excerpt(wire, source, path, start, room=_PARTS // 5)
        except Unknown:
            return None

    made: list[Changed] = []
    for path, (operation, start) in islice(found.items(), _CHANGES):
        is_append = operation == changes.APPEND and start > 0
        before = None if is_append else side(old, sources[0], path, start)
        after = side(new, sources[1], path, start)
        how: Any = "removed" if after is None else "added" if before is None else "changed"
        how = "appended" if is_append else how
        made.append(Changed(path=_dotted(path), how=how, before=before, after=after))
    return made, len(found) - len(made)
