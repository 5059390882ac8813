"""The command that lists what a document can name, from each one's declaration."""

import inspect
import json
from argparse import Namespace
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from anabranch.authoring.flow import Flow
from anabranch.authoring.signatures import BadSignature, describe_node
from anabranch.authoring.sources import Source
from anabranch.cli.app import App
from anabranch.cli.exits import OK
from anabranch.cli.output import Line, Streams, table
from anabranch.expressions.values import to_json
from anabranch.formats.documents.names import parameters_of
from anabranch.model.errors import UsageError, suggest
from anabranch.model.graph import terminals_of
from anabranch.runtime.code import Parameter
from anabranch.runtime.parameters import PerItem, lazy_part
from anabranch.state import hints

_TITLES = ("", "For a scatter's `source`:", "For a scatter's `into` and `errors`:")


def nodes(args: Namespace, streams: Streams) -> int:
    """List the nodes, flows, sources and strategies that a document can name, or show one."""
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


def declared(name: str, step: Any) -> dict[str, Any]:
    """As JSON. `ports` is None where they depend on the parameters."""
    ports: list[str] | None
    kind = "flow" if isinstance(step, Flow) else "node"
    if isinstance(step, Source | type):
        kind = "source" if isinstance(step, Source) else "strategy"
        about, ports = inspect.cleandoc(step.__doc__ or ""), []
        parameters = parameters_of(step)
    elif isinstance(step, Flow):
        flow = step.definition
        about, ports = flow.description, [*terminals_of([flow.model])]
        parameters = flow.prepare.parameters if flow.prepare else {}
    else:
        try:
            code = describe_node(
                step.function, batch=step.batch, ports=("?",) if step.ports else ()
            )
        except BadSignature as error:
            about, ports, parameters = f"It cannot be used: it {error}", [], {}
        else:
            about, parameters = inspect.getdoc(step.function) or "", code.parameters
            ports = None if step.ports else list(code.ports)
    return {
        "name": name,
        "kind": kind,
        "about": about,
        "ports": ports,
        "parameters": [_parameter(*each) for each in parameters.items()],
    }


def _parameter(name: str, parameter: Parameter) -> dict[str, Any]:
    lazy, hint = lazy_part(parameter.hint)
    options = [each for each in hints.options(hint) if each is not type(None)]
    try:
        default = None if parameter.required else json.loads(to_json(parameter.default))
    except ValueError:
        default = None if type(parameter.default) is object else repr(parameter.default)
    return {
        "name": name,
        "type": " | ".join(map(_type, options)),
        "per_item": lazy is PerItem,
        "required": parameter.required,
        "default": default,
        "about": parameter.about,
    }


def _type(hint: Any) -> str:
    if get_origin(hint) is Literal:
        return " | ".join(map(to_json, get_args(hint)))
    return hints.name_of(hint)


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
