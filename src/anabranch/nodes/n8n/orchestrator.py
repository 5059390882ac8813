"""The Parallel Workflow Orchestrator: `fanout` makes the calls, and `results` the items."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from anabranch.authoring.flow import Flow
from anabranch.authoring.nodes import node
from anabranch.authoring.steps import Try
from anabranch.nodes.n8n import fields
from anabranch.nodes.n8n.coercion import is_nothing, parsed, plain, truth
from anabranch.nodes.n8n.errors import NodeError
from anabranch.nodes.n8n.harness import Call, Outputs, Parameters, item_node
from anabranch.nodes.n8n.http import status_error
from anabranch.nodes.n8n.items import item
from anabranch.nodes.n8n.needs import needs
from anabranch.nodes.n8n.requests import amount, is_spelt
from anabranch.nodes.n8n.templates import refuse_withheld
from anabranch.nodes.n8n.values import text
from anabranch.nodes.web import calls, parallel, request
from anabranch.nodes.web import results as shapes
from anabranch.runtime.context import Context
from anabranch.runtime.parameters import Verbatim
from anabranch.state.secret import Secret

REPLIES = "replies"

_TAKES = fields.takes(
    "urls", "calls", "field", "pass_input", "stop_at_first", "concurrency", "deadline", "metadata",
    "execute_once", "hosts", "link_local", "max_size",
)  # fmt: skip
_NONE = {
    "urls": "No webhook URLs provided",
    "calls": "No webhooks configured",
    "field": "No workflows configured for execution",
}
_STATUS = re.compile(r"\S+ \S.*? got the status (\d+)")
_TIMEOUT = re.compile(r".* ran into its timeout of (\S+) s\.")


def _faults(given: Mapping[str, Any]) -> list[str]:
    written = given["parameters"]
    return [*_TAKES(written, 1), *needs(given["name"], written).faults()]


@node(check=_faults)
async def prepare(
    state: Any,
    ctx: Context[Any],
    *,
    name: Annotated[Verbatim[str], "The node's name in n8n."],
    parameters: Annotated[Verbatim[Parameters], "The calls, and what they share."],
    workflow: Annotated[Verbatim[dict[str, Any]] | None, "Its name and time zone."] = None,
) -> Any:
    written = parameters.source
    items = state["items"][: 1 if written.get("execute_once") else None]
    call = Call(name.source, 1, written, [items], state, ctx, workflow.source if workflow else {})
    try:
        return _fanout(call, await call.once())
    except NodeError as error:
        return {"calls": [], "concurrency": 1, "deadline": 1, "result": {"error": error.reason}}


def _fanout(call: Call, given: Parameters) -> dict[str, Any]:
    written = call.parameters
    source = next((each for each in _NONE if each in given), "calls")
    if source == "field":
        found = [fields.get(each["json"], given["field"], dots=False) for each in call.items]
        rows = [
            it for each in found for it in (each if type(each) is list else [each]) if truth(it)
        ]
        listed = [_call(_from_input(row, at), None) for at, row in enumerate(rows)]
    elif source == "calls":
        listed = list(map(_call, given.get("calls", ()), written.get("calls", ())))
    elif isinstance(written["urls"], list):
        pairs = zip(given["urls"], written["urls"], strict=True)
        listed = [_call({"url": url}, {"url": spelt}) for url, spelt in pairs]
    else:
        lines = (
            given["urls"] if isinstance(given["urls"], list) else text(given["urls"]).split("\n")
        )
        listed = [
            {"url": _concealed(url, written["urls"], whole=False)}
            for each in lines
            if (url := text(each).strip())
        ]
    if not listed:
        raise NodeError(_NONE[source])
    shared = calls.common(
        data=(call.items[0]["json"] or None) if given.get("pass_input") and call.items else None,
        method="POST",
        headers=None,
        auth=None,
        timeout=request.TIMEOUT,
        retries=0,
        on_error="fail" if given.get("stop_at_first") else "continue",
        once=False,
        metadata=bool(given.get("metadata")),
        max_size=written.get("max_size", request.MAX_SIZE),
        hosts=list(written.get("hosts", ())),
        link_local=written.get("link_local", False),
    )
    refuse_withheld(call.name, (listed, shared))
    return {
        "calls": listed,
        "shared": shared,
        "concurrency": int(amount(given.get("concurrency", 0), "concurrency")) or len(listed),
        "deadline": amount(given.get("deadline", 0), "deadline") or calls.DEADLINE,
        "output": "items",
    }


def _from_input(row: Any, index: int) -> Parameters:
    row = fields.entries(row)
    kind, token = row.get("authentication"), row.get("authValue")
    auths = {
        "header": {"header": row.get("authHeaderName") or "X-API-Key", "value": token},
        "bearer": {"bearer": token},
        "basic": {"user": row.get("username"), "password": row.get("password")},
    }
    return {
        "url": row.get("webhookUrl", ""),
        "name": row.get("executionName") or row.get("name") or f"Workflow_{index + 1}",
        "data": row.get("inputData"),
        "timeout": row.get("timeout"),
        "retries": row.get("retryCount"),
        "auth": auths.get(text(kind)),
    }


def _call(given: Parameters, written: Parameters | None) -> Parameters:
    """As our own `fanout` has it. Without `written`, all of it is run data."""
    written = written or {}
    made = {
        "url": _concealed(text(given["url"]).strip(), written.get("url"), whole=False),
        "spelt": is_spelt(written.get("url")),
        "timeout": amount(given.get("timeout") or 0, "timeout") or request.TIMEOUT,
        "retries": min(int(amount(given.get("retries") or 0, "retries")), calls.MAX_RETRIES),
    }
    if truth(given.get("name")):
        made["name"] = text(given["name"])
    if (auth := given.get("auth")) and all(map(truth, auth.values())):
        made["auth"] = {
            key: _concealed(text(each), written.get("auth", {}).get(key), whole=False)
            for key, each in auth.items()
        }
        made["shares"] = bool(written)
    if "data" in given:
        made["data"] = _concealed(
            _read(given["data"], {"data": given["data"]}), written.get("data")
        )
    if truth(extra := given.get("extra")):
        is_json = isinstance(extra, str) and extra.strip()[:1] in ("{", "[")
        read = _read(extra, None) if is_json else None
        extra = {"data": extra} if read is None else fields.entries(read)
        made["extra"] = _concealed(extra, written.get("extra"))
    return made


def _read(value: Any, otherwise: Any) -> Any:
    """None for what is sent as no body."""
    if is_nothing(value) or value == "":
        return None
    with suppress(NodeError):
        return None if (read := parsed(value, "")) == {} else read
    return otherwise


def _concealed(value: Any, source: Any, *, whole: bool = True) -> Any:
    """The calls are stored, so each secret that `source` put into a value goes back to its name.

    In a body that has to be a `whole` text. Elsewhere a text becomes a list of its pieces.
    """
    if isinstance(value, dict):
        return {key: _concealed(each, source) for key, each in value.items()}
    if isinstance(value, list):
        return [_concealed(each, source) for each in value]
    secrets = map(Secret, needs("", source).secrets)
    known = {revealed: each for each in secrets if (revealed := each.reveal().strip())}
    if not (known and isinstance(value, str)):
        return plain(value)
    if whole or value.strip() in known:
        return known.get(value.strip(), value)
    parts = re.split(f"({'|'.join(map(re.escape, sorted(known, key=len, reverse=True)))})", value)
    return [known.get(each, each) for each in parts if each] if len(parts) > 1 else value


@node
async def collect(state: dict[str, Any]) -> None:
    if "result" not in state:
        parallel.collect(state)  # type: ignore[arg-type]
        state["result"] = {"results": state["result"], "metadata": state["shared"]["metadata"]}


@node
async def give_up(state: dict[str, Any], ctx: Context[Any]) -> None:
    assert ctx.error is not None
    message = ctx.error.message
    if "deadline" in message and not (_STATUS.match(message) or _TIMEOUT.match(message)):
        message = f"Global timeout of {text(state['deadline'])} seconds exceeded"
    state["result"] = {"error": message}


_sending = parallel.scatter(
    "calls", "calls", once=False, into="replies", deadline="{{ state.deadline }}"
)
fanout = Flow(
    "fanout",
    dict[str, Any],
    [Try(_sending, catch=give_up), collect],
    prepare=prepare,
    description="Make the calls of a Parallel Workflow Orchestrator, for `n8n.results`.",
)


def _reworded(message: str) -> str:
    if found := _STATUS.match(message):
        return f"Request failed with status code {found[1]}"
    found = _TIMEOUT.match(message)
    return f"Workflow timeout after {found[1]} seconds" if found else message


@item_node(name="results", check=fields.takes("output"))
async def results(call: Call) -> Outputs:
    """Make items of what `n8n.fanout` has put into `replies`."""
    made, output = call.state.pop(REPLIES), call.parameters.get("output", "array")
    if (message := made.get("error")) is not None:
        found = _STATUS.match(message)
        raise status_error(int(found[1]), message) if found else NodeError(_reworded(message))
    listed = [
        each if each["success"] else each | {"error": _reworded(each["error"])}
        for each in made["results"]
    ]
    if output == "items":
        return [[item(each, of=call.items[:1]) for each in listed]]
    summary = shapes.new_summary(made)
    for each in listed:
        shapes.count(summary, each)
    if output == "merged":
        listed = [each | {"data": fields.entries(each.get("data"))} for each in listed]
    json = shapes.shaped(listed, output, summary if made["metadata"] else None)
    return [[item(json, of=call.items[:1])]]
