"""The documents that one run needs, and the app's code that they name."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from anabranch.authoring.flow import Flow
from anabranch.authoring.nodes import Node
from anabranch.authoring.signatures import BadSignature, describe, describe_node
from anabranch.formats.dagonizer import checks
from anabranch.formats.dagonizer.dag import Dag, expand, prefixes_of
from anabranch.formats.dagonizer.schema import Tree, checked, fault
from anabranch.formats.documents.names import Names
from anabranch.model.errors import Fault, FlowError, UsageError
from anabranch.model.graph import DONE


def documents_in(tree: Any) -> list[Tree]:
    def is_one(each: Any) -> bool:
        if not isinstance(each, dict) or "steps" in each:
            return False
        return each.get("@type") == "DAG" or {"entrypoints", "nodes"} <= each.keys()

    return list(filter(is_one, tree if isinstance(tree, list) else [tree]))


def _iri(document: Tree) -> str:
    written = str(document.get("@id"))
    return expand(written, prefixes_of(document)) or written


class Registry:
    """Raises FlowError if Dagonizer would refuse one of the documents.

    A name that stands for nothing is left to the loader, which may put a placeholder there.
    """

    def __init__(self, tree: Any, names: Names, others: Iterable[Any]) -> None:
        self.names, self._others = names, others
        self.dags: dict[str, Dag] = {}
        self.notes: list[str] = []
        self._ports: dict[str, tuple[str, ...] | None] = {}
        bundle, faults = documents_in(tree), list[Fault]()
        if isinstance(tree, list) and len(tree) > len(bundle):
            faults.append(fault("", "the list holds something that is no document.", bundle[0]))
        pending, self.seen = list(bundle), set(map(_iri, bundle))
        for document in pending:
            if (sound := checked(document, faults)) is None:
                continue
            dag = Dag(sound)
            if self.dags.setdefault(dag.iri, dag).document != sound:
                faults.append(fault(dag.iri, "is the @id of two documents.", document, "@id"))
            for iri in dag.calls:
                if iri not in self.seen and not self.flow(iri) and (found := self._find(iri)):
                    self.seen.add(iri)
                    pending.append(found)
        for dag in self.dags.values():
            faults += checks.registration(dag, self)
        faults += checks.recursion(self.dags)
        if faults:
            for dag in self.dags.values():
                faults += checks.unknown_names(dag, self)
            faults.sort(key=lambda each: (each.file or "", each.line or 0))
            raise FlowError(_iri(bundle[0]), faults)
        self.root = self.dags[_iri(bundle[0])]

    @cached_property
    def nearby(self) -> dict[str, list[Tree]]:
        found: dict[str, list[Tree]] = {}
        for tree in self._others:
            for document in documents_in(tree):
                found.setdefault(_iri(document), []).append(document)
        return found

    def _find(self, iri: str) -> Tree | None:
        first, *rest = self.nearby.get(iri) or [{}]
        if any(each != first for each in rest):
            file = getattr(first, "file", "the first")
            self.notes.append(f"Several documents are called {iri}, and {file} is taken.")
        return first or None

    def flow(self, iri: str) -> Flow[Any] | None:
        """A flow of the app's, where no document of the bundle has that name."""
        found: Flow[Any] | None = None if iri in self.dags else self._get(iri, Flow)
        return found

    def code(self, name: str) -> Any:
        return self._get(name, Callable)

    def _get(self, name: str, kind: Any) -> Any:
        try:
            return self.names.get(name, kind)
        except UsageError:  # the loader reports it, with its place
            return None

    def ports(self, name: str) -> tuple[str, ...] | None:
        """None if they cannot be known."""
        if name not in self._ports:
            found, self._ports[name] = self.code(name), None
            if found is not None:
                node = found if isinstance(found, Node) else Node(found)
                try:
                    self._ports[name] = describe_node(node.function, batch=node.batch).ports
                except BadSignature:  # the loader reports it
                    return None
        return self._ports[name]

    def returns_none(self, name: str) -> bool:
        """Whether its port `done` is ours for no port at all, and not one that it names."""
        if DONE not in (self.ports(name) or ()):
            return False
        found = self.code(name)
        return repr(DONE) not in repr(describe(getattr(found, "function", found)).gives)

    def outputs(self, name: str, routed: Iterable[str]) -> dict[str, str]:
        """What the document calls each port of a node."""
        routed = list(routed)
        if (ports := self.ports(name)) is None:
            return {port: port for port in routed}
        others = [port for port in routed if port != checks.PARKED]
        only = others[0] if len(others) == 1 else DONE
        return {port: only if port == DONE else port for port in ports}
