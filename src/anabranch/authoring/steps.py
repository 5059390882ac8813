"""The steps that hold other steps, wait, or end a strand. They only keep what they are given."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from anabranch.authoring.base import Body, Given, Plain, Predicate, Routes, S, Step, T
from anabranch.model.graph import Join, OnError
from anabranch.model.pace import Adaptive, Batch, Rate
from anabranch.model.retry import Duration, Retry
from anabranch.runtime.strategy import Strategy

if TYPE_CHECKING:
    from anabranch.authoring.flow import Flow

P = TypeVar("P", bound=str)
Rule = Literal["same", "sum", "first", "last"] | Callable[[Any, list[Any]], Any]


class _Routable(Step[S], Generic[S, P]):
    def route(self, routes: Routes[P, T]) -> Step[S] | Step[T]:
        """Lead ports to bodies, which then rejoin at the next step."""
        return self._routed(routes)  # type: ignore[no-any-return]


class Split(_Routable[S, Plain]):
    """Run branches at once, each on its own copy of the state, and merge what they changed.

    A branch starts when those that it `needs` have ended. `join` is "all", "first" (to end),
    "any" (to succeed) or a quorum. `report` is a path that gets each branch's status, changes,
    error and time.
    """

    def __init__(
        self,
        branches: Mapping[str, Body[S]],
        *,
        needs: Mapping[str, Sequence[str]] | None = None,
        join: Join = "all",
        on_error: OnError = "fail",
        losers: Literal["cancel", "finish"] = "cancel",
        merge: Mapping[str, Rule] | None = None,
        timeout: Duration | None = None,
        report: str | None = None,
        executor: str | None = None,
        name: str | None = None,
    ) -> None:
        self.branches, self.needs, self.join, self.on_error = branches, needs, join, on_error
        self.losers, self.merge, self.timeout, self.report = losers, merge, timeout, report
        self.executor, self.name = executor, name


class Scatter(
    _Routable[Any, Plain | Literal["all_success", "partial", "all_error", "empty"]], Given[Any]
):
    """Run `body` for each item of the list at `over`, `concurrency` at a time.

    That is 16 by default, or what keeps the workers of its `executor` busy.

    `over` may be a source instead, or several by name. With `batch`, `concurrency` and `rate` count
    batches, and a plain function gets a list of items and returns a list.

    A plain function gets the item, and its result is gathered. A node, a list of steps or a
    flow has the item as its state, or at the path `item` of a new state, and its final state is
    gathered. `inputs` maps paths of this state to the item's, or to a function's keywords.
    So does `with_`, for values and for expressions, which see `item` and `index`.
    `timeout` limits each try of an item, and `deadline` the whole scatter.
    """

    def __init__(
        self,
        over: str | Callable[..., object] | Mapping[str, Callable[..., object]],
        body: Body[Any] | Callable[..., object],
        *,
        into: str | Strategy | Sequence[Strategy] | None = None,
        batch: int | Batch | None = None,
        rate: Rate | None = None,
        concurrency: int | str | Adaptive | None = None,
        deadline: Duration | str | None = None,
        on_error: OnError = "fail",
        errors: str | Strategy | Sequence[Strategy] | None = None,
        item: str | None = None,
        inputs: Mapping[str, str] | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        executor: str | None = None,
        name: str | None = None,
    ) -> None:
        self.over, self.body, self.into, self.batch = over, body, into, batch
        self.rate, self.concurrency, self.deadline = rate, concurrency, deadline
        self.on_error, self.errors, self.item, self.inputs = on_error, errors, item, inputs
        self.retry, self.timeout, self.executor, self.name = retry, timeout, executor, name


class Loop(_Routable[S, Plain | Literal["exhausted"]]):
    """Run `body` again and again on the same state.

    With `over`, each element, or list of `batch` elements, is put at the path `item` first.
    `skip` is asked before a pass, and `until` after it: a function, or an expression.
    """

    def __init__(
        self,
        body: Body[S],
        *,
        over: str | None = None,
        item: str | None = None,
        batch: int | None = None,
        until: Predicate[Any] | str | None = None,
        skip: Predicate[Any] | str | None = None,
        max_iterations: int | None = None,
        executor: str | None = None,
        name: str | None = None,
    ) -> None:
        self.body, self.over, self.item, self.batch = body, over, item, batch
        self.until, self.skip, self.max_iterations = until, skip, max_iterations
        self.executor, self.name = executor, name


class Try(_Routable[S, Plain]):
    """Retry a whole body, recover from its failure, and clean up after it.

    `timeout` limits each try. After the last, `fallback` (values by path) or `catch` recovers.
    """

    def __init__(
        self,
        body: Body[S],
        *,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        catch: Body[S] | None = None,
        fallback: Mapping[str, Any] | None = None,
        finally_: Body[S] | None = None,
        executor: str | None = None,
        name: str | None = None,
    ) -> None:
        self.body, self.retry, self.timeout, self.catch = body, retry, timeout, catch
        self.fallback, self.finally_, self.executor, self.name = fallback, finally_, executor, name


class Group(_Routable[S, Plain]):
    """A named box on the same state. With on_error="continue", a failure only ends the box."""

    def __init__(
        self,
        name: str,
        body: Body[S],
        *,
        timeout: Duration | None = None,
        on_error: OnError = "fail",
        executor: str | None = None,
    ) -> None:
        self.name, self.body, self.timeout, self.on_error = name, body, timeout, on_error
        self.executor = executor


class Embed(_Routable[Any, str], Given[Any]):
    """Run a flow in a state of its own. Its terminals are this step's ports.

    `flow` may be the name of the flow being built, which then embeds itself, or a list, from
    which the path `by` names one. Mappings go from destination to source. With neither, a flow
    over the same type of state gets all of it and gives all of it back.
    """

    def __init__(
        self,
        flow: "Flow[Any] | str | Sequence[Flow[Any] | str]",
        *,
        by: str | None = None,
        inputs: Mapping[str, str] | None = None,
        outputs: Mapping[str, str] | None = None,
        executor: str | None = None,
        name: str | None = None,
    ) -> None:
        self.flow, self.by, self.inputs, self.outputs = flow, by, inputs, outputs
        self.executor, self.name = executor, name


class Wait(_Routable[Any, Plain | Literal["timeout"]]):
    """Park the strand until someone answers. The value at `ask` is shown to them.

    The answer goes to the path `into`. `key`, a path or a function of the state, gives the
    name by which `engine.correlate` finds the wait.
    """

    def __init__(
        self,
        name: str,
        *,
        ask: str | None = None,
        into: str | None = None,
        key: str | Predicate[Any] | None = None,
        timeout: Duration | None = None,
    ) -> None:
        self.name, self.ask, self.into, self.key, self.timeout = name, ask, into, key, timeout


class Sleep(_Routable[Any, Plain]):
    """Park the strand for a time, which a restart neither resets nor skips."""

    def __init__(self, duration: Duration | str, *, name: str | None = None) -> None:
        self.duration, self.name = duration, name


class End(Step[Any]):
    """End the strand. The name becomes the run's outcome.

    If it decides its flow, `start` (a Flow, or this flow's own name) begins a run of its own,
    exactly once. That gets the state, or the paths that `inputs` maps to it.
    """

    name: str

    def __init__(
        self,
        name: str = "done",
        failed: bool = False,
        *,
        start: "Flow[Any] | str | None" = None,
        inputs: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.failed, self.start, self.inputs = name, failed, start, inputs


class Goto(Step[Any]):
    """Jump to a step, given as itself or by its id. It may be an earlier one."""

    def __init__(self, step: Step[Any] | Callable[..., object] | str) -> None:
        self.step = step


class Break(Step[Any]):
    """Leave the innermost loop."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name


class Continue(Step[Any]):
    """End this pass of the innermost loop."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name
