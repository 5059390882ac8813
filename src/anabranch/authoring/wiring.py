"""The steps that only documents have, because only they need not nest."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from anabranch.authoring.base import Body, Step
from anabranch.authoring.steps import Rule
from anabranch.model.graph import Join, OnError


class Wired(Step[Any]):
    """A whole body that starts at the steps with these ids."""

    def __init__(self, entrypoints: Mapping[str, str], body: Body[Any]) -> None:
        self.entrypoints, self.body = entrypoints, body


class Fork(Step[Any]):
    """A split with no gather of its own. `rejoin` is the id of the one that is meant for it."""

    def __init__(
        self,
        branches: Mapping[str, Body[Any]],
        *,
        needs: Mapping[str, Sequence[str]] | None = None,
        timeout: float | None = None,
        rejoin: str | None = None,
        executor: str | None = None,
    ) -> None:
        self.branches, self.needs, self.timeout, self.rejoin = branches, needs, timeout, rejoin
        self.executor = executor


class Gather(Step[Any]):
    """Merges the strands that are routed to it."""

    def __init__(
        self,
        join: Join,
        *,
        on_error: OnError = "fail",
        losers: Literal["cancel", "finish"] = "cancel",
        merge: Mapping[str, Rule] | None = None,
        report: str | None = None,
    ) -> None:
        self.join, self.on_error, self.losers, self.merge = join, on_error, losers, merge
        self.report = report
