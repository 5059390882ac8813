"""A diagram in Graphviz's DOT language."""

import html
from collections.abc import Iterator

from anabranch.formats.diagrams.diagram import Diagram
from anabranch.formats.diagrams.labels import wrapped
from anabranch.formats.diagrams.parts import AMBER, COLOURS, GREY, RED, Arrow, Box, Cluster, Part

_INK, _FAINT = "#1e293b", "#526075"
# These have the same widths, so an SVG fits its text on another system too.
_FONTS = "Arial,Liberation Sans,Helvetica,sans-serif"
_PILL = 'style="rounded,filled", height=0.3, width=0.6'
_SHAPES = {
    "node": "",
    "flow": "peripheries=2",
    "control": f'{_PILL}, fillcolor="#e2e8f0"',
    "wait": f'shape=note, color="{AMBER}", fillcolor="#fef9c3"',
    "start": 'shape=oval, height=0.3, margin="0.05,0.03", fillcolor="#e2e8f0"',
    "end": 'shape=oval, height=0.3, margin="0.05,0.03", fillcolor="#e2e8f0", penwidth=2',
    "failure": f'shape=oval, margin="0.05,0.03", color="{RED}", fillcolor="#fde8e8", penwidth=2',
    "fallback": f'{_PILL}, color="{RED}", fillcolor="#fdf3f3"',
    "point": f'shape=point, width=0.09, height=0.09, fillcolor="{GREY}"',
    "hidden": "shape=point, width=0, height=0, style=invis",
}
_STYLES = {
    "route": "",
    "failure": f'color="{RED}", fontcolor="{RED}", style=dashed',
    "aside": "style=dotted, penwidth=1.3, arrowhead=vee, arrowtail=vee",
    "hidden": "style=invis",
}


def to_dot(diagram: Diagram) -> str:
    """It has a white ground of its own, so that it can be read on a dark page."""
    name = diagram.root.title
    lines = [
        f'digraph "{_escape(name)}" {{',
        f'  graph [fontname="{_FONTS}", fontsize=15, fontcolor="{_INK}", bgcolor=white, pad=0.2,',
        "    compound=true, newrank=true, nodesep=0.35, ranksep=0.3, labelloc=t, labeljust=l,",
        f"    label={_label(_rows(name, '<b>{}</b>'))}];",
        f'  node [fontname="{_FONTS}", fontsize=12, fontcolor="{_INK}", color="{GREY}", shape=box,',
        '    style=filled, fillcolor=white, height=0.36, margin="0.14,0.06"];',
        f'  edge [fontname="{_FONTS}", fontsize=10, fontcolor="{_FAINT}", color="{GREY}",',
        "    arrowsize=0.7];",
    ]
    for depth, part in diagram.root.walk():
        own = ["}"] if part is None else _box(part) if isinstance(part, Box) else _cluster(part)
        lines += ("  " * depth + line for line in own)
    return "\n".join([*lines, *map(_arrow, diagram.arrows), "}"])


def _box(box: Box) -> Iterator[str]:
    label = _label(_rows(box.title) + _notes(box))
    yield f"{box.id} [{', '.join(filter(None, [f'label={label}', _SHAPES[box.shape]]))}];"


def _cluster(cluster: Cluster) -> Iterator[str]:
    colour = COLOURS[cluster.kind]
    first, *rest = _rows(cluster.title) or [""]
    head = f'<font color="{colour}"><b>{cluster.kind}</b></font>  {first}'.rstrip()
    label = _label([head, *rest, *_notes(cluster)], ' align="left"')
    border = ",dashed" * (cluster.kind in ("undo", "pre", "post"))
    yield f"subgraph cluster_{cluster.id} {{"
    yield f'  graph [label={label}, fontsize=12, style="rounded,filled{border}", margin=12,'
    yield f'    color="{colour}", fillcolor="{_tint(colour)}", penwidth=1.3];'


def _arrow(arrow: Arrow) -> str:
    ends = [
        (arrow.source, _inner(arrow.source, "last")),
        (arrow.target, _inner(arrow.target, "first")),
    ]
    (source, tail), (target, head) = ends[::-1] if arrow.back else ends
    # Graphviz leaves no room for an arrow between a box and a border, unless it has a label.
    label = _rows(arrow.label, " {} ") or [" "] * (source is not tail or target is not head)
    looks = [
        f"label={_label(label)}" * bool(label),
        f"ltail=cluster_{source.id}" * (source is not tail),
        f"lhead=cluster_{target.id}" * (target is not head),
        "dir=back" * arrow.back,
        _STYLES[arrow.style],
    ]
    attributes = ", ".join(filter(None, looks))
    return f"  {tail.id} -> {head.id}{f' [{attributes}]' * bool(attributes)};"


def _inner(part: Part, end: str) -> Box:
    """Graphviz leads arrows between boxes, and then cuts them off at a cluster's border."""
    while isinstance(part, Cluster):
        part = getattr(part, end)
    return part


def _tint(colour: str) -> str:
    return "#" + bytes(255 - (255 - each) // 14 for each in bytes.fromhex(colour[1:])).hex()


def _notes(part: Part) -> list[str]:
    small = f'<font point-size="10" color="{_FAINT}">{{}}</font>'
    return [row for note in part.notes for row in _rows(note, small)]


def _rows(text: str, markup: str = "{}") -> list[str]:
    return [markup.format(_escape(line)) for line in wrapped(text)]


def _label(rows: list[str], align: str = "") -> str:
    """Several lines are a table, because line breaks alone leave no space between them."""
    if not rows[1:]:
        return f"<{rows[0]}>" if rows else '""'
    cells = "".join(f"<tr><td{align}>{row}</td></tr>" for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'


def _escape(text: str) -> str:
    """Even in its HTML, Graphviz gives a backslash a meaning."""
    return html.escape(text).replace("\\", "\\\\")
