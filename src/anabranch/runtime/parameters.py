"""The values of parameters, from what a flow has written for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, get_args

from anabranch.expressions.texts import fields_read, has_expression
from anabranch.lazy import later
from anabranch.model.errors import Refusal, ValueRefused
from anabranch.runtime.code import Code, Definition, Parameter
from anabranch.runtime.context import Context
from anabranch.runtime.strand import Strand
from anabranch.state import hints, paths
from anabranch.state.codec import SCALARS, Codec
from anabranch.state.conform import conform, conform_written
from anabranch.state.reach import Reach, lends, reach_of, reading
from anabranch.state.secret import Secret

if TYPE_CHECKING:
    from anabranch.expressions.template import Template
else:
    Template = later("anabranch.expressions.template", "Template")

T = TypeVar("T", covariant=True)

NAMES = ("state", "parent", "loop", "error", "run", "secrets")
PER_ITEM = ("item", "index")


class ParameterRefused(Refusal):
    """An expression came to a value that its parameter does not take."""


class Scope(Mapping[str, Any]):
    """What expressions see. Most names cost something, so each is looked up when it is used."""

    def __init__(self, state: Any, ctx: Context[Any], **more: Any) -> None:
        self.ctx, self._known = ctx, {"state": state, **more}

    @property
    def codec(self) -> Codec:
        return self.ctx._strand.run.codec

    def plus(self, more: Mapping[str, Any]) -> Scope:
        return Scope(ctx=self.ctx, **{**self._known, **more})

    def __getitem__(self, name: str) -> Any:
        if name in self._known:
            return self._known[name]
        if name == "run":
            return {"id": self.ctx.run_id}
        if name in ("parent", "loop", "error"):
            return getattr(self.ctx, name)
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._known, "parent", "loop", "error", "run"]))

    def __len__(self) -> int:
        return len(list(iter(self)))


class StatePath(str):
    """The type of a parameter that is a dotted path. It is checked against the state's type.

    A node that gets at the state only through these spares its commit a look at the other fields.
    """

    _hint: Any = Any
    _scope: Scope

    def _in(self, scope: Scope) -> StatePath:
        made = StatePath(self)
        made._hint, made._scope = self._hint, scope
        return made

    def _state(self, *, appends: bool = False) -> Any:
        state = self._scope["state"]
        self._scope.ctx._strand.state.expose(state, self.removesuffix("?"), appends=appends)
        return state

    def _conformed(self, value: Any, hint: Any) -> Any:
        try:
            return conform(value, hint, self._scope.codec)
        except ValueRefused as refusal:
            raise refusal.under(str(self)) from None

    def read(self) -> Any:
        """The value here. If there is none the step fails, unless the path ends in `?`."""
        return paths.read(self._state(), str(self))

    def read_list(self) -> Sequence[Any]:
        """The list here. Any other kind of value fails the step."""
        return paths.read_list(self._state(), str(self))

    def write(self, value: Any) -> None:
        """Data such as JSON becomes the type that the state declares here."""
        paths.write(self._state(), str(self), self._conformed(value, self._hint))

    def append(self, value: Any) -> None:
        """Add to the list here, which is made if there is none."""
        held = paths.read(self._state(appends=True), f"{self.removesuffix('?')}?")
        if held is None:
            self.write([value])
        elif isinstance(held, list):
            held.append(self._conformed(value, hints.element_of(self._hint) or Any))
        else:
            raise paths.PathError(f"{str(self)!r} must be a list, but is {type(held).__name__}.")


class Expression(Generic[T]):
    """The type of a parameter that the node evaluates itself, by calling it."""

    def __init__(self, name: str, template: Template, hint: Any, scope: Scope) -> None:
        self._name, self._template, self._hint, self._scope = name, template, hint, scope

    @property
    def source(self) -> Any:
        """What the flow has written."""
        return self._template.source

    def __call__(self, **names: Any) -> T:
        scope = self._scope.plus(names) if names else self._scope
        return cast(T, _value(self._name, self._template, self._hint, scope))

    def parts(self) -> list[tuple[str, bool]]:
        """The pieces of a text, each with whether it came from an expression."""
        return self._template.parts(self._scope)

    def within(self, source: Any) -> Expression[Any]:
        """A piece of the source, by itself."""
        return Expression(self._name, Template(source), Any, self._scope)


class PerItem(Expression[T]):
    """The type of a parameter that the node evaluates for each item.

    Call it with `item=` and `index=`, which its `{{ }}` can then use.
    """


class Verbatim(Expression[T]):
    """The type of a parameter whose `{{ }}` are in another language. Read its `source`."""


def lazy_part(hint: Any) -> tuple[type[Expression[Any]] | None, Any]:
    """The kind of Expression that a type asks for, if any, and the type of the value."""
    for option in hints.options(hint):
        if hints.is_a(option, Expression):
            return hints.class_of(option), (Any, *get_args(option))[-1]
    return None, hint


def with_paths(value: Any, hint: Any, make: Callable[[Any], Any]) -> Any:
    """The value, with `make` applied where its type has a StatePath."""
    for option in hints.options(hint):
        first = (*get_args(option), None)[0]
        if option is StatePath and isinstance(value, str):
            return make(value)
        if first is StatePath and isinstance(value, dict) and hints.is_a(option, Mapping):
            return {make(key): each for key, each in value.items()}
        if first is StatePath and isinstance(value, list) and hints.is_a(option, list):
            return list(map(make, value))
    return value


def _value(name: str, template: Template, hint: Any, scope: Scope) -> Any:
    value = template.evaluate(scope)
    try:
        try:
            return conform_written(value, hint, scope.codec, template.source)
        except ValueRefused:
            return conform_written(_revealed(value), hint, scope.codec, template.source)
    except ValueRefused as refusal:
        raise ParameterRefused(f"the value for {name!r} does not fit: {refusal}") from None


def _revealed(value: Any) -> Any:
    """For a type that has text where a secret was given."""
    if type(value) is dict:
        return {key: _revealed(each) for key, each in value.items()}
    if type(value) is list:
        return list(map(_revealed, value))
    return value.reveal() if type(value) is Secret else value


class Arguments:
    """The parameters of one placement. `state` is the type that paths among them are in."""

    reads: frozenset[str] | None
    """The fields of the state that its expressions and paths lead into. None for any."""

    def __init__(
        self, written: Mapping[str, Any], declared: Mapping[str, Parameter], state: Any
    ) -> None:
        def path(text: str) -> StatePath:
            made = StatePath(text)
            made._hint = hints.hint_at(state, text)
            name = text.removesuffix("?").partition(".")[0]
            is_known = name and not has_expression(text)
            self.reads = self.reads | {name} if is_known and self.reads is not None else None
            return made

        self.reads = fields_read(dict(written))
        self._makers = {
            name: _maker(name, value, declared[name].hint, path) for name, value in written.items()
        }

    @classmethod
    def for_paths(cls, written: Mapping[str, Any], state: Any) -> Arguments:
        """Values by path, for a state of this type."""
        return cls(written, {path: Parameter(hints.hint_at(state, path)) for path in written}, Any)

    def __call__(self, scope: Scope) -> dict[str, Any]:
        return {name: make(scope) for name, make in self._makers.items()}


def _maker(
    name: str, value: Any, hint: Any, path: Callable[[str], StatePath]
) -> Callable[[Scope], Any]:
    lazy, inner = lazy_part(hint)
    if value is None and type(None) in hints.options(hint):
        return lambda _: None
    if lazy is not None:
        return partial(lazy, name, Template(value), inner)
    if (resolved := with_paths(value, hint, path)) is not value:
        if type(resolved) is StatePath:
            return resolved._in
        template = Template(resolved)
        return lambda scope: with_paths(
            _value(name, template, hint, scope), hint, lambda each: each._in(scope)
        )
    if type(value) is hint and hint in SCALARS and not has_expression(value):
        return lambda _: value
    return partial(_value, name, Template(value), hint)


def bound(code: Code, written: Mapping[str, Any], flow: Definition) -> Code:
    """A node that is given its parameters by whoever calls it with a state and a context."""
    if not written:
        return code
    arguments, function = Arguments(written, code.parameters, flow.state), code.function

    def call(state: Any, ctx: Context[Any]) -> Any:
        given = arguments(Scope(state, ctx))
        return function(state, ctx, **given) if code.takes_context else function(state, **given)

    lends(call, reading(reach_of(function), arguments.reads))
    return replace(code, function=call, takes_context=True)


def with_context(code: Code) -> Code:
    if code.takes_context:
        return code
    return replace(code, function=lambda state, ctx: code.function(state), takes_context=True)


def asking(expression: str) -> Code:
    """An expression in the place of a function of the state."""
    template = Template(expression)

    def ask(state: Any, ctx: Context[Any]) -> Any:
        return template.evaluate(Scope(state, ctx))

    lends(ask, Reach(reads=fields_read(expression)))
    return Code(ask, is_async=False, takes_context=True)


def holds(value: Any) -> bool:
    """Of a condition's value. Someone who answers "no" must not be taken to agree."""
    if isinstance(value, str) and value.strip().lower() in ("no", "false"):
        raise Refusal(
            f"the condition gives the text {value!r}, and any text would hold. "
            "Compare it, as in {{ state.answer == 'yes' }}."
        )
    return bool(value)


def setting(strand: Strand, value: Any, hint: Any, name: str = "setting") -> Any:
    """A setting of the strand's step, which may be an expression."""
    if not isinstance(value, str):
        return value
    return _value(name, Template(value), hint, Scope(strand.working(Reach()), Context(strand)))
