"""The built-in nodes that read and write a file."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from anabranch.authoring.nodes import node
from anabranch.expressions.scalars import from_json
from anabranch.expressions.template import Template
from anabranch.expressions.texts import has_expression
from anabranch.expressions.values import to_json
from anabranch.model.errors import Refusal
from anabranch.runtime.context import Context
from anabranch.runtime.parameters import Expression, StatePath
from anabranch.state.blob import Blob

File = Annotated[Expression[str | Path], "The file, from the working directory."]
Within = Annotated[
    str | Path | None, "A folder that the file must be in. With it, values may be whole paths."
]
Encoding = Annotated[str, "The encoding of text and JSON."]

_SEPARATOR = re.compile(r"[/\\:]" if os.name == "nt" else "/")
_ADVICE = "To let values choose the folder, name one that they must stay in as 'within'."


class PathRefused(Refusal):
    """A value would take a file's path out of the folder that the flow has written."""


def check_path(parameters: Mapping[str, Any]) -> Iterator[str]:
    within = parameters.get("within")
    if has_expression(within):
        yield "'within' must be written out: it is what keeps values from choosing any folder."
    elif within is None and Template(parameters["path"]).is_whole:
        yield (
            "'path' is wholly an expression, so it could name any file. Write its folder before "
            "it, or name a folder that it must stay in as 'within'."
        )
    if not has_expression(encoding := parameters.get("encoding", "utf-8")):
        try:
            "".encode(encoding)
        except (LookupError, ValueError):
            yield f"there is no encoding {encoding!r}."


def parts_of(path: Expression[str | Path] | str | Path) -> list[tuple[str, bool]]:
    """The pieces of a path, each with whether it is a value of the run."""
    if not isinstance(path, Expression):
        return [(os.fspath(path), False)]
    return path.parts() if has_expression(path.source) else parts_of(path.source)


def located(parts: list[tuple[str, bool]], within: str | Path | None) -> Path:
    text = "".join(piece for piece, _ in parts)
    if not text or "\0" in text:
        raise PathRefused(f"{text[:200]!r} cannot be the path of a file.")
    if within is None:
        # With a mark in each value's place, the names that the flow has written show.
        marked = "".join("\0" if is_value else piece for piece, is_value in parts)
        written, names = _SEPARATOR.split(marked), _SEPARATOR.split(text)
        if len(names) != len(written) or any(
            "\0" in was and not name.strip(". ") for was, name in zip(written, names, strict=True)
        ):
            raise PathRefused(f"a value in {text[:200]!r} is more than part of a name. {_ADVICE}")
    is_home = not parts[0][1] and parts[0][0].startswith("~/")
    file = Path(os.path.realpath(os.path.expanduser(text) if is_home else text))
    if within is not None:
        if Path(os.path.realpath(os.path.expanduser(within))) not in file.parents:
            raise PathRefused(f"{text[:200]!r} is not within {os.fspath(within)!r}.")
    return file


@node(check=check_path)
def read_file(
    state: Any,
    *,
    path: File,
    into: Annotated[StatePath, "Where the content goes."],
    format: Annotated[
        Literal["text", "json", "blob"], "What to make of it. A blob may be larger than memory."
    ] = "text",
    encoding: Encoding = "utf-8",
    within: Within = None,
) -> None:
    """Read a file as text, JSON or a Blob."""
    file = located(parts_of(path), within)
    if format == "blob":
        into.write(Blob.from_path(file))
        return
    try:
        text = file.read_bytes().decode(encoding).removeprefix("\ufeff")
        content = from_json(text) if format == "json" else text
    except UnicodeError as error:
        raise Refusal(
            f"{file} is not {encoding} text: {error}. Give its 'encoding', or read it as a blob."
        ) from None
    except ValueError as error:
        raise Refusal(f"in {file}, {error}") from None
    into.write(content)


@node(check=check_path)
def write_file(
    state: Any,
    ctx: Context[Any],
    *,
    path: File,
    content: Annotated[Any, "Text, bytes or a Blob, as it is. Anything else is written as JSON."],
    encoding: Encoding = "utf-8",
    within: Within = None,
) -> None:
    """Write a file, and make its folders. It is replaced whole or not at all."""
    file = located(parts_of(path), within)
    chunks = _chunks(content, encoding)
    if file.exists() and not file.is_file():
        raise Refusal(f"{file} is not an ordinary file, so it cannot be replaced.")
    file.parent.mkdir(parents=True, exist_ok=True)
    # Named for this step of this run, so that doing it again clears what a crash left.
    draft = file.with_name(f".{ctx.key}.tmp")
    draft.unlink(missing_ok=True)
    out = draft.open("xb")
    mine = os.fstat(out.fileno())
    try:
        with out:
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(file.stat().st_mode))
            out.writelines(chunks)
            out.flush()
            os.fsync(out.fileno())
        if not ctx.cancelled:
            draft.replace(file)
            sync_folder(file.parent)
    finally:
        with suppress(FileNotFoundError):
            if os.path.samestat(mine, draft.stat()):  # after a timeout it may be the next try's
                draft.unlink()


def _chunks(content: Any, encoding: str) -> Iterable[bytes]:
    if isinstance(content, Blob):
        return content.chunks()
    if isinstance(content, bytes | bytearray):
        return [bytes(content)]
    try:
        text = content if isinstance(content, str) else to_json(content, indent=2) + "\n"
        return [text.encode(encoding)]
    except ValueError as error:
        raise Refusal(f"the content cannot be written: {error}") from None


def sync_folder(folder: Path) -> None:
    """The journal will say that the file is there, so it must outlast a power cut too."""
    with suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
