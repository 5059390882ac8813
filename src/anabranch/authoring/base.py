"""What all steps have in common."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeAlias, TypeVar

S = TypeVar("S")
S_contra = TypeVar("S_contra", contravariant=True)

# The state that routed bodies take. A routed step is typed `Step[S] | Step[T]`, so that it
# fits only a flow whose state suits both itself and its bodies.
if TYPE_CHECKING:
    import typing_extensions

    from anabranch.runtime.context import Context

    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")


class Step(Generic[S_contra]):
    """Something that can stand in a body. Its methods give changed copies.

    A step that has ports also has `route({port: body})`, which says where each of them leads.
    """

    name: str | None = None
    routes: Mapping[str, Any] = {}
    executor: str | None = None
    _bad_routes: tuple[object, ...] = ()
    """What `route` was given in place of a dict. It is reported with the flow's other faults."""
    _undo: Any = None
    _source: Any = None
    """Where a document has it."""
    _copied_from: "Step[Any] | None" = None

    @property
    def _original(self) -> "Step[Any]":
        return self._copied_from or self

    def __repr__(self) -> str:
        given = (f"{key}={each!r}" for key, each in vars(self).items() if each and key[0] != "_")
        return f"{type(self).__name__}({', '.join(given)})"

    def _accepts(self, state: S_contra) -> None:
        """Never called. It tells type checkers that a step consumes its state."""

    def named(self, name: str) -> Self:
        """The same step under another id, so that it can be placed twice."""
        return self._with(name=name)

    def undo(self, body: "Body[S_contra]") -> Self:
        """Run `body` if this step has committed, and its Try or flow then fails or is cancelled."""
        return self._with(_undo=body)

    def _as_step(self) -> "Step[S_contra]":
        return self

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes, _copied_from=self._original)
        return changed

    def _routed(self, routes: Mapping[Any, Any]) -> Any:
        if not isinstance(routes, Mapping):
            return self._with(_bad_routes=(routes,))
        return self._with(routes={**self.routes, **routes})


class Given(Step[S_contra]):
    """A step that takes parameters."""

    parameters: Mapping[str, Any] = {}

    def with_(self, **parameters: Any) -> Self:
        """The same step with values for its parameters. A text may hold `{{ }}` expressions."""
        return self._with(parameters={**self.parameters, **parameters})


Predicate: TypeAlias = Callable[[S], object] | Callable[[S, "Context[Any]"], object]

Body: TypeAlias = Step[S] | Predicate[S] | Sequence["Body[S]"]
"""A step, or a list of steps. A bare function is a node."""

Plain = Literal["done", "failed"]
"""The ports that a step has unless it declares others."""
K = TypeVar("K")
Routes: TypeAlias = Mapping[K, Body[S]]


def name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
