"""The commands that look at a flow without running it."""

from argparse import Namespace

from anabranch.cli.app import App
from anabranch.cli.exits import BAD_USAGE, OK
from anabranch.cli.output import Streams
from anabranch.formats.diagram import Diagram
from anabranch.formats.dot import to_dot
from anabranch.formats.mermaid import to_mermaid
from anabranch.model.errors import FlowError


def check(args: Namespace, streams: Streams) -> int:
    """List a flow's faults."""
    try:
        name, faults = App(args.app).find(args.flow).name, []
        verdict = f"Flow {name!r} is fine."
    except FlowError as error:
        name, faults, verdict = error.flow, error.faults, str(error)
    if args.json:
        streams.out.write_json({"flow": name, "faults": [fault._asdict() for fault in faults]})
    else:
        streams.out.write(verdict)
    return BAD_USAGE if faults else OK


def graph(args: Namespace, streams: Streams) -> int:
    """Draw a flow in Mermaid or DOT."""
    flow = App(args.app).find(args.flow)
    text = (to_dot if args.format == "dot" else to_mermaid)(Diagram(flow.definition))
    if args.json:
        streams.out.write_json({"flow": flow.name, "format": args.format, "diagram": text})
    else:
        streams.out.write(text)
    return OK
