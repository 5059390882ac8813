"""A copy of a flow, with other code in place of some of its nodes."""

import copy
import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

from anabranch.authoring.base import S
from anabranch.authoring.flow import Flow
from anabranch.authoring.nodes import Node
from anabranch.authoring.signatures import BadSignature, describe, describe_node
from anabranch.model import graph as g
from anabranch.model.errors import Fault, FlowError, UsageError, suggest
from anabranch.runtime.code import Code, Definition
from anabranch.testing.names import by_name, code_name, own_name, places

_serial = itertools.count(1)


def replace(flow: Flow[S], /, **stand_ins: Callable[..., Any]) -> Flow[S]:
    """A copy of the flow in which these functions stand in for nodes or scatter functions.

    A name is a node's, for all its placements at any depth, or one placement's. Routes, retries
    and timeouts stay. Raises FlowError if a name is unknown or a stand-in does not fit.
    """
    if not isinstance(flow, Flow):
        raise UsageError(f"replace takes a Flow and then name=function, not {flow!r:.60}.")
    flows, faults = _with_successors(flow), []
    copies = _copy([each for one in flows for each in one.definition.family()])
    known = by_name(place for place in places(copies.values()) if code_name(place[1]))
    # A placement's own name overrules that of its node, which covers more.
    for name in sorted(stand_ins, key=lambda name: -len(known.get(name, ()))):
        if name not in known:
            advice = suggest(name, known)
            faults.append(Fault(name, f"there is no such node or scatter function. {advice}"))
        for holder, placement in known.get(name, ()):
            try:
                _put(holder, placement, stand_ins[name])
            except BadSignature as error:
                faults.append(Fault(name, f"its stand-in {error}"))
    if faults:
        raise FlowError(flow.name, faults)
    built = {each: Flow.from_definition(copies[each.definition]) for each in flows}
    for each in copies.values():
        each.starts = {name: built[started] for name, started in each.starts.items()}
    return built[flow]


def _with_successors(flow: Flow[Any]) -> list[Flow[Any]]:
    """A flow, and those that it hands off to, however far on."""
    found = [flow]
    for each in found:
        started = (one for inner in each.definition.family() for one in inner.starts.values())
        found += [one for one in dict.fromkeys(started) if one not in found]
    return found


def _copy(definitions: list[Definition]) -> dict[Definition, Definition]:
    copies = {each: copy.copy(each) for each in definitions}
    for each in copies.values():
        each.model = each.model.copy()
        each.flows = {name: copies[inner] for name, inner in each.flows.items()}
    return copies


def _put(holder: Definition, placement: g.Placement, stand_in: Callable[..., Any]) -> None:
    original = holder.code[code_name(placement) or ""]
    # A name of its own makes this another version of the flow, so that a parked run never goes
    # on with the real node just because the engine has seen the real flow since.
    name = f"{own_name(placement)}@stand-in {next(_serial)}"
    if isinstance(placement, g.Scatter):
        code, placement.function = describe(stand_in, placement.inputs), name
    else:
        assert isinstance(placement, g.Single)
        code, placement.node = _as_node(stand_in, original), name
    # A stand-in gets those of the parameters that it asks for.
    given = placement.parameters
    placement.parameters = {each: given[each] for each in given if each in code.parameters}
    fitted = dataclasses.replace(code, ports=original.ports, gives=original.gives)
    holder.code = {**holder.code, name: fitted}


def _as_node(stand_in: Callable[..., Any], original: Code) -> Code:
    function, batch = stand_in, original.batch
    if isinstance(stand_in, Node):
        function, batch = stand_in.function, stand_in.batch
    code = describe_node(function, batch=batch)
    # A lambda or a mock declares no ports, and may leave by any of the node's.
    for port in () if describe(function).gives is Any else code.ports:
        if port not in original.ports:
            advice = suggest(port, original.ports)
            raise BadSignature(f"has the port {port!r}, and the node has not. {advice}")
    return code
