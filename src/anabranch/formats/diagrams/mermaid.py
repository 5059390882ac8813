"""A diagram as a Mermaid flowchart."""

import re

from anabranch.formats.diagrams.diagram import Diagram
from anabranch.formats.diagrams.labels import wrapped
from anabranch.formats.diagrams.parts import AMBER, COLOURS, GREY, RED, Box, Cluster

_SHAPES = {
    "node": '["{}"]',
    "flow": '[["{}"]]',
    "control": '("{}")',
    "wait": '[/"{}"/]',
    "start": '(["{}"])',
    "end": '(["{}"])',
    "failure": '(["{}"])',
    "fallback": '("{}")',
    "point": '((" "))',
}
_COLOURS = COLOURS | {"failure": RED, "fallback": RED, "wait": AMBER}
_LINES = {"route": "-->", "failure": "-.->", "aside": "-.->"}
# Labels are HTML and Markdown at once, so all but the plainest characters become entities.
_SPECIAL = re.compile(r"[^\w ,:()/.-]|(?<![^\W_])_|_(?![^\W_])|^-|(?<=\d)[.)](?= )|(?<=fa):")


def to_mermaid(diagram: Diagram) -> str:
    """Its fills are translucent and its text is the theme's, so that it suits a dark page too."""
    lines = ["flowchart TD"]
    coloured: dict[str, list[str]] = {}
    for depth, part in diagram.root.walk():
        indent = "  " * depth
        if part is None:
            lines.append(f"{indent}end")
        elif isinstance(part, Cluster):
            # Mermaid leaves room for one line above a subgraph's boxes.
            title = ", ".join([f"{part.kind} {part.title}".strip(), *part.notes])
            lines += [f'{indent}subgraph {part.id}["{_escape(title)}"]', f"{indent}  direction TB"]
            coloured.setdefault(_COLOURS[part.kind], []).append(part.id)
        elif part.shape != "hidden":
            lines.append(f"{indent}{part.id}{_SHAPES[part.shape].format(_label(part))}")
            coloured.setdefault(_COLOURS.get(part.shape, GREY), []).append(part.id)
    arrows = [
        each
        for each in diagram.arrows
        if not any(isinstance(end, Box) and end.shape == "hidden" for end in each[:2])
    ]
    for source, target, label, style, back in arrows:
        text = f'|"{_escape(label)}"|' if label else ""
        if back:  # a line with no head, since Mermaid may turn a cycle upside down
            lines.append(f"  {target.id} -.-|repeat| {source.id}")
        else:
            lines.append(f"  {source.id} {_LINES[style]}{text} {target.id}")
    if failures := [str(index) for index, each in enumerate(arrows) if each.style == "failure"]:
        lines.append(f"  linkStyle {','.join(failures)} stroke:{RED},stroke-width:3px")
    for index, (colour, ids) in enumerate(coloured.items()):
        lines.append(f"  classDef c{index} fill:{colour}14,stroke:{colour}")
        lines.append(f"  class {','.join(ids)} c{index}")
    return "\n".join(lines)


def _label(box: Box) -> str:
    return (
        "<br>".join(_escape(line) for text in (box.title, *box.notes) for line in wrapped(text))
        or " "
    )


def _escape(text: str) -> str:
    return _SPECIAL.sub(lambda match: f"#{ord(match[0])};", text)
