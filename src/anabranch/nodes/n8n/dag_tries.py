"""DAG Try, Catch, Finally and Group. The retries, timeouts and clean-up are a `try` step's."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

from anabranch.authoring.nodes import node
from anabranch.nodes.n8n.coercion import stringified
from anabranch.nodes.n8n.errors import NodeError
from anabranch.nodes.n8n.harness import Call, Outputs, item_node
from anabranch.nodes.n8n.http import BY_STATUS
from anabranch.nodes.n8n.items import ERROR_KEYS, Item, State
from anabranch.nodes.n8n.packs import unpack
from anabranch.nodes.n8n.regions import (
    ENTERED,
    KEPT,
    ItemsFailed,
    Name,
    enter,
    failed_items,
    now,
    relabel,
    restored,
    stamped,
)
from anabranch.nodes.n8n.values import UNDEFINED, text
from anabranch.runtime.context import Context

FAILED = ("try_failed", "catch_failed", "failed", "timeout")

Spared = Annotated[list[int] | None, "The kinds of HTTP status, 4 or 5, that are not retried."]


def label(given: dict[str, Any], key: str, default: str) -> str:
    value = given.get(key, default)
    return "" if value is UNDEFINED else text(value)


def message_of(item: Item) -> str:
    """What went wrong with an item. Empty if nothing shows."""
    error = item["json"].get("_dagError") or item["json"].get("error") or ""
    if isinstance(error, dict):
        return text(error["message"]) if error.get("message") else stringified(error)
    return text(error)


def marked(item: Item) -> Item:
    """As failed, if a node has gone on with an `error` that no Catch or Finally has dealt with."""
    json = item["json"]
    if not json.get("error") or json.get("_dagStatus") in (*FAILED, "catch_recovered", "completed"):
        return item
    return stamped([item], _dagStatus="failed", _dagError=message_of(item))[0]


@item_node(name="dag_try")
async def dag_try(call: Call) -> Outputs:
    """Label the items that go into a try. Its `fields` are set on them too."""
    given = await call.once()
    fields = given.get("fields", {}) | {
        "_dagBranchLabel": label(given, "branchLabel", "branch_1"),
        "_dagOperationLabel": label(given, "operationLabel", "My Operation"),
    }
    relabel(call.state, fields["_dagBranchLabel"])
    items = restored(call.state, call.items)
    items = stamped(items, **fields, _dagStatus="try_running", _dagTimestamp=now())
    items = enter(call.state, call.name, items, {"_dagBranchLabel": fields["_dagBranchLabel"]})
    call.state[ENTERED + call.name]["fields"] = fields
    return [items]


@item_node(name="dag_group")
async def dag_group(call: Call) -> Outputs:
    """Label the items that go into a group."""
    given = await call.once()
    fields = {
        "_dagGroupLabel": label(given, "groupLabel", "group_1"),
        "_dagGroupDescription": label(given, "description", ""),
        "_dagGroupEnteredAt": now(),
    }
    return [enter(call.state, call.name, stamped(call.items, **fields), fields)]


def _with_context(state: State, items: Sequence[Item]) -> list[Item]:
    tries = [entry for key, entry in state.items() if key.startswith(ENTERED) and "fields" in entry]
    return restored(state, items, **tries[-1]["fields"] if tries else {})


@node
async def dag_context(state: State) -> None:
    """Put back the `_dag` fields that an earlier node has dropped, for one that reads them."""
    items = zip(state["items"], _with_context(state, state["items"]), strict=True)
    state["items"] = [{**old, "json": new["json"]} for old, new in items]


@item_node(name="dag_catch")
async def dag_catch(call: Call) -> Outputs:
    """Mark failed items as recovered and give them the fallback, or pass their failure on."""
    given = await call.once()
    if given.get("recoveryMode") == "rethrow":
        raise NodeError(message_of(call.items[0]) or "Unknown error from DAG Catch rethrow")
    fallback = given.get("fallbackValue", {})
    try:
        fallback = json.loads(fallback or "{}") if isinstance(fallback, str) else fallback
    except ValueError as error:
        raise NodeError(f"it is not JSON: {error}", "fallbackValue") from None
    fields = {"_dagStatus": "catch_recovered"}
    fields |= {} if fallback is UNDEFINED else {"_dagFallbackData": fallback}
    made = []
    for each in _with_context(call.state, call.items):
        data = each["json"] | fields
        if not given.get("logError", True):
            data = {key: data[key] for key in data if key not in ("error", "_dagError")}
        elif message := message_of(each):
            data["_dagError"] = message
        made.append({**each, "json": data})
    return [made]


@item_node(name="dag_finally")
async def dag_finally(call: Call) -> Outputs:
    """Mark how a branch has ended.

    `closes` names the Try whose clean-up this is. With `readsErrors`, an item that has an `error`
    has failed, because a node before it goes on after failures.
    """
    name = call.parameters.get("closes")
    if name is not None and (failure := call.ctx.error) is not None:
        call.inputs = [failed_items(call.state, name, failure, "failed")]
    if not call.items:
        call.state.pop(f"{ENTERED}{name}", None)
        return [[]]
    given = await call.once({k: v for k, v in call.parameters.items() if k != "closes"})
    relabel(call.state, branch := label(given, "branchLabel", "branch_1"))
    made = []
    for each in restored(call.state, call.items):
        data = dict((marked(each) if given.get("readsErrors") else each)["json"])
        failed = data.get("_dagStatus") in (*FAILED, "skipped")
        mark = given.get("markStatus", "auto")
        data |= {
            "_dagBranchLabel": branch,
            "_dagStatus": "failed"
            if mark == "failed" or (failed and mark == "auto")
            else "completed",
            "_dagFinallyRan": True,
            "_dagCleanupNote": label(given, "cleanupNote", ""),
            "_dagTimestamp": now(),
        }
        made.append({**each, "json": data})
    call.state.pop(f"{ENTERED}{name}", None)
    return [made]


def _failure(items: Sequence[Item], spared: Sequence[int] | None) -> ItemsFailed:
    def deserves_a_retry(each: Item) -> bool:
        error = each["json"].get("error")
        status = error.get("status") if isinstance(error, dict) else None
        return not (isinstance(status, int) and status // 100 in (spared or ()))

    failure = ItemsFailed(message_of(items[0]))
    failure.retryable = any(map(deserves_a_retry, items))
    return failure


@node
async def dag_retry(
    state: State,
    ctx: Context[Any],
    *,
    tries: Annotated[int, "Those of the try around it."],
    spared: Spared = None,
    mixed: Annotated[bool, "Whether the failed items are among those of a regular output."] = False,
) -> None:
    """If a node's items have failed and the Try has a try left, fail so that it is used."""
    items = state["items"]
    if mixed:
        items = [it for it in items if it["json"].get("error") and it["json"].keys() <= ERROR_KEYS]
    if items and ctx.tries < tries and (failure := _failure(items, spared)).retryable:
        raise failure


class NotRetried(NodeError):
    """A request has failed with a kind of status that its Try does not retry."""

    retryable = False


@node
async def dag_spare(state: State, ctx: Context[Any], *, spared: Spared) -> None:
    """Pass the failure of an HTTP Request on, such that the Try retries it only if it should."""
    if (failure := ctx.error) is not None:
        if failure.matches(*(BY_STATUS[kind] for kind in spared or ())):
            raise NotRetried(failure.message)
        raise failure


@node
async def dag_check(
    state: State,
    *,
    name: Name,
    kept: Annotated[list[str], "The labels of what is bound for a Catch."],
    spared: Spared = None,
) -> None:
    """At the end of a Try's body: fail if any item has left by an error output for a Catch."""
    loads = (each for each in state.get(KEPT, ()) if each[0] == name.source and each[1] in kept)
    if items := [item for each in loads for item in unpack(each[2])]:
        raise _failure(items, spared)
