"""The callables of one flow, under the names that its model uses."""

from collections.abc import Callable, Collection
from typing import Any

from anabranch.authoring.nodes import Node
from anabranch.authoring.signatures import BadSignature, describe, describe_node, describe_rule
from anabranch.runtime.code import Code

UNKNOWN = ""
"""The name of code that was refused. Nothing more is checked against it."""


class Catalog:
    """`report` is told the id of a placement, and what is wrong with its code."""

    def __init__(self, report: Callable[[str, str], None]) -> None:
        self.code: dict[str, Code] = {}
        self._report = report
        self._nodes: dict[tuple[int, bool], Code] = {}

    def node(self, node: Node[Any, ..., Any], place: str) -> str:
        def described() -> Code:
            key = (id(node.function), bool(node.batch))  # one node may be placed thousands of times
            if key not in self._nodes:
                self._nodes[key] = describe_node(node.function, batch=node.batch)
            return self._nodes[key]

        return self._add(node.node_name, place, "", described)

    def function(
        self, function: Any, name: str, place: str, role: str, keywords: Collection[str] = ()
    ) -> str:
        return self._add(name, place, f"{role} ", lambda: describe(function, keywords))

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
        self.code[name] = code
        return name
