"""A pytest plugin that keeps the cores busy to the end, and spares them work that is no test."""

import gc
import os
import shutil
import tempfile

import pytest

FIRST = """
    test_studio_editor test_simulation test_sources test_writing_files test_conformance test_typing
    test_studio_runs test_cartographer test_server_fuzz test_transfer test_values test_playground
""".split()  # noqa: SIM905
"""The longest files. A worker takes a file at a time, and none should be left alone with one."""


def pytest_addoption(parser):
    parser.addoption("--ram", action="store_true", help="keep temporary files in /dev/shm if roomy")


def pytest_configure(config):
    if config.getoption("ram") and not hasattr(config, "workerinput") and has_room("/dev/shm"):
        # The tests sync files at every commit, and none of them cuts the power.
        os.environ["TMPDIR"] = tempfile.tempdir = "/dev/shm"
        config.option.basetemp = folder = tempfile.mkdtemp(prefix="anabranch-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def has_room(folder):
    """In a container it often has 64 MB, and runs no programs."""
    if not os.access(folder, os.W_OK) or os.statvfs(folder).f_flag & os.ST_NOEXEC:
        return False
    return shutil.disk_usage(folder).free > 4 << 30


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and tests stay to the end, so the garbage collector need never look at them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Each worker starts at another file, and so finds most of them compiled by the others."""
    report = yield
    worker = getattr(collector.config, "workerinput", None)
    if worker and isinstance(collector, pytest.Dir):
        start = len(report.result) * int(worker["workerid"][2:]) // worker["workercount"]
        report.result = report.result[start:] + report.result[:start]
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        ranks = {name: rank for rank, name in enumerate(FIRST, -len(FIRST))}
        items.sort(key=lambda it: (ranks.get(it.path.stem, 0), it.nodeid.partition("::")[0]))
