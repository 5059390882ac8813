"""The commands that write documents."""

import json
import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from anabranch.cli.app import App
from anabranch.cli.exits import OK
from anabranch.cli.output import Streams
from anabranch.formats.documents.text import JSON, YAML, is_document, read, to_yaml
from anabranch.lazy import later
from anabranch.model.errors import UsageError

if TYPE_CHECKING:
    from anabranch.cli import upkeep
else:
    upkeep = later("anabranch.cli.upkeep")


def import_(args: Namespace, streams: Streams) -> int:
    is_code = args.file.endswith(".py") or ".py:" in args.file
    if not (is_document(args.file) or is_code):
        if args.output is not None:
            raise UsageError("--output is for a flow. An exported run goes into the store.")
        return upkeep.import_(args, streams)
    output = args.output or ""
    if output and not is_document(output):
        raise UsageError(f"Cannot tell the format of {output}. End its name in .yaml or .jsonld.")
    with _telling(streams):
        text = _converted(args, linked=output.lower().endswith(JSON) if output else args.json)
    if not output:
        streams.out.write_bytes(text.encode())
        return OK
    try:
        with open(output, "xb") as file:
            file.write(text.encode())
    except OSError as error:
        advice = "Remove it, or name another." if Path(output).exists() else ""
        raise UsageError(f"Cannot write {output}: {error.strerror}. {advice}".strip()) from None
    streams.err.write(f"Wrote {output}.")
    return OK


@contextmanager
def _telling(streams: Streams) -> Iterator[None]:
    """Pass on all that a translation logs, such as the secrets to set."""

    class Teller(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            streams.err.write(record.getMessage())

    log, teller = logging.getLogger("anabranch"), Teller()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(teller)
    try:
        yield
    finally:
        log.removeHandler(teller)
        log.setLevel(level)


def _converted(args: Namespace, *, linked: bool) -> str:
    from anabranch.formats.documents.loading import translated
    from anabranch.formats.documents.saving import document_of

    app = App(args.app)
    if not linked and is_document(args.file) and not args.file.lower().endswith(YAML):
        # From tree to tree, which needs none of the code that the document names.
        tree = read(args.file)
        if (ours := translated(tree, args.file, app.names)) is not tree:
            return to_yaml(ours)
    return document_of(app.find(args.file), linked=linked)


def schema(args: Namespace, streams: Streams) -> int:
    from anabranch.formats.documents.schema import json_schema

    offered = App(args.app).names.offered(streams.err.write, of_plugins=not args.no_plugins)
    text = json.dumps(json_schema(offered), indent=1)
    streams.out.write(*text.split("\n"))
    return OK
