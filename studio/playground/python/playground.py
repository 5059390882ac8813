"""What runs in the playground's worker: an engine, and the server's own app with no socket.

The page's requests are handed to that app, so the Studio's views of a run work as they are.
"""

import asyncio
import importlib
import json
import linecache
import logging
import os
import re
import sys
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from anabranch import Engine, FlowError
from anabranch.cli.app import App
from anabranch.formats.drawings.stored import stored_drawings
from anabranch.model.errors import AnabranchError, Fault
from anabranch.server import Application, create_app

HOME = Path.home() / "flows"
_FRAME = re.compile(rf'File "({re.escape(str(HOME))}/[^"]+)", line (\d+)')
_RUN_IT = "Only define the flow here, and press Run."
_ADVICE = {
    "No module named": "Only Anabranch and Python's standard library are here.",
    "has several flows": "Call the one to run `flow`.",
    "needs a thread": _RUN_IT,
}
"""By words in an error, what to say in the place of advice that is meant for a terminal."""


async def start(store: str) -> "Playground":
    sys.dont_write_bytecode = True  # two edits in one second would look alike to it
    logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)
    # It does not `work`: that would take up by itself the endless loop that was just stopped.
    engine = await Engine(store).__aenter__()
    return Playground(create_app(engine, allow_folders=["/"]))


class Playground:
    def __init__(self, app: Application) -> None:
        self._app, self._path = app, sys.path[:]

    def check(self, folder: str, main: str, files: str) -> str:
        """Load a flow as `anabranch check` does and, if it has no faults, serve it."""
        self._forget()
        (here := HOME / folder).mkdir(parents=True, exist_ok=True)
        for name, text in json.loads(files).items():
            (here / name).write_text(text, "utf-8", "replace")
        try:
            flow = App([]).find(str(here / main))
        except FlowError as error:
            return json.dumps({"faults": [_shown(each, here) for each in error.faults]})
        except AnabranchError as error:
            return json.dumps({"faults": [_shown(_import_fault(str(error)), here)]})
        site = self._app.site
        site.inside.replace([site.flows[flow.name]] if flow.name in site.flows else [], [flow])
        site.flows[flow.name] = flow
        drawings = stored_drawings(flow.stored)
        return json.dumps({"faults": [], "flow": flow.name, "drawings": drawings})

    def _forget(self) -> None:
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__file__", "")).startswith(f"{HOME}{os.sep}"):
                del sys.modules[name]
        sys.path[:] = self._path
        linecache.clearcache()
        importlib.invalidate_caches()

    def request(self, head: str, body: Any, tell: Callable[..., None]) -> Callable[[], object]:
        """`tell` gets the reply's head as JSON, each piece of it, and then nothing.

        Gives a function that hangs up.
        """
        method, target, media_type = json.loads(head)
        path, _, query = target.partition("?")
        headers = {
            "host": "localhost",
            "authorization": f"Bearer {self._app.token}",
            "content-type": media_type,
        }
        scope = {
            "type": "http", "asgi": {"version": "3.0", "spec_version": "2.4"},
            "http_version": "1.1", "scheme": "http", "server": ("localhost", 80), "method": method,
            "path": unquote(path), "raw_path": path.encode(), "query_string": query.encode(),
            "headers": [(name.encode(), each.encode()) for name, each in headers.items() if each],
        }  # fmt: skip
        inbox = asyncio.Queue[dict[str, Any]]()
        inbox.put_nowait({"type": "http.request", "body": body.to_bytes()})

        async def send(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                pairs = [[each.decode("latin-1") for each in pair] for pair in message["headers"]]
                tell(json.dumps({"status": message["status"], "headers": pairs}))
            elif message.get("body"):
                tell(bytes(message["body"]))

        task = asyncio.ensure_future(self._app(scope, inbox.get, send))
        task.add_done_callback(lambda _: tell())
        return task.cancel


def _import_fault(text: str) -> Fault:
    """The last line of the traceback, at the visitor's innermost frame."""
    if not (frames := list(_FRAME.finditer(text))):
        return Fault("", _advised(text))
    said = re.search(r"^\S.*", text[frames[-1].end() :].partition("\n")[2], re.M | re.S)
    return Fault("", _advised(said[0] if said else text), frames[-1][1], int(frames[-1][2]))


def _advised(message: str) -> str:
    if "Cannot stack switch" in message:
        return f"`asyncio.run` cannot be called while the file loads. {_RUN_IT}"
    message = message.removeprefix("anabranch.model.errors.")
    for words, advice in _ADVICE.items():
        if found := re.match(rf".*?{words}.*?(?=\. |$)", message, re.M):
            return f"{found[0]}. {advice}"
    return message


def _shown(fault: Fault, folder: Path) -> dict[str, Any]:
    message = ": ".join(filter(None, (fault.place, fault.message))).replace(f"{folder}/", "")
    return {"message": message, "file": fault.file and Path(fault.file).name, "line": fault.line}
