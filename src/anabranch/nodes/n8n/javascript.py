"""One request to the JavaScript engine, and the answers to what it asks of the run meanwhile."""

import asyncio
import json
import mimetypes
import os
import uuid
from base64 import b64encode
from collections.abc import Collection, Sequence
from datetime import date, time
from inspect import isawaitable
from time import time as wall
from typing import TYPE_CHECKING, Any

from anabranch.model.errors import Refusal
from anabranch.nodes.control import log
from anabranch.nodes.n8n import vocabulary
from anabranch.nodes.n8n.errors import NodeError, Unsupported
from anabranch.nodes.n8n.items import Item
from anabranch.nodes.n8n.recall import Recall
from anabranch.nodes.n8n.workers import OutOfTime, workers
from anabranch.runtime.context import Context
from anabranch.state.blob import Blob
from anabranch.state.secret import Secret, mask

if TYPE_CHECKING:
    from anabranch.nodes.n8n.harness import Call

_LIMITS = {"SECONDS": 300, "MEGABYTES": 512}
_LOG_LINES, _LOG_LENGTH = 1000, 10_000
_LEVELS: dict[str, Any] = {"debug": "debug", "warn": "warning", "error": "error"}
_MARK = f"file {uuid.uuid4().hex}"
"""The key under which a file crosses. No data has it."""
_LACKING = {
    "globals": sorted(vocabulary.GLOBALS),
    "execution": sorted(vocabulary.MEMBERS["$execution"]),
    "this": sorted(vocabulary.MEMBERS["this"]),
}


def _limit(name: str) -> float:
    given = os.environ.get(f"ANABRANCH_JS_{name}", _LIMITS[name])
    try:
        if 0 < float(given) < 1e7:
            return float(given)
    except ValueError:
        pass
    raise Refusal(f"ANABRANCH_JS_{name} must be a number above 0, not {given!r}.")


class Request:
    """`secrets` are the only ones that it may read."""

    def __init__(self, call: "Call", secrets: Collection[str]) -> None:
        self._call, self._secrets, self._recall = call, secrets, Recall(call)
        self._files: list[Blob] = []
        self._sent = self._logged = 0
        self._seconds, self._slept = _limit("SECONDS"), 0.0

    async def send(self, count: int, **task: Any) -> list[Any]:
        """Its results. The first `count` items go with it, and the others if they are asked for."""
        call, self._sent = self._call, count
        task |= {
            "count": count,
            "whole": count >= len(call.items),
            "node": call.name,
            "version": call.version,
            "run": call.ctx.run_id,
            "workflow": {key: call.workflow.get(key) for key in ("id", "name", "active")},
            "timezone": call.zone,
            "now": _stopped_at(call.ctx),
            "mark": _MARK,
            "lacking": _LACKING,
        }
        items = self._written(_numbered(call.items[:count], 0))
        # Programs often leave globals behind, so only the expressions of one run share a context.
        is_shared = "templates" in task and not call.names
        owner = f"{call.ctx.run_id} {call.zone}".encode(errors="replace").hex() * is_shared
        text = f"{self._seconds} {_limit('MEGABYTES')} {owner} {json.dumps(task)}\n{items}"
        try:
            answer = await (await call.ctx.shared(workers)).run(text, self._reply)
        except OutOfTime:
            raise NodeError(
                f"its JavaScript ran for over {self._seconds:g} s. Look for an endless loop, or "
                "raise ANABRANCH_JS_SECONDS."
            ) from None
        results = json.loads(answer, object_hook=self._file if self._files else None)
        if isinstance(results, dict):
            raise NodeError(reason(results))
        return list(results)

    def _written(self, value: Any) -> str:
        try:
            return json.dumps(value, default=self._plain, allow_nan=False)
        except ValueError:  # JSON has null for NaN
            loose = json.dumps(value, default=self._plain)
            return json.dumps(json.loads(loose, parse_constant=lambda _: None))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, date | time):
            return value.isoformat()
        if not isinstance(value, Blob):
            raise NodeError(f"an item holds a {type(value).__name__}, which JavaScript has not.")
        self._files.append(value)
        return {_MARK: len(self._files) - 1, **_described(value)}

    def _file(self, value: dict[str, Any]) -> Any:
        if _MARK not in value:
            return value
        old = self._files[value[_MARK]]
        name, kind = str(value.get("fileName") or ""), value.get("mimeType")
        if (name, kind) == (old.name, old.media_type):
            return old
        return old.named(name, kind)

    async def _reply(self, question: bytes) -> str:
        kind, *arguments = json.loads(question)
        try:
            answer = getattr(self, f"_on_{kind}", None) or getattr(self._recall, kind)
            value = answer(*arguments)
            return self._written([await value if isawaitable(value) else value])
        except NodeError as error:
            return json.dumps([None, error.reason])

    def _on_rest(self) -> list[Item]:
        return _numbered(self._call.items[self._sent :], self._sent)

    def _on_content(self, number: int) -> str:
        if self._files[number].size > _limit("MEGABYTES") * 2**20:
            raise NodeError(reason({"memory": True}))
        return b64encode(self._files[number].content).decode()

    def _on_secret(self, name: str) -> str:
        if name not in self._secrets:
            self._on_refuse("$env with a name that is not written out, as in $env.API_TOKEN,")
        return Secret(name).reveal()

    def _on_refuse(self, what: str) -> None:
        raise Unsupported(f"node {self._call.name!r}: {what} is not supported.")

    async def _on_log(self, level: str, text: str) -> None:
        self._logged += 1
        if self._logged <= _LOG_LINES + 1:
            text = text if self._logged <= _LOG_LINES else f"(over {_LOG_LINES:,} lines: no more)"
            call = self._call
            message = f"{call.name}: {mask(text)[:_LOG_LENGTH]}"
            await log(call.state, call.ctx, message=message, level=_LEVELS.get(level, "info"))

    async def _on_sleep(self, seconds: float | None) -> None:
        self._slept += self._seconds * 2 if seconds is None else max(seconds, 0.001)
        if seconds is None or self._slept > self._seconds:
            raise OutOfTime
        await asyncio.sleep(seconds)


def reason(failure: dict[str, Any]) -> str:
    """Of a failure as the engine describes it."""
    if failure.get("memory"):
        return (
            f"its JavaScript needs over {_limit('MEGABYTES'):g} MB. Give it fewer items at once, "
            "or raise ANABRANCH_JS_MEGABYTES."
        )
    return str(failure["message"])


def _stopped_at(ctx: Context[Any]) -> int | None:
    """The milliseconds on a test's clock. The real one moves on, so a program reads it itself."""
    before, now, after = wall(), ctx.now(), wall()
    return None if before <= now <= after else round(now * 1000)


def _numbered(items: Sequence[Item], start: int) -> list[Item]:
    return [
        {"json": each["json"], "binary": each["binary"], "pairedItem": {"item": index}}
        if "binary" in each
        else {"json": each["json"], "pairedItem": {"item": index}}
        for index, each in enumerate(items, start)
    ]


def _described(file: Blob) -> dict[str, Any]:
    kind = file.media_type.partition(";")[0]
    extension = os.path.splitext(file.name)[1] or mimetypes.guess_extension(kind) or ""
    family = {"application/json": "json", "text/html": "html", "application/pdf": "pdf"}.get(
        kind, kind.partition("/")[0]
    )
    power = min((len(str(file.size)) - 1) // 3, 3)
    about = {
        "mimeType": file.media_type,
        "fileType": family if family != "application" else None,
        "fileName": file.name,
        "fileExtension": extension[1:],
        "fileSize": f"{float(f'{file.size / 1000**power:.3g}'):g} {('B', 'kB', 'MB', 'GB')[power]}",
    }
    return {key: each for key, each in about.items() if each} | {"bytes": file.size}
