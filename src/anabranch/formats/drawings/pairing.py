"""What a drawing leaves unsaid: which gather is a split's, and where an unwired port leads."""

from collections.abc import Mapping

from anabranch.authoring.lower import Ports
from anabranch.formats.drawings.graph import Graph
from anabranch.formats.drawings.sketch import GATHERING


def partners_of(graph: Graph, ports: Mapping[str, Ports]) -> dict[str, str]:
    """Each split's gather: the one it had, or the first that its branches reach.

    A split loses the wires of the branches that it no longer has.
    """
    splits = [key for key, box in graph.boxes.items() if box["kind"] == "split"]
    for key in splits:
        wires = graph.wires[key]
        graph.wires[key] = {port: wires[port] for port in ports[key].onward if port in wires}
    partners = {}
    for key in splits:
        was, box = graph.was.get(key), graph.boxes[key]
        had = graph.now.get(was.partner or "") if was else None
        found = [it for it in _branches(graph, key) if graph.boxes[it]["kind"] == "gather"]
        if had and graph.lane_of(had) == box["lane"] and (had in found or not found):
            partners[key] = had
        elif found:
            is_as_written = was and not was.partner and found[0] in graph.was
            if not is_as_written or box["options"].get("needs"):
                partners[key] = found[0]
    return partners


def _branches(graph: Graph, split: str, *, until: str | None = None) -> list[str]:
    """What its branches reach, up to a gather. The gathers of inner splits are left out."""
    lane, found = graph.lane_of(split), []
    seen, ahead = {split}, [(to, 0) for to in graph.wires[split].values()]
    for key, depth in ahead:
        if key in seen or key not in graph.boxes or graph.boxes[key]["lane"] != lane:
            continue
        seen.add(key)
        kind = graph.boxes[key]["kind"]
        if kind != "gather" or not depth or until:
            found.append(key)
        if key != until and (kind != "gather" or depth):
            inner = depth + (kind == "split") - (kind == "gather")
            ahead += [(to, inner) for to in graph.wires[key].values()]
    return found


def lead_on(graph: Graph, ports: Mapping[str, Ports], partners: Mapping[str, str]) -> None:
    """An unwired port ends its branch, whose changes would otherwise be lost, or its lane."""
    ends: dict[str, str] = {}
    regions = {
        split: [split, *_branches(graph, split, until=gather)] for split, gather in partners.items()
    }
    for split in sorted(regions, key=lambda each: -len(regions[each])):
        gather = partners[split]
        ends |= {key: gather for key in regions[split] if key != gather}
    for key, box in graph.boxes.items():
        for port in ports[key].onward:
            if port not in ports[key].required and (key, port) not in graph.astray:
                graph.wires[key].setdefault(port, ends.get(key, box["lane"]))


def nests(graph: Graph, split: str, partners: Mapping[str, str]) -> bool:
    """Whether it is written as one step with its gather."""
    gather = partners[split]
    was, options = graph.was.get(gather), graph.boxes[gather]["options"]
    is_own = was is None or (was.is_nested and graph.now.get(was.anchor.key) == split)
    is_shared = sum(each == gather for each in partners.values()) > 1
    is_plain = options.keys() <= {"gather", *GATHERING} and not graph.held[split]
    return is_own and is_plain and not is_shared
