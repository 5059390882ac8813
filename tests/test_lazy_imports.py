"""What each way in may load, and the stand-ins that keep the rest for later."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import anabranch
from anabranch import nodes
from anabranch.cli.app import BUILT_IN, built_in
from anabranch.lazy import later
from anabranch.nodes.web import printed

FLOW = """
from anabranch import Flow, node
flow = Flow("chain", dict, node(lambda state: None, name="nothing"))
"""
RUN = "from anabranch import Engine\nwith Engine(None) as engine: engine.sync.run(flow, {})"
EVENTFUL = """
import atexit, sys
from anabranch import Blob, Engine, Flow, Loop, Rate, Retry, Scatter, Secret, Split, Try, node

def add(state, ctx):
    state["n"] += 1
    state["blob"] = Blob(ctx.key.encode() * 100)
    ctx.emit("added", state["n"])
    if store:
        ctx.kv("counts").add("n", 1)

def take(state):
    state["n"] -= 1

@node(retry=Retry(2, backoff="decorrelated", delay=0.001), rate=Rate(1000))
def fail(state):
    raise ValueError(Secret("TOKEN").reveal())

steps = [
    Split({"a": Scatter("items", lambda item: item, into="items"), "b": []}),
    Loop(node(add).undo(take), until=lambda state: state["n"] == 50),
    Try(fail, finally_=lambda state: None),
]
flow = Flow("eventful", dict, steps)
engine = Engine(store, secrets={"TOKEN": "a long secret"}).__enter__()
before = set(sys.modules)
atexit.register(lambda: print(sorted(sys.modules.keys() - before)))
atexit.register(engine.__exit__)
run = engine.sync.run(flow, {"n": 0, "items": [1]}, check=False)
print(run.status, run.state["n"])
"""
THREADS = f"""
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(8) as pool:
    list(pool.map(lambda _: exec({FLOW + RUN!r}, {{}}), range(8)))
"""
LIBRARIES = "import asyncio, bisect, copy, dataclasses, graphlib, importlib, msgspec, queue, random"


def loaded(program, folder=None):
    command = [sys.executable, "-c", f"{program}\nimport sys; print('\\n', *sys.modules)"]
    return set(subprocess.check_output(command, text=True, cwd=folder).splitlines()[-1].split())


def command(*words):
    return f"from anabranch.cli import main\ntry: assert not main({words})\nexcept SystemExit: pass"


def parts(modules):
    return {name.split(".")[1] for name in modules if name.startswith("anabranch.")}


def test_the_core_loads_no_other_library_and_little_of_its_own():
    added = loaded("from anabranch import Engine, Flow, node") - loaded(LIBRARIES)
    assert {name.partition(".")[0] for name in added} <= {"anabranch", "__future__"}
    assert parts(added).isdisjoint(["cli", "formats", "llm", "nodes", "server", "state", "stores"])
    assert len(added) <= 40


def test_a_chain_with_no_journal_loads_nothing_for_other_flows_or_a_store():
    modules = loaded(f"{FLOW}{RUN}")
    ours = "authoring.triggers engine.archive expressions.template runtime.loop stores"
    assert not modules & {"pickle", "sqlite3", *(f"anabranch.{name}" for name in ours.split())}


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_a_run_and_the_closing_of_its_engine_at_exit_import_nothing(store, tmp_path):
    """An import could fail there for want of a file descriptor, and hide what had gone wrong."""
    command = [sys.executable, "-c", f"store = {store!r}{EVENTFUL}"]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (ended.stdout, ended.stderr) == ("failed 0\n[]\n", "")


def test_threads_can_be_the_first_to_use_it_all_at_once():
    assert "anabranch.engine.volatile" in loaded(THREADS)


def test_help_loads_no_command():
    modules = loaded(command("--help"))
    assert parts(modules) == {"cli", "lazy", "model"} and "asyncio" not in modules


def test_commands_load_what_they_need_and_no_file_of_the_user_in_its_place(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/hashlib.py").write_text(FLOW)
    (tmp_path / "app/selectors.py").write_text("")  # asyncio imports one of that name
    assert "engine" not in parts(loaded(command("check", "app/hashlib.py"), tmp_path))
    both = [command(*each, "--store", "runs.db") for each in (["run", "app/hashlib.py"], ["runs"])]
    assert not parts(loaded("\n".join(both), tmp_path)) & {"llm", "nodes", "server"}


def test_the_command_line_knows_each_built_in_flow_by_its_name():
    flows = [each for each in vars(nodes).values() if isinstance(each, anabranch.Flow)]
    assert {name: built_in(name) for name in BUILT_IN} == {
        flow.name: flow for flow in (*flows, printed.flow)
    }


def test_a_stand_in_steps_aside_at_its_first_use():
    scope = {"later": later}
    exec("path = later('os.path'); Path = later('pathlib', 'Path')", scope)
    assert scope["path"].basename("a/b") == "b" and isinstance(Path(), scope["Path"])
    assert scope["path"] is sys.modules["os.path"] and scope["Path"] is Path


def test_each_stand_in_is_what_type_checkers_see_and_is_used_as_it_can_be():
    sources = (file.read_text() for file in Path(anabranch.__file__).parent.rglob("*.py"))
    for source in (each for each in sources if "import later" in each):
        tree = ast.parse(source)
        [block] = [each for each in tree.body if isinstance(each, ast.If)]
        typed = {
            each.asname or each.name: f"{getattr(line, 'module', '')}.{each.name}".lstrip(".")
            for line in block.body
            for each in getattr(line, "names", ())
        }
        lazy = {
            line.targets[0].id: ".".join(each.value for each in line.value.args)
            for line in block.orelse
            if "= later(" in ast.unparse(line)
        }
        assert lazy.items() <= typed.items()
        sound = set()
        for each in ast.walk(tree):
            match each:
                case ast.Call(func=ast.Name(id="isinstance"), args=[_, kind]):
                    sound.add(kind)
                case ast.Call(func=name) | ast.Attribute(value=name):
                    sound.add(name)
            for hint in (getattr(each, "annotation", None), getattr(each, "returns", None)):
                sound.update(ast.walk(hint) if hint else ())
            if isinstance(each, ast.Name) and each.id in lazy and isinstance(each.ctx, ast.Load):
                assert each in sound, f"{each.id} at line {each.lineno} of {source[:60]}"
