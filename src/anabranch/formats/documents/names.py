"""What the names in a document stand for: things from the app, from plugins, and built in."""

import inspect
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from types import ModuleType
from typing import Any, NamedTuple

from anabranch import nodes
from anabranch.authoring import strategies
from anabranch.authoring.base import name_of
from anabranch.authoring.flow import Flow
from anabranch.authoring.nodes import Node
from anabranch.authoring.signatures import BadSignature, describe
from anabranch.authoring.sources import Source
from anabranch.formats.documents.grammar import BARE
from anabranch.formats.documents.text import documents_at, is_document, read, stem
from anabranch.formats.documents.tree import Located
from anabranch.model.errors import FlowError, UsageError
from anabranch.runtime.code import Definition, Parameter
from anabranch.runtime.parameters import lazy_part
from anabranch.runtime.strategy import Strategy, Together
from anabranch.state import hints
from anabranch.state.annotations import type_hints
from anabranch.state.custom import TypeCodec

PLUGINS = "anabranch.plugins"
"""The group of entry points. Each gives a prefix, and a module whose names get it."""
STRATEGIES = {
    name: getattr(strategies, name.title()) for name in ("append", "partition", "map", "reduce")
} | {
    f"write_{each}": getattr(nodes, f"Write{each.title()}") for each in ("csv", "jsonl", "parquet")
}

CODE: Any = (Callable,)
"""The kinds that nodes and functions are of."""

Table = dict[str, list[Any]]


class Offered(NamedTuple):
    """All that a document can name, by name."""

    steps: dict[str, Any]
    sources: dict[str, Any]
    strategies: dict[str, Any]


class Names:
    """`app` holds modules, nodes, flows, functions, classes, and the paths of documents.

    Of a module it takes the nodes, sources, flows and types, but only the functions that it
    defines itself, so that a document cannot call whatever the module happens to import.
    """

    def __init__(self, app: Iterable[Any] = (), drafts: Collection[str] = ()) -> None:
        """`drafts` are those of its documents that need not be readable."""
        app, self._drafts = list(app), drafts
        self.paths = [os.fspath(each) for each in app if isinstance(each, str | os.PathLike)]
        given = [each for each in app if not isinstance(each, str | os.PathLike)]
        found = [pair for each in given for pair in _offered(each)]
        flows = reached(each.definition for _, each in found if isinstance(each, Flow))
        inside = (pair for flow in flows for pair in _used(flow))
        self._tables = [_table(found), _table(inside)]

    def get(self, name: str, *kinds: type) -> Any:
        """What has this name, and is of one of these kinds if any are given. None if nothing is."""
        for table in self._all(name):
            found = [each for each in table.get(name, ()) if _is(each, kinds)]
            if len(found) > 1 and kinds:
                raise UsageError(f"the app has {len(found)} things called {name!r}. Rename one.")
            if found:
                return found[0]
        return None

    def known(self, *kinds: type, near: str = "") -> dict[str, Any]:
        """All of these kinds. A plugin's are among them if `near` has its prefix."""
        found: dict[str, Any] = {}
        for table in self._all(near):
            for name, things in table.items():
                if thing := next((each for each in things if _is(each, kinds)), None):
                    found.setdefault(name, thing)
        return found

    def offered(self, report: Callable[[str], object], *, of_plugins: bool = True) -> Offered:
        """A broken plugin is only reported."""
        found = Offered({}, {}, {})
        for near in ("", *(f"{prefix}." for prefix in plugins() if of_plugins)):
            try:
                found.steps.update(self.known(Node, Flow, near=near))
                found.sources.update(self.known(Source, near=near))
                found.strategies.update(self.known(Strategy, near=near))
            except UsageError as error:
                report(f"Left out: {error}")
        return found

    def _all(self, name: str) -> Iterator[Table]:
        # The app comes first, so that a new built-in never takes a name from it.
        yield from self._tables
        yield _built_in()
        prefix, dot, _ = name.partition(".")
        if dot and prefix in plugins():
            yield _plugin(prefix)

    @cached_property
    def documents(self) -> list[Any]:
        """The trees of the documents in the app, a folder's included."""
        trees = []
        for path in self.paths:
            for file in documents_at(path):
                try:
                    trees.append(read(file))
                except FlowError:
                    if file == path and file not in self._drafts:  # a folder holds other things too
                        raise
        return trees

    @cached_property
    def flows(self) -> dict[str, Located]:
        """Those of `documents` that are in our format, by name."""
        ours = (each for each in self.documents if isinstance(each, Located))
        return {str(each.get("name") or stem(each.file)): each for each in ours if "steps" in each}


def reached(flows: Iterable[Definition]) -> list[Definition]:
    """These, and all that they embed or hand off to, at any depth."""
    seen = set(found := list(dict.fromkeys(flows)))
    for flow in found:
        for each in (*flow.flows.values(), *(one.definition for one in flow.starts.values())):
            if each not in seen:
                seen.add(each)
                found.append(each)
    return found


def _is(thing: Any, kinds: tuple[type, ...]) -> bool:
    """A source or a strategy's class can be called, but is no function: `append` is a node too."""
    if kinds and hints.is_a(thing, Strategy):
        return type in kinds or (Strategy in kinds and thing.__module__ != Strategy.__module__)
    if kinds and isinstance(thing, Source):
        return Source in kinds
    if Source in kinds and isinstance(thing, Node):
        return False
    return not kinds or isinstance(thing, kinds)


def stands_alone(node: str, flows: Collection[str]) -> bool:
    """Whether a node's name, without `node:`, would not be taken for a flow or a kind of step."""
    return not (node in BARE or node in flows or is_document(node))


def type_name(hint: Any) -> str:
    return f"{hint.cls.__name__}.codec" if isinstance(hint, TypeCodec) else hints.name_of(hint)


def _offered(thing: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(thing, ModuleType):
        for variable, each in vars(thing).items():
            is_own = getattr(each, "__module__", None) == thing.__name__
            if isinstance(each, Node | Source | Flow | TypeCodec):
                yield from _offered(each)
            elif variable.startswith("_"):
                continue
            elif isinstance(each, type):
                if is_own or issubclass(each, Strategy) or hints.fields_of(each) is not None:
                    yield variable, each
            elif is_own and callable(each):
                yield variable, each
    elif isinstance(thing, Node):
        yield thing.node_name, thing
    elif isinstance(thing, Flow | Source):
        yield thing.name, thing
    elif isinstance(thing, TypeCodec):
        yield type_name(thing), thing
    elif callable(thing):
        yield name_of(thing), thing
    else:
        raise UsageError(f"app= takes modules, nodes, flows and functions, not {thing!r:.60}.")


def _used(flow: Definition) -> Iterator[tuple[str, Any]]:
    """What a flow of the app holds, so that its saved form finds its lambdas and methods too."""
    for name, code in flow.code.items():
        if name in flow.nodes:
            yield name, flow.nodes[name]
        elif "{{" not in name:
            yield from _spellings(code.function, name)
    yield from ((type_name(each), each) for each in (flow.state, *flow.types))
    for migration in (each for each in flow.migrations if each.state):
        yield from _spellings(migration.state, f"{migration.name}.state")
    for name, strategy in (part for each in flow.strategies.items() for part in parts_of(*each)):
        yield type(strategy).__name__, type(strategy)
        for key, value in arguments_of(strategy).items():
            if callable(value):
                yield from _spellings(value, f"{name}.{key}")
    if flow.prepare is not None:
        prepare: Any = Node(flow.prepare.function, check=flow.prepare.check)
        for name, _ in _spellings(prepare.function, f"{flow.model.name}.prepare"):
            yield name, prepare
    yield from flow.embeds.items()


def parts_of(name: str, strategy: Strategy) -> list[tuple[str, Strategy]]:
    """Each has a name of its own, for the lambdas that it holds."""
    if not isinstance(strategy, Together):
        return [(name, strategy)]
    return [(f"{name}.{index}", each) for index, each in enumerate(strategy.parts)]


def saved_name(function: Any, otherwise: str) -> str:
    """A function's own name, if a module has it under that."""
    name = name_of(function)
    return name if getattr(function, "__qualname__", None) == name else otherwise


def _spellings(function: Any, name: str) -> list[tuple[str, Any]]:
    return [(name, function), (saved_name(function, name), function)]


def parameters_of(step: Any) -> Mapping[str, Parameter]:
    """Those of a node, a source, a function, a strategy's class, or a flow that has `prepare`."""
    if hints.is_a(step, Strategy):
        declared = type_hints(step.__init__)
        return {
            name: Parameter(declared.get(name, Any), each.default, "")
            for name, each in signature_of(step).parameters.items()
        }
    if isinstance(step, Flow):
        return step.definition.prepare.parameters if step.definition.prepare else {}
    with suppress(BadSignature):  # reported where it is placed
        return describe(_essence(step), yields=isinstance(step, Source)).parameters
    return {}


def takes_a_mapping(parameters: Mapping[str, Parameter]) -> bool:
    """Whether a mapping under a node's name is its one parameter, and not its parameters."""
    only = [lazy_part(each.hint)[1] for each in parameters.values()]
    return len(only) == 1 and hints.is_a(hints.options(only[0])[0], Mapping)


def arguments_of(strategy: Strategy) -> dict[str, Any]:
    positional, named = strategy._arguments
    return dict(signature_of(type(strategy)).bind(*positional, **named).arguments)


def signature_of(strategy: type[Strategy]) -> inspect.Signature:
    if strategy.__init__ is object.__init__:
        return inspect.Signature()
    own = inspect.signature(strategy.__init__)
    return own.replace(parameters=list(own.parameters.values())[1:])


def _table(pairs: Iterable[tuple[str, Any]]) -> Table:
    table: Table = {}
    for name, thing in pairs:
        same = table.setdefault(name, [])
        equal = (at for at, each in enumerate(same) if _essence(each) == _essence(thing))
        if (at := next(equal, None)) is None:
            same.append(thing)
        elif isinstance(thing, Node | Source) and not isinstance(same[at], Node | Source):
            same[at] = thing
    return table


def _essence(thing: Any) -> Any:
    return thing.function if isinstance(thing, Node | Source) else thing


@cache
def _built_in() -> Table:
    steps = [each for each in vars(nodes).values() if isinstance(each, Node | Source | Flow)]
    return _table([*(pair for each in steps for pair in _offered(each)), *STRATEGIES.items()])


def plugin_names() -> dict[int, str]:
    """By the `id` of a function, a class or a flow's definition. It imports no plugin."""
    return {
        id(each.definition if isinstance(each, Flow) else _essence(each)): name
        for prefix, point in plugins().items()
        if point.module in sys.modules
        for name, things in _plugin(prefix).items()
        for each in things
    }


@cache
def plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points  # slow, so only for a name with a dot

    return {each.name: each for each in entry_points(group=PLUGINS)}


@cache
def _plugin(prefix: str) -> Table:
    try:
        found = list(_offered(plugins()[prefix].load()))
    except Exception as error:
        raise UsageError(f"the plugin {prefix!r} cannot be imported: {error!r}.") from error
    return _table((f"{prefix}.{name.removeprefix(f'{prefix}.')}", each) for name, each in found)
