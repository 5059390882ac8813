"""The making of a flow, in stages, so that the flows of documents can embed each other."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from anabranch.authoring.checks import check
from anabranch.authoring.declared import check_state, check_types, declared_classes, looks_computed
from anabranch.authoring.ids import MAX_NESTING, TooDeep
from anabranch.authoring.lower import Lowering, within
from anabranch.authoring.migrations import add_migrations
from anabranch.authoring.nodes import Node
from anabranch.authoring.signatures import BadSignature, describe
from anabranch.lazy import later
from anabranch.model.errors import Fault, FlowError
from anabranch.model.validate import validate
from anabranch.runtime.code import MAX_DEPTH, Definition
from anabranch.state.codec import Codec

if TYPE_CHECKING:
    from anabranch.authoring.flow import Flow
    from anabranch.authoring.triggers import check_triggers
else:
    check_triggers = later("anabranch.authoring.triggers", "check_triggers")


class Building:
    """Fills in a flow. It can be embedded at once, and is sound if `finish` leaves no `faults`."""

    def __init__(
        self,
        flow: "Flow[Any]",
        name: str,
        state: Any,
        *,
        types: Any,
        migrations: Any,
        defaults: Any,
        prepare: Any,
        description: str,
    ) -> None:
        if isinstance(types, Iterable) and not isinstance(types, type | str):
            types = tuple(types)
        wrong_state, wrong_types = list(check_state(name, state)), list(check_types(name, types))
        self._lowering = lowering = Lowering(name, Any if wrong_state else state)
        self.flow, self.faults, self.sources = flow, lowering.faults, lowering.sources
        self.placed = lowering.placed
        flow.name, flow.state, flow.definition = name, state, lowering.definition
        flow.definition.types = () if wrong_types else tuple(types)
        flow.definition.description = description
        self.faults += wrong_state + wrong_types + add_migrations(flow.definition, migrations)
        self.faults += (
            Fault(name, each) for each in _add_inputs(flow.definition, defaults, prepare)
        )

    def lower(self, steps: Any, pre: Any, post: Any) -> None:
        name = self.flow.name
        try:
            depth = self._lowering.lower(steps, pre, post).depth
        except TooDeep:
            advice = "Make an inner part a Flow of its own, and embed that."
            message = f"its steps are nested more than {MAX_NESTING} deep. {advice}"
            raise FlowError(name, [Fault(name, message)]) from None
        if depth > MAX_DEPTH:  # each flow surveys all those inside it, so a chain costs its square
            message = f"embeds flows more than {MAX_DEPTH:,} deep. Put them in one list of steps."
            self.faults.append(Fault(name, message))

    def finish(self, origin: str, codecs: dict[Definition, Codec] | None = None) -> None:
        """All that it embeds must have been lowered. `origin` is the file that it is written in.

        Flows that embed each other hold the same classes, and share a codec by way of `codecs`.
        """
        flow, shared = self.flow, codecs and codecs.get(self.flow.definition)
        adopt(flow, self._lowering.own, self.faults, origin, shared or None)
        if codecs is not None and not (shared or flow.codec.custom):
            codecs |= dict.fromkeys(flow.definition.peers(), flow.codec)


def adopt(
    flow: "Flow[Any]",
    unchecked: list[Definition],
    faults: list[Fault],
    origin: str,
    codec: Codec | None = None,
) -> None:
    flow.codec, flow._origin = codec or Codec(declared_classes(flow.definition, faults)), origin
    own = flow.definition
    if own.queue is not None or own.webhook is not None or own.schedules != ():
        faults += check_triggers(own, flow.codec)
    for each in unchecked:
        each.starts |= {name: flow for name, given in each.starts.items() if given == flow.name}
        for place, message, *_ in [*validate(each.model), *check(each, flow.codec)]:
            # A gather is written as part of its Split.
            place = within(each, own) + place.removesuffix(":gather")
            faults.append(Fault(place, message))


def _add_inputs(definition: Definition, defaults: Any, prepare: Any) -> Iterator[str]:
    is_dict = dict in (definition.state, getattr(definition.state, "__origin__", None))
    if is_dict and isinstance(defaults, Mapping):
        definition.defaults = copy.deepcopy(dict(defaults))
        for field, value in defaults.items():
            if looks_computed(value):
                yield f"the default of {field!r} is never evaluated. Compute it in a `set` step."
    elif defaults is not None:
        yield 'defaults= takes {"field": value}, and is for a state that is a plain dict.'
    if prepare is not None:
        node = prepare if isinstance(prepare, Node) else None
        try:
            code = describe(node.function if node else prepare)
            definition.prepare = replace(code, check=node.check if node else None)
        except BadSignature as error:
            yield f"prepare= {error}"
