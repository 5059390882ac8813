"""The faults that show when a model is held against its state's type and its code."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from anabranch.authoring.parameters import Values
from anabranch.authoring.signatures import item_of
from anabranch.expressions.texts import has_expression
from anabranch.lazy import later
from anabranch.model import graph as g
from anabranch.model.errors import Fault, ValueRefused, suggest
from anabranch.model.pace import Batch
from anabranch.model.retry import Duration
from anabranch.model.validate import port_faults
from anabranch.runtime.code import Code, Definition
from anabranch.runtime.parameters import StatePath
from anabranch.state import hints
from anabranch.state.codec import Codec
from anabranch.state.conform import conform
from anabranch.state.hints import can_be, name_of

if TYPE_CHECKING:
    from anabranch.expressions.template import Template
else:
    Template = later("anabranch.expressions.template", "Template")

T = TypeVar("T")

_INDEXED = re.compile(r"\[(\d+)\]")
_WRITTEN = ("into", "errors", "item", "report", "fallback", "merge", "with")
"""The options whose path is written to."""

_GATHERS = " A scatter also takes a strategy, such as WriteCsv(...), or a list of strategies."
_BESIDES = {
    "over": " A scatter also takes a generator function, not yet called, or a dict of them.",
    "into": _GATHERS,
    "errors": _GATHERS,
}


def check(definition: Definition, codec: Codec) -> Iterator[Fault]:
    """It also gives each fallback the type of its path, and makes it a private copy."""
    for placement in definition.model.walk():
        checker = Checker(definition, codec)
        checker.check(placement)
        yield from (Fault(placement.id, message) for message in checker.problems)


class Checker:
    """Checks one placement. What is wrong counts as Any afterwards, so it is reported once."""

    def __init__(self, definition: Definition, codec: Codec) -> None:
        self.flow, self.codec = definition, codec
        self.problems: list[str] = []
        self.values = Values(definition.state, codec, self.at)

    def check(self, placement: g.Placement) -> None:
        match placement:
            case g.Single():
                self.single(placement)
            case g.Gather():
                self.gather(placement)
            case g.Scatter():
                self.scatter(placement)
            case g.Loop():
                self.loop(placement)
            case g.Try(fallback=dict(fallback)):
                self.fallback(fallback)
            case g.Embedded():
                self.embedded(placement)
            case g.Terminal(start=str(name)):
                if flow := self.known("flow", name, self.flow.starts):
                    self.hands_off(placement, flow.definition)
            case g.Wait():
                for option in ("ask", "into", "key"):
                    self.at(option, getattr(placement, option))
                self.asks(placement.key_function, "key", Any)
            case g.Sleep():
                self.setting("duration", placement.seconds, Duration)

    # Each kind of placement

    def single(self, single: g.Single) -> None:
        if code := self.takes_state(single.node, "it"):
            self.report(self.values.parameters(single.parameters, code))
            if code.batch and (
                any(path[0] == "state" for path in Template(single.parameters).reads())
                or any(StatePath in hints.options(each.hint) for each in code.parameters.values())
            ):
                self.problems.append(
                    "has batch=True, so its parameters have no one state to be in."
                )
            self.problems += port_faults(single.routes, [*code.ports, *single.routes], code.ports)

    def gather(self, gather: g.Gather) -> None:
        self.fits("a report", dict, self.at("report", gather.report), "report= holds")
        for path, rule in gather.merge.items():
            self.at("merge", path)
            if rule and rule not in g.MERGE_RULES and rule not in self.flow.code:
                self.problems.append(f"has no merge rule {rule!r}. {suggest(rule, g.MERGE_RULES)}")

    def scatter(self, scatter: g.Scatter) -> None:
        element = (
            self.sources(scatter) if scatter.sources else self.element("over", scatter.over or "")
        )
        if isinstance(scatter.batch, Batch):
            self.key(scatter, element)
        self.fits("a failed item", dict, self.gathered("errors", scatter.errors), "errors= holds")
        result: Any = Any
        ports = [g.DONE]
        self.setting("concurrency", scatter.concurrency, int)
        self.setting("deadline", scatter.deadline, Duration)
        if code := self.known("function", scatter.function, self.flow.code):
            if scatter.batch is None:
                result = code.gives
                self.fits("an item", element, code.takes, f"{scatter.function} takes")
            else:
                result = hints.element_of(code.gives) or Any
                self.fits("a batch", list[element], code.takes, f"{scatter.function} takes")  # type: ignore[valid-type]
            per_item = scatter.batch is None
            self.report(self.values.parameters(scatter.parameters, code, per_item=per_item))
            for source in scatter.inputs.values():
                self.at("inputs", source or "")
            if scatter.item is not None:
                self.problems.append("has item=, but a function is simply given the item.")
        elif flow := self.known("flow", scatter.flow, self.flow.flows):
            result, ports = flow.state, list(flow.model.terminals())
            before = len(self.problems)
            wanted = flow.state if scatter.item is None else self.at("item", scatter.item, result)
            self.becomes("an item", element, wanted, "the body takes")
            self.mapping("inputs", scatter.inputs, flow.state, self.flow.state)
            self.by_path("with", scatter.parameters, flow.state, per_item=True)
            if len(self.problems) == before:
                self.supplies(flow, [scatter.item or "", *scatter.inputs, *scatter.parameters])
        self.fits("a result", result, self.gathered("into", scatter.into), "into= holds")
        self.strategy("into", scatter.strategy, result, ports)
        self.strategy("errors", scatter.errors_strategy, dict, [g.FAILED])

    def strategy(self, option: str, name: str | None, result: Any, ports: list[str]) -> None:
        found = self.known("strategy", name, self.flow.strategies)
        for strategy in found.parts if found else ():
            for path in strategy.writes:
                (self.gathered if strategy.appends else self.at)(option, path)
            for path in strategy.reads:
                self.at("field", path, result, whole=True)
            for port in strategy.ports:
                if port not in ports:
                    self.problems.append(f"its items have no port {port!r}. {suggest(port, ports)}")

    def sources(self, scatter: g.Scatter) -> Any:
        """The type of their items."""
        kinds = []
        for label, source in scatter.sources.items():
            if code := self.takes_state(source.function, "its source"):
                problems = self.values.parameters(source.parameters, code)
                self.report(f"in the source {label!r}: {each}" for each in problems)
            kinds.append(code.gives if code else Any)
        return item_of(kinds)

    def key(self, scatter: g.Scatter, item: Any) -> None:
        key = scatter.batch and scatter.batch.key
        if has_expression(key):
            self.report(self.values.value("key", key, Any, per_item=True))
        else:
            self.at("key", key, item)
        if (code := self.flow.code.get(scatter.key_function or "")) is not None:
            if code.is_async or code.takes_context:
                self.problems.append("key= must be a plain function of the item.")

    def loop(self, loop: g.Loop) -> None:
        element = self.element("over", loop.over)
        element = list[element] if loop.batch else element  # type: ignore[valid-type]
        self.fits("an element", element, self.at("item", loop.item), "item= holds")
        self.asks(loop.until, "until", bool)
        self.asks(loop.skip, "skip", bool)

    def fallback(self, values: dict[str, Any]) -> None:
        for path, value in values.items():
            if has_expression(value):
                self.by_path("fallback", {path: value}, self.flow.state)
                continue
            try:
                values[path] = self.codec.copy(
                    conform(value, self.at("fallback", path), self.codec)
                )
            except ValueRefused as refusal:
                self.problems.append(f"the fallback for {path!r} does not fit: {refusal}")

    def embedded(self, embedded: g.Embedded) -> None:
        self.at("by", embedded.by)
        named = (self.known("flow", name, self.flow.flows) for name in embedded.flows)
        flows = [flow for flow in named if flow]
        for flow in flows:
            before = len(self.problems)
            self.mapping("inputs", embedded.inputs, flow.state, self.flow.state)
            if flow.prepare is not None:
                self.fits("the state here", self.flow.state, flow.prepare.takes, "it takes")
                self.report(self.values.parameters(embedded.parameters, flow.prepare))
            else:
                self.by_path("with", embedded.parameters, flow.state)
                if len(self.problems) == before:
                    self.supplies(flow, [*embedded.inputs, *embedded.parameters])
            self.mapping("outputs", embedded.outputs, self.flow.state, flow.state)
        if flows:
            ends = g.terminals_of(flow.model for flow in flows)
            ports = [name for name, end in ends.items() if not end.failed]
            routed = [port for port in embedded.routes if port != g.DONE or port in ends]
            self.problems += port_faults(routed, [*ports, *ends], ports if len(ports) > 1 else ())

    def hands_off(self, terminal: g.Terminal, flow: Definition) -> None:
        before = len(self.problems)
        self.mapping("inputs", terminal.inputs, flow.state, self.flow.state)
        if len(self.problems) == before:
            self.supplies(flow, list(terminal.inputs))
        elif terminal.inputs == {"": ""}:
            self.problems[-1] = (
                f"starts {flow.model.name!r}, whose state is {name_of(flow.state)} and not "
                f'{name_of(self.flow.state)}. Map the fields: inputs={{"destination": "source"}}.'
            )

    # Paths, types and names

    def at(self, option: str, path: object, state: Any = None, *, whole: bool = False) -> Any:
        """The type at a path of this flow's state, or of another."""
        if path is None:
            return Any
        if not isinstance(path, str) or not (path or whole):
            self.problems.append(
                f'{option}= must be a path in the state, such as "order.items", not {path!r:.60}.'
                + _BESIDES.get(option, "")
            )
            return Any
        if has_expression(path):
            advice = 'A path is written bare, such as "order.items".'
            self.problems.append(f"{option}= must be a path, and not an expression. {advice}")
            return Any
        if _INDEXED.search(path):
            dotted = _INDEXED.sub(r".\1", path)
            self.problems.append(f"{option}={path!r}: a path has no brackets. Write {dotted!r}.")
            return Any
        own = state is None and self.flow.state is dict
        if own and path.startswith("state.") and "state" not in self.flow.defaults:
            # Written there, it would quietly make a field called "state".
            inner = path.removeprefix("state.")
            advice = f"Write {inner!r}, or give the field 'state' a default if it is one."
            self.problems.append(f"{option}={path!r}: a path starts inside the state. {advice}")
        try:
            return hints.hint_at(state or self.flow.state, path, writing=option in _WRITTEN)
        except LookupError as error:
            self.problems.append(f"{option}={path!r}: {error}")
            return Any

    def element(self, option: str, path: str | None) -> Any:
        hint = self.at(option, path)
        if (element := hints.element_of(hint)) is None:
            self.problems.append(f"{option}={path!r} must be a list, but is {name_of(hint)}.")
        return element or Any

    def gathered(self, option: str, path: str | None) -> Any:
        """Like `element`, for a path that is given a list."""
        before, element = len(self.problems), self.element(option, path)
        if len(self.problems) == before:
            self.fits("what is gathered", list, self.at(option, path), f"{option}= holds")
        return element

    def fits(self, what: str, hint: Any, wanted: Any, where: str) -> None:
        if not can_be(hint, wanted):
            self.problems.append(f"{what} is {name_of(hint)}, but {where} {name_of(wanted)}.")

    def becomes(self, what: str, hint: Any, wanted: Any, where: str) -> None:
        """Like `fits`, on the way into a new state, where a dict is made a record."""
        if not (can_be(hint, dict) and any(map(hints.fields_of, hints.options(wanted)))):
            self.fits(what, hint, wanted, where)

    def known(self, kind: str, name: str | None, catalog: Mapping[str, T]) -> T | None:
        if name and name not in catalog:
            self.problems.append(f"there is no {kind} {name!r}. {suggest(name, catalog)}")
        return catalog.get(name or "")

    def takes_state(self, name: str | None, who: str) -> Code | None:
        if code := self.known("function", name, self.flow.code):
            self.fits("the state here", self.flow.state, code.takes, f"{who} takes")
        return code

    def report(self, problems: Iterable[str]) -> None:
        for problem in problems:  # one by one, since finding them may add others
            self.problems.append(problem)

    def asks(self, name: str | None, option: str, hint: Any) -> None:
        if has_expression(name):
            self.setting(option, name, hint)
        elif code := self.takes_state(name, f"{option}="):
            self.report(self.values.parameters({}, code))

    def setting(self, option: str, value: Any, hint: Any) -> None:
        if has_expression(value):
            self.report(self.values.value(option, value, hint))

    def by_path(
        self, option: str, values: Mapping[str, Any], state: Any, *, per_item: bool = False
    ) -> None:
        for path, value in values.items():
            hint = self.at(option, path, state)
            self.report(self.values.value(path, value, hint, per_item=per_item))

    def mapping(self, option: str, mapping: Mapping[str, str], to: Any, origin: Any) -> None:
        fits = self.becomes if option == "inputs" else self.fits
        for destination, source in mapping.items():
            given = self.at(option, source or "", origin, whole=not destination)
            wanted = self.at(option, destination, to, whole=not source)
            fits(repr(source), given, wanted, f"{destination!r} holds")

    def supplies(self, flow: Definition, paths: list[str]) -> None:
        for name in () if "" in paths else hints.required_fields(flow.state):
            if name not in paths and name not in flow.defaults:
                self.problems.append(
                    f"{name_of(flow.state)} needs a value for {name!r}. "
                    f"Map one to it: inputs={{{name!r}: ...}}."
                )
