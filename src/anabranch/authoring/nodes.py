"""The `@node` decorator."""

from collections.abc import Callable, Coroutine
from functools import update_wrapper
from typing import (
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from anabranch.authoring.base import Routes, S, S_contra, Step, T
from anabranch.authoring.signatures import name_of
from anabranch.model.retry import Duration, Retry

A = ParamSpec("A")
B = ParamSpec("B")
P = TypeVar("P", bound=str)
R = TypeVar("R", covariant=True)
Done = Literal["done"]
Later = Coroutine[Any, Any, R]


class Node(Step[S_contra], Generic[S_contra, P, A, R]):
    """A function that changes the state and names its port. It can still be called."""

    def __init__(
        self,
        function: Callable[A, R],
        name: str | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        batch: bool = False,
    ) -> None:
        if not callable(function):
            raise TypeError(f"@node goes on a function, not {function!r}. Did you mean name=...?")
        update_wrapper(self, function, updated=())
        self.function: Callable[A, R] = function
        self.node_name = name_of(function) if name is None else name
        self.retry, self.timeout, self.batch = retry, timeout, batch

    def __call__(self, *args: A.args, **kwargs: A.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Node[Any, P, Concatenate[Any, list[S], B], R]", instance: object, owner: type
    ) -> "Node[S, P, Concatenate[list[S], B], R]": ...
    @overload
    def __get__(
        self: "Node[Any, P, Concatenate[Any, S, B], R]", instance: object, owner: type
    ) -> "Node[S, P, Concatenate[S, B], R]": ...
    @overload
    def __get__(self, instance: object, owner: type) -> Any: ...
    def __get__(self, instance: object, owner: type) -> Any:
        """As a method, it is bound like any other."""
        bind = getattr(self.function, "__get__", None)
        if instance is None or bind is None:
            return self
        return self._with(function=bind(instance, owner))

    def route(self, routes: Routes[P | Literal["failed"], T]) -> Step[S_contra] | Step[T]:
        """Lead each port to a body, which then rejoins at the next step."""
        return self._routed(routes)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<node {self.name or self.node_name}>"


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[Concatenate[S, A], Later[None]], /
    ) -> Node[S, Done, Concatenate[S, A], Later[None]]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[S, A], Later[P]], /
    ) -> Node[S, P, Concatenate[S, A], Later[P]]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[S, A], Later[P | None]], /
    ) -> Node[S, P | Done, Concatenate[S, A], Later[P | None]]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[S, A], None], /
    ) -> Node[S, Done, Concatenate[S, A], None]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[S, A], P], /
    ) -> Node[S, P, Concatenate[S, A], P]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[S, A], P | None], /
    ) -> Node[S, P | Done, Concatenate[S, A], P | None]: ...


class _BatchDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[Concatenate[list[S], A], Later[None]], /
    ) -> Node[S, Done, Concatenate[list[S], A], Later[None]]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[list[S], A], Later[list[P]]], /
    ) -> Node[S, P, Concatenate[list[S], A], Later[list[P]]]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[list[S], A], None], /
    ) -> Node[S, Done, Concatenate[list[S], A], None]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[list[S], A], list[P]], /
    ) -> Node[S, P, Concatenate[list[S], A], list[P]]: ...


class _Options(TypedDict, total=False):
    name: str | None
    retry: Retry | None
    timeout: Duration | None


@overload
def node(
    function: Callable[Concatenate[S, A], Later[None]], /, **options: Unpack[_Options]
) -> Node[S, Done, Concatenate[S, A], Later[None]]: ...
@overload
def node(
    function: Callable[Concatenate[S, A], Later[P]], /, **options: Unpack[_Options]
) -> Node[S, P, Concatenate[S, A], Later[P]]: ...
@overload
def node(
    function: Callable[Concatenate[S, A], Later[P | None]], /, **options: Unpack[_Options]
) -> Node[S, P | Done, Concatenate[S, A], Later[P | None]]: ...
@overload
def node(
    function: Callable[Concatenate[S, A], None], /, **options: Unpack[_Options]
) -> Node[S, Done, Concatenate[S, A], None]: ...
@overload
def node(
    function: Callable[Concatenate[S, A], P], /, **options: Unpack[_Options]
) -> Node[S, P, Concatenate[S, A], P]: ...
@overload
def node(
    function: Callable[Concatenate[S, A], P | None], /, **options: Unpack[_Options]
) -> Node[S, P | Done, Concatenate[S, A], P | None]: ...
@overload
def node(
    function: Callable[Concatenate[list[S], A], R],
    /,
    *,
    batch: Literal[True],
    **options: Unpack[_Options],
) -> Node[S, str, Concatenate[list[S], A], R]: ...
@overload
def node(**options: Unpack[_Options]) -> _Decorator: ...
@overload
def node(*, batch: Literal[True], **options: Unpack[_Options]) -> _BatchDecorator: ...
def node(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    batch: bool = False,
) -> Any:
    """Make a node of a function, a bound method or a callable object.

    Its return type declares its ports: `Literal["a", "b"]`, or None for the one port "done".
    `timeout` limits each try. With `batch=True` it takes a list of states, and returns a port
    for each.
    """
    if function is None:
        return lambda function: Node(function, name, retry, timeout, batch)
    return Node(function, name, retry, timeout, batch)
