"""One Dagonizer document of the right shape, and what follows from its text."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote

from anabranch.formats.dagonizer.schema import Tree
from anabranch.model.topology import reachable

SINGLE, EMBEDDED, SCATTER = "SingleNode", "EmbeddedDAGNode", "ScatterNode"
GATHER, TERMINAL, PHASE = "GatherNode", "TerminalNode", "PhaseNode"
STRATEGIES = {
    "append": "target",
    "collect": "target",
    "map": "mapping",
    "partition": "partitions",
    "custom": "customNode",
    "discard": None,
}
"""The built-in gather strategies, and the setting that each needs."""


def prefixes_of(document: Tree) -> dict[str, str]:
    context = document.get("@context")
    return {
        str(prefix): value
        for prefix, value in (context.items() if isinstance(context, dict) else ())
        if isinstance(value, str) and value and not str(prefix).startswith("@")
    }


def expand(reference: str, prefixes: dict[str, str]) -> str | None:
    """The absolute IRI, or None if it is a bare name or its prefix is unknown."""
    prefix, colon, rest = reference.partition(":")
    if not (prefix and colon):
        return None
    if prefix == "urn" or rest.startswith("/"):
        return reference
    return prefixes[prefix] + rest if prefix in prefixes else None


def path_of(path: str) -> str:
    """Our spelling of a path that is read."""
    return ".".join(filter(None, re.sub(r"\[(\d+)\]", r".\1", path).split(".")))


def literal(value: Any) -> Any:
    """Parameters that come to this very value, though its texts may look like expressions."""
    if isinstance(value, dict):
        return {key: literal(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(literal, value))
    return f"{{{{ {quoted(value)} }}}}" if isinstance(value, str) and "{{" in value else value


def quoted(text: str) -> str:
    """As a constant in an expression."""
    return json.dumps(text, ensure_ascii=False)


def reference_in(placement: Tree) -> tuple[Tree, list[str]]:
    """The mapping that may have the key `dag`, and the documents that it names, as written."""
    holder = placement.get("body", placement)
    dag = holder.get("dag")
    return holder, [] if dag is None else [dag] if isinstance(dag, str) else dag["candidates"]


class Dag:
    def __init__(self, document: Tree) -> None:
        self.document, self.prefixes = document, prefixes_of(document)
        self.iri = self.absolute(document["@id"])
        self.entrypoints: dict[str, str] = document["entrypoints"]
        self.placements: dict[str, Tree] = {each["@id"]: each for each in document["nodes"]}
        self.edges: dict[str, list[str]] = {
            id: list(each.get("outputs", {}).values()) for id, each in self.placements.items()
        }

    def absolute(self, reference: str) -> str:
        return expand(reference, self.prefixes) or reference

    def short(self, iri: str) -> list[str]:
        """Its spellings with a prefix."""
        tried = (f"{key}:{iri.removeprefix(value)}" for key, value in self.prefixes.items())
        return [each for each in tried if expand(each, self.prefixes) == iri]

    def kind(self, id: str) -> str | None:
        return self.placements[id]["@type"] if id in self.placements else None

    def of_kind(self, kind: str) -> Iterator[Tree]:
        return (each for each in self.placements.values() if each["@type"] == kind)

    def callees(self, placement: Tree) -> list[str]:
        return list(map(self.absolute, reference_in(placement)[1]))

    @cached_property
    def calls(self) -> list[str]:
        """The documents that it refers to."""
        named = (iri for each in self.placements.values() for iri in self.callees(each))
        return list(dict.fromkeys(named))

    def entry_iri(self, label: str) -> str:
        escaped = quote(label, safe="!*'()")  # as encodeURIComponent does
        return f"{self.document['@id']}/entrypoint/{escaped}"

    def before_gathers(self, label: str) -> set[str]:
        """What an entrypoint leads to, up to the first gathers and with them."""
        return reachable([self.entrypoints[label]], self.edges, lambda id: self.kind(id) != GATHER)

    @cached_property
    def turns(self) -> dict[str, tuple[int, int]]:
        """Dagonizer fires one placement at a time. Of those that are ready, the least is next."""
        sources: dict[str, list[str]] = {id: [] for id in self.placements}
        for id, targets in self.edges.items():
            for target in targets:
                sources[target].append(id)
        ranks: dict[str, int] = {}
        for start in self.placements:
            stack = {} if start in ranks else {start: iter(sources[start])}
            while stack:
                id = next(reversed(stack))
                fresh = (each for each in stack[id] if each not in ranks and each not in stack)
                if (source := next(fresh, None)) is not None:
                    stack[source] = iter(sources[source])
                else:
                    ranks[id] = 1 + max((ranks.get(each, -1) for each in sources[id]), default=-1)
                    del stack[id]
        return {id: (ranks[id], index) for index, id in enumerate(self.placements)}
