"""Whether a command works on a store or through a server."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from anabranch.lazy import later
from anabranch.model.errors import UsageError

if TYPE_CHECKING:
    from anabranch.cli.app import App
    from anabranch.cli.output import Streams
    from anabranch.cli.session import AnySession, Session
else:
    App = later("anabranch.cli.app", "App")
    Session = later("anabranch.cli.session", "Session")

_URL = "ANABRANCH_URL"
_REMOTE = ("run", "resume", "signal", "correlate", "cancel", "fork", "runs", "show", "history")


def settle(args: Namespace) -> None:
    """Leave in `args.server` the server that counts, if any. `Session` refuses to ignore it."""
    if args.server is not None:
        if args.store is not None:
            raise UsageError("Give --server or --store, and not both: a server has its own store.")
        if args.command not in _REMOTE:
            raise UsageError(
                f"`{args.command}` does not work through a server. Leave --server out, and run it "
                "where the code and the store are."
            )
    elif args.store is None:
        args.server = os.environ.get(_URL) or None
    if args.server is None:
        return
    if args.command == "worker" and not os.environ.get("ANABRANCH_STORE"):
        raise UsageError(
            f"${_URL} names a server, and a worker needs that server's store. Give it as --store."
        )
    if args.command in _REMOTE and (args.app or args.executors):
        raise UsageError(
            "A server has its own flows and executors, so leave out --app and --executor. To work "
            f"here instead, give --store in place of --server or ${_URL}."
        )


def session_for(args: Namespace, streams: Streams, *, project: bool = False) -> AnySession:
    """With `project`, a store's flows may also come from the nearest pyproject.toml."""
    if args.server is not None:
        from anabranch.cli.remote import RemoteSession

        return RemoteSession(args, streams)
    app = App(args.app)
    return Session(args, streams, app.with_project() if project else app)
