"""The types that a flow declares, and the faults that they show."""

from collections.abc import Iterator
from typing import Any, get_origin

from anabranch.model import graph as g
from anabranch.model.errors import Fault
from anabranch.runtime.code import Definition
from anabranch.state import hints
from anabranch.state.codec import advice_for
from anabranch.state.hints import name_of


def check_state(name: str, state: Any) -> Iterator[Fault]:
    is_record = hints.fields_of(state) is not None and not hints.is_a(state, tuple)
    if not is_record and hints.class_of(state) is not dict:
        if isinstance(state, type) or get_origin(state):
            found = f"its state's type is {name_of(state)}"
        else:
            found = f"it takes the state's type, but was given {state!r:.60}"
        kinds = "a dataclass, a Pydantic model, a msgspec Struct, a TypedDict, or dict"
        yield Fault(name, f"{found}. The type must be {kinds}.")


def check_types(name: str, types: Any) -> Iterator[Fault]:
    if not isinstance(types, tuple) or not all(isinstance(hints.class_of(t), type) for t in types):
        yield Fault(name, f"types= must be a list of classes, not {types!r:.60}.")


def declared_classes(definition: Definition, faults: list[Fault]) -> list[type]:
    """The user's classes that a run can hold. What can never be stored is added to `faults`."""
    survey = hints.Survey()
    for flow in definition.family():
        for hint in (flow.state, *flow.types):
            for path, bad in survey.add(hint):
                faults.append(
                    _unstorable(f"{name_of(hint)}.{path}" if path else flow.model.name, bad)
                )
        for each in flow.model.walk():
            if isinstance(each, g.Scatter) and (code := flow.code.get(each.function or "")):
                for path, bad in survey.add(code.gives):
                    if each.into or each.strategy:
                        faults.append(_unstorable(f"{each.id} > result.{path}".rstrip("."), bad))
    return list(survey.classes)


def _unstorable(place: str, hint: Any) -> Fault:
    return Fault(place, f"{name_of(hint)} cannot be stored. {advice_for(hints.class_of(hint))}")
