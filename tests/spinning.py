"""Code that has to be killed. It is apart from the tests so that a new worker imports little."""

import os
import subprocess
import sys
from contextlib import suppress

import psutil
from processes import wait_until


def spin(folder):
    """Starts a process, and then never lets another thread run."""
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    (folder / "draft").write_text(f"{os.getpid()} {child.pid}")
    (folder / "draft").rename(folder / "pids")
    sum(range(3 * 10**9))


def pids_in(folder):
    wait_until((folder / "pids").exists)
    return list(map(int, (folder / "pids").read_text().split()))


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True
