"""The commands and their options."""

import argparse
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword
from typing import Any, get_args

from anabranch.model.durations import parse_duration
from anabranch.model.lifecycle import ENDS, Status

_FLOW = "a document, file.py[:name], module[:name], or the name of a flow in the app"
_AFTER = "a SEQ that history lists, a step's id for its last commit, or 0 for the input"
_EXITS = (
    "Exit status: 0 completed; 1 failed, cancelled or timed out; 2 bad usage or input; 3 parked."
)
_COMMANDS = {
    "run": ("running", "Run a flow until it ends or needs an answer."),
    "resume": (
        "running",
        "Go on with an interrupted run, or start a new attempt at one that did not complete.",
    ),
    "signal": ("running", "Answer a wait, and go on with its run."),
    "correlate": (
        "running",
        "Answer the one open wait that has a correlation key, and go on with its run.",
    ),
    "cancel": ("running", "Cancel a run, whichever process owns it."),
    "recover": ("recovery", "Go on with every run of the app that was interrupted or is due."),
    "serve": (
        "serving",
        "Serve the app's flows as webhooks and through an API, and work on their runs.",
    ),
    "worker": (
        "serving",
        "Work on the runs of the app's flows: queued ones, timers, schedules and those left "
        "behind.",
    ),
    "fanout": ("fanout", "Call many webhooks at once, and print their replies as JSON."),
    "fork": ("running", "Start a new run from where another stood after a step."),
    "runs": ("looking", "List runs, newest first."),
    "show": ("looking", "Print a run: its steps, its state, and what it needs."),
    "history": ("looking", "List a run's committed steps, and the paths that each one changed."),
    "check": (
        "flows",
        "List a flow's faults, or its next ticks, or the unfinished runs that it would refuse.",
    ),
    "graph": ("graph", "Draw a flow as Mermaid, DOT, SVG or PNG."),
    "export": ("upkeep", "Write a run, with its blobs, to one new file."),
    "import": (
        "documents",
        "Convert a flow to a document of ours, or add an exported run to the store.",
    ),
    "schema": (
        "documents",
        "Print the JSON Schema of documents, with the app's nodes and their parameters.",
    ),
    "nodes": (
        "nodes",
        "List the nodes, flows, sources and strategies that a document can name, or show one.",
    ),
    "prune": ("upkeep", "Remove runs that ended long ago, and the blobs that nothing else holds."),
}
"""The module that carries each out, which is imported only then, and what it does."""


class _Command(argparse.ArgumentParser):
    more: tuple[str, str] | None = None
    """The module and the function that add the options which need a command's own code."""

    def parse_known_args(self, *args: Any, **options: Any) -> Any:
        if self.more is not None:
            _function(*self.more)(self)
        _add_shared(self, "more_app")
        return super().parse_known_args(*args, **options)


def _function(module: str, name: str) -> Any:
    return getattr(import_module(f"anabranch.cli.{module}"), name + "_" * iskeyword(name))


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="anabranch", description="Run flows, and look after their runs.", epilog=_EXITS
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    _add_shared(parser, "app")
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", parser_class=_Command
    )

    def command(name: str, /, **operands: str) -> _Command:
        _, about = _COMMANDS[name]
        sub = commands.add_parser(name, help=about, description=about)
        for operand, help in operands.items():
            sub.add_argument(operand, metavar=operand.upper(), help=help)
        return sub

    run = command("run", flow=_FLOW)
    run.add_argument(
        "--input", default="{}", metavar="JSON|FILE|-",
        help="the state: JSON, a file of it, - for standard input, or a folder for its first Path",
    )  # fmt: skip
    run.add_argument("--id", help="the run's id; if it exists, that run is joined or resumed")
    run.add_argument("--timeout", type=float, metavar="SECONDS", help="a limit for each attempt")
    run.add_argument("--priority", type=int, metavar="N", help="in a queue, the highest goes first")
    run.add_argument("--detach", action="store_true", help="store it, print its id, and exit")
    command("resume", id="the run")
    command("signal", id="the run", wait="its name, key or id", value="JSON, or plain text")
    command("correlate", key="the wait's correlation key", value="JSON, or plain text")
    command("cancel", id="the run")
    command("recover")
    command("serve").more = ("serving", "add_serve_options")
    command("worker").more = ("serving", "add_worker_options")
    command("fanout").more = ("fanout_input", "add_options")
    fork = command("fork", id="the run to start from, which stays as it is")
    fork.add_argument("--after", required=True, type=_moment, metavar="SEQ|STEP", help=_AFTER)
    fork.add_argument(
        "--set", action="append", default=[], metavar="PATH=JSON",
        help="change the state first; may be repeated",
    )  # fmt: skip
    fork.add_argument("--id", dest="new_id", metavar="NEW", help="the new run's id")
    runs = command("runs")
    runs.add_argument("--status", action="append", choices=get_args(Status), help="only these")
    runs.add_argument("--flow", metavar="NAME", help="only this flow's")
    runs.add_argument("--limit", type=_count, default=20, metavar="N", help="20 by default")
    show = command("show", id="the run").add_mutually_exclusive_group()
    show.add_argument("--follow", action="store_true", help="wait until it ends or needs an answer")
    show.add_argument("--after", type=_moment, metavar="SEQ|STEP", help=f"the state then: {_AFTER}")
    command("history", id="the run")
    check = command("check", flow=_FLOW)
    check.add_argument("--runs", action="store_true", help="also try it on its unfinished runs")
    command("graph", flow=_FLOW).more = ("graph", "add_options")
    command("export", id="the run", file="a file that does not exist yet")
    import_ = command("import", file="a document, file.py[:name], or what export wrote")
    import_.add_argument("-o", "--output", metavar="FILE", help="a new .yaml or .jsonld file")
    schema = command("schema")
    schema.add_argument("--no-plugins", action="store_true", help="leave the plugins' nodes out")
    command("nodes").add_argument("name", nargs="?", metavar="NAME", help="a node or flow")
    prune = command("prune")
    prune.add_argument(
        "--older-than", required=True, type=_age, metavar="AGE",
        help="how long ago a run must have ended: 90s, 15m, 12h, 30d or 2w",
    )  # fmt: skip
    prune.add_argument("--status", action="append", choices=sorted(ENDS), help="only these")
    prune.add_argument("--flow", metavar="NAME", help="only this flow's")
    prune.add_argument("--dry-run", action="store_true", help="count, and remove nothing")

    given = argparse.Namespace(store=None, server=None, allow_http=False, json=False)
    given.app, given.more_app = [], []
    args = parser.parse_args(argv, given)
    if args.command is None:
        parser.exit(2, parser.format_help())
    args.carry_out = _function(_COMMANDS[args.command][0], args.command)
    args.app += args.more_app
    bound = (getattr(args, f"{app}_executors", ()) for app in ("app", "more_app"))
    args.executors = {role: address for each in bound for role, address in each}
    return args


def _add_shared(parser: argparse.ArgumentParser, app: str) -> None:
    """What a subcommand parses replaces what came before it: so no defaults, and a second list."""
    group = parser.add_argument_group(
        "options of every command", argument_default=argparse.SUPPRESS
    )
    group.add_argument(
        "--store",
        metavar="PATH|URL",
        help="a SQLite file, its folder, or postgresql://... ($ANABRANCH_STORE, .anabranch/)",
    )
    group.add_argument(
        "--server", metavar="URL",
        help="work through this server, with the token in $ANABRANCH_TOKEN ($ANABRANCH_URL)",
    )  # fmt: skip
    group.add_argument(
        "--allow-http", action="store_true", help="send the token to another host without TLS"
    )
    group.add_argument(
        "--app", action="append", dest=app, metavar="FILE|MODULE",
        help="code, a document or a folder/ of them; may be repeated",
    )  # fmt: skip
    group.add_argument(
        "--executor", action="append", dest=f"{app}_executors", type=_binding,
        metavar="ROLE=ADDRESS",
        help="bind a role to local, process, process:N or a Dask scheduler; may be repeated",
    )  # fmt: skip
    group.add_argument("--json", action="store_true", help="print the result as JSON, alone")


def _binding(text: str) -> tuple[str, str]:
    role, _, address = text.partition("=")
    if not (role and address):
        raise argparse.ArgumentTypeError(f"expected such as big=tcp://host:8786, got {text!r}")
    return role, address


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**62:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


def _moment(text: str) -> int | str:
    return int(text) if text.isascii() and text.isdecimal() else text


def _age(text: str) -> float:
    if (age := parse_duration(text)) is None:
        raise argparse.ArgumentTypeError(
            f"expected a number and one unit, such as 90s, 15m (minutes), 12h, 30d or 2w, "
            f"got {text!r}"
        )
    return age


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # slow, so not for every command

        print(f"anabranch {version('anabranch')}")
        parser.exit()
