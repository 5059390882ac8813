"""The command that lists what a document can name, from each one's declaration."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from anabranch.cli.app import App
from anabranch.cli.exits import OK
from anabranch.cli.output import Line, Streams, table
from anabranch.expressions.values import to_json
from anabranch.formats.documents.describing import declared
from anabranch.model.errors import UsageError, suggest

_TITLES = ("", "For a scatter's `source`:", "For a scatter's `into` and `errors`:")


def nodes(args: Namespace, streams: Streams) -> int:
    offered = App(args.app).names.offered(streams.err.write)
    groups = [
        [declared(name, things[name]) for name in sorted(things) if args.name in (None, name)]
        for things in offered
    ]
    if not (found := [each for group in groups for each in group]):
        names = dict.fromkeys(name for things in offered for name in things)
        raise UsageError(f"There is no node {args.name!r}. {suggest(args.name, names)}")
    if args.json:
        streams.out.write_json(found if args.name is None else found[0])
    elif args.name is None:
        for title, group in zip(_TITLES, groups, strict=True):
            rows = [[(it["name"], "bold"), (it["about"].partition("\n")[0], "")] for it in group]
            streams.out.write(*["", title] * bool(title and rows), *table(rows))
    else:
        streams.out.write(*[line for each in found for line in ("", *_page(each))][1:])
    return OK


def cells(parameter: dict[str, Any]) -> tuple[str, str, str, str]:
    """A parameter's name, type, default and purpose, for a table."""
    default = "required" if parameter["required"] else to_json(parameter["default"])
    hint = parameter["type"] + ", per item" * parameter["per_item"]
    return parameter["name"], hint, default, parameter["about"]


def _page(step: dict[str, Any]) -> Iterator[Line]:
    yield [(step["name"], "bold"), (f" ({step['kind']})", "")]
    yield from step["about"].splitlines()
    ports = "they depend on its parameters" if step["ports"] is None else ", ".join(step["ports"])
    if step["kind"] in ("node", "flow"):
        yield from ("", f"Ports: {ports}")
    if step["parameters"]:
        head = [(each, "bold") for each in ("PARAMETER", "TYPE", "DEFAULT", "")]
        yield ""
        yield from table([head, *([(c, "") for c in cells(each)] for each in step["parameters"])])
