"""The nodes that make a run's first items of its input."""

import re
from datetime import datetime
from typing import Any

from anabranch.nodes.n8n import fields
from anabranch.nodes.n8n.harness import Call, Outputs, item_node
from anabranch.nodes.n8n.items import MEMORY, Item, State, file_from, item
from anabranch.nodes.n8n.replies import REPLY, reply_of
from anabranch.state.blob import Blob

REQUEST, TICK, APART = "request", "tick", "apart"
"""The fields of the state that a webhook and a schedule fill."""

_UNSET: tuple[Any, ...] = ([], [{"json": {}}])
"""What a flow has for `items` by default."""
_BRACKETS = re.compile(r"[^[\]]+(\[[^[\]]+\]){1,5}")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
)  # fmt: skip


def given_items(state: State) -> list[Item]:
    """Takes the input out of the state: `{"items": [...]}`, or else the JSON of one item."""
    bare = {key: state.pop(key) for key in list(state) if key not in ("items", MEMORY)}
    listed = state.get("items", [])
    if bare or not isinstance(listed, list):
        return [item(bare | ({} if listed in _UNSET else {"items": listed}))]
    return [] if listed in _UNSET else list(map(_item, listed))


def _item(value: Any) -> Item:
    if not isinstance(value, dict):
        return item({"value": value})
    if "json" not in value or not value.keys() <= {"json", "binary", "pairedItem"}:
        return item(value)
    files = {name: file_from(name, each) for name, each in (value.get("binary") or {}).items()}
    return item(value["json"], files)


@item_node(name="manual", check=fields.takes())
async def manual(call: Call) -> Outputs:
    """Start with the items that the run was given, or with one that is empty."""
    return [given_items(call.state) or [item({})]]


@item_node(name="webhook", check=fields.takes("methods", "binary", "reply"))
async def webhook(call: Call) -> Outputs:
    """Start with an item for the request. Without one, the input stands for its body."""
    state, written = call.state, call.parameters
    request = state.get(REQUEST)
    if isinstance(request, dict) and "body" in request:
        del state[REQUEST]
        items = [_request_item(request, written.get("binary"))]
    else:
        is_bare, request = bool(state.keys() - {"items", MEMORY}), {}
        items = given_items(state)
        if is_bare or not items:
            items = [_request_item({"body": items[0]["json"] if items else None}, None)]
    call.inputs = [items]
    if "reply" in written and request.get("url"):
        call.ctx.emit(REPLY, reply_of(items, await call.once(written["reply"])))
    methods = written.get("methods", [])
    output = methods.index(request["method"]) if request.get("method") in methods else 0
    return [*([] for _ in range(output)), items]


def _request_item(request: dict[str, Any], field: str | None) -> Item:
    body, headers = request["body"], request.get("headers", {})
    kind, files = headers.get("content-type", "").lower(), dict[str, Blob]()
    if isinstance(body, Blob):
        files[field or "data"], body = body, {}
    elif isinstance(body, dict) and kind.startswith("multipart/"):
        body = dict(body)
        for name, value in list(body.items()):
            listed = value if isinstance(value, list) else [value]
            if sent := [each for each in listed if isinstance(each, Blob)]:
                del body[name]
            for at, each in enumerate(sent):
                own = f"{name}{at}" if isinstance(value, list) else name
                files[f"{field}{len(files)}" if field else own] = each
    json = {
        "headers": headers,
        "params": request.get("params", {}),
        "query": _nested(request.get("query", {})),
        "body": {} if body is None else body,
        "webhookUrl": request.get("url", ""),
        "executionMode": "production",
    }
    return item(json, files)


def _nested(query: dict[str, Any]) -> dict[str, Any]:
    """`a[b]=1` is an object with `b` in it."""
    made: dict[str, Any] = {}
    for name, value in query.items():
        is_path = _BRACKETS.fullmatch(name) and "." not in name and not re.search(r"\d{3}\]", name)
        fields.put(made, name, value, bool(is_path))
    return made


@item_node(name="schedule", check=fields.takes("timezone", "bare"))
async def schedule(call: Call) -> Outputs:
    """Start with an item that spells out the tick's time, or with the items that were given."""
    from zoneinfo import ZoneInfo

    zone = ZoneInfo(call.parameters.get("timezone") or call.zone)
    tick, apart = call.state.pop(TICK, None), call.state.pop(APART, None)
    if items := given_items(call.state):
        return [items]
    now = datetime.fromtimestamp(call.ctx.now(), zone)
    time = datetime.fromisoformat(tick).astimezone(zone) if tick else now
    if apart and not _is_due(call, time, **apart):
        return [[]]
    return [[item({} if call.parameters.get("bare") else _spelt(time))]]


def _is_due(call: Call, time: datetime, count: int, unit: str, rule: str) -> bool:
    """For an interval that cron cannot spell, such as 3 weeks. It counts from the first tick."""
    day = time.toordinal()
    units = {"hours": day * 24 + time.hour, "days": day, "weeks": day // 7}  # those begin on Sunday
    now = units.get(unit, time.year * 12 + time.month)
    ticks = call.ctx.kv("n8n schedules")
    key = f"{rule}, every {count} {unit}"
    if is_due := key not in ticks or not 0 < now - ticks[key] < count:
        ticks[key] = now
    return is_due


def _spelt(time: datetime) -> dict[str, str]:
    day, month = time.day, _MONTHS[time.month - 1]
    ending = "th" if 10 < day < 14 else {1: "st", 2: "nd", 3: "rd"}.get(day % 10, "th")
    clock = f"{time.hour % 12 or 12}:{time:%M:%S} {'am' if time.hour < 12 else 'pm'}"
    stamp = time.isoformat(timespec="milliseconds")
    return {
        "timestamp": stamp,
        "Readable date": f"{month} {day}{ending} {time.year}, {clock}",
        "Readable time": clock,
        "Day of week": _DAYS[time.weekday()],
        "Year": str(time.year),
        "Month": month,
        "Day of month": f"{day:02}",
        "Hour": f"{time:%H}",
        "Minute": f"{time:%M}",
        "Second": f"{time:%S}",
        "Timezone": f"{time.tzinfo} (UTC{stamp[-6:]})",
    }
