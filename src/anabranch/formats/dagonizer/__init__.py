"""Dagonizer 2.0 documents, translated into ours."""

import logging
from collections.abc import Iterable
from typing import Any

from anabranch.formats.dagonizer.flows import Translation
from anabranch.formats.dagonizer.registry import Registry, documents_in
from anabranch.formats.documents.names import Names


def recognises(tree: Any) -> bool:
    """A document, or a list of them: a bundle, whose first is the one to run."""
    return bool(documents_in(tree))


def translate(tree: Any, names: Names, others: Iterable[Any]) -> dict[str, Any]:
    """Raises FlowError with every fault. What does not carry over is logged, and described."""
    registry = Registry(tree, names, others)
    translation = Translation(registry)
    for note in translation.notes:
        logging.getLogger("anabranch").warning("%s", note)
    return translation.tree
