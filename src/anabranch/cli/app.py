"""The app: the user's files and modules, and the flows in them."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anabranch.authoring.flow import Flow
from anabranch.cli.importing import is_file, load
from anabranch.model.errors import UsageError, suggest

Flows = dict[str, Flow[Any]]
"""By the name of the variable."""


class App:
    """What `--app` names, or else the nearest pyproject.toml. A store never adds to it."""

    def __init__(self, given: Sequence[str]) -> None:
        self.sources = list(given)
        """What another command needs as `--app` to have the same flows."""
        self.flows: list[Flow[Any]] = []
        for source in given:
            self._load(_split(source)[0], Path.cwd())

    def with_project(self) -> "App":
        if not self.sources:
            sources, base = _project()
            for source in sources:
                self._load(_split(source)[0], base)
        return self

    def _load(self, source: str, base: Path) -> Flows:
        variables = vars(load(source, base))
        flows = {name: each for name, each in variables.items() if isinstance(each, Flow)}
        self.flows += flows.values()
        return flows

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
        return None

    def find(self, reference: str) -> Flow[Any]:
        """The flow that FLOW stands for."""
        source, name = _split(reference)
        if name is None and not is_file(source) and (flow := self.with_project().named(source)):
            return flow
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


def _split(reference: str) -> tuple[str, str | None]:
    """A flow's name may hold a colon, and so may a path."""
    if ".py:" in reference:
        source, _, name = reference.partition(".py:")
        return f"{source}.py", name or None
    source, _, name = reference.partition(":")
    return (
        (reference, None) if is_file(reference) and not is_file(source) else (source, name or None)
    )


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
