"""The command that lists what a document can use as a step, from each one's declaration."""

import inspect
import json
from argparse import Namespace
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from anabranch.authoring.flow import Flow
from anabranch.authoring.nodes import Node
from anabranch.authoring.signatures import BadSignature, describe_node
from anabranch.cli.app import App
from anabranch.cli.exits import OK
from anabranch.cli.output import Line, Streams, table
from anabranch.expressions.values import to_json
from anabranch.model.errors import UsageError, suggest
from anabranch.model.graph import terminals_of
from anabranch.runtime.code import Parameter
from anabranch.runtime.parameters import PerItem, lazy_part
from anabranch.state import hints


def nodes(args: Namespace, streams: Streams) -> int:
    """List the nodes and flows that a document can name, or show one with its parameters."""
    steps = App(args.app).names.steps(streams.err.write)
    if args.name is not None and args.name not in steps:
        raise UsageError(f"There is no node {args.name!r}. {suggest(args.name, steps)}")
    found = [declared(name, steps[name]) for name in sorted(steps) if args.name in (None, name)]
    if args.json:
        streams.out.write_json(found if args.name is None else found[0])
    elif args.name is None:
        rows = [[(each["name"], "bold"), (each["about"].partition("\n")[0], "")] for each in found]
        streams.out.write(*table(rows))
    else:
        streams.out.write(*_page(found[0]))
    return OK


def declared(name: str, step: Node[Any, ..., Any] | Flow[Any]) -> dict[str, Any]:
    """As JSON. `ports` is None where they depend on the parameters."""
    ports: list[str] | None
    if isinstance(step, Flow):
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
        "kind": "flow" if isinstance(step, Flow) else "node",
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
        default = repr(parameter.default)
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
    yield from ("", f"Ports: {ports}")
    if step["parameters"]:
        head = [(each, "bold") for each in ("PARAMETER", "TYPE", "DEFAULT", "")]
        yield ""
        yield from table([head, *([(c, "") for c in cells(each)] for each in step["parameters"])])
