"""Loop Over Items, which stands on a cycle, and DAG Loop, which starts each pass of a `loop`."""

from dataclasses import replace
from typing import Any

from anabranch.nodes.n8n.coercion import truth
from anabranch.nodes.n8n.dag_tries import label
from anabranch.nodes.n8n.errors import NodeError
from anabranch.nodes.n8n.harness import Call, Outputs, item_node
from anabranch.nodes.n8n.items import BATCHES, Item, item
from anabranch.nodes.n8n.packs import extend, packs, part, unpack

_CONDITIONS = ("breakCondition", "continueCondition")


def _count(given: dict[str, Any], key: str, default: int) -> int:
    try:
        if (count := int(float(given.get(key, default)))) >= 1:
            return count
    except (TypeError, ValueError, OverflowError):
        pass
    raise NodeError(f"it must be a number from 1 up, not {given[key]!r:.40}", key)


@item_node(name="batches")
async def batches(call: Call) -> Outputs:
    """Loop Over Items: give the next batch of the items that came first, then all that came back.

    As in n8n, it starts anew only if `options.reset` says so.
    """
    given, key = await call.once(), BATCHES + call.name
    size = _count(given, "batchSize", 1 if call.version >= 3 else 10)
    if key not in call.state or given.get("options", {}).get("reset") is True:
        most = -(-len(call.items) // size)
        context = {"currentRunIndex": -1, "maxRunIndex": most}
        call.state[key] = {"all": packs(call.items), "count": len(call.items), "at": 0}
        call.state[key] |= {"back": [], "context": context}
    elif call.version >= 2:
        extend(call.state[key]["back"], call.items)
    own = call.state[key]
    batch = part(own["all"], own["at"], own["at"] + size)
    own["at"] += len(batch)
    own["context"]["currentRunIndex"] += 1
    own["context"] |= {"noItemsLeft": own["at"] == own["count"], "done": not batch}
    # The first version has no second output. Its items only stay the result, as in n8n.
    done = [] if batch or call.version >= 2 else call.items
    done = done or [each for one in ([] if batch else own["back"]) for each in unpack(one)]
    return [done, batch] if call.version >= 3 else [batch, done]


@item_node(name="dag_loop")
async def dag_loop(call: Call) -> Outputs:
    """Give the next batch of the list in the first item, or by output 1 the summary."""
    key = f"loop:{call.name}"
    if call.ctx.loop is None or call.ctx.loop.first:
        call.state[key] = await _begin(call)
    loop = call.state[key]
    # The last element of a batch is asked about only now, with the fields that its pass has added.
    if loop["last"] and not loop["broke"]:
        [last], back = loop["last"], (call.items or loop["last"])[-1]
        ended = back | {"json": back["json"] | last["json"]}
        [loop["broke"]] = await _hold(call, "breakCondition", [ended])
    if loop["passes"] >= loop["most"] and loop["at"] < loop["count"]:
        loop["broke"] = True
    batch: list[Item] = []
    while not (batch or loop["broke"]) and loop["at"] < loop["count"]:
        batch = await _batch(call, loop)
    if batch:
        loop["passes"] += 1
        loop["last"] = batch[-1:] if call.parameters.get("breakCondition") else []
        return [batch]
    del call.state[key]
    summary = {
        "_dagLoopComplete": True,
        "totalIterations": loop["at"],
        "itemsProcessed": loop["at"],
        "brokeEarly": loop["broke"],
        "source": loop["source"],
    }
    return [[], [loop["parent"] | {"json": summary | loop["fields"]}]]


async def _begin(call: Call) -> dict[str, Any]:
    given = await call.once({k: v for k, v in call.parameters.items() if k not in _CONDITIONS})
    first, source = call.items[0], label(given, "sourceField", "items")
    if not isinstance(elements := first["json"].get(source), list):
        raise NodeError(f"Source field '{source}' must contain an array.")
    return {
        "elements": packs(elements),
        "count": len(elements),
        "parent": item({}, first.get("binary"), [first]),
        "source": source,
        "size": _count(given, "batchSize", 1),
        "most": _count(given, "maxIterations", 1000),
        "index": label(given, "indexVariableName", "currentIndex"),
        "total": label(given, "totalVariableName", "totalItems"),
        "fields": {"_dagLoopId": f"loop_{call.ctx.key[-12:]}"} if given.get("setsId") else {},
        "at": 0,
        "passes": 0,
        "broke": False,
        "last": [],
    }


async def _batch(call: Call, loop: dict[str, Any]) -> list[Item]:
    first, total = loop["at"], loop["count"]
    loop["at"] = min(first + loop["size"], total)
    elements = enumerate(part(loop["elements"], first, loop["at"]), first)
    window = {index: _item(loop, index, each) for index, each in elements}
    wanted = await _hold(call, "continueCondition", list(window.values()), default=True)
    kept = [index for index, is_wanted in zip(window, wanted, strict=True) if is_wanted]
    breaks = await _hold(call, "breakCondition", [window[index] for index in kept[:-1]])
    if True in breaks:
        del kept[breaks.index(True) + 1 :]
        loop["at"], loop["broke"] = kept[-1] + 1, True
    return [window[index] for index in kept]


def _item(loop: dict[str, Any], index: int, element: Any) -> Item:
    total = loop["count"]
    if isinstance(element, list):
        element = {str(at): each for at, each in enumerate(element)}
    json = (element if isinstance(element, dict) else {"value": element}) | {
        loop["index"]: index,
        loop["total"]: total,
        "isFirstItem": index == 0,
        "isLastItem": index == total - 1,
    }
    return dict(loop["parent"], json=json | loop["fields"])


async def _hold(call: Call, key: str, items: list[Item], *, default: bool = False) -> list[bool]:
    """Whether a condition holds for each of these."""
    if (condition := call.parameters.get(key, "")) == "" or not items:
        return [default] * len(items)
    found = []
    for values in await replace(call, inputs=[items]).values({key: condition}):
        if isinstance(values, NodeError):
            raise values
        value = values[key].strip().lower() if isinstance(values[key], str) else values[key]
        found.append(truth(value) and value not in ("false", "0", "null"))
    return found
