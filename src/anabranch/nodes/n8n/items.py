"""The state of an imported workflow.

- `items` is what the wire into the next node carries. An item is `{"json": {...}}`, with
  `"binary": {name: Blob}` if it has files. Items are shared, so none is ever changed in place.
- `memory` has an entry for each run of a node that some expression names. It is only appended to,
  so branches merge without conflict, provided that the list is there before they part.
- An item's `from` says, for each of those nodes among its ancestors, which item it descends from.
  It travels with the item, so pairing needs no record of the nodes in between.
- `wires.py` keeps what a node sent down wires that have not had their turn.
- `inputs` has a list of items for each input of the next node, if that has several.

A workflow that names no node, and has no forks, never has more than `items`.
"""

import re
from base64 import b64decode
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from anabranch.nodes.n8n.errors import NodeError
from anabranch.state.blob import Blob

State = dict[str, Any]
Item = dict[str, Any]

FROM, MEMORY, INPUTS = "from", "memory", "inputs"
BATCHES, SEVERAL = "batches:", "*"
ERROR_KEYS = {"error", "message", "details"}
"""An item with an `error` and no key but these stands for a failure."""


def item(json: Any, binary: Mapping[str, Blob] | None = None, of: Iterable[Item] = ()) -> Item:
    """A new item, which descends from those in `of`."""
    made: Item = {"json": json}
    if binary:
        made["binary"] = dict(binary)
    ancestry: dict[str, str | None] = {}
    for source in of:
        for name, place in source.get(FROM, {}).items():
            other = ancestry.get(name, place)
            ancestry[name] = place if other == place else _common(place, other)
    if ancestry:
        made[FROM] = ancestry
    return made


def _common(one: str | None, other: str | None) -> str | None:
    """`.item` cannot choose among several. `.all()` still needs their output, if they share one."""
    outputs = {each and each.split("/")[1] for each in (one, other)}
    return f"{SEVERAL}/{outputs.pop()}/{SEVERAL}" if len(outputs) == 1 else None


def clean(items: Iterable[Item]) -> list[Item]:
    """Items as they are shown, or given to another workflow."""
    return [item(each["json"], each.get("binary")) for each in items]


def remember(state: State, name: str, run: str, outputs: Sequence[list[Item]]) -> list[list[Item]]:
    """Keep a node's outputs, and return them as its descendants. `run` is unique to this run."""
    entry = {"node": name, "run": run, "outputs": list(map(clean, outputs))}
    state.setdefault(MEMORY, []).append(entry)
    return [
        [_descendant(each, name, f"{run}/{output}/{index}") for index, each in enumerate(items)]
        for output, items in enumerate(outputs)
    ]


def _descendant(source: Item, name: str, place: str) -> Item:
    """The nearest ancestor comes last."""
    others = {key: each for key, each in source.get(FROM, {}).items() if key != name}
    return {**source, FROM: {**others, name: place}}


def file_from(name: str, given: Any) -> Blob:
    """From an entry of `binary` as n8n has it: with base64, or a Buffer, in its `data`."""
    if isinstance(given, Blob):
        return given
    data = given.get("data") if isinstance(given, dict) else None
    try:
        if isinstance(data, dict) and data.get("type") == "Buffer":
            content = bytes(list(data["data"]))
        else:
            digits = re.sub(r"[\s=]", "", data)  # type: ignore[arg-type]
            content = b64decode(digits + "=" * (-len(digits) % 4), "-_", validate=True)
    except (KeyError, TypeError, ValueError):
        raise NodeError(f"the 'data' of the file {name!r} must be base64.") from None
    return Blob(content, given.get("fileName") or "", given.get("mimeType"))
