"""The built-in sources: the rows of one file after another."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from anabranch.authoring.sources import source
from anabranch.expressions.texts import has_expression
from anabranch.nodes.files import Within, check_path
from anabranch.nodes.tables.cells import Kind, check_layout
from anabranch.nodes.tables.csv_ import Csv
from anabranch.nodes.tables.json_ import JsonList, json_lines
from anabranch.nodes.tables.parquet import row_groups
from anabranch.nodes.tables.places import File, files_at
from anabranch.nodes.tables.text import Chunks, FileChanged, Text, text_of
from anabranch.runtime.context import Context
from anabranch.runtime.parameters import Expression

Files = Annotated[Expression[str | Path], "A path, a glob or an fsspec URL. It may be gzip."]
Encoding = Annotated[str, "The encoding of a file that has no byte-order mark."]
Numbered = Annotated[bool, "Give each row as {file, line, row}, with the line that it starts on."]
At = Annotated[str, "The dotted keys that lead to the list of rows."]


def _rows(ctx: Context[Any], files: list[File], read: Callable[[File, Any], Any]) -> Iterator[Any]:
    """The cursor has a digest of the names, the file's index, one of the files before it, and
    the place in it."""
    names = _digest("", *(Path(file.name).name for file in files))
    known, first, before, place = ctx.cursor or (names, 0, "", None)
    if known != names:
        raise FileChanged(f"the list of files that match, now {len(files)}, has changed")
    passed = _digest("", *(file.stamp() for file in files[:first]))
    if passed != before:
        raise FileChanged(f"a file before {files[first].name} has changed")
    begun = False  # a cursor that is set before any item would be taken as covering the next
    for index in range(first, len(files)):
        with closing(read(files[index], place)) as chunks:
            for rows, place in chunks:
                yield from rows
                if (begun := begun or bool(rows)) and place is not None:
                    ctx.cursor = [names, index, passed, place]
        passed, place = _digest(passed, files[index].stamp()), None
        if begun and index + 1 < len(files):
            ctx.cursor = [names, index + 1, passed, None]


def _digest(digest: str, *texts: str) -> str:
    for text in texts:
        digest = hashlib.sha256(ascii((digest, text)).encode()).hexdigest()[:16]
    return digest


def _as_text(
    read: Callable[[Text, Any], Chunks], encoding: str, numbered: bool
) -> Callable[[File, Any], Chunks]:
    def chunks(file: File, place: Any) -> Chunks:
        with text_of(file, encoding) as text:
            text.numbered = numbered
            yield from read(text, place)

    return chunks


def _check_csv(parameters: Mapping[str, Any]) -> Iterator[str]:
    yield from check_path(parameters)
    written = {name: each for name, each in parameters.items() if not has_expression(each)}
    yield from check_layout(written.get("delimiter"), written.get("columns"))
    if (written.get("header") or 0) < 0:
        yield "'header' is a line's number, from 1, or 0 if there is no header."
    if written.get("header") == 0 and parameters.get("columns") is None:
        yield "with header=0, 'columns' must name the columns."


@source(check=_check_csv)
def read_csv(
    state: Any,
    ctx: Context[Any],
    *,
    path: Files,
    types: Annotated[dict[str, Kind] | None, "By column. The others are text."] = None,
    nulls: Annotated[list[str] | None, "The cells that stand for null, in any column."] = None,
    point: Annotated[Literal[".", ","], "The decimal mark."] = ".",
    delimiter: Annotated[str | None, "By default, the one of , ; tab | that fits."] = None,
    header: Annotated[int | None, "The header's line, or 0 for none."] = None,
    columns: Annotated[list[str] | None, "Names in the place of the header's."] = None,
    escaped: Annotated[bool, "Take off the apostrophes that write_csv puts on."] = False,
    numbered: Numbered = False,
    encoding: Encoding = "utf-8",
    within: Within = None,
) -> Iterator[Any]:
    """A dict for each row of CSV."""
    read = Csv(delimiter, header, columns, types or {}, nulls or (), point, escaped)
    yield from _rows(ctx, files_at(path, within), _as_text(read, encoding, numbered))


@source(check=check_path)
def read_jsonl(
    state: Any,
    ctx: Context[Any],
    *,
    path: Files,
    numbered: Numbered = False,
    encoding: Encoding = "utf-8",
    within: Within = None,
) -> Iterator[Any]:
    """The value on each line of JSON Lines."""
    yield from _rows(ctx, files_at(path, within), _as_text(json_lines, encoding, numbered))


@source(check=check_path)
def read_json(
    state: Any,
    ctx: Context[Any],
    *,
    path: Files,
    at: At = "",
    numbered: Numbered = False,
    encoding: Encoding = "utf-8",
    within: Within = None,
) -> Iterator[Any]:
    """Each element of a JSON list."""
    read = _as_text(lambda text, place: JsonList(text).chunks(at, place), encoding, numbered)
    yield from _rows(ctx, files_at(path, within), read)


@source(check=check_path)
def read_yaml(
    state: Any,
    ctx: Context[Any],
    *,
    path: Files,
    at: At = "",
    numbered: Numbered = False,
    encoding: Encoding = "utf-8",
    within: Within = None,
) -> Iterator[Any]:
    """Each element of a YAML list, or each document that is a mapping."""
    from anabranch.nodes.tables.yaml_ import YamlRows

    read = _as_text(lambda text, _: YamlRows(text).chunks(at), encoding, numbered)
    yield from _rows(ctx, files_at(path, within), read)


@source(check=check_path)
def read_parquet(
    state: Any,
    ctx: Context[Any],
    *,
    path: Files,
    columns: Annotated[list[str] | None, "The only columns to read."] = None,
    within: Within = None,
) -> Iterator[Any]:
    """A dict for each row of Parquet."""
    yield from _rows(ctx, files_at(path, within), partial(row_groups, columns=columns))
