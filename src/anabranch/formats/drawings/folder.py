"""The files of a project: which are flows, which may be written, and writing them safely."""

import os
import re
import shutil
import tempfile
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

from anabranch.formats.documents.grammar import BARE, FLOW, kind_of, options_of
from anabranch.formats.documents.names import Names
from anabranch.formats.documents.text import YAML, bytes_of
from anabranch.model.errors import Conflict, UsageError

MADE = ".anabranch-flows"
"""It lists the files beside it that were saved in the Studio, and that the app does not name."""
DRAFTS = ".anabranch-drafts"
"""It lists the versions of files that the app names, and that the Studio left unfit to serve."""
_RESERVED = re.compile(r"con|prn|aux|nul|(com|lpt)\d")


def _lines(folder: str, name: str) -> list[str]:
    try:
        text = bytes_of(os.path.join(folder, name)).decode("utf-8-sig", "replace")
    except UsageError:
        return []
    lines = dict.fromkeys(map(str.strip, text.splitlines()))
    return [each for each in lines if each and not each.startswith("# ")]


def _note(folder: str, name: str, about: str, lines: list[str]) -> None:
    if lines == _lines(folder, name):
        return
    file = os.path.join(folder, name)
    if lines:
        _replace(file, "".join(f"{each}\n" for each in (f"# {about}", *lines)).encode())
    else:
        _remove(file)


def made_in(folder: str) -> list[str]:
    """The files that the folder's list names, and that are still there."""
    names = (each for each in _lines(folder, MADE) if each == os.path.basename(each))
    files = (os.path.join(folder, each) for each in names)
    return [each for each in files if each.lower().endswith(YAML) and os.path.isfile(each)]


def note_made(folder: str, *new: str, gone: str = "") -> None:
    """A file that is only away, as on another branch in git, stays in the list."""
    names = dict.fromkeys([*_lines(folder, MADE), *map(os.path.basename, new)])
    names.pop(os.path.basename(gone), None)
    about = "The flows that were saved in the Studio. `anabranch serve` and `worker` load them."
    _note(folder, MADE, about, list(names))


def drafts_in(folder: str) -> list[str]:
    return _lines(folder, DRAFTS)


def note_drafts(folder: str, versions: list[str]) -> None:
    about = "While `anabranch serve` edits, these drafts do not keep it from starting."
    _note(folder, DRAFTS, about, versions)


def looks_like_a_flow(tree: Any, names: Names) -> bool:
    """Of a tree with faults. The files of several CI services have `steps` too."""
    if not isinstance(tree, dict) or "steps" not in tree:
        return False
    if tree.keys() & {"anabranch", "canvas"}:
        return True
    if not (steps := tree["steps"]):
        return tree.keys() <= FLOW.keys()
    steps, known = steps if isinstance(steps, list) else [steps], {*names.known(), *names.flows}

    def is_a_step(step: Any) -> bool:
        if not isinstance(step, dict):
            return isinstance(step, str) and (step in BARE or step in known)
        kind = kind_of(step)
        others = step.keys() - options_of(kind or "node").keys()
        return len(others) <= 1 if kind else not others.isdisjoint(known)

    return 2 * sum(map(is_a_step, steps)) >= len(steps)


def why_not_writable(file: str, root: str, *, is_new: bool = False) -> str | None:
    real = Path(os.path.realpath(file))
    if not (file.lower().endswith(YAML) and real.name.lower().endswith(YAML)):
        return "Only YAML is edited here. Import this file to get a copy that is."
    if not real.is_relative_to(root):
        return "Its file is outside the project's folder."
    if any(part.startswith(".") for part in real.relative_to(root).parts):
        return "Its file is hidden, or in a hidden folder."
    return None if is_new or os.access(real, os.W_OK) else "Its file is read-only."


def file_name(flow: str) -> str:
    """One that every system takes."""
    stem = "-".join(re.findall(r"[\w-]+", _folded(flow)))[:50].strip("-") or "flow"
    return f"{stem}{'-flow' * bool(_RESERVED.fullmatch(stem))}.yaml"


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def is_taken(file: str) -> bool:
    """Also if only the case differs, as the project may be copied to a disk that ignores it."""
    folder, name = os.path.split(file)
    with suppress(OSError):  # writing will say why
        return _folded(name) in map(_folded, os.listdir(folder))
    return False


def taken(file: str) -> Conflict:
    return Conflict(f"There is a file {os.path.basename(file)} already. Choose another name.")


def create(file: str, data: bytes) -> None:
    try:
        with open(file, "xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
    except FileExistsError:
        raise taken(file) from None
    except OSError as error:
        with suppress(OSError):
            os.remove(file)
        raise _unwritten(file, error) from None


def overwrite(file: str, data: bytes, before: bytes) -> None:
    _replace(os.path.realpath(file), data, before)


def delete(file: str, before: bytes) -> None:
    _must_hold(file, before)
    _remove(file)


def _remove(file: str) -> None:
    try:
        os.remove(file)
    except OSError as error:
        raise _unwritten(file, error) from None


def changed(file: str) -> Conflict:
    return Conflict(
        f"{os.path.basename(file)} has changed on disk since it was opened, and is left as it is. "
        "Open it again, or save yours as a new flow."
    )


def _must_hold(file: str, before: bytes) -> None:
    if not os.path.isfile(file) or bytes_of(file) != before:
        raise changed(file)


def _replace(file: str, data: bytes, before: bytes | None = None) -> None:
    """A reader sees the old content or the new, whenever the process dies."""
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(file)) as scratch:
            create(draft := os.path.join(scratch, os.path.basename(file)), data)
            if before is not None:
                with suppress(OSError, AttributeError):  # as root in a container, on a user's file
                    os.chown(draft, (was := os.stat(file)).st_uid, was.st_gid)
                with suppress(FileNotFoundError):
                    shutil.copymode(file, draft)
                _must_hold(file, before)
            os.replace(draft, file)
    except OSError as error:
        raise _unwritten(file, error) from None


def _unwritten(file: str, error: OSError) -> UsageError:
    return UsageError(f"Cannot write {os.path.basename(file)}: {error.strerror}.")
