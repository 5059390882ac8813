"""A drawing as it was sent, checked for sense and matched with the boxes that the file has."""

from collections import defaultdict
from typing import Any

from anabranch.formats.documents.tree import same
from anabranch.formats.drawings.shape import Box, Drawing, Lane
from anabranch.formats.drawings.sketch import CONTAINERS, Sketch, Written
from anabranch.formats.drawings.values import restored
from anabranch.model.errors import UsageError

MAX_NESTING = 40
"""Of lanes inside each other. More would not fit in a document."""
_OWN = ("pre", "steps", "post")


class Graph:
    def __init__(self, drawing: Drawing, old: Sketch) -> None:
        self.old = old
        self.boxes: dict[str, Box] = {each["key"]: each.copy() for each in drawing["boxes"]}
        self.lanes: dict[str, Lane] = {each["key"]: each for each in drawing["lanes"]}
        if len(self.boxes.keys() | self.lanes.keys()) < len(drawing["boxes"] + drawing["lanes"]):
            raise _senseless("two of its boxes and lanes have one key")
        self.held: dict[str | None, dict[str, str]] = defaultdict(dict)
        """The lanes of each box, and of the flow, by name."""
        self.members: dict[str, list[str]] = {key: [] for key in self.lanes}
        self.wires: dict[str, dict[str, str]] = {key: {} for key in (*self.lanes, *self.boxes)}
        self._index(drawing)
        self.was = self._match()
        self.now = {written.box["key"]: key for key, written in self.was.items()}
        """The key of each box and lane of the file that is still there, by its key in the file."""
        self.bodies: dict[str, Any] = {}
        for lane in old.drawing["lanes"]:
            owner = lane["box"] and self.now.get(lane["box"], "")
            if key := self.held[owner].get(lane["name"]):
                self.now[lane["key"]], self.bodies[key] = key, old.bodies[lane["key"]]
        self.old_wires = {
            (self.now.get(each["source"]), each["port"]): self.now.get(each["target"])
            for each in old.drawing["wires"]
        }
        self.astray = {
            (self.now[source], port): id
            for (source, port), id in old.astray.items()
            if source in self.now and port not in self.wires[self.now[source]]
        }
        for key, written in self.was.items():
            box = self.boxes[key]
            box["options"] = restored(box["options"], had := written.box["options"])
            if "id" in had and box["id"] and box["options"].get("wait") == had.get("wait"):
                # Saving may have written it, which the page does not know.
                box["options"].setdefault("id", had["id"])

    def _index(self, drawing: Drawing) -> None:
        for key, box in self.boxes.items():
            if box["lane"] not in self.lanes:
                raise _senseless(f"the box {key!r} is in no lane")
            self.members[box["lane"]].append(key)
        for key, lane in self.lanes.items():
            owner, name = lane["box"], lane["name"]
            if (owner not in self.boxes or name in _OWN) and (
                owner is not None or name not in _OWN
            ):
                raise _senseless(f"the lane {key!r} belongs to nothing that can have `{name}`")
            if self.held[owner].setdefault(name, key) != key:
                raise _senseless(f"the lane {key!r} is a second `{name}`")
        if "steps" not in self.held[None]:
            raise _senseless("it has no lane `steps`")
        self.around = {key: self._around(key) for key in self.lanes}
        """The boxes that hold each lane, from the inside out."""
        for wire in drawing["wires"]:
            source, port, target = wire["source"], wire["port"], wire["target"]
            if source not in self.wires or target not in self.wires:
                raise _senseless(f"the wire from {source!r} to {target!r} has a loose end")
            if self.wires[source].setdefault(port, target) != target:
                raise _senseless(f"the port {port!r} of {source!r} has two wires")

    def _around(self, lane: str) -> list[str]:
        found: list[str] = []
        while (box := self.lanes[lane]["box"]) is not None:
            if len(found) >= MAX_NESTING:
                raise _senseless(f"its boxes are inside themselves, or over {MAX_NESTING} deep")
            found.append(box)
            lane = self.boxes[box]["lane"]
        return found

    def _match(self) -> dict[str, Written]:
        """The page keeps its own keys after saving, and then only the ids are the file's."""
        left, was = dict(self.old.written), {}

        def take(key: str, old: str | None) -> None:
            if old in left and left[old].box["kind"] == self.boxes[key]["kind"] and key not in was:
                was[key] = left.pop(old)

        for key, box in self.boxes.items():
            if key in left and left[key].box["id"] == box["id"]:
                take(key, key)
        by_id = defaultdict(list)
        for key, each in left.items():
            by_id[self.old.scope(key), each.box["id"]].append(key)
        for key in sorted(self.boxes, key=lambda key: len(self.around[self.boxes[key]["lane"]])):
            scatter = self.scope(self.boxes[key]["lane"])
            if scatter is None or scatter in was:
                scope = f"{was[scatter].box['key']}/" if scatter else ""
                for old in by_id.get((scope, self.boxes[key]["id"]), ()):
                    take(key, old)
        for key in self.boxes:
            take(key, key)
        moved = {each.box["id"]: key for key, each in left.items()}  # into or out of a scatter
        for key, box in self.boxes.items():
            take(key, moved.get(box["id"]))
        return was

    def scope(self, lane: str) -> str | None:
        """The scatter whose body it is in. Ids are unique only there."""
        for box in self.around[lane]:
            if self.boxes[box]["kind"] == "scatter" and self.lanes[lane]["name"] == "body":
                return box
            lane = self.boxes[box]["lane"]
        return None

    def has_changed_scope(self, key: str) -> bool:
        if key not in self.was:
            return False
        had = self.old.scope(self.was[key].box["key"])
        return (had and self.now.get(had[:-1], had)) != (self.scope(self.lane_of(key)) or "")

    def has_body(self, key: str) -> bool:
        box = self.boxes[key]
        is_named = box["kind"] == "scatter" and isinstance(box["options"].get("scatter"), str)
        is_filled = bool(self.members.get(self.held[key].get("body", "")))
        return box["kind"] in CONTAINERS and (is_filled or not is_named)

    def lane_of(self, key: str) -> str:
        return self.boxes[key]["lane"] if key in self.boxes else key

    def is_unchanged(self) -> bool:
        """In its steps, that is."""
        old = self.old.drawing
        wires = {(key, port): to for key, each in self.wires.items() for port, to in each.items()}
        return (
            len(self.now) == len(self.wires) == len(old["boxes"]) + len(old["lanes"])
            and wires == self.old_wires
            and all(self._is_as_it_was(key, each.box) for key, each in self.was.items())
        )

    def _is_as_it_was(self, key: str, old: Box) -> bool:
        box = self.boxes[key]
        return box["lane"] == self.now[old["lane"]] and _same_options(
            box["options"], old["options"]
        )


def _same_options(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)


def _senseless(why: str) -> UsageError:
    return UsageError(f"The drawing makes no sense: {why}.")
