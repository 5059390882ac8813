"""From a file to a flow."""

import gc
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

from anabranch.authoring import triggers
from anabranch.authoring.building import Building
from anabranch.authoring.flow import Flow
from anabranch.authoring.sources import Source
from anabranch.expressions.texts import has_expression
from anabranch.formats.documents import grammar
from anabranch.formats.documents.explaining import Explainer
from anabranch.formats.documents.names import CODE, Names
from anabranch.formats.documents.options import Spot
from anabranch.formats.documents.steps import StepReader
from anabranch.formats.documents.text import apart, documents_at, is_document, read, stem
from anabranch.model.errors import (
    AnabranchError,
    Fault,
    FlowError,
    Shortlist,
    UsageError,
    nearest,
    suggest,
)
from anabranch.model.schedule import Schedule
from anabranch.runtime.code import Migration

TRANSLATORS = [
    "anabranch.formats.dagonizer",
    "anabranch.formats.documents.jsonld",
    "anabranch.formats.n8n",
]
"""Modules with `recognises(tree)` and `translate(tree, names, others)`.

One whose files hold several flows also has `flows_in(tree)`, and takes the name of one as `chosen`.
"""


def load(
    path: str | os.PathLike[str], app: Iterable[Any] = (), *, placeholders: bool = False
) -> Flow[Any]:
    """The flow in a YAML, JSON-LD or Dagonizer document, or in an export of n8n.

    Its names are looked up in `app` (modules, nodes, flows, functions, classes and other
    documents), among the built-ins and in plugins. With `placeholders`, what is not found gets
    a stand-in that fails, so that the flow can be drawn. Raises FlowError, with every fault.
    """
    return Loader(Names(app if isinstance(app, Iterable) else [app]), placeholders).load(path)


def translated(tree: Any, file: str, names: Names) -> Any:
    """A tree of any format that is known, as one of ours."""
    translator, (file, chosen) = _translator(tree), apart(file)
    if chosen and not hasattr(translator, "flows_in"):
        raise UsageError(f"{file} is no list of workflows. Leave out `:{chosen}`.")
    if translator is None:
        return tree
    more = {"chosen": chosen} if chosen else {}
    return translator.translate(tree, names, _others(file, names), **more)


def further(file: str, tree: Any) -> list[str]:
    """As `FILE:NAME`, the flows that an app has from this file besides its first."""
    translator = None if apart(file)[1] else _translator(tree)
    names: list[str] = getattr(translator, "flows_in", lambda _: [])(tree)
    return [f"{file}:{name}" for name in names[1:]]


def _translator(tree: Any) -> Any:
    if isinstance(tree, dict) and "steps" in tree and "@context" not in tree:
        return None
    return next((it for it in map(import_module, TRANSLATORS) if it.recognises(tree)), None)


def _others(file: str, names: Names) -> Iterator[Any]:
    yield from names.documents
    for each in documents_at(os.path.dirname(file) or "."):
        with suppress(AnabranchError):  # a folder holds other things too
            yield read(each)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Nearly all that loading makes is kept, so looking for garbage only makes big files slow."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Loader:
    """The flows of one or more files. They are all wired before any is checked."""

    def __init__(self, names: Names, placeholders: bool = False) -> None:
        self._names, self._placeholders = names, placeholders
        self._faults: list[Fault] = []
        self._files: dict[str, Flow[Any]] = {}
        self._buildings: list[tuple[Building, Spot, StepReader]] = []
        self._valid: dict[tuple[Any, ...], Shortlist] = {}

    @property
    def buildings(self) -> list[Building]:
        return [building for building, _, _ in self._buildings]

    @property
    def files(self) -> set[str]:
        """The real paths of those that were used."""
        return set(self._files)

    @_without_collecting()
    def wire(self, file: str, tree: Any) -> Flow[Any]:
        """Unchecked, and so only fit to be looked at."""
        try:
            return self._file(file, tree)
        except RecursionError:
            fault = Fault("", "its flows embed each other too deep.", file)
            raise FlowError(stem(file), [fault]) from None

    @_without_collecting()
    def load(self, path: str | os.PathLike[str], tree: Any = None) -> Flow[Any]:
        """`tree` stands for what the file holds."""
        file = os.fspath(path)
        flow = self.wire(file, read(file) if tree is None else tree)
        explainer = Explainer(self._names)
        codecs: dict[Any, Any] = {}
        for building, top, reader in self._buildings:
            building.finish(os.path.abspath(file), codecs)
            within = "" if building.flow is flow else f"{building.flow.name} > "
            for place, message, *_ in building.faults:
                step = building.sources.get(place, top)
                message, spot = explainer.explain(message, step, reader.jumps)
                self._faults.append(spot.fault(within + place, message))
        if self._faults:
            order = sorted(self._faults, key=lambda each: (each.file != file, each.line or 0))
            raise FlowError(flow.name, order)
        return flow

    def _report(self, spot: Spot, message: str) -> None:
        self._faults.append(spot.fault("", message))

    # Files and flows

    def _file(self, file: str, tree: Any) -> Flow[Any]:
        key = os.path.realpath(file)
        if key not in self._files:
            tree = translated(tree, file, self._names)
            spot = Spot(file, 1).at(tree)
            _refuse_others(spot, file)
            _Document(self, file, spot).build(partial(self._files.__setitem__, key))
        return self._files[key]

    def find(self, document: "_Document", spot: Spot, name: str, what: str, *kinds: Any) -> Any:
        try:
            if Flow in kinds and kinds[1:] and (found := self._code(document, name, kinds[0])):
                return found
            if Flow in kinds and (flow := self._flow(document, name)):
                return flow
            if (found := self._names.get(name, *kinds)) is not None:
                return found
            if not self._placeholders:
                self._report(spot, self._unknown(document, name, what, kinds))
        except FlowError as error:
            self._faults += error.faults
        except UsageError as error:
            self._report(spot, str(error))
        return None

    def _code(self, document: "_Document", name: str, preferred: Any) -> Any:
        """A flow is often called after a node that it uses, and must not take that node's place."""
        is_sibling = name in self._names.flows and name not in document.written
        if preferred is Flow and name not in document.enclosing and not is_sibling:
            return None
        if (function := self._names.get(name, *CODE)) is not None:
            return function
        flow = self._names.get(name, Flow)
        return flow if flow and flow.definition.prepare else None

    def _flow(self, document: "_Document", name: str) -> Flow[Any] | None:
        if name in document.written:
            return document.flow(name)
        if is_document(name) and ":" not in apart(name)[0]:
            file = os.path.normpath(os.path.join(os.path.dirname(apart(document.file)[0]), name))
            return self._files.get(os.path.realpath(file)) or self._file(file, read(file))
        if (tree := self._names.flows.get(name)) is not None:
            return self._file(tree.file, tree)
        return None

    def _unknown(self, document: "_Document", name: str, what: str, kinds: Any) -> str:
        prefix = name.partition(".")[0] * ("." in name)
        if (key := (document, what, kinds, prefix)) not in self._valid:
            known = self._names.known(*kinds, near=name).items()
            wants_class = what in ("type", "strategy")
            valid = [key for key, each in known if isinstance(each, type) == wants_class]
            valid += [*document.written, *self._names.flows] if kinds[0] is Flow else []
            self._valid[key] = Shortlist(valid)
        valid = self._valid[key].near(name)
        if has_expression(name):
            advice = "It takes a name, and not an expression."
            advice += " To choose in a run, list the flows and give `by`." * (what == "flow")
        elif what == "function" and re.search(r"[ <>=]|^state\.|^(true|false)$", name):
            advice = f'An expression goes in braces: "{{{{ {name} }}}}".'
        elif what == "node" and name in grammar.MISPLACED:
            advice = grammar.MISPLACED[name]
        elif what == "node" and name in self._names.known(Source):
            advice = "It is a source. Give it to a `scatter`, as its `source`."
        elif near := nearest(name, [*valid, *(grammar.KINDS if what == "node" else ())]):
            advice = f"Did you mean {near!r}?"
        else:
            advice = f"If it is yours, give its file with --app. {suggest(name, valid)}"
        return f"there is no {what} {name!r}. {advice.removesuffix(' There are none.')}"


class _Document:
    """The flows of one file. Each is built when it is first named, so after those it embeds."""

    def __init__(self, loader: Loader, file: str, spot: Spot) -> None:
        self.file, self._loader = file, loader
        self._find = partial(loader.find, self)
        self._reader = StepReader(self._find, loader._report)
        self._options = self._reader.options.read(spot, grammar.FLOW)
        self._name = self._options.get("name") or stem(file)
        self.written = {self._name: spot}
        self.enclosing = [self._name]
        """The file's main flow, and those that the step being read is in."""
        self._flows: dict[str, Flow[Any]] = {}
        for name, inner in (self._options.get("flows") or {}).items():
            at = spot.under("flows").under(name)
            if name in self.written or not name:
                loader._report(at, f"a second flow is called {name!r}. Rename one.")
            elif not isinstance(inner, dict) or "steps" not in inner:
                loader._report(at, f"the flow {name!r} needs `steps`.")
            else:
                self.written[name] = at

    def build(self, announce: Callable[[Flow[Any]], None]) -> None:
        self._build(self._name, self._options, announce)
        main, *others = map(self.flow, self.written)
        main.definition.beside = [each for each in others if each.definition.webhook]

    def flow(self, name: str) -> Flow[Any]:
        if name not in self._flows:
            own = ("anabranch", "name", "flows")
            known = {key: each for key, each in grammar.FLOW.items() if key not in own}
            self.enclosing.append(name)
            self._build(name, self._reader.options.read(self.written[name], known), lambda _: None)
            self.enclosing.pop()
        return self._flows[name]

    def _build(
        self, name: str, options: dict[str, Any], announce: Callable[[Flow[Any]], None]
    ) -> None:
        spot, reader, state = self.written[name], self._reader, options.get("state")

        def named(key: str, name: str, what: str = "type") -> Any:
            return self._find(spot.under(key), name, what, object)

        types = (named("types", each) for each in options.get("types") or ())
        building = Building(
            Flow.__new__(Flow),
            name,
            (named("state", state) if isinstance(state, str) else None) or dict,
            types=[each for each in types if each is not None],
            migrations=[self._migration(spot, each) for each in options.get("migrations") or ()],
            defaults=state if isinstance(state, dict) else None,
            prepare=options.get("prepare") and named("prepare", options["prepare"], "function"),
            description=options.get("description") or "",
        )
        _add_triggers(building, spot, options)
        announce(self._flows.setdefault(name, building.flow))
        self._loader._buildings.append((building, spot, reader))
        pre, post = (reader.graph(spot.under(k)) if k in options else () for k in ("pre", "post"))
        building.lower(reader.wired(spot, options.get("entrypoints")), pre, post)

    def _migration(self, spot: Spot, options: dict[str, Any]) -> Migration:
        state = options.get("state") and self._reader.function(spot.at(options), options["state"])
        return Migration(options.get("name", ""), renamed=options.get("renamed") or {}, state=state)


def _add_triggers(building: Building, spot: Spot, options: dict[str, Any]) -> None:
    flow, schedules = building.flow.definition, options.get("schedules") or ()
    flow.queue, flow.webhook = options.get("queue"), options.get("webhook")
    # One that could not be read is reported already. A stand-in keeps the others' numbers right.
    flow.schedules = [
        each or Schedule(every=1, name=f"unread-{at}") for at, (each, _) in enumerate(schedules)
    ]
    building.sources |= {triggers.place_of(index): at for index, (_, at) in enumerate(schedules)}
    for key, place in (("queue", triggers.QUEUE), ("webhook", triggers.WEBHOOK)):
        if key in options:
            building.sources[place] = spot.under(key)


def _refuse_others(spot: Spot, file: str) -> None:
    tree = spot.written
    if not isinstance(tree, dict) or "steps" not in tree:
        near = isinstance(tree, dict) and nearest("steps", tree)
        advice = f"Is {near!r} meant to be that?" if near else "Start it with the line `steps:`."
        found = "it is empty" if tree is None else "it has no `steps`"
        fault = (spot.under(near) if near else spot).fault("", f"{found}. {advice}")
        raise FlowError(stem(file), [fault])
    if type(version := tree.get("anabranch")) is int and version > grammar.VERSION:
        message = f"it is in format {version}, and this Anabranch reads {grammar.VERSION}. Upgrade."
        raise FlowError(stem(file), [spot.under("anabranch").fault("", message)])
