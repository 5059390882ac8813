"""From the steps of a document to the steps that Python would have written."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol

from anabranch.authoring import steps as s
from anabranch.authoring import wiring
from anabranch.authoring.base import Step
from anabranch.authoring.flow import Flow
from anabranch.authoring.ids import destination
from anabranch.authoring.nodes import Node, node
from anabranch.authoring.sources import Source
from anabranch.expressions.texts import has_expression
from anabranch.formats.documents.grammar import BARE, KINDS, WIRED, options_of
from anabranch.formats.documents.names import parameters_of, signature_of, takes_a_mapping
from anabranch.formats.documents.options import Options, Spot
from anabranch.formats.documents.tree import located, plain
from anabranch.model.errors import Refusal, ValueRefused, nearest, suggest
from anabranch.model.graph import DONE, FAILED, MERGE_RULES
from anabranch.model.pace import Batch
from anabranch.runtime.code import Parameter
from anabranch.runtime.strategy import Strategy
from anabranch.state.codec import Codec
from anabranch.state.conform import conform

_SETTINGS = ("retry", "timeout", "executor", "rate", "once")
_ITEMS = ("over", "source", "sources")
_GATHERING = ("join", "on_error", "losers", "merge", "report")


class Lookup(Protocol):
    def __call__(self, spot: Spot, name: str, what: str, *kinds: Any) -> Any:
        """What a name stands for. None, and a fault, if it stands for nothing of these kinds.

        Of a flow and a function with one name, the kind that is given first is preferred.
        """


class StepReader:
    def __init__(self, find: Lookup, report: Callable[[Spot, str], None]) -> None:
        self._find, self._report = find, report
        self.options = Options(report)
        self.jumps: dict[str, Spot] = {}
        """Where each id is first jumped to. A jump is no placement, to have a line of its own."""
        self._declared: dict[int, Mapping[str, Parameter]] = {}

    def graph(self, spot: Spot) -> Any:
        """A body that may have several entrypoints."""
        written = spot.written
        if isinstance(written, dict) and "steps" in written and written.keys() <= WIRED.keys():
            return self.wired(spot, self.options.read(spot, WIRED).get("entrypoints"))
        return self.body(spot)

    def wired(self, spot: Spot, entrypoints: dict[str, str] | None) -> Any:
        steps = self.body(spot.under("steps"))
        return steps if entrypoints is None else wiring.Wired(entrypoints, steps)

    def body(self, spot: Spot) -> list[Step[Any]]:
        if not isinstance(spot.written, list):
            return [] if spot.written is None else list(self._steps(spot.at(spot.written)))
        return [step for each in spot.each() for step in self._steps(each)]

    def _target(self, spot: Spot) -> list[Step[Any]]:
        if isinstance(spot.written, str | int) and spot.written != "":
            id = spot.written if isinstance(spot.written, str) else str(spot.written).lower()
            return [s.Goto(id)]
        return self.body(spot)

    def _steps(self, spot: Spot) -> Iterator[Step[Any]]:
        """The step, and the jump that its `next` stands for."""
        if (found := self._spelt_out(source := spot)) is None:
            return
        kind, spot, value = found
        options = self.options.read(spot, options_of(kind))
        options.pop("note", None)
        if value is not None:
            options["value"] = value
        if kind in ("node", "flow", "split", "wait", "goto", "sleep") and options.get(kind) is None:
            if kind in options:
                self._report(spot, f"`{kind}` needs a value. {KINDS[kind][kind].about}")
            return
        routes = {
            port: self._target(spot.under("route").under(port))
            for port in options.pop("route", None) or ()
        }
        id, following = options.pop("id", None), options.pop("next", None)
        undo = self.graph(spot.under("undo")) if options.pop("undo", None) is not None else None
        if kind == "node":
            is_spelt = isinstance(source.written, dict) and "node" in source.written
            kinds = (Callable, Flow) if is_spelt else (Flow, Callable)
            step = self._named(spot, options, routes, kinds)
        else:
            given = {key: each for key, each in options.items() if each is not None or key == kind}
            step = self._kind(kind, spot, given, routes)
        changes = {"name": id} if id else {}
        yield step._with(routes=routes, _undo=undo, _source=source, **changes)
        if following is not None:
            yield s.Goto(following)

    def _spelt_out(self, spot: Spot) -> tuple[str, Spot, Any] | None:
        """A step's kind, its long form, and what a short form has given its node."""
        written = spot.written
        if isinstance(written, str) and written:
            long = {written: None} if written in BARE else {"node": written}
            return next(iter(long)), spot._replace(written=long), None
        if not isinstance(written, dict) or not written:
            advice = "A step is the name of a node, or a mapping such as `log: hello`."
            self._report(spot, f"{plain(written)!r:.60} is no step. {advice}")
            return None
        kinds = [key for key in written if key in KINDS]
        if len(kinds) > 1:
            advice = "Start each step with a dash."
            self._report(spot.under(kinds[1]), f"`{kinds[1]}` is in a `{kinds[0]}` step. {advice}")
            spot = spot._replace(written=_without(written, kinds[1:]))
        if kinds:
            return kinds[0], spot, None
        name = next((key for key in written if key not in options_of("node")), None)
        if name is None and "note" in written:  # the app may have a node of that name
            name = "note"
        if name is None:
            self._report(spot, f"the step names no node, and is none of {', '.join(KINDS)}.")
            return None
        long = located({"node": name} | _without(written, [name]), written)
        return "node", Spot(spot.file, spot.line, long), spot.under(name)

    def _kind(self, kind: str, spot: Spot, given: dict[str, Any], routes: Any) -> Step[Any]:
        main = given.pop(kind, None)
        for key in given.keys() & {"catch", "finally"}:
            del given[key]
            given[key.replace("finally", "finally_")] = self.graph(spot.under(key))
        for key in given.keys() & {"until", "skip", "key_function"}:
            if not has_expression(name := given.pop(key)):
                name = self.function(spot.under(key), name)
            given[key.removesuffix("_function")] = name
        for path, rule in given.get("merge", {}).items():
            if rule not in MERGE_RULES and not nearest(rule, MERGE_RULES, cutoff=0.8):
                given["merge"][path] = self.function(spot.under("merge").under(path), rule)
        match kind:
            case "split":
                return self._split(spot, given)
            case "gather":
                return wiring.Gather(main or "all", **given)
            case "scatter":
                return self._scatter(spot, given)
            case "loop":
                return s.Loop(self.graph(spot.under(kind)), **given)
            case "try":
                return s.Try(self.graph(spot.under(kind)), **given)
            case "group":
                return s.Group("group", self.graph(spot.under(kind)), **given)
            case "flow":
                return self._embed(spot, main, given, routes)
            case "wait":
                return s.Wait(main, **given)
            case "sleep":
                return s.Sleep(main)
            case "end":
                if "start" in given:
                    given["start"] = self._find(spot.under("start"), given["start"], "flow", Flow)
                    if given["start"] is None:  # its inputs would be a second fault
                        return s.End(main or DONE)
                return s.End(main or DONE, **given)
            case "goto":
                self.jumps.setdefault(main, spot)
                return s.Goto(main)
        return s.Break() if kind == "break" else s.Continue()

    def function(self, spot: Spot, name: str) -> Callable[..., Any]:
        found = self._find(spot, name, "function", Callable)
        if found is None:
            return _missing(name).function
        return found.function if isinstance(found, Node) else found

    def _named(self, spot: Spot, options: dict[str, Any], routes: Any, kinds: Any) -> Step[Any]:
        name, short = options["node"], options.get("value")
        found = self._find(spot, name, "node", *kinds)
        parameters = dict(options.get("with") or {})
        if options.get("into") is not None:
            parameters["into"] = options["into"]
        if found is None:
            if short is not None and isinstance(short.written, dict):
                parameters = short.written | parameters
            return _missing(name, routes, parameters)
        step = found.embed() if isinstance(found, Flow) else _fresh(found, name)
        if short is not None and short.written is not None:
            first = self._parameters(short, found)
            for key in first.keys() & parameters.keys():
                self._report(spot, f"the parameter {key!r} is given twice. Keep one of them.")
            parameters = first | parameters
        settings = {key: options[key] for key in _SETTINGS if key in options}
        if isinstance(step, Node):
            if settings.get("rate") == step.rate:  # that object, which other flows may hold too
                settings.pop("rate", None)
            step = node(step, **settings)
        elif settings.keys() == {"executor"}:
            step = step._with(**settings)
        elif settings:
            advice = "Put it in a `try`, or see whether it has such a parameter."
            self._report(spot, f"{name!r} is a flow, so it has no `{max(settings)}`. {advice}")
        return step._with(parameters=parameters)

    def _parameters(self, spot: Spot, step: Any) -> dict[str, Any]:
        """What `name: value` gives a node or a flow."""
        if (declared := self._declared.get(id(step))) is None:
            declared = self._declared[id(step)] = parameters_of(step)
        return self._values(spot, declared)

    def _values(self, spot: Spot, declared: Mapping[str, Parameter]) -> dict[str, Any]:
        value = plain(spot.written)
        if isinstance(value, dict) and not takes_a_mapping(declared):
            return value
        if not declared:
            self._report(spot, f"it has no parameter to take {value!r:.60}.")
            return {}
        return {next(iter(declared)): value}

    def _split(self, spot: Spot, given: dict[str, Any]) -> Step[Any]:
        inner = spot.under("split")
        branches = {name: self._target(inner.under(name)) for name in inner.written}
        wired = all(isinstance(each, str | int) for each in inner.written.values())
        if "rejoin" not in given and not (wired and branches):
            return s.Split(branches, **given)
        for key in given.keys() & _GATHERING:
            advice = "Give it to the gather, or write the branches as lists of steps."
            self._report(spot.under(key), f"`{key}` is not for a split of ids. {advice}")
            del given[key]
        if "route" in spot.written:
            self._report(spot.under("route"), "a split of ids has no ports. Route its gather.")
        return wiring.Fork(branches, **given)

    def _scatter(self, spot: Spot, given: dict[str, Any]) -> Step[Any]:
        inner = spot.under("scatter")
        if not isinstance(inner.written, str):
            body = self.graph(inner)
        elif (body := self._find(inner, inner.written, "function", Flow, Callable)) is None:
            body = _missing(inner.written)
        elif isinstance(body, Node):
            body = _fresh(body, inner.written)
            if meant := given.get("with", {}).keys() & parameters_of(body):
                advice = f"Write `scatter: [{{{inner.written}: {{{min(meant)}: ...}}}}]`."
                self._report(inner, f"`with` goes to each item's state, not to a node. {advice}")
                body = _missing(inner.written)
        for key in given.keys() & {"into", "errors"}:
            if not isinstance(given[key], str):
                given[key] = self._strategies(spot.under(key), key)
        if "batch" in given and isinstance(given["batch"], dict):
            given["batch"] = self._batch(spot.under("batch"), given["batch"])
        over, parameters = self._over(spot, given), given.pop("with", {})
        return s.Scatter(over, body, **given)._with(parameters=parameters)

    def _over(self, spot: Spot, given: dict[str, Any]) -> Any:
        said = [key for key in spot.written if key in _ITEMS and spot.written[key] is not None]
        if not said:
            self._report(spot, "a scatter needs `over`, the path of a list, or a `source`.")
        elif said[1:]:
            self._report(spot.under(said[1]), f"it has `{said[0]}` and `{said[1]}`. Keep one.")
        over, one, several = (given.pop(key, None) for key in _ITEMS)
        if one is not None:
            return self._source(spot.under("source"))
        if several == {}:
            self._report(spot.under("sources"), "`sources` needs at least one, as `label: NAME`.")
        if several:
            return {label: self._source(spot.under("sources").under(label)) for label in several}
        return _no_items if over is None else over

    def _source(self, spot: Spot) -> Source[..., Any]:
        name, is_mapping = spot.written, isinstance(spot.written, dict)
        if is_mapping and len(name) == 1:
            [name] = name
        if not isinstance(name, str) or not name:
            advice = "Write its name, or `NAME: {parameters}`. Several go under `sources`."
            self._report(spot, f"{plain(name)!r:.60} is no source. {advice}")
            return Source(_no_items)
        if (found := self._find(spot, name, "source", Source, Callable)) is None:
            return Source(_no_items, name)
        made = Source(found, name)
        if isinstance(found, Source):  # without what a flow of the app has given it
            made = Source(found.function, _own(name, found.name), found.check)
        if not is_mapping or spot.written[name] is None:
            return made
        return made.with_(**self._values(spot.under(name), parameters_of(made)))

    def _batch(self, spot: Spot, given: dict[str, Any]) -> Batch:
        name = given.pop("key_function", None)
        batch = Batch(**given)
        if name is None:
            return batch
        if batch.key is not None:
            self._report(spot.under("key_function"), "it has `key` and `key_function`. Keep one.")
        return replace(batch, key=self.function(spot.under("key_function"), name))

    def _strategies(self, spot: Spot, option: str) -> Strategy | list[Strategy]:
        if not isinstance(spot.written, list) or not spot.written:
            return self._strategy(spot, option) or _Unknown()
        spots = map(spot.under, range(len(spot.written)))
        return [self._strategy(each, option) or _Unknown() for each in spots]

    def _strategy(self, spot: Spot, option: str) -> Strategy | None:
        if not isinstance(spot.written, dict) or len(spot.written) != 1:
            advice = "or a list of strategies, each with a dash"
            message = f"takes a path, or one strategy, such as {{append: results}}, {advice}."
            self._report(spot, f"`{option}` {message}")
            return None
        [(name, value)] = plain(spot.written).items()
        if (cls := self._find(spot, name, "strategy", type)) is None:
            return None
        if not issubclass(cls, Strategy):
            self._report(spot, f"{name!r} is no gather strategy.")
            return None
        declared, hinted = signature_of(cls).parameters, parameters_of(cls)
        first = next(iter(declared), "")
        takes_mapping = first and "Mapping" in str(declared[first].annotation)
        if not isinstance(value, dict) or (
            takes_mapping and not isinstance(value.get(first), dict)
        ):
            value = {} if value is None else {first: value}
        inner = spot.under(name)
        for key, each in value.items():
            is_named = isinstance(inner.written, dict) and key in inner.written
            at = inner.under(key) if is_named else inner
            if key not in declared:
                self._report(at, f"{name} has no argument {key!r}. {suggest(key, declared)}")
                return None
            if isinstance(each, str) and "Callable" in str(declared[key].annotation):
                value[key] = self.function(at, each)
            elif not has_expression(each):
                try:
                    conform(each, hinted[key].hint, Codec())
                except ValueRefused as refusal:
                    self._report(at, f"the value for {key!r} of {name} does not fit: {refusal}")
                    return None
        try:
            return cls(**value)  # type: ignore[no-any-return]
        except Exception as error:
            self._report(
                spot, f"{name} cannot be made from {value!r:.60}: {str(error).rstrip('.')}."
            )
            return None

    def _embed(self, spot: Spot, names: list[str], given: dict[str, Any], routes: Any) -> Step[Any]:
        flows = [self._find(spot.under("flow"), name, "flow", Flow) for name in names]
        parameters = dict(given.pop("with", {}))
        if "into" in given:
            parameters["into"] = given.pop("into")
        if None in flows:
            return _missing("|".join(names), routes, parameters)
        return s.Embed(flows if len(flows) != 1 else flows[0], **given)._with(parameters=parameters)


def _without(mapping: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    return located({key: value for key, value in mapping.items() if key not in keys}, mapping)


def _fresh(found: Any, name: str) -> Node[Any, ..., Any]:
    """A node as it was declared, without what a flow of the app has made of it."""
    if not isinstance(found, Node):
        return Node(found, name)
    original: Any = found._original
    return Node(found.function, **original.settings | {"name": _own(name, found.node_name)})


def _own(written: str, declared: str) -> str:
    """Two things of a flow that have one name are saved with their places."""
    return declared if written.startswith(f"{declared}@") else written


class _Unknown(Strategy):
    def start(self, state: Any) -> None:
        raise Refusal("its strategy is not known. Give the app that has it.")


def _no_items(state: Any) -> Iterator[Any]:
    """Stands in for a source that is not known."""
    yield from ()
    raise Refusal("its source is not known. Give the app that has it.")


def _missing(name: str, routes: Any = (), parameters: Any = ()) -> Node[Any, ..., Any]:
    """Stands in for what is not known, so that the rest can be checked and drawn."""

    def missing(*_: Any, **__: Any) -> None:
        raise Refusal(f"nothing is called {name!r}. Give the app that has it.")

    missing.__name__ = name
    ports = [port for port in routes if port and port != FAILED] or [DONE]
    made: Node[Any, ..., Any] = Node(missing, name, ports=lambda _: ports)
    return made.named(name + destination(dict(parameters)))
