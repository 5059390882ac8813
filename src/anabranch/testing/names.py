"""Finding placements by the names that a test knows them by."""

from collections.abc import Iterable

from anabranch.model import graph as g
from anabranch.runtime.code import Definition

Place = tuple[Definition, g.Placement]


def code_name(placement: g.Placement) -> str | None:
    """What the catalog calls the node or the scatter function of a placement."""
    if isinstance(placement, g.Single):
        return placement.node
    return placement.function if isinstance(placement, g.Scatter) else None


def own_name(placement: g.Placement) -> str | None:
    """That name without what the catalog adds to keep namesakes apart."""
    name = code_name(placement)
    return name and (name.partition("@")[0] or name)


def places(definitions: Iterable[Definition]) -> list[Place]:
    return [(flow, each) for flow in definitions for each in flow.model.walk()]


def by_name(found: Iterable[Place]) -> dict[str, list[Place]]:
    """Each is under its id, and under the name of its code."""
    names: dict[str, list[Place]] = {}
    for flow, placement in found:
        for name in {placement.id, own_name(placement) or placement.id}:
            names.setdefault(name, []).append((flow, placement))
    return names
