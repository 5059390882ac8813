"""Real Chromium, and `anabranch serve` in a project folder of its own."""

import json
import os
import shutil
import subprocess
import sys
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# Each window would load two pages for its address bar, at more cost than most tests.
UNUSED = "WebUIOmniboxPopup WebUIOmniboxAimPopup"
# Only the last --disable-features counts, so these repeat Playwright's. Some would call Google.
UNUSED += """
    AimEnabled AvoidCorsURLLoaderRestartOnRedirect AvoidUnnecessaryBeforeUnloadCheckSync
    DestroyProfileOnBrowserClose HttpsFirstBalancedModeAutoEnable HttpsUpgrades LensOverlay
    MediaRouter NetworkTimeServiceQuerying OptimizationHints PaintHolding PreconnectToSearch
    SuppressFullscreenFromUnfocusedView ThirdPartyStoragePartitioning
"""
LEAN = [
    f"--disable-features={','.join(UNUSED.split())}",
    "--disable-gpu",
    "--js-flags=--no-opt --no-maglev",  # no page lives long enough to repay the optimisers
]

expect.set_options(timeout=20_000)


# Playwright's loop would be in the way of the async tests that follow, so it ends with the module.
@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if not (found := os.environ.get("CHROMIUM") or found):
        why = "Chromium was not found. Install it (apt install chromium), or give it as $CHROMIUM."
        (pytest.fail if os.environ.get("ANABRANCH_REQUIRE_CHROMIUM") else pytest.skip)(why)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET + LEAN)


class Served:
    """`url` is its address, `link` signs in, and `folder` is the project."""

    def __init__(self, folder):
        self.folder, self.process, self._port = folder, None, "0"

    def start(self, *arguments, **environment):
        """After `kill`, it comes back on the same port."""
        command = [sys.executable, "-m", "anabranch", "serve", "--json", "--port", self._port]
        env = {**os.environ, "ANABRANCH_TOKEN": "", "ANABRANCH_STORE": "", **environment}
        self.process = subprocess.Popen(
            [*command, *arguments], cwd=self.folder, env=env, stdout=subprocess.PIPE
        )
        said = json.loads(self.process.stdout.readline())
        self.url, self.link = said["url"], said["studio"]
        self.token = said["token"] or environment["ANABRANCH_TOKEN"]
        self._port = self.url.rpartition(":")[2]
        return self

    def call(self, path, data=None):
        body = None if data is None else json.dumps(data).encode()
        headers = {"authorization": f"Bearer {self.token}", "content-type": "application/json"}
        with urlopen(Request(f"{self.url}/api/{path}", body, headers)) as reply:
            return json.load(reply)

    def kill(self):
        if self.process is not None:
            with self.process:
                self.process.kill()


@pytest.fixture
def served(tmp_path):
    (folder := tmp_path / "project").mkdir()
    yield (server := Served(folder))
    server.kill()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For a module's `served`, where its tests can do with one server."""
    yield (server := Served(tmp_path_factory.mktemp("project")))
    server.kill()


@pytest.fixture
def page(browser, served):
    """A test fails if its page throws, breaks the security policy or calls anyone else."""
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    page, wrong = context.new_page(), []

    def requested(request):
        if not request.url.removeprefix("blob:").startswith(served.url):
            wrong.append(request.url)

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            wrong.append(message.text)

    page.on("request", requested)
    page.on("console", logged)
    page.on("pageerror", lambda error: wrong.append(error.stack))
    yield page
    context.close()
    assert not wrong
