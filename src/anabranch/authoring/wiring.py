"""The steps that only documents have, because only they need not nest."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from anabranch.authoring.base import Body, Step
from anabranch.authoring.steps import Rule
from anabranch.model.graph import Join, OnError


@dataclass(eq=False)
class Wired(Step[Any]):
    """A whole body that starts at the steps with these ids."""

    entrypoints: Mapping[str, str]
    body: Body[Any]


@dataclass(eq=False)
class Fork(Step[Any]):
    """A split with no gather of its own. `rejoin` is the id of the one that is meant for it."""

    branches: Mapping[str, Body[Any]]
    _: KW_ONLY
    needs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    timeout: float | None = None
    rejoin: str | None = None
    executor: str | None = None


@dataclass(eq=False)
class Gather(Step[Any]):
    """Merges the strands that are routed to it."""

    join: Join
    _: KW_ONLY
    on_error: OnError = "fail"
    losers: Literal["cancel", "finish"] = "cancel"
    merge: Mapping[str, Rule] = field(default_factory=dict)
    report: str | None = None
