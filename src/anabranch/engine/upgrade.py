"""Fits a stored run to the flow that is to go on with it, or says why that cannot be done."""

import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from anabranch.authoring.flow import Flow
from anabranch.contracts.store import StoredFlow
from anabranch.engine import editing
from anabranch.engine.versions import Version, Versions
from anabranch.model import graph as g
from anabranch.model.address import PHASES, PRE, UNDO, Address
from anabranch.model.errors import UsageError, ValueRefused
from anabranch.model.renaming import gather_of
from anabranch.model.topology import Topology
from anabranch.runtime.code import Migration
from anabranch.runtime.convoy import BATCH, MOVES
from anabranch.runtime.entries import RESULT
from anabranch.runtime.fold import EARLY, GATHER
from anabranch.runtime.keys import FORMER_IDS
from anabranch.runtime.ledger import Debt, Ledger, Point
from anabranch.runtime.rounds import shorten
from anabranch.runtime.step import Step
from anabranch.runtime.strand import BEGUN, Strand
from anabranch.runtime.undo import UNDOING, WHOLE
from anabranch.state.changes import ABSENT, apply, at, diff
from anabranch.state.wire import Wire, same
from anabranch.state.working import State


class _Home(NamedTuple):
    """The type of a state, and the migrations that it has yet to have."""

    state: Any
    converting: tuple[Migration, ...]

    @classmethod
    def of(cls, version: Version, outer: "_Home | None" = None) -> "_Home":
        """A flow that is given the whole of an `outer` state has that one's migrations too."""
        both = (*(outer.converting if outer else ()), *version.converting)
        once = {each.name: each for each in both}
        return cls(version.plan.definition.state, tuple(once.values()))


class _Place(NamedTuple):
    """Where a strand belongs in the new flow."""

    version: Version
    home: _Home
    graphs: tuple[Topology | None, ...]
    """Its own, and then those that it may have jumped out to."""


class Upgrade:
    """Migrates a replayed tree in place. The run fits if there are no `problems`."""

    def __init__(self, root: Strand, flow: Flow[Any], stored: StoredFlow | None) -> None:
        """`stored` is the flow that the run has had so far, unless that is this one."""
        self._flow, self.versions = flow, Versions(flow.plan, stored)
        self._converted: dict[tuple[int, _Home], tuple[Wire, Wire]] = {}
        self._former: dict[State, Wire] = {}
        self.problems: dict[str, None] = {
            f"it has had the migration {name!r}, so either this version of {plan.name!r} is an "
            f"older one, or it must keep Migration({name!r})": None
            for plan, version in self.versions.items()
            for name in version.lost
        }
        top = self.versions[flow.plan]
        self._top = _Place(top, _Home.of(top), (flow.plan.main.graph,))
        found = [(root, self._top)]
        for strand, place in found:
            found += self._visit(strand, place)
        self.plans = {strand: place.version.plan for strand, place in found}
        former, clashes = self.versions.former_ids(root.facts.get(FORMER_IDS, {}))
        if former:
            root.facts = {**root.facts, FORMER_IDS: former}
        for id in clashes:
            self._refuse(
                f"{id!r} is renamed from or to in only one of two flows that have it, "
                "and the other's keys would change. Choose another name"
            )

    def _refuse(self, problem: str) -> None:
        self.problems[problem] = None

    def must_fit(self, run: str) -> None:
        if self.problems:
            reasons = "; ".join(list(self.problems)[:5])
            raise UsageError(
                f"Run {run} cannot go on with this version of {self._flow.name!r}: {reasons}. "
                f"{self.versions.difference()} Give the flow a Migration, or resume the run with "
                "the version that it started on.".replace("  ", " ")
            )

    def _visit(self, strand: Strand, place: _Place) -> Iterator[tuple[Strand, _Place]]:
        version = place.version
        if self.versions.pending:
            _rename(strand, version)
        pinned = strand.pin
        self._fit_states(strand, place)
        undos = self._fit_ledger(strand, strand.ledger, place) if strand.ledger else {}
        for id in _endings(strand):
            self._step(id, version, "is on its way to")
        step = self._standing(strand, place)
        if step is not None and place.home.converting:
            self._fit_handed(strand, step, version, pinned)
        for child in strand.children.values():
            id, _, part = child.frame
            if id in PHASES:
                if body := version.plan.pre if id == PRE else version.plan.post:
                    yield child, place._replace(graphs=(body.graph,))
                elif child.position != g.OUT:
                    self._refuse(f"it is in the phase {id}, which the flow no longer has")
            elif inner := undos.get(part) if id == UNDO else self._inside(child, step, place):
                yield child, inner

    # Positions

    def _step(self, id: str, version: Version, how: str) -> Step[Any] | None:
        if (step := version.plan.steps.get(id)) is None:
            self._refuse(f"it {how} {id!r}, which the flow no longer has")
        return step

    def _standing(self, strand: Strand, place: _Place) -> Step[Any] | None:
        id, version = strand.position, place.version
        if id is None or (step := self._step(id, version, "stands at")) is None:
            return None
        begun, old = BEGUN in strand.notes, version.old.get(id)
        migrates = bool(place.home.converting)
        if step.graph is not None and step.graph not in place.graphs[: 1 if begun else None]:
            self._refuse(f"it stands at {id!r}, which has moved into or out of a body")
        elif begun and old and (change := _fatal_change(old, step.placement, migrates)):
            self._refuse(f"it is in the middle of {id!r}, {change}")
        elif (result := strand.notes.get(RESULT)) and result[0] not in step.routes:
            self._refuse(f"{id!r} has chosen {result[0]!r}, a port that it no longer has")
        else:
            if isinstance(step.placement, g.Scatter):
                self._fit_results(strand, step)
            return step
        return None

    def _inside(self, child: Strand, step: Step[Any] | None, place: _Place) -> _Place | None:
        if step is None:
            return None
        assert child.parent is not None
        placement, part, name = step.placement, child.frame.part, None
        match placement:
            case g.Split() if _is_shortened(str(part)) and place.version.renames_rounds():
                self._refuse(
                    f"it is in a branch of {step.id!r} whose address is too long to rename"
                )
                return None
            case g.Split() if _has_leg(step, str(part)):
                return place
            case g.Loop() | g.Try() if body := step.bodies.get(
                part if type(part) is str else "body"
            ):
                return place._replace(graphs=(body.graph, *place.graphs))
            case g.Scatter() if part == GATHER:
                old = place.version.old.get(step.id)
                if old and any(
                    old.get(key) != getattr(placement, key) for key in ("into", "errors")
                ):
                    self._refuse(f"it has begun to gather {step.id!r}, which now gathers elsewhere")
                return place
            case g.Scatter() if str(part).startswith(BATCH):
                self._fit_batch(child, step)
                return None
            case g.Scatter(flow=None):
                self._must_load(child.notes.get(RESULT), None)
                return None
            case g.Scatter():
                name = placement.flow
            case g.Embedded():
                old = place.version.old.get(step.id, {}).get("flows", placement.flows)
                part = child.parent.notes.get("flow", old[0])
                name = part if part in placement.flows else None
        if name is None:
            self._refuse(f"it is in {part!r} of {step.id!r}, which that no longer has")
            return None
        whole = isinstance(placement, g.Embedded) and placement.inputs == WHOLE
        return self._enter(place, name, whole=whole)

    def _fit_batch(self, batch: Strand, step: Step[Any]) -> None:
        if (body := step.plan.flows.get(step.placement.flow)) is None:
            return
        version = self.versions[body]
        for id, _, _, ports in batch.notes.get(MOVES, ()):
            node = self._step(id, version, "has a batch that has passed")
            if node and not node.routes.keys() >= ({ports} if type(ports) is str else set(ports)):
                self._refuse(f"a batch has left {id!r} by a port that it no longer has")
        if version.converting:
            self._refuse(f"it has batches under way in {step.id!r}, which cannot be migrated")

    def _enter(self, outer: _Place, flow: str, *, whole: bool) -> _Place:
        """The start of a flow that is run from there, perhaps on the `whole` state."""
        inner = self.versions[outer.version.plan.flows[flow]]
        home = _Home.of(inner, outer.home if whole else None)
        return _Place(inner, home, (inner.plan.main.graph,))

    def _fit_ledger(self, strand: Strand, ledger: Ledger, place: _Place) -> dict[Any, _Place]:
        """Returns the place of each undo."""
        if ledger.point and (ledger.owed or UNDOING in strand.notes):
            back = self._step(ledger.point.placement, place.version, "would go back to")
            if back and back.graph is not place.graphs[0]:
                self._refuse(f"it would go back to {back.id!r}, which has moved")
        places = {}
        debts = (*ledger.owed.values(), *ledger.failed.values())
        if self.versions.pending:
            for debt in debts[::-1]:
                debt.state()  # each on its own, before the one that it is told from has changed
        for debt in debts:
            found = self._trace(debt)
            step = found and found.version.plan.steps.get(debt.placement)
            if not (found and step and "undo" in step.bodies):
                self._refuse(f"it may have to undo {debt.placement!r}, which has no undo now")
                continue
            if debt.later is None:
                debt.kept = self._convert(found.home, debt.kept)
                self._must_load(debt.kept, found.version)
            places[debt.number] = found._replace(graphs=(step.bodies["undo"].graph,))
        return places

    def _trace(self, debt: Debt) -> _Place | None:
        """Follow its address down to the flow of its step, and give it the new names on the way."""
        place, frames, ahead = self._top, [], deque(debt.flows)
        debt.flows = []

        def enter(*, whole: bool) -> _Place:
            debt.flows.append(place.version.flow(ahead.popleft()))
            return self._enter(place, debt.flows[-1], whole=whole)

        try:
            for frame in debt.address[:-1]:
                frames.append(place.version.frame(frame))
                old = place.version.old.get(frames[-1].placement, {})
                if ahead and ahead[0] in old.get("flows", [old.get("flow")]):
                    place = enter(whole="flows" in old and old.get("inputs") == WHOLE)
            while ahead:  # there is no old version, or it had already lost the placements
                place = enter(whole=not debt.floor)
        except KeyError:
            return None
        debt.address = Address((*frames, place.version.frame(debt.address[-1])))
        debt.placement = place.version.id(debt.placement)
        return place

    # States

    def _fit_states(self, strand: Strand, place: _Place) -> None:
        state, convert = strand.state, partial(self._convert, place.home)
        if (result := strand.notes.get(RESULT)) is not None:
            # A strand that shares its state comes after the one that has had it converted.
            before = self._former.get(state, state.wire)
            self._must_load(after := convert(apply(before, result[1])), place.version)
            if place.home.converting:
                result[1] = diff(convert(before), after)
        if place.home.converting:
            strand.revise(convert)
            strand.pin = convert(strand.pin)
            strand.origin = convert(strand.origin) if _needs_origin(strand) else ABSENT
        if strand.parent is None or state is not strand.parent.state:
            self._former[state] = state.wire
            state.wire = convert(state.wire)
            self._must_load(state.wire, place.version)

    def _fit_handed(self, strand: Strand, step: Step[Any], version: Version, pinned: Wire) -> None:
        """Items and mapped flows work on copies, which the migration of their source misses."""
        new, old = step.placement, version.old.get(step.id, {})
        if not isinstance(new, g.Scatter | g.Embedded) or new.inputs == WHOLE:
            return
        names = new.flows if isinstance(new, g.Embedded) else filter(None, [new.flow])
        begun = strand.children or any(type(key) is int for key in strand.notes)
        if not begun or any(self.versions[step.plan.flows[name]].converting for name in names):
            return
        before, after = self._former[strand.state], strand.state.wire
        paths = [(path, new.inputs.get(to, path)) for to, path in old.get("inputs", {}).items()]
        values = [(_at(before, was), _at(after, now)) for was, now in paths]
        if isinstance(new, g.Scatter) and new.over and "over" in old:
            values.append((_at(pinned, old["over"]), _at(strand.pin, new.over)))
        if not all(same(*pair) for pair in values):
            self._refuse(f"it is in {step.id!r}, which has copies of what the migration changes")

    def _fit_results(self, strand: Strand, step: Step[g.Scatter]) -> None:
        name = step.placement.flow
        inner = None if name is None else self.versions[step.plan.flows[name]]
        if inner and inner.converting and any(str(key).startswith(EARLY) for key in strand.notes):
            self._refuse(f"it has put away results of {step.id!r}, which cannot be migrated")
        for index, result in strand.notes.items():
            if type(index) is int and result[1] is not None:
                result[1] = (
                    result[1] if inner is None else self._convert(_Home.of(inner), result[1])
                )
                self._must_load(result[1], inner)

    def _convert(self, home: _Home, wire: Wire) -> Wire:
        if wire is ABSENT or not (migrations := home.converting):
            return wire
        if (id(wire), home) not in self._converted:
            state, new = home.state, wire
            try:
                new = editing.migrated(self._flow.codec, wire, state, migrations)
            except ValueRefused as refusal:
                self._refuse(f"its state cannot be migrated: {str(refusal).rstrip('.')}")
            self._converted[id(wire), home] = (wire, new)  # held, so that its id stays its own
        return self._converted[id(wire), home][1]

    def _must_load(self, wire: Wire, version: Version | None) -> None:
        try:
            editing.must_load(self._flow.codec, wire, version and version.plan.definition.state)
        except ValueRefused as refusal:
            if not any("cannot be migrated" in each for each in self.problems):
                self._refuse(f"its state no longer loads: {str(refusal).rstrip('.')}")


def _at(wire: Wire, path: str) -> Wire:
    path = path.removesuffix("?")
    return at(wire, path.split(".") if path else ())


def _needs_origin(strand: Strand) -> bool:
    """Whether its changes will be measured from there. A flow's input may lack later fields."""
    id, _, part = strand.frame
    is_branch = type(part) is str and strand.parent and strand.state is not strand.parent.state
    return bool(strand.forked or is_branch or id in (*PHASES, UNDO))


def _has_leg(split: Step[Any], key: str) -> bool:
    """Whether a round of it can have that strand, by way of a gather or another split too."""
    assert split.graph is not None
    if key in split.routes or _is_shortened(key):
        return True
    if (gather := gather_of(key)) is not None and gather.endswith(tuple(split.graph.gathers)):
        return True
    splits = (each for each in split.graph.placements.values() if isinstance(each, g.Split))
    return any(key.endswith(f"/{each.id}/{branch}") for each in splits for branch in each.routes)


def _is_shortened(key: str) -> bool:
    """Whether a round has put, or would put, a hash in the place of the ids that it starts with."""
    return shorten(key) != key or re.match("[0-9a-f]{16}.{60}", key) is not None


def _fatal_change(old: dict[str, Any], new: g.Placement, migrates: bool) -> str | None:
    """What has changed in a placement, so that its stored progress would mean something else.

    If the state `migrates`, a list may merely have moved.
    """
    if old["kind"] != new.kind:
        return f"which was a {old['kind']} and is a {new.kind}"
    if isinstance(new, g.Loop | g.Scatter):
        if (old.get("over") != new.over and not migrates) or bool(old.get("over")) != bool(
            new.over
        ):
            return "which goes over another list"
        # A scatter stores who is in which batch, so their size may change.
        batches = (old.get("batch"), new.batch)
        if len(set(batches if isinstance(new, g.Loop) else map(bool, batches))) > 1:
            return "which has another batch="
    if isinstance(new, g.Scatter):
        if not old.get("sources", {}).keys() <= new.sources.keys():
            return "which has lost a source"
        if ("flow" in old) != (new.flow is not None):
            return "which has another kind of body"
        if (new.into or new.strategy) and not (old.get("into") or old.get("strategy")):
            return "which has not kept the results that are now wanted"
    return None


def _is_ending(key: object) -> bool:
    return isinstance(key, str) and key.startswith(("ending", UNDOING))


def _endings(strand: Strand) -> Iterator[str]:
    """Where it is to go once a clean-up, or the other strands, have ended."""
    yield from (note[1] for key, note in strand.notes.items() if _is_ending(key) and note[1])
    yield from filter(None, [strand.facts.get("doom")])


def _rename(strand: Strand, version: Version) -> None:
    def counts(visits: dict[str, int]) -> dict[str, int]:
        # A count may be left of a step that went in an earlier version, and whose name is reused.
        known = sorted(visits, key=version.names.__contains__)
        return {version.id(id): visits[id] for id in known}

    strand.position = strand.position and version.id(strand.position)
    strand.visits = counts(strand.visits)
    if "doom" in strand.facts:
        strand.facts = {**strand.facts, "doom": version.id(strand.facts["doom"])}
    if strand.ledger and (point := strand.ledger.point):
        strand.ledger.point = Point(version.id(point.placement), counts(point.visits), point.state)
    notes, children = strand.notes, strand.children.values()
    strand.notes, strand.children = {}, {}
    for key, note in notes.items():
        name, *attempt = key if type(key) is tuple else (key,)
        what, _, leg = str(name).partition(" ")
        if _is_ending(key):
            note[1] = note[1] and version.id(note[1])
        elif leg and what in ("verdict", "failure", "deadline"):
            name = f"{what} {version.leg(leg)}"
        if leg and what == "verdict":
            note[0] = list(map(version.leg, note[0]))
            note[1] = {version.leg(each): branch for each, branch in note[1].items()}
        strand.notes[(name, *attempt) if attempt else name] = note
    for child in children:
        strand.adopt(child, version.frame(child.frame))
