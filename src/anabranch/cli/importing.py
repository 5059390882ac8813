"""Importing the files and modules that the user names."""

import importlib
import os
import sys
import traceback
from contextlib import suppress
from importlib.util import module_from_spec, spec_from_file_location
from itertools import takewhile
from pathlib import Path
from types import ModuleType

import anabranch
from anabranch.extras import OF_EXAMPLES, missing
from anabranch.model.errors import FlowError, UsageError

_NOT_THEIRS = (os.path.dirname(anabranch.__file__) + os.sep, "<frozen ", importlib.__file__)
_USED_LATER = (
    "asyncio", "csv", "fractions", "glob", "graphlib", "hashlib", "hmac", "html", "mimetypes",
    "pickle", "queue", "random", "secrets", "shlex", "sqlite3", "tempfile", "tomllib", "zlib",
    "zoneinfo",
)  # fmt: skip
"""Standard modules that we import on first use. A user's csv.py must not be taken for one."""


def is_file(source: str) -> bool:
    return source.lower().endswith(".py") or "/" in source or os.sep in source


def load(source: str, base: Path) -> ModuleType:
    """Import a file or a module, which is looked for from `base`."""
    path = base / os.path.expanduser(source)
    if is_file(source) and not os.path.isfile(path):
        what = f"{source} is a folder" if os.path.isdir(path) else f"There is no file {source}"
        raise UsageError(f"{what}. Give a document, a Python file or a module.")
    if is_file(source) and path.suffix != ".py":
        raise UsageError(f"{source} must end in .py, .yaml or .jsonld to be read.")
    if not is_file(source) and not all(source.split(".")):
        raise UsageError(f"{source!r} names no Python file or module.")
    try:
        if is_file(source):
            return _load_file(path.resolve())
        _search(base)
        return importlib.import_module(source)
    except FlowError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and not is_file(source):
            if f"{source}.".startswith(f"{error.name}."):
                raise UsageError(
                    f"There is no module {source!r}. For a file, give its path, ending in .py."
                ) from None
        message = f"Cannot import {source}:\n{_their_traceback(error)}"
        if isinstance(error, ModuleNotFoundError) and error.name in OF_EXAMPLES:
            message += "\n" + missing(OF_EXAMPLES[error.name], f"Code that uses {error.name}")
        raise UsageError(message) from None


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        if any(each.stem in sys.stdlib_module_names for each in folder.glob("*")):
            for name in _USED_LATER:  # all, since each imports others
                with suppress(ImportError):
                    importlib.import_module(name)
        sys.path.insert(0, str(folder))


def _load_file(path: Path) -> ModuleType:
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    names = [*(folder.name for folder in reversed(packages)), path.stem]
    _search(path.parent)
    if packages and all(name.isidentifier() for name in names) and _is_ours(names[0], packages[-1]):
        _search(packages[-1].parent)  # only under its full name do its relative imports work
        return importlib.import_module(".".join(names).removesuffix(".__init__"))
    # Under its own name a sibling that imports it gets the same classes, but email.py must not
    # take the place of the standard library's.
    name = path.stem.replace(".", "_")
    while not _is_ours(name, path):
        name += "_"
    if name in sys.modules:
        return sys.modules[name]
    spec = spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


def _is_ours(name: str, path: Path) -> bool:
    """Whether the name of a module is free, or stands for this file or package already."""
    if name not in sys.modules:
        return name not in sys.stdlib_module_names
    file = Path(getattr(sys.modules[name], "__file__", None) or "").resolve()
    return name != "__main__" and file in (path, path / "__init__.py")


def _their_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    reports = [report]
    for each in reports:
        each.stack[:] = [
            frame for frame in each.stack if not frame.filename.startswith(_NOT_THEIRS)
        ]
        reports += filter(None, (each.__cause__, each.__context__))
    return "".join(report.format()).rstrip()
