"""The plugin `dagonizer`: what translated documents need beyond our own kinds of step.

A gather of Dagonizer's works on *records* of how its sources ended. They wait in the metadata from
the step that makes them to the gather, which takes them out again, and no other node runs between.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from anabranch.authoring.nodes import node
from anabranch.expressions.values import to_text
from anabranch.model.errors import QuorumNotMet, Refusal
from anabranch.runtime.context import Context
from anabranch.runtime.strategy import Result, Strategy
from anabranch.state import paths

_State = dict[str, Any]
_Record = dict[str, Any]
_Port = Literal["success", "error", "empty"]

_OURS = "__dagonizer_"
RECORDS, CHILD, ANSWER, CHOSEN = (_OURS + each for each in ("records", "child", "answer", "chosen"))
"""Keys of the metadata. Strands that run at once add a slot to `RECORDS`, so as not to conflict."""

REDUCERS: dict[str, tuple[str, ...]] = {
    "aggregate": ("all-success", "partial", "all-error", "empty"),
    "all-success": ("success", "error"),
    "any-success": ("success", "error"),
    "terminal": ("success", "error"),
}
"""The ports of each."""

_log = logging.getLogger("anabranch")

_First = Annotated[int | None, "Take only this many of the sources, and fail if fewer came."]
_Errors = Annotated[bool, "Whether records with the output `error` count."]


class _Source(TypedDict):
    iri: str
    result: NotRequired[str]
    flow: NotRequired[bool]


def _read(state: Any, path: str) -> Any:
    return paths.read(state, f"{path}?")


# Making records


class Records(Strategy):
    """Make a record of each item, `by` this scatter, with the values at the paths in `keep`.

    With a `capacity`, they count in the order that a reservoir keyed by `field` lets them go.
    """

    def __init__(
        self, by: str = "", keep: Sequence[str] = (), slot: str = "", field: str = "",
        capacity: int = 0,
    ) -> None:  # fmt: skip
        self.by, self.keep, self.key = by, keep, RECORDS + slot
        self.order = {"reservoir": [field, capacity]} if capacity else {}

    def start(self, state: _State) -> None:
        state["metadata"][self.key] = {"by": self.by, "records": [], **deepcopy(self.order)}

    def fold(self, state: _State, result: Result) -> None:
        values = {path: _read(result.value, path) for path in self.keep}
        state["metadata"][self.key]["records"].append(
            {"index": result.position, "item": result.item, "output": result.port, "values": values}
        )


@node
async def record(
    state: _State,
    *,
    output: Annotated[str, "The port that the source left by."],
    by: Annotated[str, "What the gather knows the source as."] = "",
    keep: Annotated[Sequence[str], "The paths whose values the gather needs."] = (),
    of: Annotated[Literal["state", "child", "clone"], "Whose values they are."] = "state",
    slot: Annotated[str, "Tells it from the records of strands that run at the same time."] = "",
) -> None:
    """Make a record of the step before this one."""
    metadata = state["metadata"]
    child = metadata.pop(CHILD, {})
    source = {"state": state, "child": child, "clone": {"metadata": metadata}}[of]
    values = {path: deepcopy(_read(source, path)) for path in keep}
    made = {"index": None, "output": output, "values": values}
    metadata[RECORDS + slot] = {"by": by, "records": [made]}


@node
async def forget(state: _State) -> None:
    """Drop what was kept for a gather, on a way that leads to none."""
    _take(state)


def _take(state: _State) -> dict[str, Any]:
    metadata = state["metadata"]
    keys = [key for key in metadata if str(key).startswith((RECORDS, CHILD, CHOSEN))]
    taken = {key: metadata.pop(key) for key in keys}
    for key, made in taken.items():
        if key.startswith(RECORDS) and made and "reservoir" in made:
            made["records"] = _released(made["records"], *made.pop("reservoir"))
    return taken


def _released(records: list[_Record], field: str, capacity: int) -> list[_Record]:
    """Each group as it fills up, and then the rest as they were opened."""
    released: list[_Record] = []
    groups: dict[str, list[_Record]] = {}
    for each in records:
        key = _key(each["item"], field)
        groups.setdefault(key, []).append(each)
        if len(groups[key]) == capacity:
            released += groups.pop(key)
    return released + [each for group in groups.values() for each in group]


def _key(item: Any, field: str) -> str:
    try:
        return to_text(paths.read(item, field)) if isinstance(item, dict) else ""
    except paths.PathError:
        return ""


# Using them


@node(ports=lambda given: REDUCERS[given["reducer"]])
async def reduce(
    state: _State,
    *,
    reducer: Annotated[Literal["aggregate", "all-success", "any-success", "terminal"], "The rule."],
    gathered: Annotated[Sequence[str], "The ports that lead to a gather."] = (),
) -> str:
    """Choose a scatter's port from the outputs of its items."""
    taken = _take(state)
    outputs = [each["output"] for made in taken.values() for each in made["records"]]
    port = _reduced(reducer, outputs)
    if port in gathered:
        state["metadata"].update(taken)
    return port


def _reduced(reducer: str, outputs: list[str]) -> str:
    some = "success" in outputs
    every = some and all(output == "success" for output in outputs)
    if reducer == "aggregate":
        return (
            "all-success" if every else "partial" if some else "all-error" if outputs else "empty"
        )
    first = bool(outputs) and outputs[0] != "error"
    fine = {"all-success": every, "any-success": some, "terminal": first}[reducer]
    return "success" if fine else "error"


def _chosen(
    state: _State, order: Sequence[str], first: int | None, errors: bool
) -> list[tuple[str, _Record]]:
    """Take the records out of the state. Each comes with what made it."""
    came = list(_take(state).values())
    if order:
        came.sort(key=lambda made: order.index(made["by"]))
    if first is not None and len(came) < first:
        raise QuorumNotMet(f"it needs {first} of its sources, and {len(came)} came.")
    records = ((made["by"], each) for made in came[:first] for each in made["records"])
    return [(by, each) for by, each in records if errors or each["output"] != "error"]


def _port(records: list[_Record]) -> _Port:
    if not records:
        return "empty"
    return "error" if any(each["output"] == "error" for each in records) else "success"


@node
async def gather(
    state: _State,
    *,
    strategy: Annotated[
        Literal["append", "collect", "map", "partition", "discard"], "What becomes of each record."
    ],
    target: Annotated[str, "The list that `append` and `collect` add to."] = "",
    field: Annotated[str | None, "The value to add, if not the item or the output."] = None,
    mapping: Annotated[Mapping[str, str] | None, "For `map`: the list for each field."] = None,
    partitions: Annotated[Mapping[str, str] | None, "The list for each output."] = None,
    order: Annotated[Sequence[str], "The sources, in the order that their records count."] = (),
    first: _First = None,
    errors: _Errors = True,
) -> _Port:
    """Add the records to lists of the state."""
    records = [each for _, each in _chosen(state, order, first, errors)]
    added: dict[str, list[Any]] = defaultdict(list)
    for each in records:
        if strategy == "map":
            for source, path in (mapping or {}).items():
                added[path].append(each["values"][source])
        elif path := (partitions or {}).get(each["output"], target):
            plain = each["output"] if strategy == "collect" else each.get("item")
            added[path].append(plain if field is None else each["values"][field])
    for path, values in added.items():
        old = _read(state, path)
        paths.write(state, path, old + values if isinstance(old, list) else values)
    return _port(records)


@node
async def offer(
    state: _State,
    *,
    sources: Annotated[Mapping[str, _Source], "The sources, in the order that they count."],
    first: _First = None,
    errors: _Errors = True,
    publish: Annotated[bool, "Whether to put the records at `metadata.gatherResults`."] = False,
) -> None:
    """Make the records ready for a node of the application's. `dagonizer.leave` follows that."""
    records = []
    for by, each in _chosen(state, list(sources), first, errors):
        source, values = sources[by], each.pop("values")
        outcome = "failed" if each["output"] == "error" else "completed"
        each["terminalOutcome"] = outcome if source.get("flow") else None
        each["result"] = values[source["result"]] if "result" in source else None
        records.append(
            {"source": source["iri"], **each} | ({} if publish else {"state": values[""]})
        )
    state["metadata"][CHOSEN] = {"port": _port(records)}
    if publish:
        state["metadata"]["gatherResults"] = records
    else:
        state["metadata"][CHOSEN]["records"] = records


@node
async def leave(state: _State) -> _Port:
    """Leave by the port that the offered records call for."""
    port: _Port = _take(state)[CHOSEN]["port"]
    return port


# The rest


@node(ports=lambda given: [*given["among"], "error"])
async def choose(
    state: _State,
    *,
    path: Annotated[str, "Where the name of a document is."],
    among: Annotated[Mapping[str, Sequence[str]], "Each candidate, and its shorter spellings."],
) -> str:
    """Leave by the candidate that the state names, with a prefix or without."""
    name = _read(state, path)
    return next((iri for iri, short in among.items() if name in (iri, *short)), "error")


@node
async def patch(state: _State, ctx: Context) -> Literal["patched", "refused"]:
    """Set the fields that an answer holds. Its `metadata` is added to the state's."""
    answer = state["metadata"].pop(ANSWER)
    fields = {} if answer is None else answer
    if not isinstance(fields, dict) or not isinstance(fields.get("metadata", {}), dict):
        _warn(ctx, "the answer must be a mapping of fields, so the run waits for another.")
        return "refused"
    state.update(fields, metadata=state["metadata"] | fields.get("metadata", {}))
    return "patched"


@node
async def warn(state: _State, ctx: Context) -> None:
    """Report the failure of a post phase, which does not fail the run."""
    _warn(ctx, f"a post phase failed: {ctx.error}")


def _warn(ctx: Context, message: str) -> None:
    _log.warning("Run %s: %s", ctx.run_id, message)
    ctx.emit("warning", message)


@node
async def refuse(state: _State, *, because: Annotated[Sequence[str], "What cannot run."]) -> None:
    """Fail a run before its first step, where it would otherwise do the wrong thing."""
    raise Refusal(" ".join(because))
