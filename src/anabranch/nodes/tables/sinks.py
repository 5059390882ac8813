"""The built-in sinks: files that hold each result once, whatever crashes on the way."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from anabranch.expressions.template import Template
from anabranch.model.errors import UsageError, suggest
from anabranch.nodes.files import PathRefused, check_path, located, parts_of
from anabranch.nodes.tables.cells import Escape, Kind, check_layout
from anabranch.nodes.tables.places import BadFile, is_url
from anabranch.nodes.tables.writers import CsvWriter, JsonlWriter, ParquetWriter
from anabranch.runtime.context import Context
from anabranch.runtime.parameters import NAMES
from anabranch.runtime.strategy import Results, Sink, Writer
from anabranch.state import paths


class Picking(Sink):
    """A sink that takes the results of some ports, or a field of each."""

    def __init__(self, ports: Sequence[str] | str, field: str) -> None:
        self.ports, self.reads = (ports,) if isinstance(ports, str) else tuple(ports), (field,)

    def picked(self, results: Results) -> Results:
        if self.ports:
            return results.where([port in self.ports for port in results.ports])
        return results

    def values(self, results: Results) -> list[Any]:
        values, [field] = self.picked(results).values, self.reads
        return [paths.read(each, field) for each in values] if field else values


class _FileSink(Picking):
    def __init__(
        self, path: str | Path, ports: Sequence[str] | str, field: str, within: str | Path | None
    ) -> None:
        super().__init__(ports, field)
        self._path, self._within = os.fspath(path), within
        self._refuse(f"'path', {fault}" for fault in Template(self._path).faults(NAMES))
        self._refuse(check_path({"path": self._path, "within": within}))
        if is_url(self._path):
            self._refuse(["'path' must be a local file: a URL cannot be taken back after a crash."])

    def _refuse(self, problems: Iterable[str]) -> None:
        for problem in problems:
            raise UsageError(f"{self.name}: {problem}")

    def _choice(self, name: str, value: Any, choices: Any) -> None:
        if value not in (choices := get_args(choices)):
            self._refuse([f"{name!r} cannot be {value!r}. {suggest(str(value), choices)}"])

    def _file(self, state: Any, ctx: Context[Any]) -> Path:
        parts = parts_of(self.evaluate(self._path, state, ctx))
        if is_url(text := "".join(piece for piece, _ in parts)):
            raise PathRefused(f"{text[:200]!r} is a URL, and {self.name} writes local files.")
        file = located(parts, self._within)
        if file.exists() and not file.is_file():
            raise BadFile(file, "is not an ordinary file, so it cannot be replaced.")
        return file


class WriteJsonl(_FileSink):
    """Write each result, or its `field`, as a line of JSON."""

    def __init__(
        self,
        path: str | Path,
        *,
        ports: Sequence[str] | str = (),
        field: str = "",
        grow: bool = False,
        within: str | Path | None = None,
    ) -> None:
        super().__init__(path, ports, field, within)
        self._grow = grow

    def open(self, state: Any, ctx: Context[Any], position: Any) -> Writer:
        file = self._file(state, ctx)
        return JsonlWriter(file, ctx.key, self.values, grow=self._grow).resume(position)


class WriteCsv(_FileSink):
    """Write each result, or its `field`, as a row of CSV."""

    def __init__(
        self,
        path: str | Path,
        *,
        ports: Sequence[str] | str = (),
        field: str = "",
        columns: Sequence[str] | None = None,
        delimiter: str = ",",
        escape: Escape = "formulas",
        bom: bool = False,
        grow: bool = False,
        within: str | Path | None = None,
    ) -> None:
        super().__init__(path, ports, field, within)
        self._refuse(check_layout(delimiter, columns))
        self._choice("escape", escape, Escape)
        self._options: dict[str, Any] = {
            "columns": columns, "delimiter": delimiter, "escape": escape, "bom": bom, "grow": grow,
        }  # fmt: skip

    def open(self, state: Any, ctx: Context[Any], position: Any) -> Writer:
        file = self._file(state, ctx)
        return CsvWriter(file, ctx.key, self.values, **self._options).resume(position)


class WriteParquet(_FileSink):
    """Write each result, or its `field`, as a row of Parquet."""

    def __init__(
        self,
        path: str | Path,
        *,
        ports: Sequence[str] | str = (),
        field: str = "",
        columns: Sequence[str] | None = None,
        types: Mapping[str, Kind] | None = None,
        within: str | Path | None = None,
    ) -> None:
        super().__init__(path, ports, field, within)
        self._refuse(check_layout(None, columns))
        self._columns, self._types = columns, dict(types or {})
        for name, each in self._types.items():
            self._choice(f"types.{name}", each, Kind)

    def open(self, state: Any, ctx: Context[Any], position: Any) -> Writer:
        file = self._file(state, ctx)
        writer = ParquetWriter(file, ctx.key, self.values, columns=self._columns, types=self._types)
        return writer.resume(position)
