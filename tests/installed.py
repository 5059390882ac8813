"""The last commit as a newcomer gets it: in a new environment, with the newest libraries.

`make test-install` runs this. The tests of one environment depend on their order, since each
example installs its own extra.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from libraries import PATHS, Libraries
from model_servers import ModelServer, OpenAIWire
from test_extras import EXTRAS, FILES, USES
from transcripts import ROOT, Block, blocks_of, environment, follow
from webhooks import server_fixture  # noqa: F401

VERSIONS = ["3.11", "3.13"]
SECONDS = 900
pytestmark = pytest.mark.timeout(2 * SECONDS)


def sh(text):
    return Block("sh", "", text)


def outside():
    """Nothing of this checkout or its environment is on a path."""
    env = {name: value for name, value in environment().items() if not name.startswith("PYTHON")}
    ours = str(Path(sys.executable).parent)
    path = os.pathsep.join(each for each in env["PATH"].split(os.pathsep) if each != ours)
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
    return env | quiet | {"PATH": path, "PYENV_VERSION": ":".join(VERSIONS), "VIRTUAL_ENV": ""}


class Newcomer:
    def __init__(self, home, version, source):
        self.home, self.clone, self.env = home, home / "anabranch", outside()
        self.version, python = version, f"python{version}"
        subprocess.run(["git", "clone", "--quiet", ROOT, self.clone], check=True)
        package = f"git+{self.clone.as_uri()}"
        if source == "wheel":
            self.follow(home, sh(f"{python} -m pip wheel --no-deps ./anabranch"))
            [package] = map(str, home.glob("*.whl"))
        installing = self.page("docs/tutorial.md")[0].text.replace("python3", python)
        self.follow(home, sh(installing.replace("/path/to/anabranch", package)))
        self.env["PATH"] = f"{home / '.venv/bin'}{os.pathsep}{self.env['PATH']}"

    def page(self, name):
        return blocks_of(self.clone / name)

    def follow(self, folder, *steps, **variables):
        return "".join(follow(steps, folder, self.env | variables, SECONDS))

    def advice(self, folder, command, **variables):
        """The extra that a command misses, and the command that it gives for that."""
        said = self.follow(folder, sh(f"{command} || echo refused"), **variables)
        found = re.search(r"the extra '(\w+)'. Install it with: (pip install .*)", said)
        assert found and "refused" in said, said
        return found.groups()

    def example(self, name):
        """Meets the example's missing extra, does as told, and follows the rest of its commands."""
        installing, first, *rest = self.page(f"examples/{name}/README.md")[0].commands
        extra, command = self.advice(self.clone, first.partition("#")[0])
        assert installing == f"pip install '.[{extra}]'"
        return self.follow(self.clone, sh("\n".join([command, first, *rest]).replace("~/", "../")))


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((each, source), id=f"{each}-{source}", marks=pytest.mark.xdist_group(each))
        for each in VERSIONS
        for source in ("wheel", "git")
    ],
)
def new(request, tmp_path_factory):
    yield Newcomer(home := tmp_path_factory.mktemp("home"), *request.param)
    shutil.rmtree(home)


def test_it_is_the_installed_copy(new, tmp_path):
    said = new.follow(tmp_path, sh("python -c 'import anabranch; print(anabranch.__file__)'"))
    assert said.startswith(f"{new.home}/.venv/lib/python{new.version}/site-packages/")


def test_every_missing_extra_says_what_to_install(new, server, tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    providers = {
        f"{provider}_{name}": value
        for provider in ("OPENAI", "ANTHROPIC")
        for name, value in {"API_KEY": "never-sent", "BASE_URL": server.url}.items()
    }
    for extra, command in USES:
        command = command.replace(str(ROOT), str(new.clone)).replace(":9", f":{server.port}")
        named, advice = new.advice(tmp_path, f"anabranch {command}", **providers)
        assert named == extra and all(package in advice for package in EXTRAS[extra])


def test_the_readme(new, tmp_path):
    first, python, commands = new.page("README.md")[:3]
    [serving] = (each.partition("#")[0] for each in first.commands if each.startswith("anabranch"))
    studio = f"""{serving} >said 2>&1 &
        curl -fsS --retry 8 --retry-connrefused -o page 127.0.0.1:8000/
        for file in $(grep -o 'assets/[^"]*' page); do curl -fsSO 127.0.0.1:8000/$file; done
        kill $!; wait"""
    new.follow(tmp_path, sh(studio))
    assert re.search(r"Studio.*http://127.0.0.1:", (tmp_path / "said").read_text())
    assert list(tmp_path.glob("*.js"))
    said = new.follow(tmp_path, python._replace(title="post.py"), sh("python post.py"), commands)
    assert said.count("HELLO WORLD") == 2


def test_the_tutorial(new, tmp_path):
    new.follow(tmp_path, *new.page("docs/tutorial.md")[1:])


def test_orders(new):
    said = new.follow(new.clone, *new.page("examples/orders/README.md"))
    assert "2 invoices. The largest is for A3." in said


def test_the_dispatcher(new):
    said = new.follow(new.clone, new.page("examples/dispatcher/README.md")[0])
    assert "completed at 'escalated'" in said


def test_the_archivist(new, server):
    Libraries(server)
    sources = {f"{source.upper()}_URL": server.url for source in PATHS}
    assert "Moby" in new.follow(new.clone, *new.page("examples/archivist/README.md"), **sources)
    assert json.loads((new.clone / "first.jsonld").read_text())["@graph"]


def test_images(new):
    for folder in (new.home / "Pictures", new.clone / "shots"):
        shutil.copytree(new.clone / "examples/images/photos", folder)
    assert new.example("images").count("completed") == 3
    assert (new.clone / "out/images/contact-sheet.jpg").is_file()


def test_the_cartographer(new):
    (new.home / "feeds").mkdir()
    rows = "type,shipment,time,lat,lon\nposition,S1,2026-01-02T10:00:00Z,60.39,5.32\n"
    (new.home / "feeds/today.csv").write_text(rows)
    assert new.example("cartographer").count("completed") == 2
    assert "Europe" in (new.clone / "out/cartographer/records.jsonl").read_text()


def test_the_dispatcher_with_the_real_embedder(new):
    commands = new.page("examples/dispatcher/README.md")[1].text
    with ModelServer(OpenAIWire.says("Yes, we take PayPal.")) as model:
        said = new.follow(new.clone, sh(commands.replace("http://127.0.0.1:8000", model.url)))
    assert "completed at 'answered'" in said


@pytest.mark.parametrize(
    "version", [pytest.param(each, marks=pytest.mark.xdist_group(each)) for each in VERSIONS]
)
def test_make_demo(version, tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path], check=True)
    follow([sh(f"make demo PYTHON=python{version}")], tmp_path, outside(), SECONDS)
    assert (tmp_path / "out/images/contact-sheet.jpg").is_file()
