"""The documents that a server has, as they are on disk."""

import copy
import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from anabranch.authoring.flow import Flow
from anabranch.formats.documents.loading import Loader, further
from anabranch.formats.documents.names import Names
from anabranch.formats.documents.text import YAML, apart, bytes_of, documents_at, parse, stem
from anabranch.formats.drawings import folder as files
from anabranch.model.errors import AnabranchError, Fault, FlowError, UsageError
from anabranch.state import secret

_LARGEST_STRAY = 4 << 20
_TRIGGERS = {"schedules", "webhook"}


@dataclass(eq=False)
class Entry:
    """One version of a file."""

    file: str
    data: bytes
    tree: Any
    """None if it cannot be read."""
    flow: Flow[Any] | None = None
    faults: list[Fault] = field(default_factory=list)
    uses: set[str] = field(default_factory=set)
    called: str = ""
    """The flow's name, if it got as far as loading."""
    is_flow: bool = False
    is_meant: bool = False
    """Whether it is to be served, once it has no faults."""
    is_named: bool = False
    """Whether the app names it, or its folder."""
    hindrance: str | None = None
    """Why this server cannot serve it, though the flow is sound."""

    @property
    def version(self) -> str:
        return hashlib.sha256(self.data).hexdigest()[:32]

    def says(self, key: str) -> str:
        value = self.tree.get(key) if isinstance(self.tree, dict) else None
        return str(value) if value and isinstance(value, str | int) else ""

    @property
    def name(self) -> str:
        return self.called or self.says("name") or stem(self.file)


class Project:
    """A folder whose flows the Studio edits.

    The flows are the `documents`, which are files and folders, and by default the folder itself,
    and those that were saved in the Studio. Their names are looked up in `app`, as by `load`.
    With `read_only`, which is the reason that the Studio gives, the files are read only once.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        app: Iterable[Any] = (),
        documents: Iterable[str | os.PathLike[str]] | None = None,
        read_only: str | None = None,
    ) -> None:
        if not os.path.isdir(folder):
            raise UsageError(f"The project's folder {os.fspath(folder)} is not there. Make it.")
        app, self.root, self.read_only = list(app), os.path.realpath(folder), read_only
        self._folder, self._has_documents = self.root, documents is not None
        self._paths = list(map(_whole, [self.root] if documents is None else documents))
        self.home = next(filter(os.path.isdir, map(os.path.realpath, self._paths)), self.root)
        """Where new files go."""
        if not Path(self.home).is_relative_to(self.root):
            self.root = self.home
        self.adjust: Callable[[Flow[Any]], None] = lambda _: None
        """It may change each flow that is loaded, before that is served."""
        self._has_app = bool(app or self._paths)
        self.names = self._code = Names(app)
        self.entries: dict[str, Entry] = {}
        """By their paths from the root."""
        self._seen: dict[str, Entry] = {}
        self._stamps: dict[str, object] = {}
        self._used: dict[str, object] = {}
        """The stamps of the other files that flows embed, as from a folder further in."""
        for path in self._paths:
            if not os.path.isdir(path):
                bytes_of(apart(path)[0])

    def document(self, file: str) -> str:
        with suppress(ValueError):  # it is on another drive
            file = os.path.relpath(file, self.root)
        return Path(file).as_posix()

    def names_file(self, file: str) -> bool:
        """Whether the app names it by itself, and not just its folder."""
        return file in self._paths

    def adopt(self, file: str) -> None:
        """So that it is served from now on, and after a restart."""
        named = (each for path in self._paths for each in documents_at(path))
        if os.path.realpath(file) not in map(os.path.realpath, named):
            if os.path.dirname(file) == self.home:
                files.note_made(self.home, file)

    def refresh(self, vet: Callable[[Flow[Any]], object], *written: str) -> bool:
        """Read what has changed, and say whether anything has. `vet` refuses what cannot be served.

        A file that was just `written` may have the time and size that it had.
        """
        made = [file for each in (self._folder, self.home) for file in files.made_in(each)]
        named = {_whole(it): None for path in self._paths for it in documents_at(path)}
        meant = dict.fromkeys(made) | named  # of two flows with one name, the later counts
        beside = [] if self.read_only else documents_at(self.home)
        strays = [it for it in beside if it.lower().endswith(YAML) and it not in meant]
        stamps = {
            file: (stamp, file in meant)
            for file in [*strays, *meant]
            if (stamp := _stamp(file)) and (file in meant or stamp[0] <= _LARGEST_STRAY)
        }
        moved = {file for file, stamp in self._used.items() if _stamp(file) != stamp}
        if stamps == self._stamps and not (written or moved):
            return False
        before, seen = self._seen, {}
        for file, now in stamps.items():
            is_as_it_was = file in before and now == self._stamps[file] and file not in written
            seen[file] = before[file] if is_as_it_was else _read(file, before.get(file), now[1])
            for other in further(file, (entry := seen[file]).tree):
                is_kept = entry is before.get(file) and other in before
                seen[other] = before[other] if is_kept else Entry(other, entry.data, entry.tree)
                meant |= {other: None} if file in meant else {}
                named |= {other: None} if file in named else {}
        changed = {file for file in {*seen, *before} if seen.get(file) is not before.get(file)}
        for file, entry in seen.items():
            is_meant = file in meant or not (self._has_app or _starts_itself(entry.tree))
            changed |= {file} if is_meant != entry.is_meant else set()
            entry.is_meant, entry.is_named = is_meant, self._has_documents and file in named
            entry.is_flow |= file in made or file in self._paths
        moved |= set(map(os.path.realpath, changed))
        names = copy.copy(self._code)
        names.documents = [it.tree for it in seen.values() if it.is_meant and it.tree is not None]
        for file, entry in seen.items():
            if entry.flow is None or entry.uses & moved or entry.hindrance:
                seen[file] = _loaded(entry, names, vet)
        self.names, self._seen, self._stamps = names, seen, dict(stamps)
        self._used = {it: _stamp(it) for each in seen.values() for it in each.uses - stamps.keys()}
        self.entries = {self.document(file): each for file, each in seen.items() if each.is_flow}
        return True


def _whole(path: str | os.PathLike[str]) -> str:
    """With no link among its folders, so that it compares with the root."""
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)


def _stamp(file: str) -> tuple[int, ...] | None:
    try:
        stat = os.stat(apart(file)[0])
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def _read(file: str, old: Entry | None, is_meant: bool) -> Entry:
    try:
        data = bytes_of(apart(file)[0])
    except UsageError as error:
        return Entry(file, b"", None, faults=[Fault("", str(error))], is_flow=bool(old))
    if old is not None and old.data == data:
        return old
    if not (is_meant or (old and old.is_flow) or b"steps" in data.replace(b"\0", b"")):
        return Entry(file, b"", None)  # a folder may hold thousands of other things
    try:
        tree = parse(data, apart(file)[0])
    except FlowError as error:
        is_flow = old.is_flow if old else bool(re.search(rb"(?m)^steps:", data))
        return Entry(file, data, None, faults=error.faults, is_flow=is_flow)
    has_steps = isinstance(tree, dict) and "steps" in tree
    was_flow = bool(old and old.is_flow and old.tree is not None)
    return Entry(file, data, {} if tree is None else tree, is_flow=was_flow and has_steps)


def _loaded(old: Entry, names: Names, vet: Callable[[Flow[Any]], object]) -> Entry:
    if old.tree is None:
        return old
    entry, loader = replace(old, flow=None, faults=[], hindrance=None), Loader(names)
    try:
        with secret.apart() as secrets:
            entry.flow, entry.is_flow = loader.load(entry.file, entry.tree), True
            if entry.is_meant:
                vet(entry.flow)
        secret.names.update(secrets if entry.is_meant else ())
    except FlowError as error:
        entry.faults = error.faults
        is_other_format = bool(loader.buildings) and "steps" not in entry.tree
        entry.is_flow |= is_other_format or files.looks_like_a_flow(entry.tree, names)
    except AnabranchError as error:
        entry.hindrance = str(error)
    entry.uses = loader.files | {os.path.realpath(it.file) for it in entry.faults if it.file}
    entry.called = next((each.flow.name for each in loader.buildings), "")
    return entry


def _starts_itself(tree: Any) -> bool:
    """Or lets others start it without the token. Another tool's format may, for all we know."""
    return not isinstance(tree, dict) or "steps" not in tree or bool(tree.keys() & _TRIGGERS)
