"""The command line."""

import gc
import signal
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from anabranch.cli.exits import BAD_USAGE, FAILED, interrupted_by
from anabranch.cli.parser import parse
from anabranch.lazy import later
from anabranch.model.errors import AnabranchError

if TYPE_CHECKING:
    from anabranch.cli.output import standard_streams
    from anabranch.cli.places import settle
else:
    standard_streams = later("anabranch.cli.output", "standard_streams")
    settle = later("anabranch.cli.places", "settle")


def main(argv: Sequence[str] | None = None) -> int:
    """Carry out a command, and return the exit status."""
    args = parse(argv) if argv is not None else _parse_own()
    exclusive = args.json or args.command == "graph"
    with standard_streams(exclusive=exclusive, restore=argv is not None) as streams:
        try:
            settle(args)
            return int(args.carry_out(args, streams))
        except AnabranchError as error:
            streams.err.write(str(error))
            return BAD_USAGE
        except OSError as error:  # such as a full disk behind standard output
            streams.err.write(f"Cannot finish the command: {error}.")
            return FAILED
        except KeyboardInterrupt:
            return interrupted_by(signal.SIGINT)


def _parse_own() -> Namespace:
    """Parsing imports the command's code. That is no garbage, so no collection need look at it."""
    gc.disable()
    try:
        return parse(None)
    finally:
        gc.freeze()
        gc.enable()
