"""A flow as a stored run has known it, beside the flow as it is now."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import msgspec

from anabranch.contracts.store import Renamed, StoredFlow
from anabranch.model.renaming import Renaming
from anabranch.runtime.step import Plan


class Version:
    """`model` is the old one in its stored form, and is empty if there is no other."""

    def __init__(self, plan: Plan, model: dict[str, Any], outer: "Version | None") -> None:
        self.plan, self.model = plan, model
        had, definition = model.get("migrations", ()), plan.definition
        self.lost = [name for name in had if name not in definition.model.migrations]
        self.pending = [each for each in definition.migrations if model and each.name not in had]
        self.renamings: list[Renaming] = [Renaming(each.renamed) for each in self.pending]
        if outer is not None and plan.name.startswith(f"{outer.plan.name}/"):
            self.renamings = outer.renamings  # a scatter's body is written as part of its flow
        self.old = {self.id(each["id"]): each for each in _placements(model)}
        """The old placements, by their new ids."""

    def _renamed(self, how: Callable[[Renaming, str], str], name: str) -> str:
        return reduce(lambda name, renaming: how(renaming, name), self.renamings, name)

    def id(self, id: str) -> str:
        return self._renamed(Renaming.id, id)

    def flow(self, name: str) -> str:
        return self._renamed(Renaming.flow, name)

    def leg(self, key: str) -> str:
        return self._renamed(Renaming.leg, key)


def _placements(part: Any) -> Iterator[dict[str, Any]]:
    for name in ("graph", "pre", "post", "body", "catch", "finally_", "undo"):
        for each in part.get(name, {}).get("placements", ()):
            yield each
            yield from _placements(each)


class Versions(dict[Plan, Version]):
    """Of a flow and of every flow that it can run."""

    def __init__(self, plan: Plan, stored: StoredFlow | None) -> None:
        models = msgspec.json.decode(stored.model) if stored else []
        self[plan] = Version(plan, models[0] if models else {}, None)
        found = [self[plan]]
        for outer in found:
            by_name = {outer.flow(each["name"]): each for each in models}
            for name, inner in outer.plan.flows.items():
                if inner not in self:
                    self[inner] = Version(inner, by_name.get(name, {}), outer)
                    found.append(self[inner])
        self.pending = [each for version in found for each in version.pending]

    def waits(self) -> list[Renamed]:
        return [
            Renamed(version.model["name"], old["id"], plan.name, id)
            for plan, version in self.items()
            for id, old in version.old.items()
            if (old["kind"] == "wait" or old.get("once"))
            and (version.model["name"], old["id"]) != (plan.name, id)
        ]

    def former_ids(self, earlier: dict[str, str]) -> dict[str, str]:
        """Keys go on being made from the ids that the run started with."""
        pairs = ((id, old["id"]) for each in self.values() for id, old in each.old.items())
        moves = {id: old for id, old in pairs if id != old}
        # A new step may take a name that was given up, and must not get the old one's keys.
        vacated = {old: f"{old} after {self.pending[-1].name}" for old in moves.values()}
        return earlier | vacated | {id: earlier.get(old, old) for id, old in moves.items()}

    def difference(self) -> str:
        """The placements that have gone and come, as a sentence. Empty if none has."""
        gone, new = [], []
        for plan, version in self.items():
            now = [each.id for each in plan.definition.model.walk()] if version.model else []
            gone += [id for id in version.old if id not in plan.steps]
            new += [id for id in dict.fromkeys(now) if id not in version.old]
        parts = [f"{how} {_some(ids)}" for how, ids in (("lost", gone), ("gained", new)) if ids]
        return f"The flow has {' and '.join(parts)}." if parts else ""


def _some(ids: list[str]) -> str:
    return ", ".join(map(repr, ids[:8])) + ", ..." * (len(ids) > 8)
