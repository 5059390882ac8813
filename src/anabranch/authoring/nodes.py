"""The `@node` decorator."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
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

from anabranch.authoring.base import Given, Plain, Routes, S, S_contra, Step, T, name_of
from anabranch.model.pace import Rate
from anabranch.model.retry import Duration, Retry

A = ParamSpec("A")
B = ParamSpec("B")
P = TypeVar("P", bound=str)
R = TypeVar("R", covariant=True)
Port = TypeVar("Port", bound=str | Awaitable[str | None] | None)
Ports = TypeVar("Ports", bound=Sequence[str] | Awaitable[Sequence[str] | None] | None)
FromParameters = Callable[[Mapping[str, Any]], Iterable[str]]


class Node(Given[S_contra], Generic[S_contra, A, R]):
    """What `@node` makes: a function that changes the state and names its port.

    It can still be called, as in a unit test.
    """

    def __init__(
        self,
        function: Callable[A, R],
        name: str | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        batch: bool = False,
        once: bool = False,
        rate: Rate | None = None,
        ports: FromParameters | None = None,
        check: FromParameters | None = None,
        executor: str | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"@node goes on a function, not {function!r}. Did you mean name=...?")
        update_wrapper(self, function, updated=())
        self.function: Callable[A, R] = function
        self.node_name = name_of(function) if name is None else name
        self.retry, self.timeout, self.batch, self.once = retry, timeout, batch, once
        self.rate, self.ports, self.check = rate, ports, check
        self.executor = executor

    @property
    def settings(self) -> dict[str, Any]:
        names = ("retry", "timeout", "batch", "once", "rate", "ports", "check", "executor")
        return {"name": self.node_name} | {name: getattr(self, name) for name in names}

    def __call__(self, *args: A.args, **kwargs: A.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Node[Any, Concatenate[Any, B], R]", instance: object, owner: type
    ) -> "Node[Any, B, R]": ...
    @overload
    def __get__(self, instance: object, owner: type) -> Any: ...
    def __get__(self, instance: object, owner: type) -> Any:
        """As a method, it is bound like any other."""
        bind = getattr(self.function, "__get__", None)
        if instance is None or bind is None:
            return self
        return self._with(function=bind(instance, owner))

    # The ports are read from the return type here and not by `node`, because mypy gives up on
    # overloads that overlap once an argument has Any in it, as a bare `Context` has.
    @overload
    def route(
        self: "Node[Any, ..., Awaitable[None] | None]", routes: Routes[Plain, T]
    ) -> Step[S_contra] | Step[T]: ...
    @overload
    def route(
        self: "Node[Any, ..., P | None]", routes: Routes[P | Plain, T]
    ) -> Step[S_contra] | Step[T]: ...
    @overload
    def route(
        self: "Node[Any, ..., Awaitable[P | None]]", routes: Routes[P | Plain, T]
    ) -> Step[S_contra] | Step[T]: ...
    @overload
    def route(
        self: "Node[Any, ..., list[P] | Awaitable[list[P]]]", routes: Routes[P | Plain, T]
    ) -> Step[S_contra] | Step[T]: ...
    def route(self, routes: Any) -> Any:
        """Lead each port to a body, which then rejoins at the next step."""
        return self._routed(routes)

    def __repr__(self) -> str:
        return f"<node {self.name or self.node_name}>"


class _Decorator(Protocol):
    def __call__(
        self, function: Callable[Concatenate[S, A], Port], /
    ) -> Node[S, Concatenate[S, A], Port]: ...


class _BatchDecorator(Protocol):
    def __call__(
        self, function: Callable[Concatenate[list[S], A], Ports], /
    ) -> Node[S, Concatenate[list[S], A], Ports]: ...


class _Options(TypedDict, total=False):
    name: str | None
    retry: Retry | None
    timeout: Duration | None
    once: bool
    rate: Rate | None
    ports: FromParameters | None
    check: FromParameters | None
    executor: str | None


@overload
def node(
    function: Callable[Concatenate[S, A], Port],
    /,
    *,
    batch: Literal[False] = False,
    **options: Unpack[_Options],
) -> Node[S, Concatenate[S, A], Port]: ...
@overload
def node(
    function: Callable[Concatenate[list[S], A], Ports],
    /,
    *,
    batch: Literal[True],
    **options: Unpack[_Options],
) -> Node[S, Concatenate[list[S], A], Ports]: ...
@overload
def node(*, batch: Literal[False] = False, **options: Unpack[_Options]) -> _Decorator: ...
@overload
def node(*, batch: Literal[True], **options: Unpack[_Options]) -> _BatchDecorator: ...
def node(function: Any = None, /, **options: Any) -> Any:
    """Make a node of a function, a bound method or a callable object.

    Its return type declares its ports: `Literal["a", "b"]`, or None for the one port "done".
    `name` is what documents and stored runs call it, by default the function's name.

    `retry` takes a `Retry`, and `rate` a `Rate`. `timeout` limits each try. With `batch=True` it
    takes a list of states, and returns a port for each. With `once=True`, wherever another node
    would be called again though it may have had its effect, the strand parks and asks. `executor`
    is the role of the executor that it runs in, such as "process".

    Its keyword-only arguments are its parameters. `ports` and `check` are functions of those, as
    a flow has written them: the one gives its ports, and the other what is wrong with them.
    Given a node, it makes the same node with other settings.
    """
    if function is None:
        return lambda function: node(function, **options)
    if not isinstance(function, Node):
        return Node(function, **options)
    changed: Any = Node(function.function, **function.settings | options)
    return function._with(**vars(changed))
