"""From a flow to a file."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from anabranch.authoring.base import name_of
from anabranch.authoring.flow import Flow
from anabranch.authoring.ids import container_id, destination, gather_id, usual_id
from anabranch.authoring.lower import END_OF_BODY, RESULT
from anabranch.authoring.nodes import Node
from anabranch.expressions.texts import has_expression
from anabranch.formats.documents import grammar
from anabranch.formats.documents.jsonld import to_jsonld
from anabranch.formats.documents.names import (
    STRATEGIES,
    arguments_of,
    parameters_of,
    parts_of,
    plugin_names,
    reached,
    saved_name,
    stands_alone,
    takes_a_mapping,
    type_name,
)
from anabranch.formats.documents.settings import Settings, triggers_of
from anabranch.formats.documents.text import JSON, is_document, to_yaml
from anabranch.model import graph as g
from anabranch.model.errors import UsageError, ValueRefused
from anabranch.runtime.code import Definition
from anabranch.runtime.parameters import lazy_part
from anabranch.runtime.strategy import Strategy, Together
from anabranch.runtime.undo import WHOLE
from anabranch.state import hints
from anabranch.state.conform import conform

Tree = dict[str, Any]


def save(flow: Flow[Any], path: str | os.PathLike[str]) -> None:
    """Write a flow, and those that it embeds, as YAML or JSON-LD, by the file's ending.

    A document holds only the names of code, so `load` needs the app that has it.
    """
    if not is_document(path):
        raise UsageError(f"Cannot tell the format of {path}. End its name in .yaml or .jsonld.")
    Path(path).write_bytes(document_of(flow, linked=str(path).lower().endswith(JSON)).encode())


def document_of(flow: Flow[Any], *, linked: bool) -> str:
    tree = _Writer(flow, flat=linked).document()
    return json.dumps(to_jsonld(tree), indent=2) + "\n" if linked else to_yaml(tree)


class _Writer:
    """A `flat` tree leaves no id or route unsaid."""

    def __init__(self, flow: Flow[Any], flat: bool) -> None:
        self._main, self._codec, self._flat = flow.definition, flow.codec, flat
        self._flows, self._plugged = [self._main], plugin_names()
        self._named: dict[tuple[str, str], Any] = {("flows", flow.name): self._main}
        family = reached([self._main, *(each.definition for each in self._main.beside)])
        self._setting = Settings(each.model for each in family)
        self._flow_names = {each.model.name for each in family}
        embedded = (one for each in family for one in each.embeds.values())
        self._written = {each.definition for each in embedded if is_document(each._origin)}

    def document(self) -> Tree:
        tree = {"anabranch": grammar.VERSION, "name": self._main.model.name}
        for each in self._main.beside:
            self._include(each.definition)
        trees = {each.model.name: self._flow(each) for each in self._flows}  # it grows meanwhile
        return tree | trees.pop(self._main.model.name) | _given(flows=trees)

    def _refuse(self, reason: str) -> UsageError:
        return UsageError(f"Cannot save {self._main.model.name!r}: {reason}")

    def _name(self, what: str, name: str, thing: Any) -> str:
        name = self._plugged.get(id(thing), name) if thing is not self._main else name
        if self._named.setdefault((what, name), thing) != thing:
            raise self._refuse(f"two {what} are called {name!r}. Rename one.")
        return name

    def _function(self, function: Any, otherwise: str) -> str:
        return self._name("functions", saved_name(function, otherwise), function)

    def _include(self, flow: Definition) -> str:
        is_new = ("flows", flow.model.name) not in self._named
        # One of Python's that takes parameters is a step of a library, like a node.
        is_library = flow.prepare is not None and flow not in self._written
        if is_new and not is_library and id(flow) not in self._plugged:
            self._flows.append(flow)
        return self._name("flows", flow.model.name, flow)

    def _data(self, value: Any, hint: Any, where: str) -> Any:
        """A value as JSON, if its type brings it back from that."""
        try:
            data = json.loads(json.dumps(msgspec.to_builtins(value), allow_nan=False))
            if repr(data) == repr(value):
                return data
            back, meant = (conform(each, hint, self._codec) for each in (data, value))
            if self._codec.encode(back) == self._codec.encode(meant):
                return data
        except (TypeError, ValueError, ValueRefused):
            pass
        raise self._refuse(f"{where} is {value!r:.60}, which a document cannot hold. Use JSON.")

    def _values(self, values: Any, hint_of: Callable[[str], Any], id: str) -> Tree:
        return {
            key: each if isinstance(each, str) else self._data(each, hint_of(key), f"{key} of {id}")
            for key, each in values.items()
        }

    def _flow(self, flow: Definition) -> Tree:
        model = flow.model
        state: Any = self._data(dict(flow.defaults), Any, "its defaults")
        if flow.state not in (dict, dict[str, Any]):
            state = self._name("types", type_name(flow.state), flow.state)
        migrations = [
            _given(name=each.name, renamed=dict(each.renamed))
            | _given(state=each.state and self._function(each.state, f"{each.name}.state"))
            for each in flow.migrations
        ]
        tree = _given(
            description=flow.description, state=state, types=list(map(type_name, flow.types)),
            prepare=flow.prepare and self._function(flow.prepare.function, f"{model.name}.prepare"),
            migrations=migrations,
        )  # fmt: skip
        fields = hints.fields_of(flow.state) or {}
        tree |= triggers_of(
            flow, lambda input: self._values(input, lambda key: fields.get(key, Any), "a schedule")
        )
        tree |= _given(pre=model.pre and self._body(flow, model.pre))
        body = self._body(flow, model.graph)
        tree |= body if isinstance(body, dict) else {"steps": body}
        return tree | _given(post=model.post and self._body(flow, model.post))

    # Wiring

    def _body(self, flow: Definition, graph: g.Graph) -> Any:
        steps = list(self._steps(flow, graph.placements, g.OUT))
        if graph.entrypoints == {"main": _first(graph.placements, g.OUT)}:
            return steps
        return {"entrypoints": _targets(graph.entrypoints), "steps": steps}

    def _steps(self, flow: Definition, placements: list[g.Placement], end: str) -> Iterator[Any]:
        at = 0
        while at < len(placements):
            placement = last = placements[at]
            branches = None if self._flat else _branches(placements, at)
            at += 1 if branches is None else 2 + sum(map(len, branches.values()))
            step, usual = self._step(flow, placement)
            step |= _given(executor=placement.executor)
            if isinstance(placement, g.Split) and branches is not None:
                last = placements[at - 1]
                gather = self._step(flow, last)[0]
                gather |= _given(join=(join := gather.pop("gather")) != "all" and join)
                inner = {
                    name: list(self._steps(flow, each, last.id)) for name, each in branches.items()
                }
                step = {key: each for key, each in step.items() if key != "rejoin"}
                step |= {"split": inner} | gather
                first = next((each[0] for each in branches.values() if each), None)
                usual = None if first is None else usual_id("split", first.id, first.kind)
            if (self._flat or placement.id != usual) and not isinstance(placement, g.Terminal):
                step = {"id": placement.id} | step
            routes = self._routes(flow, last, _first(placements[at : at + 1], end))
            step |= _given(route=routes)
            if last.undo is not None:
                step["undo"] = self._body(flow, last.undo)
            yield step if self._flat else _shortened(step, self._flow_names)

    def _routes(self, flow: Definition, placement: g.Placement, following: str) -> Tree:
        onward: Any = (g.DONE, *g.SCATTER_PORTS * isinstance(placement, g.Scatter))
        if isinstance(placement, g.Single):
            onward = ports if len(ports := flow.code[placement.node].ports) == 1 else ()
        elif isinstance(placement, g.Split):
            return {}
        said = {
            port: to
            for port, to in placement.routes.items()
            if self._flat or port not in onward or to != following
        }
        return _targets(said)

    # Each kind of placement

    def _step(self, flow: Definition, each: g.Placement) -> tuple[Tree, str | None]:
        """A step, and the id that it has unless it is given one, if that is known."""
        kind = "end" if isinstance(each, g.Terminal) else each.kind
        plain = _given(**{key: self._setting(each, key) for key in grammar.KINDS.get(kind, ())})
        match each:
            case g.Single():
                return self._single(flow, each)
            case g.Split():
                return {"split": _targets(each.routes)} | plain | _given(rejoin=each.gather), None
            case g.Gather():
                rules = {path: self._code(flow, rule) for path, rule in each.merge.items()}
                return {"gather": each.join} | plain | _given(merge=rules), None
            case g.Scatter():
                called = each.function and name_of(flow.code[each.function].function)
                return self._scatter(flow, each, plain), called and container_id("scatter", called)
            case g.Loop():
                asked = _given(until=self._code(flow, each.until), skip=self._code(flow, each.skip))
                return {"loop": self._body(flow, each.body)} | plain | asked, _usual(each)
            case g.Try():
                return self._try(flow, each), _usual(each)
            case g.Embedded():
                return self._embedded(flow, each)
            case g.Wait():
                key = "key" if has_expression(each.key_function) else "key_function"
                plain.pop("key_function", None)
                asked = _given(**{key: self._code(flow, each.key_function)})
                return {"wait": each.id} | plain | asked, each.id
            case g.Sleep():
                return {"sleep": each.seconds}, None
            case g.Terminal():
                if each.start is not None:
                    plain["start"] = self._include(flow.starts[each.start].definition)
                    plain["inputs"] = each.inputs
                    plain = {key: value for key, value in plain.items() if value != WHOLE}
                return {"end": each.name} | plain, each.id
        return {each.kind: True}, each.kind

    def _code(self, flow: Definition, name: str | None) -> str | None:
        if name is None or name not in flow.code or has_expression(name):
            return name
        return self._function(flow.code[name].function, name)

    def _single(self, flow: Definition, single: g.Single) -> tuple[Tree, str]:
        code = flow.code[single.node]
        node = flow.nodes.get(single.node) or Node(code.function, single.node)
        is_first = flow.code[node.node_name].function == code.function
        name = self._name("nodes", node.node_name if is_first else single.node, code.function)
        given = self._values(single.parameters, _hints(code), single.id)
        step = {"node": name} | _given(**{"with": given})
        for key in ("retry", "timeout", "executor", "rate", "once"):
            if getattr(single, key) or getattr(node._original, key):
                step[key] = self._setting(single, key)
        return step, (node.node_name if name == single.node else name) + destination(given)

    def _scatter(self, flow: Definition, scatter: g.Scatter, plain: Tree) -> Tree:
        body: Any
        if scatter.flow is None:
            body = self._code(flow, scatter.function)
            enclosing = (self._main.model.name, flow.model.name.partition("/")[0])
            if body in self._flow_names and body not in enclosing:
                raise self._refuse(f"a flow and a function are called {body!r}. Rename one.")
            hint_of = _hints(flow.code[scatter.function or ""])
        else:
            inner = flow.flows[scatter.flow]
            is_inline = scatter.flow == f"{flow.model.name}/{scatter.id}"
            body = self._body(inner, inner.model.graph) if is_inline else self._include(inner)
            hint_of = _paths(inner)
        for option, name in (("into", scatter.strategy), ("errors", scatter.errors_strategy)):
            if name is not None:
                parts = [self._strategy(*each) for each in parts_of(name, flow.strategies[name])]
                plain[option] = parts if isinstance(flow.strategies[name], Together) else parts[0]
        if scatter.key_function is not None:
            batch = plain["batch"] if isinstance(plain["batch"], dict) else {"size": plain["batch"]}
            plain["batch"] = batch | {"key_function": self._code(flow, scatter.key_function)}
        given = self._values(scatter.parameters, hint_of, scatter.id)
        plain.pop("sources", None)
        return {"scatter": body} | self._sources(flow, scatter) | plain | _given(**{"with": given})

    def _sources(self, flow: Definition, scatter: g.Scatter) -> Tree:
        spelt = {}
        for label, source in scatter.sources.items():
            code, own = flow.code[source.function], flow.nodes[source.function].name
            is_first = flow.code[own].function == code.function
            name = self._name("sources", own if is_first else source.function, code.function)
            given = self._values(source.parameters, _hints(code), scatter.id)
            if takes_a_mapping(code.parameters) and given:
                [given] = given.values()
            spelt[label] = {name: given} if source.parameters else name
            if list(scatter.sources) == [own if name == source.function else name]:
                return {"source": spelt[label]}
        return _given(sources=spelt)

    def _strategy(self, place: str, strategy: Strategy) -> Tree:
        cls, declared = type(strategy), parameters_of(type(strategy))
        names = {each: name for name, each in STRATEGIES.items()}
        arguments = {
            key: self._function(each, f"{place}.{key}")
            if callable(each)
            else self._data(_loosened(each, declared[key].hint), Any, f"{key} of {place}")
            for key, each in arguments_of(strategy).items()
        }
        return {names.get(cls) or self._name("strategies", cls.__name__, cls): arguments}

    def _try(self, flow: Definition, each: g.Try) -> Tree:
        step = {"try": self._body(flow, each.body)}
        step |= _given(retry=self._setting(each, "retry"), timeout=each.timeout)
        for key, graph in (("catch", each.catch), ("finally", each.finally_)):
            if graph is not None:
                step[key] = self._body(flow, graph)
        if each.fallback is not None:
            step["fallback"] = self._values(each.fallback, _paths(flow), each.id)
        return step

    def _embedded(self, flow: Definition, each: g.Embedded) -> tuple[Tree, str]:
        inner = [flow.flows[name] for name in each.flows]
        names = list(map(self._include, inner))
        prepare = inner[0].prepare
        given = self._values(
            each.parameters, _hints(prepare) if prepare else _paths(inner[0]), each.id
        )
        step = {"flow": names if names[1:] else names[0]} | _given(by=each.by, **{"with": given})
        alike = all(one.state == flow.state and not one.prepare for one in inner)
        if each.inputs == WHOLE and alike and not given:
            step |= {} if each.outputs == WHOLE else {"outputs": each.outputs}
        elif prepare and not each.inputs and list(each.outputs.values()) == [RESULT]:
            [step["into"]] = each.outputs
        else:
            step |= {"inputs": each.inputs} if each.inputs or not (given or prepare) else {}
            step |= _given(outputs=each.outputs)
        return step, "|".join(each.flows) + destination(given | _given(into=step.get("into")))


def _given(**values: Any) -> Tree:
    return {key: value for key, value in values.items() if value}


def _hints(code: Any) -> Callable[[str], Any]:
    return lambda name: lazy_part(code.parameters[name].hint)[1]


def _paths(flow: Definition) -> Callable[[str], Any]:
    return lambda path: hints.hint_at(flow.state, path)


def _loosened(argument: Any, hint: Any) -> Any:
    """A path as text and a tuple as a list, where a strategy declares that it takes those too."""
    taken = set(map(hints.class_of, hints.options(hint)))
    if isinstance(argument, os.PathLike) and str in taken:
        return os.fspath(argument)
    return list(argument) if type(argument) is tuple and Sequence in taken else argument


def _first(placements: list[g.Placement], otherwise: str) -> str:
    return placements[0].id if placements else otherwise


def _usual(container: g.Loop | g.Try) -> str | None:
    body = container.body
    if not body.placements or body.entrypoints != {"main": (first := body.placements[0]).id}:
        return None
    return usual_id(container.kind, first.id, first.kind)


def _targets(routes: dict[str, str]) -> Tree:
    return {port: to or END_OF_BODY for port, to in routes.items()}


def _branches(placements: list[g.Placement], at: int) -> dict[str, list[g.Placement]] | None:
    """What stands between a split and its own gather, if that is its branches in turn."""
    split = placements[at]
    if not isinstance(split, g.Split) or split.gather != gather_id(split.id):
        return None
    found: dict[str, list[g.Placement]] = {name: [] for name in split.routes}
    ahead = [(name, id) for name, id in split.routes.items() if id != split.gather][::-1]
    current = None
    for index in range(at + 1, len(placements)):
        if (each := placements[index]).id == split.gather:
            return None if ahead or split.undo else found
        if ahead and each.id == ahead[-1][1]:
            current = found[ahead.pop()[0]]
        if current is None:
            break
        current.append(each)
    return None


def _shortened(step: Tree, flows: set[str]) -> Any:
    if list(step) == ["node"] and stands_alone(step["node"], flows):
        return step["node"]
    return next(iter(step)) if step in ({"break": True}, {"continue": True}) else step
