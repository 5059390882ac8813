"""The command that draws a flow."""

from argparse import Namespace

from anabranch.cli.app import App
from anabranch.cli.exits import OK
from anabranch.cli.output import Streams
from anabranch.formats.diagram import Diagram
from anabranch.formats.dot import to_dot
from anabranch.formats.mermaid import to_mermaid


def graph(args: Namespace, streams: Streams) -> int:
    """Draw a flow in Mermaid or DOT."""
    flow = App(args.app).find(args.flow)
    text = (to_dot if args.format == "dot" else to_mermaid)(Diagram(flow.definition))
    if args.json:
        streams.out.write_json({"flow": flow.name, "format": args.format, "diagram": text})
    else:
        streams.out.write(text)
    return OK
