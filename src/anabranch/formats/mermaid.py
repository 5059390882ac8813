"""A diagram as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from anabranch.formats.diagram import Box, Cluster, Diagram

_SHAPES = {
    "node": '["{}"]',
    "control": '{{{{"{}"}}}}',
    "wait": '[/"{}"/]',
    "terminal": '(["{}"])',
    "flow": '[["{}"]]',
    "point": '((" "))',
}
# Labels are HTML and Markdown at once, so all but the plainest characters become entities.
_SPECIAL = re.compile(r"[^\w ,:()/.-]|(?<![^\W_])_|_(?![^\W_])|^-|(?<=\d)[.)](?= )|(?<=fa):")


def to_mermaid(diagram: Diagram) -> str:
    lines = ["flowchart TD", *_parts(diagram.root, "  ")]
    for source, target, label, dashed in diagram.arrows:
        text = f'|"{_escape(label)}"|' if label else ""
        lines.append(f"  {source} {'-.->' if dashed else '-->'}{text} {target}")
    return "\n".join(lines)


def _parts(cluster: Cluster, indent: str) -> Iterator[str]:
    for part in cluster.parts:
        if isinstance(part, Box):
            label = "<br>".join(map(_escape, part.lines))
            yield f"{indent}{part.id}{_SHAPES[part.shape].format(label)}"
        else:
            yield f'{indent}subgraph {part.id}["{_escape(part.label)}"]'
            yield from _parts(part, indent + "  ")
            yield f"{indent}end"


def _escape(text: str) -> str:
    return _SPECIAL.sub(lambda match: f"#{ord(match[0])};", text)
