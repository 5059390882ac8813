"""A document as an editor has it: drawn, and written again from a drawing."""

import re
from functools import cached_property
from typing import Any, NamedTuple

from anabranch.formats.documents.loading import translated
from anabranch.formats.documents.names import Names
from anabranch.formats.documents.splicing import spliced
from anabranch.formats.documents.text import apart, parse, stem
from anabranch.formats.documents.tree import Path, plain
from anabranch.formats.drawings.faults import faults_of
from anabranch.formats.drawings.graph import Graph
from anabranch.formats.drawings.shape import Box, Drawing, DrawnFault
from anabranch.formats.drawings.sketch import NOT_SETTINGS, Sketch, canvas_of, flow_at
from anabranch.formats.drawings.survey import Survey
from anabranch.formats.drawings.values import in_order, restored
from anabranch.formats.drawings.writing import Step, Writer, loose_steps, unwrapped
from anabranch.model.errors import Fault, FlowError, Unknown, suggest
from anabranch.state import hints

_PATH = re.compile(r"\w+(\.\w+)*")
_MOST_PATHS = 2000


class Edited(NamedTuple):
    """`boxes` are as the new file has them, and they and `faults` go by the drawing's keys."""

    data: bytes
    name: str
    """Of the file's main flow."""
    boxes: dict[str, Box]
    runs: dict[str, list[str]]
    faults: list[DrawnFault]
    paths: list[str]


class Document:
    """Raises FlowError if the file holds nothing that can be drawn."""

    def __init__(self, data: bytes, file: str, names: Names) -> None:
        self.data, self.file, self._names = data, file, names
        read = parse(data, apart(file)[0])
        self.tree = plain(ours := translated(read, file, names))
        self.is_ours = ours is read
        if not isinstance(self.tree, dict) or "steps" not in self.tree:
            raise FlowError(stem(file), [Fault("", "it has no `steps`.", file)])
        self.name = _name(self.tree, file)
        inner = self.tree.get("flows")
        self.flows: dict[str, Path] = {self.name: ()}
        for name, each in inner.items() if isinstance(inner, dict) else ():
            if isinstance(each, dict):
                self.flows.setdefault(name, ("flows", name))
        self._sketches: dict[str, Sketch] = {}

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self.tree, self.file, self._names)

    def sketch(self, flow: str | None = None) -> Sketch:
        if (name := flow or self.name) not in self.flows:
            raise Unknown(f"{self.file} has no flow {name!r}. {suggest(name, self.flows)}")
        if name not in self._sketches:
            self._sketches[name] = Sketch(self.tree, self.flows[name], name, self._survey)
        return self._sketches[name]

    def faults(self, flow: str | None = None) -> list[DrawnFault]:
        return faults_of(self.sketch(flow))

    def paths(self, flow: str | None = None) -> list[str]:
        return _paths(self.sketch(flow))

    def edit(self, drawing: Drawing, flow: str | None = None) -> Edited:
        """The file with this drawing in the place of one of its flows."""
        old = self.sketch(flow)
        within, graph = self.flows[flow or self.name], Graph(drawing, old)
        settings = restored(drawing["settings"], old.drawing["settings"])
        settings = {key: each for key, each in settings.items() if key not in NOT_SETTINGS}
        name = flow or self.name
        if within or ("name" not in old.flow and settings.get("name") == name):
            settings.pop("name", None)

        def document(steps: dict[str, Any]) -> Any:
            others = {key: old.flow[key] for key in ("flows", "canvas") if key in old.flow}
            return _with(self.tree, within, in_order(settings | steps | others, old.flow))

        def sketched(tree: Any) -> Sketch:
            survey = Survey(tree, self.file, self._names)
            return Sketch(tree, within, name if within else _name(tree, self.file), survey)

        if graph.is_unchanged():
            own = {key: old.flow[key] for key in NOT_SETTINGS[:4] if key in old.flow}
            tree, origins = document(own), {}
            new = sketched(tree)
            keys = {key: each.box["key"] for key, each in graph.was.items()}
        else:
            writer = self._writer(graph, document({"steps": loose_steps(graph)}), within)
            while True:
                steps: dict[Path, Step] = {}
                tree = document(unwrapped(writer.flow(), within, steps))
                new = sketched(tree)
                keys = {
                    each.key: new.at[at] for at, each in steps.items() if each.key and at in new.at
                }
                ids = {key: new.written[each].box["id"] for key, each in keys.items()}
                if not writer.ids.mend(ids):
                    break
            keys |= {
                gather: partner
                for split, gather in writer.pairs.items()
                if (partner := new.written[keys[split]].partner)
            }
            origins = {path: each.origin for path, each in steps.items()}
        tree = _with(tree, within, _with_canvas(flow_at(tree, within), drawing, keys, old))
        theirs = {each: key for key, each in keys.items()}
        faults: list[DrawnFault] = [
            {**it, "box": theirs.get(it["box"] or "")} for it in faults_of(new)
        ]
        found = {key: new.written[each] for key, each in keys.items()}
        return Edited(
            spliced(self.data, self.file, tree, origins),
            _name(tree, self.file),
            {key: each.box for key, each in found.items()},
            {key: each.runs for key, each in found.items()},
            faults,
            _paths(new),
        )

    def _writer(self, graph: Graph, loose: Any, within: Path) -> Writer:
        # The flow may embed itself, and then has the ends that it is drawn with.
        placed = Survey(loose, self.file, self._names, checks=False).placed
        by_key = {key: placed.get((*within, "steps", at)) for at, key in enumerate(graph.boxes)}
        return Writer(graph, by_key, [name for name, path in self.flows.items() if path])


def _name(tree: dict[str, Any], file: str) -> str:
    name = tree.get("name")
    return str(name) if name and isinstance(name, str | int) else stem(file)


def _with(tree: Any, path: Path, value: Any) -> Any:
    return tree | {path[0]: _with(tree[path[0]], path[1:], value)} if path else value


def _with_canvas(flow: Any, drawing: Drawing, keys: dict[str, str], old: Sketch) -> Any:
    def pair(numbers: Any) -> list[float]:
        return [int(each) if each == int(each) else each for each in numbers]

    def notes(drawing: Drawing) -> list[dict[str, Any]]:
        return [
            {k: v if k == "text" else pair(v) for k, v in it.items()} for it in drawing["notes"]
        ]

    boxes = [each for each in drawing["boxes"] if each["key"] in keys]
    at = {keys[each["key"]]: each["at"] for each in boxes if each["at"] is not None}
    had = canvas_of(old.flow)
    made: dict[str, Any] = {
        # A drag ends between pixels, and a file should not say where.
        "boxes": {
            key: pair(each if tuple(each) == had.boxes.get(key) else map(round, each))
            for key, each in in_order(at, had.boxes).items()
        },
        "collapsed": list(
            in_order({keys[it["key"]]: 0 for it in boxes if it["collapsed"]}, had.collapsed)
        ),
        "notes": notes(drawing),
    }
    written = old.flow.get("canvas")
    shown = {key: each for key, each in made.items() if each}
    drawn = old.drawing
    is_same = (
        {key: tuple(each) for key, each in at.items()}
        == {each["key"]: each["at"] for each in drawn["boxes"] if each["at"]}
        and set(made["collapsed"]) == {each["key"] for each in drawn["boxes"] if each["collapsed"]}
        and made["notes"] == notes(drawn)
    )
    if is_same:
        return flow
    rest = {key: each for key, each in flow.items() if key != "canvas" or shown}
    canvas = in_order(restored(shown, written), written if isinstance(written, dict) else ())
    return rest | ({"canvas": canvas} if shown else {})


def _paths(sketch: Sketch) -> list[str]:
    """The state's fields, and the paths that steps write to."""
    settings, found = sketch.drawing["settings"], dict[str, None]()
    flow = sketch.survey.flows.get(str(settings["name"]))
    if flow is not None:
        found |= dict.fromkeys(state_paths(flow.state, flow.definition.defaults))
    for key, each in sketch.written.items():
        options = each.box["options"]
        written = [options.get(name) for name in ("into", "errors", "report")]
        written.append(options.get("item") if each.box["kind"] == "loop" else None)
        given = options.get("with")
        values = (
            given.get("values")
            if options.get("node") == "set" and isinstance(given, dict)
            else None
        )
        for mapping in (values, options.get("outputs"), options.get("fallback")):
            written += mapping if isinstance(mapping, dict) else ()
        if not sketch.scope(key):
            found |= {it: None for it in written if isinstance(it, str) and _PATH.fullmatch(it)}
    return list(found)[:_MOST_PATHS]


def state_paths(state: Any, defaults: Any) -> list[str]:
    found = [("", state, defaults)]
    for path, hint, value in found:
        if path.count(".") < 3 and len(found) < _MOST_PATHS:
            fields = {
                k: it
                for each in hints.options(hint)
                for k, it in (hints.fields_of(each) or {}).items()
            }
            given = value if isinstance(value, dict) else {}
            found += [
                (f"{path}.{name}" if path else name, fields.get(name, Any), given.get(name))
                for name in {**fields, **given}
            ]
    return [path for path, _, _ in found[1:]]
