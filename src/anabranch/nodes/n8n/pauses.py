"""What stands around the `sleep` or the `wait` that an n8n Wait becomes."""

import math
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from anabranch.nodes.n8n.errors import NodeError
from anabranch.nodes.n8n.harness import Call, Outputs, item_node
from anabranch.nodes.n8n.items import item

PAUSE, ANSWER = "pause", "answer"
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}


def seconds_in(amount: Any, unit: Any) -> float:
    if not isinstance(unit, str) or unit not in _UNITS:
        raise NodeError(f"the unit {unit!r:.40} is none of {', '.join(_UNITS)}")
    try:
        if 0 <= (seconds := float(amount) * _UNITS[unit]) < math.inf:
            return int(seconds) if seconds.is_integer() else seconds
    except (TypeError, ValueError, OverflowError):
        pass
    raise NodeError(f"the amount must be a number from 0 up, not {amount!r:.40}")


def interval(given: dict[str, Any], version: float) -> float:
    amount, unit = (1, "hours") if version < 1.1 else (5, "seconds")
    return seconds_in(given.get("amount", amount), given.get("unit", unit))


@item_node(name="pause")
async def pause(call: Call) -> Outputs:
    """Work out for how many seconds a Wait sleeps, and put that at `pause`."""
    given = await call.once()
    if given.get("resume") != "specificTime":
        call.state[PAUSE] = interval(given, call.version)
        return [call.items]
    try:
        until = datetime.fromisoformat(given.get("dateTime", ""))
    except (TypeError, ValueError):
        raise NodeError("it is no date and time in ISO 8601", "dateTime") from None
    if until.tzinfo is None:
        until = until.replace(tzinfo=ZoneInfo(call.zone))
    call.state[PAUSE] = max(0.0, until.timestamp() - call.ctx.now())
    return [call.items]


@item_node(name="resume")
async def resume(call: Call) -> Outputs:
    """After a Wait: pass the items on or, if an `answer` came, one item that has it as `body`."""
    call.state.pop(PAUSE, None)
    if ANSWER not in call.state:
        return [call.items]
    request = {"headers": {}, "params": {}, "query": {}, "body": call.state.pop(ANSWER)}
    return [[item(request, of=call.items)]]
