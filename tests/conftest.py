import sqlite3
from collections import Counter
from math import inf
from pathlib import Path

import pytest
import trustme
from postgres import Postgres, needed
from processes import Effects, context
from support import VirtualClock, forget_secrets

from anabranch import Engine
from anabranch.state import field, lending, stand_ins, working

pytest_plugins = ["pacing", "pytest_anabranch"]

ABOUT_FILES = {"test_disks", "test_stored", "test_stored_returns_once_the_items_would_survive"}
"""These keep SQLite under --postgres: they use the file where `NoFile` cannot skip them."""


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="give every test a PostgreSQL store")


def pytest_configure(config):
    config.addinivalue_line("markers", "stores(*kinds): those that `store` is. By default, both.")


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames:
        names = {metafunc.module.__name__, metafunc.function.__name__}
        if mark := metafunc.definition.get_closest_marker("stores"):
            metafunc.parametrize("store", mark.args or ["sqlite", "postgres"], indirect=True)
        elif metafunc.config.getoption("postgres") and not names & ABOUT_FILES:
            metafunc.parametrize("store", ["postgres"], indirect=True)


def pytest_collection_modifyitems(config, items):
    """Unless it is asked for, PostgreSQL gets the first two cases of a test for both stores."""
    cases, most = Counter(), inf if config.getoption("postgres") else 2

    def is_kept(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        if given.get("store") != "postgres":
            return True
        if given.get("engine") == "no journal":
            return False
        cases[item.function] += 1
        mark = item.get_closest_marker("stores")
        return bool(mark and mark.args) or cases[item.function] <= most

    items[:] = filter(is_kept, items)


class NoFile(str):
    """With --postgres, the URL that skips a test which takes its store for a file."""

    def __getattr__(self, name):
        if not name.startswith("_") and hasattr(Path, name):
            pytest.skip("it looks into SQLite's file")
        raise AttributeError(name)


@pytest.fixture
def store(request, tmp_path):
    """A SQLite file, unless the mark `stores` or the option --postgres says otherwise."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return tmp_path / "runs.db"
    url = request.getfixturevalue("postgres").store()
    if request.node.get_closest_marker("stores"):
        return url

    def connect(where, *given, connect=sqlite3.connect, **options):
        return connect(where.name if isinstance(where, NoFile) else where, *given, **options)

    request.getfixturevalue("monkeypatch").setattr(sqlite3, "connect", connect)
    return NoFile(url)


@pytest.fixture(scope="session")
def postgres():
    needed()
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def either_store(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "runs.db"
    return request.getfixturevalue("postgres").store()


@pytest.fixture(scope="session", autouse=True)
def one_authority(request, tmp_path_factory):
    """Each client of HTTP would read all the system's certificates, which only downloads need."""
    with pytest.MonkeyPatch.context() as patch:
        paths = {item.path for item in request.session.items}
        if not any(path.parent.name == "models" or path.stem == "installed" for path in paths):
            trustme.CA().cert_pem.write_to_path(file := tmp_path_factory.mktemp("trust") / "ca.pem")
            patch.setenv("SSL_CERT_FILE", str(file))
        yield


@pytest.fixture(scope="module", autouse=True)
def own_secrets():
    """Or every later commit and message would be searched for those of all earlier tests."""
    yield
    forget_secrets()


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
async def durable(store, clock):
    async with Engine(store, clock=clock) as engine:
        yield engine


@pytest.fixture(params=["journal", "no journal"])
async def engine(request, store, clock):
    """Both kinds of engine, which must agree."""
    async with Engine(store if request.param == "journal" else None, clock=clock) as engine:
        yield engine


@pytest.fixture
def effects(tmp_path):
    return Effects(tmp_path / "effects")


@pytest.fixture
def spawn():
    """Calls a function in a new process, which does not outlive the test."""
    started = []

    def spawn(function, *arguments):
        started.append(process := context.Process(target=function, args=arguments))
        process.start()
        return process

    yield spawn
    for process in started:
        process.kill()
        process.join()
        process.close()


@pytest.fixture
def little_is_large(monkeypatch):
    for module in (field, stand_ins, working):
        monkeypatch.setattr(module, "LARGE", 6)
    monkeypatch.setattr(lending, "_PATIENCE", 2)
