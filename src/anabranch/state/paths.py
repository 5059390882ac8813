"""Dotted paths into a state. The empty path is the state itself."""

from contextlib import suppress
from typing import Any

from anabranch.model.errors import Refusal, suggest
from anabranch.state.records import shape_of


class PathError(Refusal):
    """A path leads nowhere in this state, or to a value of the wrong kind."""


def _key(holder: Any, part: str) -> Any:
    numbered = part.isdecimal() and (not isinstance(holder, dict) or int(part) in holder)
    return int(part) if numbered else part


def read(state: Any, path: str) -> Any:
    """A path that ends in "?" gives None where it leads nowhere."""
    if path[-1:] != "?":
        return _read(state, path)
    for spelling in (path, path[:-1]):  # a key may end in "?" too
        with suppress(PathError):
            return _read(state, spelling, advises=False)
    return None


def _read(state: Any, path: str, advises: bool = True) -> Any:
    for part in path.split(".") if path else ():
        try:
            indexed = isinstance(state, (dict, list, str)) or part.isdecimal()
            state = state[_key(state, part)] if indexed else getattr(state, part)
        except (LookupError, AttributeError, TypeError):
            advice = suggest(part, state) if advises and isinstance(state, dict) and state else ""
            what = "None" if state is None else f"the {type(state).__name__}"
            raise PathError(
                f"cannot read {path!r}: {what} has no {part!r}. {advice}".strip()
            ) from None
    return state


def read_list(state: Any, path: str) -> list[Any] | tuple[Any, ...]:
    items = read(state, path)
    if items is None and path.endswith("?"):
        return ()
    if not isinstance(items, list | tuple):
        raise PathError(f"{path!r} must be a list or a tuple, but is {type(items).__name__}.")
    return items


def write(state: Any, path: str, value: Any) -> None:
    """Missing dicts on the way are made."""
    *way, last = path.split(".")
    holder = state
    for part in way:
        if isinstance(holder, dict):
            holder = holder.setdefault(_key(holder, part), {})
        else:
            holder = _read(holder, part)
    if shape := shape_of(type(holder)):
        shape.write(holder, last, value)
        return
    try:
        holder[_key(holder, last)] = value
    except (LookupError, TypeError):
        what = "None" if holder is None else f"a {type(holder).__name__}"
        raise PathError(
            f"cannot write {path!r}: {'.'.join(way) or 'the state'} is {what}."
        ) from None
