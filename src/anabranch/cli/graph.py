"""The command that draws a flow."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from anabranch.cli.app import App
from anabranch.cli.exits import OK
from anabranch.cli.output import Streams
from anabranch.formats.diagrams.diagram import Diagram
from anabranch.formats.diagrams.dot import to_dot
from anabranch.formats.diagrams.mermaid import to_mermaid
from anabranch.formats.diagrams.pictures import to_png, to_svg
from anabranch.model.errors import UsageError

_TEXTS = {"mermaid": to_mermaid, "dot": to_dot, "svg": to_svg}
_SUFFIXES = {".mmd": "mermaid", ".dot": "dot", ".gv": "dot", ".svg": "svg", ".png": "png"}
FORMATS = (*_TEXTS, "png")


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="a .svg, .png, .dot or .mmd to write")
    add("--format", choices=FORMATS, help="by default the file's, or mermaid")


def graph(args: Namespace, streams: Streams) -> int:
    file = None if args.output in (None, "-") else Path(args.output)
    format = args.format or ("mermaid" if file is None else _format_of(file))
    if format == "png" and file is None and (args.json or streams.out.file.isatty()):
        raise UsageError("A PNG is not text. Name a file for it: -o flow.png")
    flow = App(args.app).find(args.flow, placeholders=True)
    diagram = Diagram(flow.definition)
    drawn = to_png(diagram) if format == "png" else f"{_TEXTS[format](diagram)}\n".encode()
    if file is not None:
        try:
            file.write_bytes(drawn)
        except OSError as error:
            raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
    if args.json:
        result = {"diagram": drawn.decode()[:-1]} if file is None else {"file": args.output}
        streams.out.write_json({"flow": flow.name, "format": format, **result})
    elif file is None:
        streams.out.write_bytes(drawn)
    return OK


def _format_of(file: Path) -> str:
    if (format := _SUFFIXES.get(file.suffix.lower())) is None:
        raise UsageError(
            f"The name {file} gives no format. End it in {', '.join(_SUFFIXES)}, or add --format."
        )
    return format
