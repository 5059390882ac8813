"""Whether a split's own strand may take over from a gather that nothing outlives.

Otherwise a leg goes on from there, and its steps have other addresses, and so other keys. A retry
must get the same keys, so there the choice may not depend on strands' speed or the ways they took.
"""

from collections.abc import Set

from anabranch.model.graph import (
    OUT,
    Break,
    Continue,
    Gather,
    Loop,
    Placement,
    Split,
    Terminal,
    Try,
)
from anabranch.model.topology import reachable
from anabranch.runtime.gathering import Gathering
from anabranch.runtime.strand import Strand


def may_take_over(strand: Strand, gathering: Gathering, legs: int) -> bool:
    """`legs` is how many the round has had."""
    return not _is_retried(strand) or _is_always_last(gathering, legs)


def _is_retried(strand: Strand) -> bool:
    """Whether its steps may be gone through again: by a retry, or a new attempt after an undo."""
    holders = (each.holder() for each in strand.ancestry())
    return strand.run.plan.undoes or any(isinstance(each, Try) and each.retry for each in holders)


def _is_always_last(gathering: Gathering, legs: int) -> bool:
    """Whether no leg could have outlived it, at any speed or by any way."""
    assert gathering.verdict is not None
    gather, fork, own = gathering.gather, gathering.fork, gathering.own
    if fork is not None and fork.origin is None:
        if gather.join != "all" and gather.losers == "finish":
            return False
        placed, edges = gathering.graph.placements, gathering.graph.edges
        inside = reachable(fork.split.routes.values(), edges, lambda id: id != gather.id)
        for each in map(placed.get, inside - {gather.id}):
            # In a graph that does not nest, the way taken decides how many legs there are.
            crossed = own is None and isinstance(each, Split | Gather)
            if crossed or _leaves(each, placed.keys()):
                return False
    if not gathering.races:
        return len(gathering.arrivals) == legs
    return gathering.verdict.cancels and own is not None and own.origin is None


def _leaves(placement: Placement | None, known: Set[str], *, looping: bool = False) -> bool:
    """Whether a strand can end here, or jump to anywhere but the `known` placements."""
    if placement is None or isinstance(placement, Terminal):
        return True
    if isinstance(placement, Break | Continue):
        return not looping
    for body in placement.bodies().values():
        inner = {OUT, *known, *(each.id for each in body.placements)}
        loops = looping or isinstance(placement, Loop)
        if not inner.issuperset(body.entrypoints.values()) or any(
            _leaves(each, inner, looping=loops) for each in body.placements
        ):
            return True
    return any(target not in known for target in placement.routes.values())
