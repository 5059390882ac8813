"""Calls that get a secret from the engine only when they reveal it.

A job has no line back to the engine. So the calls run on a thread of their own: the job ends with
a question while that thread waits, and the next job brings the answer and waits for the calls.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import Context as Variables
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple
from uuid import uuid4

from anabranch.contracts.executor import WorkerLost
from anabranch.state.secret import MissingSecret

_PATIENCE = 30
"""Seconds that a call waits for the answer. The engine may have died, or cancelled it."""

_waiting: dict[str, "Errand"] = {}


class Question(NamedTuple):
    errand: str
    name: str


class Answer(NamedTuple):
    errand: str
    value: Any

    def resume(self, abandoned: threading.Event) -> Any:
        if (errand := _waiting.pop(self.errand, None)) is None:
            raise WorkerLost("a call has given up waiting for a secret")
        errand.answers.put(self)
        return errand.wait(abandoned)


class Errand(dict[str, Any]):
    """The secrets of one chunk. It asks for those that were `withheld`."""

    def __init__(self, sent: Mapping[str, str], withheld: Iterable[str]) -> None:
        super().__init__(sent)
        self.answers = SimpleQueue[Answer | None]()
        self._withheld, self._id, self._news = set(withheld), uuid4().hex, SimpleQueue[Any]()
        self._asking, self._over = threading.Lock(), threading.Event()

    def get(self, name: str, default: Any = None) -> Any:
        with self._asking:
            if name in self._withheld:
                self[name] = self._ask(name)
                self._withheld.remove(name)
        return super().get(name, default)

    def _ask(self, name: str) -> Any:
        if not self._over.is_set():
            _waiting[self._id] = self
            self._news.put(Question(self._id, name))
            with suppress(Empty):
                if (answer := self.answers.get(timeout=_PATIENCE)) is not None:
                    return answer.value
            _waiting.pop(self._id, None)
            self._over.set()
        raise MissingSecret(
            f"the secret {name} can no longer be had from the engine. "
            "In a worker, reveal it before the call returns."
        )

    def start(self, calls: Callable[[threading.Event], Any], abandoned: threading.Event) -> Any:
        """What `calls` returns, or a question."""

        def work() -> None:
            try:
                self._news.put(Variables().run(calls, self._over))
            except BaseException as error:
                self._news.put(error)
            self._end()

        threading.Thread(target=work, name="anabranch", daemon=True).start()
        return self.wait(abandoned)

    def wait(self, abandoned: threading.Event) -> Any:
        while True:
            if abandoned.is_set():
                self._end()
            try:
                news = self._news.get(timeout=0.05)
            except Empty:
                continue
            if isinstance(news, BaseException):
                raise news
            if type(news) is Question and abandoned.is_set():
                self._end()
            return news

    def _end(self) -> None:
        self._over.set()
        self.answers.put(None)
