"""The `@source` decorator."""

import copy
from collections.abc import Callable, Mapping
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, Self, TypeVar, overload

from anabranch.authoring.base import name_of
from anabranch.authoring.nodes import FromParameters

A = ParamSpec("A")
R = TypeVar("R", covariant=True)


class Source(Generic[A, R]):
    """What `@source` makes: a generator function that gives a scatter its items.

    It is a function of the state, may take parameters, and can still be called.
    """

    parameters: Mapping[str, Any] = {}

    def __init__(
        self, function: Callable[A, R], name: str | None = None, check: FromParameters | None = None
    ) -> None:
        update_wrapper(self, function, updated=())
        self.function: Callable[A, R] = function
        self.name, self.check = name or name_of(function), check

    def __call__(self, *args: A.args, **kwargs: A.kwargs) -> R:
        return self.function(*args, **kwargs)

    def with_(self, **parameters: Any) -> Self:
        """The same source with values for its parameters. A text may hold `{{ }}` expressions."""
        changed = copy.copy(self)
        changed.parameters = {**self.parameters, **parameters}
        return changed


@overload
def source(function: Callable[A, R], /) -> Source[A, R]: ...
@overload
def source(
    *, name: str | None = None, check: FromParameters | None = None
) -> Callable[[Callable[A, R]], Source[A, R]]: ...
def source(function: Any = None, /, **options: Any) -> Any:
    """Make a `Source` of a generator function, so that it has `with_` and a `name` for documents.

    A scatter also takes a bare generator function.
    """
    return (lambda it: Source(it, **options)) if function is None else Source(function, **options)


def sources_of(over: Any) -> dict[str, Source[..., Any]]:
    """By label. None of them if `over` is a path."""
    if not (callable(over) or isinstance(over, Mapping)):
        return {}
    given = over if isinstance(over, Mapping) else {None: over}
    made = {key: each if isinstance(each, Source) else Source(each) for key, each in given.items()}
    return {each.name if key is None else str(key): each for key, each in made.items()}
