"""The types that a flow declares, and the faults that they show."""

import re
from collections.abc import Iterator
from typing import Any, get_origin

from anabranch.model import graph as g
from anabranch.model.errors import Fault
from anabranch.runtime.code import Definition
from anabranch.runtime.parameters import NAMES
from anabranch.state import hints
from anabranch.state.codec import advice_for
from anabranch.state.custom import TypeCodec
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
    if not isinstance(types, tuple) or not all(
        isinstance(each.cls if isinstance(each, TypeCodec) else hints.class_of(each), type)
        for each in types
    ):
        yield Fault(name, f"types= must be a list of classes and TypeCodecs, not {types!r:.60}.")
        return
    first: dict[type, TypeCodec[Any]] = {}
    for codec in (each for each in types if isinstance(each, TypeCodec)):
        if not (callable(codec.encode) and callable(codec.decode)):
            yield Fault(name, f"{codec} needs functions for encode= and decode=.")
        if any(codec.cls in each.__mro__ for each in hints.standard()):
            yield Fault(name, f"{codec} is for a type that is stored already. Use a subclass.")
        if first.setdefault(codec.cls, codec) != codec:
            yield Fault(name, f"types= has two codecs for {codec.cls.__name__}. Keep one.")


def declared_classes(definition: Definition, faults: list[Fault]) -> list[type | TypeCodec[Any]]:
    """The user's classes that a run can hold. What can never be stored is added to `faults`."""
    family = definition.family()
    codecs = [each for flow in family for each in flow.types if isinstance(each, TypeCodec)]
    survey = hints.Survey({each.cls for each in codecs})
    seen: set[int] = set()  # the flows of a family mostly have one state
    for flow in family:
        for hint in (flow.state, *flow.types):
            if id(hint) in seen or isinstance(hint, TypeCodec):
                continue
            seen.add(id(hint))
            for path, bad in survey.add(hint):
                seen.discard(id(hint))
                faults.append(
                    _unstorable(f"{name_of(hint)}.{path}" if path else flow.model.name, bad)
                )
        for each in flow.model.walk():
            if not isinstance(each, g.Scatter):
                continue
            for source in each.sources.values():
                for path, bad in survey.add(getattr(flow.code.get(source.function), "gives", Any)):
                    faults.append(_unstorable(f"{each.id} > item.{path}".rstrip("."), bad))
            if code := flow.code.get(each.function or ""):
                if each.sources or each.batch:  # a list's items are declared by the state
                    survey.add(code.takes)
                for path, bad in survey.add(code.gives):
                    if each.into or each.strategy:
                        faults.append(_unstorable(f"{each.id} > result.{path}".rstrip("."), bad))
    return [*survey.classes, *codecs]


def _unstorable(place: str, hint: Any) -> Fault:
    return Fault(place, f"{name_of(hint)} cannot be stored. {advice_for(hints.class_of(hint))}")


def looks_computed(value: Any) -> bool:
    """Other braces may be data, such as a template for someone else."""
    return bool(re.search(rf"\{{\{{\s*(({'|'.join(NAMES)})[.\[]|now\()", repr(value)))
