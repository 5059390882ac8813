"""The faults that show when a model is held against its state's type and its code."""

from collections.abc import Iterator, Mapping
from typing import Any

from anabranch.model import graph as g
from anabranch.model.errors import Fault, ValueRefused, suggest
from anabranch.runtime.code import Definition
from anabranch.state import hints
from anabranch.state.codec import Codec
from anabranch.state.conform import conform
from anabranch.state.hints import can_be, name_of


def check_state(definition: Definition) -> Iterator[Fault]:
    state = definition.state
    if hints.fields_of(state) is None and hints.class_of(state) is not dict:
        yield Fault(
            definition.model.name,
            f"its state's type is {state!r:.60}. It must be a dataclass, a Pydantic model, "
            "a msgspec Struct, a TypedDict, or dict.",
        )


def declared_classes(definition: Definition, faults: list[Fault]) -> list[type]:
    """The user's classes that a run can hold, as far as any annotation names them."""
    classes: dict[type, None] = {}
    for flow in definition.family():
        for hint in (flow.state, *flow.types):
            for path, bad in hints.survey(hint, "", classes):
                advice = "Keep plain data in the state, and give clients to Engine(deps=...)."
                where = f"{name_of(hint)}.{path}" if path else flow.model.name
                faults.append(Fault(where, f"{name_of(bad)} cannot be stored. {advice}"))
        scatters = (each for each in flow.model.walk() if isinstance(each, g.Scatter))
        for code in filter(None, (flow.code.get(each.function or "") for each in scatters)):
            list(hints.survey(code.gives, "", classes))
    return list(classes)


def check(definition: Definition, codec: Codec) -> Iterator[Fault]:
    for placement in definition.model.walk():
        checker = _Checker(definition, codec)
        checker.check(placement)
        yield from (Fault(placement.id, message) for message in checker.problems)


class _Checker:
    def __init__(self, definition: Definition, codec: Codec) -> None:
        self.flow, self.codec = definition, codec
        self.problems: list[str] = []

    def at(self, option: str, path: object, state: Any = None, *, whole: bool = False) -> Any:
        """The type at a path; Any if there is no path, or a wrong one."""
        if path is None:
            return Any
        if not isinstance(path, str) or not (path or whole):
            self.problems.append(f"{option} must be a dotted path, not {path!r:.60}.")
            return Any
        try:
            return hints.hint_at(self.flow.state if state is None else state, path)
        except LookupError as error:
            self.problems.append(f"{option}={path!r}: {error}")
            return Any

    def element(self, option: str, path: str | None) -> Any:
        hint = self.at(option, path)
        if (element := hints.element_of(hint)) is None:
            self.problems.append(f"{option}={path!r} must be a list, but is {name_of(hint)}.")
        return element or Any

    def fits(self, what: str, hint: Any, wanted: Any, where: str) -> None:
        if not can_be(hint, wanted):
            self.problems.append(f"{what} is {name_of(hint)}, but {where} {name_of(wanted)}.")

    def known(self, kind: str, name: str | None, catalog: Mapping[str, Any]) -> Any:
        if name and name not in catalog:
            self.problems.append(f"there is no {kind} {name!r}. {suggest(name, catalog)}")
        return catalog.get(name or "")

    def takes_state(self, name: str | None) -> None:
        if code := self.known("function", name, self.flow.code):
            self.fits("the state here", self.flow.state, code.takes, f"{name} takes")

    def check(self, placement: g.Placement) -> None:
        match placement:
            case g.Single():
                self.takes_state(placement.node)
                code = self.flow.code.get(placement.node)
                for port in set(code.ports if code else ()) - placement.routes.keys():
                    self.problems.append(f"has no route for {port!r}.")
            case g.Gather():
                self.fits("a report", dict, self.at("report", placement.report), "report= holds")
                for path, rule in placement.merge.items():
                    self.at("merge", path)
                    if rule not in g.MERGE_RULES and rule not in self.flow.code:
                        self.problems.append(
                            f"has no merge rule {rule!r}. {suggest(rule, g.MERGE_RULES)}"
                        )
            case g.Scatter():
                self.scatter(placement)
            case g.Loop():
                element = self.element("over", placement.over)
                element = list[element] if placement.batch else element  # type: ignore[valid-type]
                self.fits("an element", element, self.at("item", placement.item), "item= holds")
                self.takes_state(placement.until)
                self.takes_state(placement.skip)
            case g.Try():
                for path, value in (placement.fallback or {}).items():
                    try:
                        conformed = conform(value, self.at("fallback", path))
                        placement.fallback[path] = self.codec.copy(conformed)  # type: ignore[index]
                    except ValueRefused as refusal:
                        self.problems.append(f"the fallback for {path!r} does not fit: {refusal}")
            case g.Embedded():
                self.embedded(placement)
            case g.Wait():
                for option in ("ask", "into", "key"):
                    self.at(option, getattr(placement, option))
                self.takes_state(placement.key_function)

    def mapping(self, option: str, mapping: Mapping[str, str], to: Any, origin: Any) -> None:
        for destination, source in mapping.items():
            given = self.at(option, source, origin, whole=not destination)
            wanted = self.at(option, destination, to, whole=not source)
            self.fits(repr(source), given, wanted, f"{destination!r} holds")

    def supplies(self, flow: Definition, paths: list[str]) -> None:
        if "" not in paths:
            for name in hints.required_fields(flow.state):
                if name not in paths:
                    self.problems.append(
                        f"{name_of(flow.state)} needs a value for {name!r}. "
                        f"Map one to it: inputs={{{name!r}: ...}}."
                    )

    def embedded(self, placement: g.Embedded) -> None:
        self.at("by", placement.by)
        ends: dict[str, g.Terminal] = {}
        for name in placement.flows:
            if flow := self.known("flow", name, self.flow.flows):
                self.mapping("inputs", placement.inputs, flow.state, self.flow.state)
                self.mapping("outputs", placement.outputs, self.flow.state, flow.state)
                self.supplies(flow, list(placement.inputs))
                ends |= flow.model.terminals()
        for port in placement.routes.keys() - {*ends, g.DONE, g.FAILED} if ends else ():
            self.problems.append(f"has no port {port!r}. {suggest(port, ends)}")
        ports = [name for name, end in ends.items() if not end.failed]
        if missing := [port for port in ports if port not in placement.routes and len(ports) > 1]:
            self.problems.append(
                f"has no route for {', '.join(map(repr, missing))}. A flow's terminals are its "
                f"ports: add .route({{{missing[0]!r}: ...}}); the body [] leads to the next step."
            )

    def scatter(self, scatter: g.Scatter) -> None:
        element, result, ports = self.element("over", scatter.over), Any, [g.DONE]
        self.fits("a failed item", dict, self.element("errors", scatter.errors), "errors= holds")
        if code := self.known("function", scatter.function, self.flow.code):
            result = code.gives
            self.fits("an item", element, code.takes, f"{scatter.function} takes")
            for source in scatter.inputs.values():
                self.at("inputs", source)
            if scatter.item is not None:
                self.problems.append("has item=, but a function is simply given the item.")
        elif flow := self.known("flow", scatter.flow, self.flow.flows):
            result, ports = flow.state, list(flow.model.terminals())
            self.mapping("inputs", scatter.inputs, flow.state, self.flow.state)
            self.supplies(flow, [scatter.item or "", *scatter.inputs])
            wanted = self.at("item", scatter.item, flow.state) if scatter.item else flow.state
            if not (can_be(element, dict) and hints.fields_of(wanted)):  # a dict is made a record
                self.fits("an item", element, wanted, "the body takes")
        self.fits("a result", result, self.element("into", scatter.into), "into= holds")
        if strategy := self.known("strategy", scatter.strategy, self.flow.strategies):
            for path in strategy.writes:
                self.at("into", path)
            for path in strategy.reads:
                self.at("field", path, result, whole=True)
            for port in strategy.ports:
                if port not in ports:
                    self.problems.append(f"its items have no port {port!r}. {suggest(port, ports)}")
