"""Between Python, YAML and JSON-LD nothing is lost."""

import datetime as dt
import json
import os
from dataclasses import dataclass, field
from decimal import Decimal
from urllib.parse import unquote

import document_app
import pytest
from document_app import add, mark, put
from pyld import jsonld
from simulation.build import Builder
from simulation.generate import Generator

from anabranch import (
    Append,
    End,
    Flow,
    Loop,
    Migration,
    Partition,
    Reduce,
    Retry,
    Scatter,
    Secret,
    Split,
    Try,
    TypeCodec,
    UsageError,
    Wait,
    load,
    node,
    save,
)
from anabranch.formats.documents.jsonld import TERMS
from anabranch.nodes import sort
from anabranch.testing import TestEngine

SEEDS = range(int(os.environ.get("SAVING_SEEDS", 60)))


def essence(flow):
    def each(definition):
        code = {name: one.function for name, one in definition.code.items() if "{{" not in name}
        started = {name: one.definition.model for name, one in definition.starts.items()}
        strategies = {
            name: [(type(part), vars(part) | {"_arguments": 0}) for part in one.parts]
            for name, one in definition.strategies.items()
        }
        migrations = [vars(one) for one in definition.migrations]
        settings = definition.state, definition.types, definition.defaults, definition.description
        return definition.model, code, started, strategies, migrations, settings

    return {one.model.name: each(one) for one in flow.definition.family()}


def assert_survives(flow, folder, app):
    for name in ("saved.yaml", "saved.jsonld"):
        save(flow, folder / name)
        text = (folder / name).read_text("utf-8")
        loaded = load(folder / name, app)
        assert essence(loaded) == essence(flow), text
        save(loaded, folder / name)
        assert (folder / name).read_text("utf-8") == text


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_flow_survives(seed, tmp_path):
    flow = Builder(Generator(seed, 0).scenario()).main
    assert_survives(flow, tmp_path, [flow])


class Money:
    def __init__(self, cents):
        self.cents = cents


@dataclass
class Bill:
    day: dt.date | None = None
    price: Decimal = Decimal(0)
    pair: tuple[int, int] = (0, 0)
    numbers: list[int] = field(default_factory=list)
    out: list = field(default_factory=list)
    total: int = 0
    extra: object = None


class Counter:
    def __init__(self, by):
        self.by = by

    @node(timeout=3)
    def count(self, bill: Bill):
        bill.total += self.by


@node(retry=Retry(5), once=True)
def pay(bill: Bill, *, token: Secret, within: dt.timedelta):
    pass


def test_all_that_python_can_say_survives(tmp_path):
    flow = Flow(
        "b\xe9ll/#1", Bill,
        [
            Split(
                {"a": Counter(1).count, "b": Counter(2).count.named("two"), "no": []},
                merge={"total": lambda base, values: max(values)},
            ),
            Try(
                node(pay, retry=None, once=False)
                .with_(token=Secret("TOKEN"), within="2d"),
                retry=Retry(2, on=(KeyError, OSError), backoff="linear", delay=90),
                fallback={"day": dt.date(2027, 1, 2), "price": Decimal("1.10"), "pair": (1, 2)},
            ),
            Loop(Wait("ok", key=lambda bill: bill.total, timeout=60), until="{{ true }}"),
            Scatter("numbers", lambda n: n, into=Reduce("total", lambda a, b: a + b, 0)),
            Scatter("numbers", document_app.times, into=Append("out"), retry=Retry(2)),
            Scatter("numbers", mark, item="n", into=Partition({"done": "out"}, "n"), timeout=1),
            End("again", start="b\xe9ll/#1"),
        ],
        types=[TypeCodec(Money, encode=lambda money: money.cents, decode=Money)],
        migrations=[Migration("cents", renamed={"old": "ok"}, state=lambda old: old)],
        description="Pays.\nTwice.",
    )  # fmt: skip
    assert_survives(flow, tmp_path, [flow])


async def test_a_run_that_began_in_python_goes_on_from_the_document(tmp_path):
    flow = Flow(
        "f",
        dict,
        [Split({"a": add.with_(into="n")}), Wait("ok"), put.with_(values={"m": "{{ state.n }}"})],
    )
    save(flow, tmp_path / "f.jsonld")
    assert load(tmp_path / "f.jsonld", [document_app]).stored.digest == flow.stored.digest
    async with TestEngine(flows=[load(tmp_path / "f.jsonld", [document_app])]) as engine:
        run = await engine.run(flow, {})
        assert (await engine.signal(run.id, "ok")).state == {"n": 1, "m": 1}


@pytest.mark.parametrize(
    "value", [(1, 2), dt.date(2027, 1, 2), {1: "a"}, float("inf"), b"x"], ids=repr
)
def test_a_value_that_would_come_back_changed_is_refused(value, tmp_path):
    with pytest.raises(UsageError, match=r"x of try:mark is .* which a document cannot hold"):
        save(Flow("f", dict, Try(mark, fallback={"x": value})), tmp_path / "f.yaml")
    assert not (tmp_path / "f.yaml").exists()


def offline(url, options):
    pytest.fail(f"the processor asked for {url}")


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_a_processor_finds_each_placement_and_route_by_iri(seed, tmp_path):
    flow = Builder(Generator(seed, 0).scenario()).main
    save(flow, tmp_path / "f.jsonld")
    document = json.loads((tmp_path / "f.jsonld").read_text())
    options = {"documentLoader": offline}
    assert jsonld.to_rdf(document, options)["@default"]
    flat = jsonld.flatten(jsonld.expand(document, options), {}, options)
    graph = {each["@id"]: each for each in jsonld.expand(flat, options)}
    by_name = {
        unquote(iri).removeprefix("urn:anabranch:flow:"): each for iri, each in graph.items()
    }
    for definition in flow.definition.family():
        for placement in definition.model.walk():
            found = by_name[f"{definition.model.name}#{placement.id}"]
            assert found["@type"][0].startswith(TERMS)
            wires = found.get(TERMS + ("split" if placement.kind == "split" else "route"))
            routes = {
                wire[TERMS + "port"][0]["@value"]: wire[TERMS + "to"][0]["@id"].partition("#")[2]
                for wire in (graph[each["@id"]] for each in (wires[0]["@list"] if wires else ()))
            }
            assert routes == {port: to or "(end)" for port, to in placement.routes.items()}


async def test_a_typed_parameter_is_saved_as_json_and_given_to_the_node_as_it_was(tmp_path):
    @node
    def plan(state: dict, *, days: tuple[dt.date, ...], within: dt.timedelta):
        state["got"] = days, within

    given = (dt.date(2027, 1, 2),), dt.timedelta(days=2)
    save(Flow("f", dict, plan.with_(days=given[0], within=given[1])), tmp_path / "f.yaml")
    async with TestEngine() as engine:
        assert (await engine.run(load(tmp_path / "f.yaml", [plan]), {})).state == {"got": given}


def double(n: int) -> int:
    return 2 * n


def begin(outer, *, n: int):
    return {"result": n}


@pytest.mark.parametrize(
    "flow",
    [
        Flow("mark", dict, mark),
        Flow("main", dict, node(mark, name="like.yaml")),
        Flow("double", dict, Scatter("xs", double, into="ys")),
        Flow("main", dict, [mark, Flow("mark", dict, mark).embed().named("inner")]),
        Flow("main", dict, Scatter("xs", Flow("mark", dict, mark))),
        Flow("main", dict, Flow("sort", dict, sort.with_(over="xs"))),
        Flow("main", dict, Flow("double", dict, Scatter("xs", double, into="ys"))),
    ],
)
def test_a_flow_that_is_called_after_its_node_survives(flow, tmp_path):
    assert_survives(flow, tmp_path, [flow])


def test_a_name_that_a_scatter_could_take_two_ways_is_refused(tmp_path):
    flow = Flow("main", dict, [Flow("double", dict, mark), Scatter("xs", double)])
    with pytest.raises(UsageError, match="a flow and a function are called 'double'"):
        save(flow, tmp_path / "saved.yaml")


def test_a_documents_flow_with_parameters_survives(tmp_path):
    text = "steps: [{inner: 3, into: n}]\nflows: {inner: {prepare: begin, steps: []}}"
    (tmp_path / "main.yaml").write_text(text)
    assert_survives(load(tmp_path / "main.yaml", [begin]), tmp_path, [begin])


def test_a_text_like_a_number_too_large_for_one_stays_a_text(tmp_path):
    (tmp_path / "main.yaml").write_text("state: {commit: 12e45678}\nsteps: []")
    flow = load(tmp_path / "main.yaml")
    assert flow.definition.defaults == {"commit": "12e45678"}
    assert_survives(flow, tmp_path, [])
