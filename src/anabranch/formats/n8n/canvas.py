"""n8n's positions, spread out so that our wider boxes and our containers do not overlap."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from anabranch.authoring.ids import gather_id
from anabranch.formats.n8n.core.given import number
from anabranch.formats.n8n.export import Node, Tree

Pair = tuple[float, float]

_BOX, _GAP = (220, 70), (60, 40)
_PORT, _FRAME = 22, (200, 60)
"""What each port adds to a box's height, and a container around each of its bodies."""
_NEAR = 60
"""Nodes that are closer than this in n8n share a column, or a row."""
_BODIES = ("try", "catch", "finally", "loop", "group")
_ORDERING = {"n8n.next", "n8n.back", "n8n.flush", "n8n.queue"}
_LAST = {"n8n.finish", "n8n.return"}


def canvas(steps: list[Tree], positions: Mapping[str, Pair], notes: Sequence[Node]) -> Tree:
    boxes: dict[str, list[int]] = {}
    _, axes = _arrange(steps, positions, boxes)
    made = []
    for note in notes:
        given: Any = note.raw.get("parameters")
        given = given if isinstance(given, dict) else {}
        size = number(given.get("width"), 240), number(given.get("height"), 160)
        at = [axis.place(note.position[way]) for way, axis in enumerate(axes)]
        to = [axis.place(note.position[way] + size[way]) for way, axis in enumerate(axes)]
        spans = [max(to[way] - at[way], round(size[way])) for way in (0, 1)]
        made.append({"text": str(given.get("content", "")), "at": at, "size": spans})
    return {"boxes": boxes} | ({"notes": made} if made else {})


class _Axis:
    """Columns, or rows, each as wide as it has to be and no nearer to the last than in n8n."""

    def __init__(self, places: Sequence[float]) -> None:
        self.starts: list[float] = []
        for place in sorted(places):
            if not self.starts or place - self.starts[-1] >= _NEAR:
                self.starts.append(place)
        self.sizes, self.offsets = [0.0] * len(self.starts), [0.0]

    def index(self, place: float) -> int:
        return max(0, bisect_right(self.starts, place) - 1)

    def spread(self, gap: float, *, tight: bool) -> float:
        for at, size in enumerate(self.sizes[:-1]):
            apart = 0 if tight else self.starts[at + 1] - self.starts[at]
            self.offsets.append(self.offsets[-1] + max(size + gap, apart))
        return self.offsets[-1] + self.sizes[-1]

    def place(self, place: float) -> int:
        """Where a point comes to lie that is not a box's."""
        at = self.index(place)
        beyond = place - self.starts[at]
        if at + 1 < len(self.starts) and beyond > 0:
            apart = self.starts[at + 1] - self.starts[at]
            beyond *= (self.offsets[at + 1] - self.offsets[at]) / apart
        elif beyond > _NEAR:
            beyond += self.sizes[at] - _NEAR
        return round(self.offsets[at] + beyond)


def _flat(steps: Sequence[Any]) -> Iterator[Tree]:
    """The steps that are drawn in one body. Those of branches and routes are among them."""
    for each in (each for each in steps if isinstance(each, dict)):
        yield each
        for inner in (*each.get("split", {}).values(), *each.get("route", {}).values()):
            yield from _flat(inner if isinstance(inner, list) else ())
        if "split" in each:
            yield {"id": gather_id(each["id"])}


def _aside(flat: list[Tree], positions: Mapping[str, Pair]) -> dict[str, Pair]:
    """The steps that only keep n8n's order get a row below its nodes, and the last a column."""
    known = [positions[each["id"]] for each in flat if each["id"] in positions] or [(0, 0)]
    (right, level), below = max(known), max(y for _, y in known) + _NEAR
    found = {}
    for each in flat:
        nodes = {each.get("node"), *each}
        if nodes & _LAST:
            found[each["id"]] = (right + 2 * _NEAR, level)
        elif nodes & _ORDERING:
            fork = each["id"].rpartition(":")[0]
            found[each["id"]] = (positions.get(fork, (right + _NEAR, 0))[0], below)
    return found


def _arrange(
    steps: list[Tree], positions: Mapping[str, Pair], boxes: dict[str, list[int]],
    within: Pair | None = None,
) -> tuple[Pair, tuple[_Axis, _Axis]]:  # fmt: skip
    """Returns the body's size. Any other step that n8n lacks goes beside the one before it.

    A container, whose place is `within`, keeps the order of its nodes but not their distances.
    """
    flat, places, sizes, place = list(_flat(steps)), [], [], within or (0, 0)
    aside = _aside(flat, positions)
    for each in flat:
        place = positions.get(each["id"], place)
        inner = [_arrange(each[key], positions, boxes, place)[0] for key in _BODIES if key in each]
        head = _BOX[1] + _PORT * (1 + len(each.get("split") or each.get("route") or ()))
        places.append(aside.get(each["id"], place))
        widths = [_BOX[0], *(width + _FRAME[0] for width, _ in inner)]
        sizes.append((max(widths), head + sum(height + _FRAME[1] for _, height in inner)))
    columns, rows = axes = _Axis([x for x, _ in places]), _Axis([y for _, y in places])
    used: dict[tuple[int, int], float] = defaultdict(float)
    cells = []
    for (x, y), (width, height) in zip(places, sizes, strict=True):
        column, row = cell = columns.index(x), rows.index(y)
        cells.append((column, row, used[cell]))
        columns.sizes[column] = max(columns.sizes[column], used[cell] + width)
        rows.sizes[row] = max(rows.sizes[row], height)
        used[cell] += width + _GAP[0]
    tight = within is not None
    size = columns.spread(_GAP[0], tight=tight), rows.spread(_GAP[1], tight=tight)
    for each, (column, row, shift) in zip(flat, cells, strict=True):
        boxes[each["id"]] = [round(columns.offsets[column] + shift), round(rows.offsets[row])]
    return size, axes
