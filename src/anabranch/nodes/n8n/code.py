"""The Code node, and the Function nodes that came before it."""

from collections.abc import Iterator
from typing import Any

from anabranch.nodes.n8n.errors import NodeError
from anabranch.nodes.n8n.harness import Call, Check, Outputs, Parameters, item_node
from anabranch.nodes.n8n.items import Item, file_from, item
from anabranch.nodes.n8n.needs import program_in, uses

_MODES = {"runOnceForAllItems": "all", "runOnceForEachItem": "each"}


def _check(parameters: Parameters, version: float) -> Iterator[str]:
    if version not in (1, 2):
        yield f"version {version:g} of the Code node is not supported."
    if (language := parameters.get("language", "javaScript")) != "javaScript":
        yield f"the language {language!r} is not supported. Bind a Python node in its place."
    else:
        yield from _has("jsCode")(parameters, version)
    if (mode := parameters.get("mode", "runOnceForAllItems")) not in list(_MODES):
        yield f"the mode {mode!r} is not supported."


def _has(key: str) -> Check:
    def check(parameters: Parameters, version: float) -> Iterator[str]:
        if not isinstance(parameters.get(key), str):
            yield f"it has no code in {key!r}."

    return check


@item_node(name="code", check=_check, code="jsCode")
async def code(call: Call) -> Outputs:
    """Run JavaScript, once for all items or once for each."""
    return await _run(call, "jsCode", _MODES[call.parameters.get("mode", "runOnceForAllItems")])


@item_node(name="function", check=_has("functionCode"), code="functionCode")
async def function(call: Call) -> Outputs:
    """Run JavaScript that is given `items`, and returns items."""
    return await _run(call, "functionCode", "all")


@item_node(name="function_item", check=_has("functionCode"), code="functionCode")
async def function_item(call: Call) -> Outputs:
    """Run JavaScript that is given each item's data as `item`, and returns its new data."""
    return await _run(call, "functionCode", "json")


async def _run(call: Call, key: str, mode: str) -> Outputs:
    from anabranch.nodes.n8n.javascript import Request, reason

    source = program_in(call.parameters[key])
    request = Request(call, {name for kind, name in uses(source, True) if kind == "secret"})
    results = await request.send(
        len(call.items), code=source, mode=mode, stops=call.on_error == "stop"
    )

    def returned(result: Any) -> list[dict[str, Any]]:
        if isinstance(result, list):
            return result
        raise NodeError(reason(result) + (f" [line {result['line']}]" if "line" in result else ""))

    if mode == "all":
        return [list(_paired(call, returned(results[0])))]
    each = iter(results)
    return await call.each(lambda *_: list(map(_item, returned(next(each)))), of={})


def _paired(call: Call, made: list[dict[str, Any]]) -> Iterator[Item]:
    """An item that does not say where it comes from goes by its position, as in n8n."""
    inputs = call.items
    by_position = len(made) == len(inputs) or (len(made) == 1 and bool(inputs))
    everything = inputs if len(inputs) == 1 else [item({}, of=inputs)]
    for index, each in enumerate(made):
        if (said := each.get("pairedItem")) is None:
            sources = [inputs[index]] if by_position else everything
        else:
            places = said if isinstance(said, list) else [said]
            indexes = [at.get("item") if isinstance(at, dict) else at for at in places]
            sources = [inputs[at] for at in indexes if type(at) is int and 0 <= at < len(inputs)]
        yield from call.sift(_item(each, sources), sources[0] if sources else None)


def _item(made: dict[str, Any], sources: list[Item] | None = None) -> Item:
    json, binary = made.get("json"), made.get("binary") or {}
    if not isinstance(json, dict) or not isinstance(binary, dict):
        raise NodeError("an item's 'json' and 'binary' must be objects.")
    return item(json, {name: file_from(name, each) for name, each in binary.items()}, sources or ())
