"""What stands around the embedded flow that an Execute Workflow node becomes.

`call` has the `inputs` of the flow, a state for each time that it runs, and gets what came of them.
"""

from typing import Any

from anabranch.authoring.nodes import node
from anabranch.nodes.n8n.coercion import as_text
from anabranch.nodes.n8n.errors import NodeError
from anabranch.nodes.n8n.harness import Call, Outputs, item_node
from anabranch.nodes.n8n.items import FROM, Item, State, clean, item
from anabranch.nodes.n8n.regions import origin, tagged
from anabranch.nodes.n8n.triggers import given_items
from anabranch.nodes.n8n.values import UNDEFINED

CALL = "call"
_CALLER = "(caller)"


@item_node(name="call")
async def call_(call: Call) -> Outputs:
    """Make the items that a sub-workflow gets."""
    inputs = call.parameters.get("workflowInputs") or {}
    schema = inputs.get("schema") or []
    removed = {each.get("displayName") for each in schema if each.get("removed")}
    texts = {each.get("id") for each in schema if each.get("type") == "string"}

    def converted(key: str, value: Any) -> Any:
        if value is None or key not in texts or not inputs.get("convertFieldsToString"):
            return value
        return as_text(value)

    made = []
    for source, values in zip(
        call.items, await call.values(inputs.get("value") or {}), strict=True
    ):
        if isinstance(values, NodeError):
            raise values
        given = {
            key: converted(key, each)
            for key, each in (source["json"] | values).items()
            if each is not UNDEFINED and key not in removed
        }
        made.append(item(given, source.get("binary")))
    made = tagged(made, _CALLER)
    groups = [[each] for each in made] if call.parameters.get("mode") == "each" else [made]
    call.state[CALL] = {"inputs": [{"items": each} for each in groups], "errors": []}
    return [call.items]


@item_node(name="called")
async def called(call: Call) -> Outputs:
    """The trigger of a sub-workflow. With `fields`, each item has those and no others."""
    items = call.items if call.ctx.parent is not None else given_items(call.state) or [item({})]
    if (fields := call.parameters.get("fields")) is None:
        return [items]
    return [[it | {"json": {key: it["json"].get(key) for key in fields}} for it in items]]


@node(name="return")
async def return_(state: State) -> None:
    """Leave nothing in the state but the items, and which of the caller's each came from."""
    items = clean(state["items"])
    for old, new in zip(state["items"], items, strict=True):
        if (index := old.get(FROM, {}).get(_CALLER)) is not None:
            new[FROM] = {_CALLER: index}
    state.clear()
    state["items"] = items


@item_node(name="returned")
async def returned(call: Call) -> Outputs:
    """Give the items that a sub-workflow has ended with."""
    own = call.state.pop(CALL)
    errors = {each["index"]: each["failure"]["message"] for each in own["errors"]}
    results = iter(own.get("results", [own]))
    made: list[Item] = []
    for index in range(len(own["inputs"])):
        is_each = "results" in own
        if index in errors:
            made += call.fail(NodeError(errors[index]), index if is_each else None)
            continue
        for each in next(results)["items"]:
            source = call.items[index] if is_each else origin(each, _CALLER, call.items)
            made.append(item(each["json"], each.get("binary"), [source] if source else call.items))
    return [made]
