"""What n8n does around each of its nodes.

    @item_node(name="limit")
    async def limit(call: Call) -> Outputs:
        return [call.items[: (await call.once()).get("maxItems", 1)]]

is placed like this, where all but `name` may be left out:

    n8n.limit:
      name: First few                               # as in n8n
      parameters: {maxItems: "={{ $json.count }}"}  # as in n8n: our own {{ }} leave them alone
      wires: {done: 0}

`wires` gives the ports, in the order that they run, each with the index of the output that it
carries, or "error". Two may carry the same. The node leaves by the first that has items, with
those in `items`, and holds the others for `n8n.next`. If none has any, it leaves by "empty".
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from inspect import isawaitable
from typing import Annotated, Any, Literal

from anabranch.authoring.nodes import Node, node
from anabranch.model.errors import Refusal
from anabranch.nodes.n8n import items as model
from anabranch.nodes.n8n.errors import NodeError
from anabranch.nodes.n8n.evaluation import evaluate
from anabranch.nodes.n8n.items import ERROR_KEYS, FROM, INPUTS, MEMORY, Item, State, item
from anabranch.nodes.n8n.needs import needs
from anabranch.nodes.n8n.templates import filled, templates
from anabranch.nodes.n8n.wires import Output, Wires, send
from anabranch.runtime.context import Context
from anabranch.runtime.parameters import Verbatim
from anabranch.state.reach import Reach, lends
from anabranch.state.secret import mask

Parameters = dict[str, Any]
Outputs = list[list[Item]]
"""The items of each output. Empty ones at the end may be left out."""
OnError = Literal["stop", "regular_output", "error_output"]
Check = Callable[[Parameters, float], Iterable[str]]

_APPENDED = frozenset([MEMORY])
_ONE_WIRE: Wires = {"done": 0}


def default_zone() -> str:
    """What n8n takes for a workflow that names no time zone."""
    return os.environ.get("GENERIC_TIMEZONE") or "America/New_York"


Made = Item | Iterable[Item] | None


@dataclass
class Call:
    """One run of a node. `parameters` are as written, and must not be changed."""

    name: str
    version: float
    parameters: Parameters
    inputs: list[list[Item]]
    state: State
    ctx: Context[Any]
    workflow: Mapping[str, Any] = field(default_factory=dict)
    on_error: OnError = "stop"
    is_last_try: bool = True
    names: Mapping[str, Any] = field(default_factory=dict)
    """More that its expressions see, such as `$response`."""
    failed: list[Item] = field(default_factory=list)
    """What the error output carries."""
    index: int = 0
    """That of the item that `each` has just handed over. It holds until the next `await`."""

    @property
    def items(self) -> list[Item]:
        """Those of the first input."""
        return self.inputs[0]

    @property
    def zone(self) -> str:
        return str(self.workflow.get("timezone") or default_zone())

    async def once(self, of: Any = None) -> Any:
        """The parameters, or the part `of` them, as they are for the first item."""
        [values] = await self.values(of, 1)
        if isinstance(values, NodeError):
            raise values
        return values

    async def values(self, of: Any = None, count: int | None = None) -> list[Any]:
        """The same for each item, or the NodeError that it came to. See `values.py`."""
        written = self.parameters if of is None else of
        count = len(self.items) if count is None else count
        if not (found := list(templates(written))):
            return [written] * count
        rows = await evaluate(self, found, count)
        return [row if isinstance(row, NodeError) else filled(written, iter(row)) for row in rows]

    async def each(
        self,
        function: Callable[[Item, Any], Made | Awaitable[Made]],
        of: Any = None,
        *,
        at_once: int = 1,
    ) -> Outputs:
        """Call a function with each item and its `values`, and gather what it makes, in order.

        What it makes descends from the item. What it raises is that item's failure.
        """
        values = await self.values(of)
        made: list[Made | Exception] = [None] * len(values)
        indexes = iter(range(len(values)))

        async def work() -> None:
            for index in indexes:
                try:
                    if isinstance(values[index], NodeError):
                        raise values[index]
                    self.index = index
                    result = function(self.items[index], values[index])
                    made[index] = await result if isawaitable(result) else result
                except Exception as error:
                    self._tolerate(error, index)
                    made[index] = error

        await _together(work, min(at_once, len(values)))
        gathered: list[Item] = []
        for index, (source, result) in enumerate(zip(self.items, made, strict=True)):
            results = self.fail(result, index) if isinstance(result, Exception) else result
            for new in [results] if isinstance(results, dict) else results or ():
                is_paired = FROM in new or FROM not in source
                gathered += self.sift(new if is_paired else {**new, FROM: source[FROM]}, source)
        return [gathered]

    def sift(self, made: Item, source: Item | None = None) -> list[Item]:
        """The item, unless it holds only an error and so belongs to the error output, as in n8n."""
        json = made["json"]
        if self.on_error != "error_output" or not isinstance(json, dict):
            return [made]
        if json.get("error") in (None, False, "") or not json.keys() <= ERROR_KEYS:
            return [made]
        self.failed.append({**made, "json": (source["json"] if source else {}) | json})
        return []

    def fail(self, error: Exception, index: int | None = None) -> list[Item]:
        """Raise, or go on as `on_error` says. Returns what the first output gets for it."""
        failure = self._tolerate(error, index)
        json = {"error": mask(failure.reason if failure.error is None else failure.error)}
        json |= mask(failure.beside)
        sources = self.items if index is None else [self.items[index]]
        if self.on_error == "regular_output":
            return [item(json, of=sources)]
        first = sources[0] if len(sources) == 1 else {"json": {}}
        self.failed.append(item(first["json"] | json, first.get("binary"), sources))
        return []

    def _tolerate(self, error: Exception, index: int | None) -> NodeError:
        if isinstance(error, Refusal):
            raise error
        if isinstance(error, NodeError):
            failure = error
        else:
            failure = NodeError(str(error) or type(error).__name__)
            failure.__cause__ = error
        failure.node = self.name
        failure.index = failure.index if index is None else index
        # A node that goes on after failures is tried again only for its first item, as in n8n.
        if self.on_error == "stop" or not (self.is_last_try or failure.index):
            raise failure
        return failure


async def _together(work: Callable[[], Awaitable[None]], count: int) -> None:
    if count < 2:
        return await work()
    tasks = [asyncio.ensure_future(work()) for _ in range(count)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def ports(given: Mapping[str, Any]) -> list[str]:
    wires = given.get("wires")
    return [*(_ONE_WIRE if wires is None else wires), "empty"]


def item_node(
    *, name: str, check: Check | None = None, code: str = ""
) -> Callable[[Callable[[Call], Awaitable[Outputs]]], Node[State, ..., Any]]:
    """Make a node of a function of a `Call`.

    `check` is given the parameters as written and the version, and names what we do not support.
    `code` is the key of the parameter that is a program.
    """

    def faults(given: Mapping[str, Any]) -> Iterator[str]:
        parameters = given.get("parameters") or {}
        yield from check(parameters, given.get("version", 1)) if check else ()
        yield from needs(given["name"], parameters, code).faults()

    def decorate(function: Callable[[Call], Awaitable[Outputs]]) -> Node[State, ..., Any]:
        async def run(
            state: State,
            ctx: Context[Any],
            *,
            name: Annotated[Verbatim[str], "The node's name in n8n, by which expressions know it."],
            version: Annotated[float, "Its `typeVersion`."] = 1,
            parameters: Annotated[Verbatim[Parameters] | None, "As n8n writes them."] = None,
            wires: Annotated[Wires | None, "The output that each port carries, in turn."] = None,
            remember: Annotated[bool, "Whether an expression names this node."] = False,
            on_error: Annotated[OnError, "Where an item goes that fails."] = "stop",
            tries: Annotated[int, "Those of its `retry`, which come before `on_error`."] = 1,
            execute_once: Annotated[bool, "Whether to use only the first item."] = False,
            always_output: Annotated[bool, "Whether to give an empty item, if no other."] = False,
            workflow: Annotated[
                Verbatim[dict[str, Any]] | None, "Its `id`, `name`, `active` and `timezone`."
            ] = None,
        ) -> str:
            inputs = state.pop(INPUTS, None) or [state["items"]]
            call = Call(
                name.source,
                version,
                parameters.source if parameters else {},
                [each[:1] for each in inputs] if execute_once else inputs,
                state,
                ctx,
                workflow.source if workflow else {},
                on_error,
                is_last_try=tries == 1 or ctx.tries >= tries,
            )
            try:
                outputs = await function(call) or [[]]
            except Exception as error:
                outputs = [call.fail(error, getattr(error, "index", None))]
            if always_output and not outputs[0] and not call.failed:
                outputs = [[item({}, of=call.items)], *outputs[1:]]
            return _leave(call, outputs, _ONE_WIRE if wires is None else wires, remember)

        # Or each commit would look through all that a long loop has remembered.
        lends(run, Reach(keys=_APPENDED, appended=_APPENDED, others=True))
        run.__doc__, run.__module__ = function.__doc__, function.__module__
        run.__name__ = run.__qualname__ = function.__name__
        return node(run, name=name, ports=ports, check=faults)

    return decorate


def _leave(call: Call, outputs: Outputs, wires: Wires, remember: bool) -> str:
    """Send a node's outputs down its wires, and return the port to leave by."""
    if call.on_error == "error_output":
        source = call.items[0] if len(call.items) == 1 else None
        outputs = [[x for each in items for x in call.sift(each, source)] for items in outputs]
        outputs = [*outputs, call.failed]
    if remember:
        outputs = model.remember(call.state, call.name, call.ctx.key[-12:], outputs)
    carried: dict[Output, list[Item]] = dict(enumerate(outputs))
    if call.on_error == "error_output":
        carried["error"] = carried.pop(len(outputs) - 1)
    return send(call.state, call.name, wires, carried)
