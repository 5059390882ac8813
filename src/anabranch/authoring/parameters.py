"""What is wrong with parameters and expressions, as far as that shows before a run."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, get_args

from anabranch.expressions.texts import has_expression
from anabranch.lazy import later
from anabranch.model.errors import ValueRefused, nearest, suggest
from anabranch.runtime.code import Code
from anabranch.runtime.parameters import (
    NAMES,
    PER_ITEM,
    PerItem,
    StatePath,
    Verbatim,
    lazy_part,
    with_paths,
)
from anabranch.state import hints
from anabranch.state.codec import Codec
from anabranch.state.conform import conform
from anabranch.state.records import unknown_field
from anabranch.state.secret import Secret

if TYPE_CHECKING:
    from anabranch.expressions.template import Template
else:
    Template = later("anabranch.expressions.template", "Template")


def written(value: Any) -> Any:
    """A private copy of parameters, with each secret as a document names it."""
    if type(value) is dict:
        return {key: written(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(written, value))
    return f"{{{{ secrets.{value.name} }}}}" if isinstance(value, Secret) else value


class Values:
    """Checks what one flow has written. `path` is shown each path, and the name that it has."""

    def __init__(self, state: Any, codec: Codec, path: Callable[[str, Any], object]) -> None:
        self._state, self._codec, self._path = state, codec, path

    def parameters(
        self, given: Mapping[str, Any], code: Code, *, per_item: bool = False
    ) -> Iterator[str]:
        problems = list(self._parameters(given, code, per_item))
        # A node's own check may rely on the names and the types.
        try:
            yield from problems or (code.check(given) if code.check else ())
        except Exception as error:
            yield f"its parameters could not be checked: {error!r}."

    def _parameters(self, given: Mapping[str, Any], code: Code, per_item: bool) -> Iterator[str]:
        declared = code.parameters
        meant = {nearest(name, declared) for name in given if name not in declared}
        for name, value in given.items():
            if name not in declared:
                yield f"has no parameter {name!r}. {suggest(name, declared)}"
            elif value is not None or type(None) not in hints.options(declared[name].hint):
                lazy, hint = lazy_part(declared[name].hint)
                if lazy is Verbatim:
                    yield from self._misfits(name, conform, value, hint, self._codec)
                    continue
                value = with_paths(value, hint, lambda path: self._checked(name, path))  # noqa: B023
                yield from self.value(name, value, hint, per_item=per_item or lazy is PerItem)
        for name, parameter in declared.items():
            if parameter.required and name not in given and name not in meant:
                yield f"needs the parameter {name!r}. {parameter.about}".strip()

    def _checked(self, name: str, path: Any) -> StatePath:
        self._path(name, path)
        return StatePath("" if has_expression(path) else path)

    def value(self, name: str, value: Any, hint: Any, *, per_item: bool = False) -> Iterator[str]:
        """`name` says what it is the value for."""
        if has_expression(value):
            template = Template(value)
            if faults := list(template.faults(NAMES + PER_ITEM * per_item)):
                yield from (f"{name!r}, {fault}" for fault in faults)
                return
            for root, *path in dict.fromkeys(template.reads()):
                if root == "state":
                    yield from self._read(name, path)
        yield from self._misfits(name, self._fit, value, hint)

    def _misfits(self, name: str, fit: Callable[..., object], *arguments: Any) -> Iterator[str]:
        try:
            fit(*arguments)
        except ValueRefused as refusal:
            yield f"the value for {name!r} does not fit: {refusal}"

    def _read(self, name: str, path: list[str]) -> Iterator[str]:
        hint = self._state
        for part in map(str, path):
            # What a date or a Blob offers is for the expression to know.
            if not all(hints.fields_of(each) or each is type(None) for each in hints.options(hint)):
                return
            try:
                hint = hints.hint_at(hint, part)
            except LookupError as error:
                yield f"in {name!r}: {error}"
                return

    def _fit(self, value: Any, hint: Any) -> None:
        """Like `conform`, where an expression may come to anything."""
        if not has_expression(value):
            conform(value, hint, self._codec)
        elif isinstance(value, str):
            if not (Template(value).is_whole or any(map(_takes_text, hints.options(hint)))):
                raise ValueRefused(
                    f"expected {hints.name_of(hint)}, but {value!r:.60} is text. "
                    "Put all of it inside one {{ }}."
                )
        else:
            refusals = []
            for option in hints.options(hint):
                try:
                    if self._fits_inside(value, option):
                        return
                except ValueRefused as refusal:
                    refusals.append(refusal)
            raise max(
                refusals,
                key=lambda each: len(each.path),
                default=ValueRefused(
                    f"expected {hints.name_of(hint)}, got a {type(value).__name__}."
                ),
            )

    def _fits_inside(self, value: Any, hint: Any) -> bool:
        """False if the type is of another kind altogether."""
        fields, element = hints.fields_of(hint), hints.element_of(hint)
        if hint is Any or (fields is not None and hasattr(hint, "model_config")):
            return True
        inner: list[tuple[Any, Any, Any]]
        if not isinstance(value, dict):
            if element is None:
                return hints.class_of(hint) in (set, frozenset)
            inner = [(index, each, element) for index, each in enumerate(value)]
        elif fields is not None:
            for key in value.keys() - fields.keys():
                raise unknown_field(hints.class_of(hint), key, fields)
            for key in set(hints.required_fields(hint)) - value.keys():
                raise ValueRefused(f"{hints.name_of(hint)} needs a value for {key!r}.")
            inner = [(key, each, fields[key]) for key, each in value.items()]
        elif hints.is_a(hint, Mapping):
            inner = [(key, each, (Any, *get_args(hint))[-1]) for key, each in value.items()]
        else:
            return False
        for key, each, its in inner:
            try:
                self._fit(each, its)
            except ValueRefused as refusal:
                raise refusal.under(key) from None
        return True


def _takes_text(hint: Any) -> bool:
    """Many types are built from text: a date, a path, a duration."""
    cls = hints.class_of(hint)
    return cls not in (bool, int, float, list, dict, type(None)) and not hints.fields_of(hint)
