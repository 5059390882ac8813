"""The built-in nodes that set values, choose a port, log and fail."""

import logging
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from anabranch.authoring.nodes import node
from anabranch.expressions.template import Template
from anabranch.expressions.values import to_text
from anabranch.model.errors import for_log
from anabranch.runtime.context import Context
from anabranch.runtime.failure import Failure
from anabranch.runtime.parameters import Expression, StatePath, holds
from anabranch.state.secret import mask

DEFAULT = "default"

_log = logging.getLogger("anabranch.log")


def condition_faults(name: str, condition: Any) -> Iterator[str]:
    """Any other text would always hold, which nobody means."""
    if not isinstance(condition, bool) and not Template(condition).is_whole:
        yield f"{name} must be one expression, with all of it inside {{{{ }}}}: {condition!r:.60}."


def _check_values(parameters: Mapping[str, Any]) -> Iterator[str]:
    if not isinstance(parameters["values"], dict):
        yield "its paths must be written out, each with its value."


@node(name="set", check=_check_values)
async def set_(
    state: Any,
    *,
    values: Annotated[dict[StatePath, Any], "The new value for each path."],
) -> None:
    """Put values into the state. Each is worked out from the state as it was before."""
    for path, value in values.items():
        path.write(value)


@node
async def append(
    state: Any,
    *,
    value: Annotated[Any, "What to add."],
    into: Annotated[StatePath, "Where the list is. It is made if there is none."],
) -> None:
    """Add a value to the end of a list."""
    into.append(value)


def _cases(parameters: Mapping[str, Any]) -> list[str]:
    cases = parameters.get("cases")
    return [*(cases if isinstance(cases, dict) else ()), DEFAULT]


def _check_cases(parameters: Mapping[str, Any]) -> Iterator[str]:
    if not isinstance(cases := parameters["cases"], dict):
        yield "its cases must be written out, as a condition for each port."
        return
    for port, condition in cases.items():
        if port == DEFAULT:
            yield f"{DEFAULT!r} is the port for when no case holds, so it takes no condition."
        else:
            yield from condition_faults(f"the case {port!r}", condition)


@node(ports=_cases, check=_check_cases)
async def switch(
    state: Any,
    *,
    cases: Annotated[Expression[dict[str, Any]], "A condition for each port, tried in order."],
) -> str:
    """Leave by the port of the first case that holds, or by `default`."""
    ports = (port for port, case in cases.source.items() if holds(cases.within(case)()))
    return next(ports, DEFAULT)


@node
async def log(
    state: Any,
    ctx: Context[Any],
    *,
    message: Annotated[Any, "What to say. A list or a dict is written as JSON."],
    level: Annotated[Literal["debug", "info", "warning", "error"], "How much it matters."] = "info",
) -> None:
    """Write a message to the log, and add it to the run's events."""
    try:
        text = mask(to_text(message))
    except ValueError:  # it holds a Blob, say, which is no reason to fail a run
        text = mask(repr(message))
    ctx.emit("log", {"level": level, "message": text})
    shown = for_log(text)
    if _log.hasHandlers():
        _log.log(getattr(logging, level.upper()), "%s", shown, extra={"run_id": ctx.run_id})
    elif level != "debug":  # where nobody has set logging up, it would drop all below a warning
        print(f"{level}: {shown}", file=sys.stderr)


@node
async def fail(
    state: Any,
    ctx: Context[Any],
    *,
    message: Annotated[
        str | None, "What went wrong. Without it, the error being handled is passed on."
    ] = None,
    type: Annotated[str, "The kind of failure, which a handler sees as `error.type`."] = "Failed",
) -> None:
    """Fail this step, as a node that raises an exception does."""
    if message is None and ctx.error is not None:
        raise ctx.error
    raise Failure(type, "the flow reached a step that fails." if message is None else message)
