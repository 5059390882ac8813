"""What an agent can call: a typed function, or a flow."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NotRequired, TypedDict, Unpack, get_args, get_origin, overload

from anabranch.authoring.base import Step, name_of
from anabranch.authoring.flow import Flow
from anabranch.authoring.nodes import node
from anabranch.authoring.steps import Try
from anabranch.llm.agent_state import Call, Chat, answer, written
from anabranch.llm.contracts import NAME, ToolSpec
from anabranch.llm.secrecy import refuse_conversions, refuse_secrets
from anabranch.llm.shapes import json_schema
from anabranch.model.errors import UsageError, suggest
from anabranch.model.pace import Rate
from anabranch.model.retry import Duration, Retry
from anabranch.runtime.context import Context
from anabranch.state import hints, paths
from anabranch.state.annotations import type_hints
from anabranch.state.conform import conform
from anabranch.state.secret import Secret

Arguments = dict[str, Any]

APPROVAL = "approval"
"""The name of the wait."""


@dataclass(frozen=True)
class Offer:
    """One tool as a model is offered it. `admit` checks what the model wrote, and types it."""

    tool: "Tool"
    spec: ToolSpec
    admit: Callable[[Call, Arguments], Arguments]
    approval: bool | Callable[[Arguments], object]
    exclusive: bool

    def needs_approval(self, arguments: Arguments) -> bool:
        return bool(self.approval(arguments) if callable(self.approval) else self.approval)


class Tool(ABC):
    """Something that an `Agent` can call. Make one with `tool` or `mcp_tools`."""

    name: str
    approval: object

    @abstractmethod
    async def offers(self, ctx: Context, anew: bool) -> Sequence[Offer]:
        """`anew` is set at an agent's first turn."""

    @abstractmethod
    def steps(self, limit: int, failed: Step[Any]) -> Any:
        """The body that answers a `Call` in up to `limit` characters, or goes to `failed`."""

    def __repr__(self) -> str:
        return f"<tool {self.name}>"


class _Options(TypedDict, total=False):
    name: str
    description: str
    approval: bool | Callable[[Arguments], object]
    exclusive: bool
    retry: Retry | None
    timeout: Duration | None
    once: bool
    rate: Rate | None
    arguments: Sequence[str]
    result: str


class _Single(Tool):
    """A tool whose arguments are known when it is made."""

    def __init__(
        self,
        parameters: Mapping[str, Any],
        *,
        name: str,
        description: str,
        approval: bool | Callable[[Arguments], object] = False,
        exclusive: bool = False,
    ) -> None:
        if not NAME.fullmatch(name):
            raise UsageError(
                f"{name!r} cannot be a tool's name. Give name= up to 64 letters, digits, _ and -."
            )
        if inspect.iscoroutinefunction(approval) or not (
            isinstance(approval, bool) or callable(approval)
        ):
            raise UsageError(
                f"Tool {name!r}: approval= is True, False or a plain function of the arguments."
            )
        for argument, hint in parameters.items():
            refuse_secrets(hint, f"The argument {argument!r} of tool {name!r}")
        self.name, self.approval = name, approval
        self._hint = TypedDict(name, parameters)  # type: ignore[misc]
        self.spec = ToolSpec(name, description, _schema(name, parameters))
        self._offers = [Offer(self, self.spec, self._admit, approval, exclusive)]

    async def offers(self, ctx: Context, anew: bool) -> Sequence[Offer]:
        return self._offers

    @abstractmethod
    def _admit(self, call: Call, given: Arguments) -> Arguments: ...


def _schema(tool: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """One argument at a time, since they may be records of different libraries."""
    properties, required = {}, []
    defined: dict[str, Any] = {}
    for name, hint in parameters.items():
        if get_origin(hint) is NotRequired:
            [hint] = get_args(hint)
        else:
            required.append(name)
        try:
            properties[name] = schema = json_schema(hint)
        except UsageError as error:
            raise UsageError(f"The argument {name!r} of tool {tool!r}: {error}") from None
        defined |= schema.pop("$defs", {})
        notes = (getattr(each, "description", each) for each in getattr(hint, "__metadata__", ()))
        if about := " ".join(each for each in notes if isinstance(each, str)):
            schema["description"] = about
    whole = {"properties": properties, "required": required, "additionalProperties": False}
    return {"type": "object", **whole, **({"$defs": defined} if defined else {})}


class FunctionTool(_Single):
    """It can still be called."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        inner = _innermost(function)
        name = options.setdefault("name", name_of(function))
        outer = function if inspect.isroutine(function) or isinstance(function, partial) else inner
        if inspect.isgeneratorfunction(outer) or inspect.isasyncgenfunction(outer):
            raise UsageError(f"Tool {name!r} is a generator, so calling it would run nothing.")
        if wrong := options.keys() & {"arguments", "result"}:
            raise UsageError(f"Tool {name!r} is a function, and {wrong.pop()}= is for a flow.")
        self.function, self._is_async = function, inspect.iscoroutinefunction(function)
        self._settings = {key: options.pop(key) for key in _OF_NODES if key in options}
        self._context: str | None = None
        self._defaults: Arguments = {}
        parameters = self._parameters(name, type_hints(inner))
        options.setdefault("description", inspect.getdoc(inner) or "")
        super().__init__(parameters, **options)

    def _parameters(self, tool: str, declared: Mapping[str, Any]) -> dict[str, Any]:
        parameters: dict[str, Any] = {}
        bound = getattr(self.function, "keywords", ())  # a partial's are not the model's to change
        for name, each in inspect.signature(self.function).parameters.items():
            hint = declared.get(name, Any)
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise UsageError(f"Tool {tool!r} is called by keywords, so it cannot take {each}.")
            if hints.is_from_pydantic(type(each.default)) and hasattr(each.default, "is_required"):
                raise UsageError(f"Tool {tool!r}: write {name}: Annotated[type, Field(...)].")
            if Context in map(hints.class_of, hints.options(hint)) or (name, hint) == ("ctx", Any):
                self._context = name
            elif name in bound or isinstance(each.default, Secret):
                continue
            elif each.default is each.empty:
                parameters[name] = hint
            else:
                parameters[name], self._defaults[name] = NotRequired[hint], each.default
        return parameters

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type) -> "FunctionTool":
        if instance is not None:
            raise UsageError(f"Make a tool of the bound method: tool(instance.{self.name}).")
        return self

    def _admit(self, call: Call, given: Arguments) -> Arguments:
        admitted: Arguments = self._defaults | conform(given, self._hint)
        return admitted

    def steps(self, limit: int, failed: Step[Any]) -> Any:
        def invoke(call: Call, ctx: Context) -> Any:
            # Typed again here, since an argument need not be of a type that a state can hold.
            arguments = conform(written(call), self._hint)
            return self.function(**arguments, **({self._context: ctx} if self._context else {}))

        async def settle(call: Call, result: Awaitable[Any]) -> None:
            answer(call, await result, limit)

        async def on_loop(call: Call, ctx: Context) -> None:
            await settle(call, invoke(call, ctx))

        def on_thread(call: Call, ctx: Context) -> Any:
            if inspect.isawaitable(result := invoke(call, ctx)):  # a decorator around async code
                return settle(call, result)
            answer(call, result, limit)
            return None

        step: Any = node(on_loop if self._is_async else on_thread, name=self.name, **self._settings)
        return step.route({"failed": failed})


_OF_NODES = ("retry", "timeout", "once", "rate")


def _innermost(function: Any) -> Any:
    """What has the annotations and the docstring."""
    function = inspect.unwrap(function)
    if inspect.isroutine(function) or inspect.isclass(function):
        return function
    return _innermost(function.func if isinstance(function, partial) else function.__call__)


class FlowTool(_Single):
    """The flow is embedded, so its steps commit and it can park."""

    def __init__(self, flow: Flow[Any], **options: Any) -> None:
        name = options.setdefault("name", flow.name)
        options.setdefault("description", flow.definition.description)
        if wrong := options.keys() & {"once", "rate"}:
            raise UsageError(f"Tool {name!r} is a flow. Give {wrong.pop()}= to one of its nodes.")
        if flow.definition.prepare is not None:
            raise UsageError(f"Tool {name!r} is a flow with parameters. Embed it in one without.")
        self.flow = flow
        self._guard = {key: options.pop(key) for key in ("retry", "timeout") if key in options}
        fields = hints.fields_of(flow.state) or dict.fromkeys(flow.definition.defaults, Any)
        self._arguments = self._chosen(name, fields, options.pop("arguments", None))
        self._outputs = self._results(name, fields, options.pop("result", None))
        parameters = {key: fields.get(key, Any) for key in self._arguments}
        refuse_conversions(name, flow.definition, parameters.values())
        optional = flow.definition.defaults if hints.is_a(flow.state, dict) else fields
        for key in (parameters.keys() & optional.keys()) - {*hints.required_fields(flow.state)}:
            parameters[key] = NotRequired[parameters[key]]
        super().__init__(parameters, **options)

    def _chosen(self, name: str, fields: Mapping[str, Any], given: Any) -> list[str]:
        """A field with a default may be one such as `approved`, which is not a model's to set."""
        required = hints.required_fields(self.flow.state)
        if isinstance(given, str) or (given is None and not required):
            raise UsageError(
                f"Tool {name!r}: list the fields of its state that the model may set, as in "
                f"tool(flow, arguments={[*fields][:1]})."
            )
        for key in given or ():
            if key not in fields and hints.fields_of(self.flow.state) is not None:
                raise UsageError(f"Tool {name!r} has no field {key!r}. {suggest(key, fields)}")
        return list(dict.fromkeys([*required, *(given or ())]))

    def _results(self, name: str, fields: Mapping[str, Any], path: str | None) -> dict[str, str]:
        spent = {"usage": "usage"} if hints.is_a(self.flow.state, Chat) else {}
        if path is not None or "result" in fields:
            return {"output": path or "result", **spent}
        if hints.class_of(self.flow.state) is dict:
            raise UsageError(f"Tool {name!r}: give result=, the path of what the model is told.")
        lacks = "?" * hints.is_a(self.flow.state, dict)
        return {f"output.{key}": key + lacks for key in fields if key not in self._arguments}

    def _admit(self, call: Call, given: Arguments) -> Arguments:
        flow = self.flow
        conform(given, self._hint, flow.codec)
        state = conform(flow.definition.filled(given), flow.state, flow.codec)
        typed = {key: paths.read(state, key) for key in self._arguments}
        call["input"], call["output"] = typed | given, {}
        return typed

    def steps(self, limit: int, failed: Step[Any]) -> Any:
        def report(outcome: str) -> Step[Any]:
            async def tell(call: Call) -> None:
                plain = outcome == "done"
                result = call["output"] if plain else {"outcome": outcome, "result": call["output"]}
                answer(call, result, limit, failed="usage" in self._outputs and not plain)

            return node(tell, name=f"{self.name}:{outcome}")

        inputs = {key: f"input.{key}" for key in self._arguments}
        ends = self.flow.definition.model.terminals()
        step = self.flow.embed(inputs=inputs, outputs=self._outputs, name=self.name).route(
            {outcome: report(outcome) for outcome, end in ends.items() if not end.failed}
        )
        return (Try(step, **self._guard) if self._guard else step).route({"failed": failed})  # type: ignore[attr-defined]


@overload
def tool(what: Flow[Any], /, **options: Unpack[_Options]) -> FlowTool: ...
@overload
def tool(what: Callable[..., Any], /, **options: Unpack[_Options]) -> FunctionTool: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[..., Any]], FunctionTool]: ...
def tool(what: Any = None, /, **options: Any) -> Any:
    """Make a tool of a typed function, sync or async, or of a flow.

    With `approval`, True or a function of the arguments, a call parks until someone allows it.
    An `exclusive` call runs alone. `retry`, `timeout`, `once` and `rate` are as for a node.
    Of a flow, the model sets the required fields and those in `arguments`, and is told the value
    at the path `result`. `name` and `description` replace the function's or the flow's own.
    """
    for option in options.keys() - (known := _Options.__annotations__):
        raise UsageError(f"A tool has no option {option!r}. {suggest(option, known)}")
    if what is None:
        return lambda what: tool(what, **options)
    if isinstance(what, Flow):
        return FlowTool(what, **options)
    if isinstance(what, Step | Tool) or not callable(what):
        raise UsageError(f"A tool is made of a plain function or a Flow, and not of {what!r:.60}.")
    return FunctionTool(what, **options)


def as_tools(given: Iterable[Any]) -> list[Tool]:
    if not isinstance(given, Iterable):
        raise UsageError(f"Tools are given as a list, such as [{name_of(given)}].")
    tools: dict[str, Tool] = {}
    for each in given:
        made = each if isinstance(each, Tool) else tool(each)
        if made.name == APPROVAL:
            raise UsageError(f"An agent's wait is called {APPROVAL!r}. Rename the tool.")
        if made.name in tools:
            raise UsageError(f"Two tools are called {made.name!r}. Rename one: tool(..., name=).")
        tools[made.name] = made
    return list(tools.values())
