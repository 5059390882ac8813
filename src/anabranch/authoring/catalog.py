"""The callables of one flow, under the names that its model uses."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from anabranch.authoring.nodes import Node
from anabranch.authoring.signatures import (
    BadSignature,
    describe,
    describe_node,
    describe_rule,
    describe_source,
)
from anabranch.authoring.sources import Source
from anabranch.runtime.code import Code
from anabranch.runtime.parameters import asking

UNKNOWN = ""
"""The name of code that was refused. Nothing more is checked against it."""


class Catalog:
    """`report` is told the id of a placement, and what is wrong with its code."""

    def __init__(self, report: Callable[[str, str], None]) -> None:
        self.code: dict[str, Code] = {}
        self.nodes: dict[str, Any] = {}
        self._report = report
        self._nodes: dict[tuple[int, bool, tuple[str, ...]], Code] = {}

    def node(self, node: Node[Any, ..., Any], place: str) -> str:
        def described() -> Code:
            if not (node.check is None or callable(node.check)):
                raise BadSignature("check= must be a function of its parameters.")
            # One node may be placed thousands of times.
            key = (id(node.function), bool(node.batch), ports_of(node))
            if key not in self._nodes:
                code = describe_node(node.function, batch=node.batch, ports=key[2])
                self._nodes[key] = replace(code, check=node.check)
            return self._nodes[key]

        if name := self._add(node.node_name, place, "", described):
            self.nodes.setdefault(name, node)
        return name

    def function(
        self, function: Any, name: str, place: str, role: str, keywords: Collection[str] = ()
    ) -> str:
        return self._add(name, place, f"{role} ", lambda: describe(function, keywords))

    def source(self, source: Source[..., Any], place: str) -> str:
        def described() -> Code:
            return replace(describe_source(source.function), check=source.check)

        if name := self._add(source.name, place, f"the source {source.name!r} ", described):
            self.nodes.setdefault(name, source)
        return name

    def expression(self, text: str) -> str:
        self.code[text] = asking(text)
        return text

    def rule(self, function: Any, path: str, place: str) -> str:
        role = f"the merge rule for {path!r} "
        return self._add(f"{place}.merge.{path}", place, role, lambda: describe_rule(function))

    def _add(self, name: str, place: str, role: str, described: Callable[[], Code]) -> str:
        try:
            code = described()
        except BadSignature as error:
            self._report(place, f"{role}{error}")
            return UNKNOWN
        if self.code.get(name, code) != code:  # closures and bound methods may share a name
            name = f"{name}@{place}"
            while self.code.get(name, code) != code:  # the sources of one scatter
                name += "'"
        self.code[name] = code
        return name


def ports_of(node: Node[Any, ..., Any]) -> tuple[str, ...]:
    """The ports that come from a node's parameters, if they do."""
    if node.ports is None:
        return ()
    try:
        ports = tuple(dict.fromkeys(node.ports(node.parameters)))
    except Exception as error:
        raise BadSignature(f"its ports cannot be told from its parameters: {error!r}.") from None
    if not ports or not all(isinstance(port, str) and port not in ("", "failed") for port in ports):
        raise BadSignature(f"its ports must be names other than 'failed', but are {list(ports)}.")
    return ports
