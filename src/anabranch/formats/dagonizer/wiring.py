"""The steps of one of our flows, as they are found by following a document's routes."""

from itertools import pairwise
from typing import Any, Literal, NamedTuple

from anabranch.formats.dagonizer.dag import GATHER, TERMINAL, Dag
from anabranch.formats.dagonizer.gathers import is_offered
from anabranch.formats.dagonizer.schema import Tree
from anabranch.formats.documents.tree import located
from anabranch.model.graph import FAILED

OUTCOMES = {"completed": "success", "failed": "error"}
"""The port that each outcome of an embedded document leaves by."""


class Remarks(NamedTuple):
    """What does not carry over. A refusal keeps the flow from running."""

    notes: dict[str, None]
    refusals: dict[str, None]

    def note(self, dag: Dag, placement: Tree, message: str) -> None:
        self.notes[f"In {dag.iri}, {placement['name']!r} {message}"] = None

    def refuse(self, dag: Dag, placement: Tree, message: str) -> None:
        self.refusals[f"In {dag.iri}, {placement['name']!r} {message}"] = None


class Wiring:
    """A `clone` stops at gathers and terminals, which are steps of the flow around it."""

    def __init__(self, dag: Dag, role: Literal["top", "embedded", "clone"]) -> None:
        self.dag, self.role = dag, role
        self.joins = role != "clone" and len(dag.entrypoints) > 1
        """Whether its gathers have several strands to wait for."""
        self.reached: set[str] = set()
        self.pending: list[Tree] = []
        """The placements that the latest steps lead to."""
        self.exits: dict[str, str] = {}
        """For a clone, the placement that each of its ends stands for."""
        self._steps: list[Tree] = []
        self._ends: dict[str, Tree] = {}
        self._ids: dict[tuple[str, ...], str] = {}
        self._taken = {each["name"] for each in dag.placements.values()}

    def id(self, name: str, *role: str) -> str:
        """A placement's name is its id. Steps that it needs beside it have a `role` too."""
        if not role and not name.startswith(("end:", "(")):  # those are ours
            return name
        if (name, *role) not in self._ids:
            id = ":".join((name, *role))
            while id in self._taken or id.startswith(("end:", "(")):
                id = f"_{id}"
            self._taken.add(self._ids.setdefault((name, *role), id))
        return self._ids[name, *role]

    def add(self, like: Tree, id: str, **options: Any) -> Tree:
        given = {key.removesuffix("_"): value for key, value in options.items() if value}
        self._steps.append(step := located({"id": id, **given}, like))
        return step

    def route(self, step: Tree, routes: dict[str, str]) -> None:
        """`next` fits a node with one port, whatever that is called."""
        if len(routes) == 1 and FAILED not in routes:
            [step["next"]] = routes.values()
        elif routes:
            step["route"] = routes

    def end(self, name: str, *, failed: bool = False) -> str:
        self._ends.setdefault(name, {"end": name, "failed": True} if failed else {"end": name})
        return f"end:{name}"

    def forget(self, like: Tree, name: str, port: str, following: str) -> str:
        step = self.add(like, self.id(name, port), node="dagonizer.forget", next=following)
        return str(step["id"])

    def enter(self, id: str) -> str:
        """The id of the first step of a placement, which is now due to be placed."""
        placement, kind = self.dag.placements[id], self.dag.kind(id)
        name = placement["name"]
        if self.role == "clone" and kind in (GATHER, TERMINAL):
            self.exits[f"to {name}"] = id
            return self.end(f"to {name}")
        if kind == TERMINAL:
            outcome = placement["outcome"]
            name = OUTCOMES[outcome] if self.role == "embedded" else name
            return self.end(name, failed=outcome == "failed")
        if id not in self.reached:
            self.reached.add(id)
            self.pending.append(placement)
        if kind == GATHER and (self.joins or is_offered(placement)):
            return self.id(name, "all" if self.joins else "offer")
        return self.id(name)

    def finish(self) -> list[Tree]:
        steps = [*self._steps, *self._ends.values()]
        for step, following in pairwise(steps):
            if step.get("next") == (following.get("id") or f"end:{following['end']}"):
                del step["next"]
        return steps
