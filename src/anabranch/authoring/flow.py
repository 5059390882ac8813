"""A flow: checked and compiled when it is built."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic

import msgspec

from anabranch.authoring.base import Body, Routes, S, Step, T
from anabranch.lazy import later
from anabranch.model.errors import Fault, FlowError
from anabranch.model.graph import FlowModel, Try

if TYPE_CHECKING:
    import hashlib

    from anabranch.authoring.building import Building, adopt
    from anabranch.authoring.declared import check_state
    from anabranch.authoring.steps import Embed
    from anabranch.contracts.store import StoredFlow
    from anabranch.model.queue import Queue
    from anabranch.model.schedule import Schedule
    from anabranch.model.webhook import Webhook
    from anabranch.runtime.code import Definition, Migration
    from anabranch.runtime.compile import compile_plan
    from anabranch.runtime.step import Plan
    from anabranch.state.codec import Codec
else:
    hashlib = later("hashlib")
    StoredFlow = later("anabranch.contracts.store", "StoredFlow")
    Building = later("anabranch.authoring.building", "Building")
    adopt = later("anabranch.authoring.building", "adopt")
    check_state = later("anabranch.authoring.declared", "check_state")
    Embed = later("anabranch.authoring.steps", "Embed")
    compile_plan = later("anabranch.runtime.compile", "compile_plan")


class Flow(Step[Any], Generic[S]):
    """A named graph of steps over one type of state.

    `pre` runs before the first step of each attempt, and `post` after its last, however it
    ended. `types` declares the classes that the state holds where its type says Any.
    `migrations` bring the runs of its earlier versions up to date. `defaults` are for the fields
    that an input lacks. `prepare` makes it a step with parameters: where it is embedded, that
    function is given the enclosing state and its keyword-only arguments, and returns the state.
    `schedules`, `queue` and `webhook` say how its own runs start, and are ignored where it is
    embedded.

    Raises FlowError, with every fault, if anything is wrong.
    """

    name: str
    state: Any
    definition: Definition
    codec: Codec
    _origin: str

    def __init__(
        self,
        name: str,
        state: type[S],
        steps: Body[S],
        *,
        pre: Body[S] = (),
        post: Body[S] = (),
        types: Iterable[Any] = (),
        migrations: Sequence[Migration] = (),
        defaults: Mapping[str, Any] | None = None,
        prepare: Callable[..., S | Mapping[str, Any] | Awaitable[S | Mapping[str, Any]]]
        | None = None,
        description: str = "",
        queue: Queue | None = None,
        webhook: Webhook | None = None,
        schedules: Sequence[Schedule] = (),
    ) -> None:
        if not isinstance(name, str) or not name:
            raise FlowError(str(name), [Fault("Flow", "needs a name: Flow(name, State, [steps]).")])
        building = Building(
            self, name, state, types=types, migrations=migrations, defaults=defaults,
            prepare=prepare, description=description,
        )  # fmt: skip
        definition = self.definition
        definition.queue, definition.webhook, definition.schedules = queue, webhook, schedules
        building.lower(steps, pre, post)
        building.finish(_callers_file(self))
        self._compile(building.faults)

    @classmethod
    def from_definition(cls, definition: Definition) -> Flow[Any]:
        """A flow whose graph is wired by hand."""
        flow = cls.__new__(cls)
        flow.name, flow.state, flow.definition = definition.model.name, definition.state, definition
        faults = list(check_state(flow.name, flow.state))
        adopt(flow, definition.family(), faults, _callers_file(flow))
        flow._compile(faults)
        return flow

    def _compile(self, faults: list[Fault]) -> None:
        if faults:
            raise FlowError(self.name, faults)
        if not self.definition.flows:  # or each flow would compile all those inside it anew
            self.plan = compile_plan(self.definition)

    @cached_property
    def plan(self) -> Plan:
        """Many flows are only ever embedded, and need no plan of their own."""
        return compile_plan(self.definition)

    def embed(
        self,
        *,
        inputs: Mapping[str, str] | None = None,
        outputs: Mapping[str, str] | None = None,
        executor: str | None = None,
        name: str | None = None,
    ) -> Embed:
        """This flow as a step, with paths mapped in and out as `{destination: source}`."""
        return Embed(self, inputs=inputs, outputs=outputs, executor=executor, name=name)

    def with_(self, **parameters: Any) -> Embed:
        """This flow as a step, with values for paths of its state or for what `prepare` takes.

        `into` is the path that gets its field `result`.
        """
        return self.embed().with_(**parameters)

    def route(self, routes: Routes[str, T]) -> Step[T]:
        """This flow as a step, with a body for each of its terminals."""
        return self.embed().route(routes)

    def named(self, name: str) -> Embed:  # type: ignore[override]
        """This flow as a step under another id, so that it can be placed twice."""
        return self.embed(name=name)

    def undo(self, body: Body[Any]) -> Embed:  # type: ignore[override]
        """This flow as a step, which `body` takes back if more fails later."""
        return self.embed().undo(body)

    def _as_step(self) -> Step[Any]:
        return self.embed()

    @cached_property
    def stored(self) -> StoredFlow:
        """What a run records of the flow that it starts on."""
        models = [each.model for each in self.definition.family()]
        data = msgspec.json.encode(list(map(_as_json, models)))
        cleans_up = self.plan.undoes or any(
            model.post or any(isinstance(each, Try) and each.finally_ for each in model.walk())
            for model in models
        )
        digest = hashlib.sha256(data).hexdigest()[:16]
        return StoredFlow(digest, self.name, data, self._origin, cleans_up)

    def __repr__(self) -> str:
        return f"<Flow {self.name}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """How a notebook shows it."""
        from anabranch.formats.diagrams.pictures import for_notebook

        return for_notebook(self.definition)


def _callers_file(flow: Flow[Any]) -> str:
    """Where it is made, which for a subclass is not where its `__init__` is written."""
    frame = sys._getframe(2)
    while frame.f_code.co_name == "__init__" and frame.f_back:
        if frame.f_locals.get("self") is not flow:
            break
        frame = frame.f_back
    return frame.f_globals.get("__file__") or ""


def _as_json(model: FlowModel) -> FlowModel:
    """The model, with the name of its type in place of a value that JSON cannot hold."""

    def given(model: FlowModel) -> list[dict[str, Any]]:
        options = ("fallback", "parameters")
        holders = [
            it for each in model.walk() for it in (each, *getattr(each, "sources", {}).values())
        ]
        return [it for each in holders for name in options if (it := getattr(each, name, {}))]

    if given(model):
        model = model.copy()
    for values in given(model):
        for path, value in values.items():
            try:
                values[path] = msgspec.Raw(msgspec.json.encode(value, order="deterministic"))
            except (TypeError, ValueError):
                values[path] = type(value).__name__
    return model
