"""The app: the user's files and modules, and the flows in them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from anabranch.authoring.flow import Flow
from anabranch.cli.importing import is_file, load
from anabranch.formats.documents.text import documents_at, is_document, read
from anabranch.lazy import later
from anabranch.model.errors import AnabranchError, FlowError, UsageError, suggest

if TYPE_CHECKING:
    import tomllib

    from anabranch.formats.documents.names import Names
else:
    tomllib = later("tomllib")

BUILT_IN = {"fanout": ("parallel", "fanout"), "fanout-command": ("printed", "flow")}
"""Our own flows, by name. Each is built only for a store that has had a run of it."""
Flows = dict[str, Flow[Any]]
"""By the name of the variable."""


def built_in(name: str) -> Flow[Any] | None:
    if name not in BUILT_IN:
        return None
    module, variable = BUILT_IN[name]
    return cast(Flow[Any], getattr(import_module(f"anabranch.nodes.web.{module}"), variable))


class App:
    """What `--app` names, or else the nearest pyproject.toml. A store never adds to it."""

    def __init__(self, given: Sequence[str]) -> None:
        self.sources = list(given)
        """What another command needs as `--app` to have the same flows."""
        self._modules: list[ModuleType] = []
        self._documents: list[str] = []
        """Files and folders."""
        self._saved: list[str] = []
        self._written: list[Flow[Any]] = []
        self._loaded: dict[str, Flow[Any] | None] = {}
        self._listed: dict[str, list[str]] = {}
        self._drafts: dict[str, FlowError] = {}
        self._knows_project = False
        self._names: Names | None = None
        self.folder = Path.cwd()
        """The project's: that of the pyproject.toml that names the app, or else this one."""
        for source in given:
            self._add(source, Path.cwd())

    def with_project(self) -> "App":
        """Documents hold no code, so naming only those leaves the project's in place."""
        if not (self._modules or self._knows_project):
            self._knows_project = True
            sources, base = _project()
            self.folder = base if sources else self.folder
            for source in sources:
                self._add(source, base)
        return self

    def add_saved(self) -> None:
        """Also the flows that were saved in the Studio, of which some may be drafts."""
        from anabranch.formats.drawings.folder import made_in

        self._saved, self._names = made_in(str(self.folder)), None
        named = set(map(os.path.realpath, self._documents))
        self._saved = [each for each in self._saved if os.path.realpath(each) not in named]
        self._documents = self._saved + self._documents

    def apart(self) -> tuple[list[ModuleType], list[Flow[Any]], list[str]]:
        """Its modules, their flows, and its documents, none of which is loaded."""
        return self._modules, self._written, self._documents

    def _add(self, source: str, base: Path) -> None:
        self._names = None
        path = os.path.relpath(base / os.path.expanduser(source))
        if is_document(source) or _is_folder(source, path):
            self._documents.append(path)
        else:
            self._load(_split(source)[0], base)

    def _load(self, source: str, base: Path) -> Flows:
        self._names = None
        self._modules.append(module := load(source, base))
        flows = {name: each for name, each in vars(module).items() if isinstance(each, Flow)}
        self._written += flows.values()
        return flows

    @property
    def names(self) -> "Names":
        from anabranch.formats.documents.names import Names

        modules = self.with_project()._modules
        # Kept, or each document of a folder would read all the others again.
        self._names = self._names or Names([*modules, *self._documents], drafts=self._saved)
        return self._names

    def _document(self, path: str, *, placeholders: bool = False) -> Flow[Any]:
        from anabranch.formats.documents.loading import Loader

        if (flow := self._loaded.get(key := os.path.realpath(path))) is None:
            flow = self._loaded[key] = Loader(self.names, placeholders).load(path)
        return flow

    @property
    def flows(self) -> list[Flow[Any]]:
        """Of two with one name, the later counts."""
        for path in self._documents:
            for file in self._flows_at(path):
                if os.path.realpath(file) not in self._loaded:
                    try:
                        self._document(file)
                    except FlowError as error:
                        if file == path and file not in self._saved:
                            raise
                        # One that is half written must not stop the rest of its folder.
                        self._loaded[os.path.realpath(file)], self._drafts[error.flow] = None, error
        loaded = filter(None, self._loaded.values())
        return [*(it for flow in loaded for it in (flow, *flow.definition.beside)), *self._written]

    def _flows_at(self, path: str) -> list[str]:
        from anabranch.formats.documents.loading import further

        if path not in self._listed:
            self._listed[path] = found = []
            for file in documents_at(path):
                found.append(file)
                with suppress(AnabranchError):  # loading it will say so
                    found += further(file, read(file)) if file.lower().endswith(".json") else []
        return self._listed[path]

    def left_out(self) -> list[FlowError]:
        """Why some documents of its folders, or of the Studio, are not among `flows`."""
        errors = self._drafts.values()  # a folder holds other things too
        return [it for it in errors if "has no `steps`" not in it.faults[0].message]

    def named(self, name: str) -> Flow[Any] | None:
        return next((flow for flow in reversed(self.flows) if flow.name == name), None)

    def flow_for(self, name: str) -> Flow[Any] | None:
        """Like `named`, but also among the flows that the app's flows hand off to."""
        found = self.flows[::-1]
        for flow in found:
            if flow.name == name:
                return flow
            for each in flow.definition.family():
                found += [started for started in each.starts.values() if started not in found]
        return built_in(name)

    def find(self, reference: str, *, placeholders: bool = False) -> Flow[Any]:
        """The flow that FLOW stands for. With `placeholders`, a document may lack its nodes."""
        if is_document(reference):
            if reference not in self.sources:
                self.sources.append(reference)
            return self._document(os.path.expanduser(reference), placeholders=placeholders)
        source, name = _split(reference)
        if name is None and not is_file(source) and (flow := self.with_project().named(source)):
            return flow
        if (draft := self._drafts.get(reference)) is not None:
            raise draft
        if _is_folder(reference, reference) and (files := documents_at(reference)):
            raise UsageError(f"{reference} is a folder. Name one document, such as {files[0]}.")
        known = [flow.name for flow in self.flows]
        try:
            flows = self._load(source, Path.cwd())
        except UsageError as error:
            if known and name is None and not is_file(source):
                raise UsageError(
                    f"The app has no flow {source!r}. {suggest(source, known)}\n{error}"
                ) from None
            raise
        if source not in self.sources:
            self.sources.append(source)
        if not flows:
            raise UsageError(
                f"{source} has no flow. Assign one at its top level: flow = Flow(...)."
            )
        return _main(flows, source) if name is None else _named(flows, source, name)


def _is_folder(source: str, path: str) -> bool:
    """Without its slash it might be a package, but not if it holds documents and no Python."""
    if not os.path.isdir(path):
        return False
    return is_file(source) or (bool(documents_at(path)) and not any(Path(path).glob("*.py")))


def _split(reference: str) -> tuple[str, str | None]:
    """A flow's name may hold a colon, and so may a path."""
    if ".py:" in reference:
        source, _, name = reference.partition(".py:")
        return f"{source}.py", name or None
    source, _, name = reference.partition(":")
    if is_file(reference) and not is_file(source):
        return reference, None
    return source, name or None


def _named(flows: Flows, source: str, name: str) -> Flow[Any]:
    choices = {flow.name: flow for flow in flows.values()} | flows
    if name not in choices:
        raise UsageError(f"{source} has no flow {name!r}. {suggest(name, choices)}")
    return choices[name]


def _main(flows: Flows, source: str) -> Flow[Any]:
    if "flow" in flows:
        return flows["flow"]
    embedded = {inner for flow in flows.values() for inner in flow.definition.family()[1:]}
    outermost = {flow for flow in flows.values() if flow.definition not in embedded}
    if len(outermost) == 1:
        return outermost.pop()
    choices = "".join(f"\n  {source}:{name}" for name in flows)
    raise UsageError(f"{source} has several flows. Name one:{choices}")


def _project() -> tuple[list[str], Path]:
    """The app that the nearest pyproject.toml names, and the folder that it is relative to."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (file := folder / "pyproject.toml").is_file():
            try:
                settings = tomllib.loads(file.read_text("utf-8-sig"))
                app = settings.get("tool", {}).get("anabranch", {}).get("app", [])
            except (OSError, ValueError, AttributeError) as error:
                raise UsageError(f"Cannot read [tool.anabranch] in {file}: {error}") from None
            sources = app if isinstance(app, list) else [app]
            if not all(isinstance(source, str) for source in sources):
                raise UsageError(
                    f"In {file}, [tool.anabranch] app must be a file or module, or a list of them."
                )
            return sources, folder
    return [], here
