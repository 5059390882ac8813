"""A diagram in Graphviz's DOT language."""

from collections.abc import Iterator

from anabranch.formats.diagram import Box, Cluster, Diagram

_SHAPES = {
    "node": "shape=box",
    "control": 'shape=box, style="rounded,filled", fillcolor=gray92',
    "wait": "shape=parallelogram, margin=0",
    "terminal": "shape=oval",
    "flow": "shape=box, peripheries=2",
    "point": "shape=point",
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def to_dot(diagram: Diagram) -> str:
    lines = [
        f"digraph {_quote(diagram.root.label)} {{",
        '  graph [fontname="Helvetica", labeljust=l, style=rounded, color=gray60];',
        '  node [fontname="Helvetica"];',
        '  edge [fontname="Helvetica", fontsize=11];',
        *_parts(diagram.root, "  "),
    ]
    for source, target, label, dashed in diagram.arrows:
        looks = [f"label={_quote(label)}"] * bool(label) + ["style=dashed"] * dashed
        attributes = f" [{', '.join(looks)}]" if looks else ""
        lines.append(f"  {source} -> {target}{attributes};")
    return "\n".join([*lines, "}"])


def _parts(cluster: Cluster, indent: str) -> Iterator[str]:
    for part in cluster.parts:
        if isinstance(part, Box):
            yield f"{indent}{part.id} [label={_quote(*part.lines)}, {_SHAPES[part.shape]}];"
        else:
            yield f"{indent}subgraph cluster_{part.id} {{"
            yield f"{indent}  label={_quote(part.label)};"
            yield from _parts(part, indent + "  ")
            yield f"{indent}}}"


def _quote(*lines: str) -> str:
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in lines)
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in printable) + '"'
