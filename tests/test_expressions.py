"""What expressions give, what they refuse, and what they cannot reach."""

import copy
import datetime as dt
import json
import re
import subprocess
import sys
import tracemalloc
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from pathlib import Path

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anabranch import Blob, Failure, Secret
from anabranch.expressions.library import FILTERS, METHODS, TESTS
from anabranch.expressions.template import ExpressionError, Template
from anabranch.expressions.texts import has_expression
from anabranch.model.address import Address, Frame
from anabranch.runtime.context import Pass
from anabranch.state.readonly import read_only

WHEN = dt.datetime(2024, 5, 6, 7, 8, tzinfo=dt.UTC)
STATE = {
    "city": "Oslo",
    "n": 3,
    "nothing": None,
    "items": [3, 1, 2],
    "empty": [],
    "tags": {"b", "a"},
    "order": {"id": 7, "price": Decimal("19.90")},
    "people": [{"name": "Ada", "age": 36, "pet": "cat"}, {"name": "Bo", "age": 9}],
    "when": WHEN,
    "file": Blob(b"abc", "a.txt"),
    "raw": b"\0\xff",
    "path": Path("/tmp/a.txt"),
    "braces": "{{ state.n }}",
}


def value(expression, state=STATE, **names):
    return Template(f"{{{{ {expression} }}}}").evaluate({"state": state, **names})


def refusal(expression, state=STATE, **names):
    with pytest.raises(ExpressionError) as caught:
        value(expression, state, **names)
    return str(caught.value)


GIVES = {
    "state.items": [3, 1, 2],
    "state.items.0 + state.items[-1] + state['n']": 8,
    "state.items[1:]": [1, 2],
    "state.order.price * 2": Decimal("39.80"),
    "state.order.price * (1.1 | decimal)": Decimal("21.890"),
    "[-2 ** 2, (-2) ** 2, --2 ** 3, -(-2) ** 2, 2 ** -1]": [-4, 4, 8, -4, 0.5],
    "[2 ** 3 ** 2, (2 ** 3) ** 2, 2 ** -1 ** 2, -3 | abs ** 2, 1 - 2 ** 2]": [512, 64, 0.5, 9, -3],
    "2 ** 100 + 1": 2**100 + 1,
    "-state.n // 2": -2,
    "state.when": WHEN,
    "state.when.year": 2024,
    "state.when.strftime('%d.%m')": "06.05",
    "(state.when - state.when).total_seconds()": 0.0,
    "state.raw": b"\0\xff",
    "state.file": STATE["file"],
    "[state.file.name, state.file.media_type, state.file.size]": ["a.txt", "text/plain", 3],
    "state.path.suffix": ".txt",
    "state.braces": "{{ state.n }}",
    "state.braces ~ ''": "{{ state.n }}",
    "1 < state.n <= 3": True,
    "9 < state.n < state.missing": False,
    "'sl' in state.city and 4 not in state.items and 'id' in state.order": True,
    "'a' if state.empty else 'b'": "b",
    "state.nothing ~ true ~ [1, 'é']": 'nulltrue[1, "é"]',
    "{'a': {'b': '}}'}}": {"a": {"b": "}}"}},
    "state.no.such[3].key | default(1)": 1,
    "state.n | default(state.missing)": 3,
    "state.a | default(state.b) | d(5)": 5,
    "state.nothing | default(1)": None,
    "state.nothing | default(1, boolean=true)": 1,
    "state.nothing.id | default(1)": 1,
    "state.empty | first | default('none')": "none",
    "state.empty | max | default(0)": 0,
    "[state.a.b is defined, state.n is defined, state.a is undefined]": [False, True, True],
    "['12' | int, 2.9 | int, 'x' | int(0), ' 1.5' | float]": [12, 2, 0, 1.5],
    "[2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), 1250 | round(-2)]": [
        3.0, 2.68, 3.0, 1300,
    ],
    "state.order.price | round(1)": Decimal("19.9"),
    "'%05.1f%% of %s' | format(2.34, none)": "002.3% of null",
    "' a b ' | trim | upper | replace(' ', '-')": "A-B",
    "'a,b'.split(',') + 'c\\r\\nd\\n'.splitlines()": ["a", "b", "c", "d"],
    "state.city.startswith(['O', 'P']) and '7'.zfill(3) == '007'": True,
    "'a/b c&é' | urlencode": "a%2Fb%20c%26%C3%A9",
    "{'q': 'a&b', 'n': [1, true]} | urlencode": "q=a%26b&n=1&n=true",
    "[state.order, '<\\'>', 2 ** 70, state.when] | tojson": (
        f'[{{"id": 7, "price": 19.90}}, "<\'>", {2**70}, "2024-05-06T07:08:00+00:00"]'
    ),
    "('{\"a\": [1.5, null]}' | fromjson).a": [1.5, None],
    "state.people | map(attribute='name') | map('lower') | join(', ')": "ada, bo",
    "state.people | map(attribute='pet', default='') | list": ["cat", ""],
    "state.people | selectattr('age', '>=', 18) | length": 1,
    "state.people | rejectattr('pet', 'defined') | map(attribute='name')": ["Bo"],
    "state.items | select('odd') | sum": 4,
    "[0, 1, '', 'a'] | reject": [0, ""],
    "state.people | sum(attribute='age')": 45,
    "(state.people | min(attribute='age')).name": "Bo",
    "state.items | sort(reverse=true)": [3, 2, 1],
    "state.tags | list": ["a", "b"],
    "[1, true, 1.0, [1], [1], '1'] | unique": [1, True, [1], "1"],
    "[[1], 2, [3, [4]]] | flatten | reverse": [[4], 3, 2, 1],
    "state.order | merge({'id': 8}) | items | first": ["id", 8],
    "state.order.keys()": ["id", "price"],
    "[state.order.get('id'), state.order.get('no')]": [7, None],
    "range(1, 4)": [1, 2, 3],
    "[true is number, 1 is integer, state.items is list, none is none]": [False, True, True, True],
}  # fmt: skip


@pytest.mark.parametrize("expression", GIVES)
def test_an_expression_gives_a_value_of_its_own_type_and_changes_nothing(expression):
    state = copy.deepcopy(STATE)
    assert list(Template(f"{{{{ {expression} }}}}").faults(["state"])) == []
    assert repr(value(expression, state)) == repr(GIVES[expression])
    assert repr(value(expression, read_only(copy.deepcopy(STATE)))) == repr(GIVES[expression])
    assert state == STATE


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (" {{ state.n }} \r\n", 3),
        ("{{state.n}}{{state.n}}", "33"),
        ("a\r\n{{ state.n }}\r\n", "a\r\n3\r\n"),
        ("{% if %} {# x #} }} {{ state.n }}", "{% if %} {# x #} }} 3"),
        ('{{ "{{" }} x }}', "{{ x }}"),
        ('{"a":{{ state.n }}}', '{"a":3}'),
        ("{{{'a': 1}}}", {"a": 1}),
        ("={{ state.braces }}", "={{ state.n }}"),
        ("{{ state.order }} {{ state.tags }}", '{"id": 7, "price": 19.90} ["a", "b"]'),
        ({"{{ k }}": ["{{ state.n }}", ("{{ 1 }}", 2)]}, {"{{ k }}": [3, (1, 2)]}),
    ],
)  # fmt: skip
def test_only_what_stands_in_double_braces_is_evaluated(source, expected):
    assert has_expression(source)
    assert Template(source).evaluate({"state": STATE}) == expected


def test_parts_tell_what_was_written_from_what_was_put_in():
    parts = Template("out/{{ state.city }}-{{ state.n }}").parts({"state": STATE})
    assert parts == [("out/", False), ("Oslo", True), ("-", False), ("3", True)]


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("state.cty", "Did you mean 'city'?"),
        ("city", "Did you mean 'state.city'?"),
        ("cty | default(1)", "Did you mean 'state.city'?"),
        ("stat.city", "Did you mean 'state'?"),
        ("[state.order.prise]", "Did you mean 'price'?"),
        ("{'a': state.cty} | length", "Did you mean 'city'?"),
        ("state.cty is none", "Did you mean 'city'?"),
        ("1 if state.cty else 2", "Did you mean 'city'?"),
        ("state.people | map(attribute='nam')", "Did you mean 'name'?"),
        ("state.people | selectattr('pet')", "no 'pet'"),
        ("state.items[3]", "no index 3 in a list of length 3"),
        ("state.empty | first", "length 0"),
        ("state.nothing.id", "no 'id' in none"),
        ("state.order.values", "no 'values'"),
        ("'1' < 2", "'<' does not work on a text and an int"),
        ("state.city + 1", "'~'"),
        ("state.order.price * 1.1", "| decimal"),
        ("1 / 0", "divides by zero"),
        ("[1].length", "value | length"),
        ("(-8) ** 0.5", "no result"),
        ("'x' | int", "cannot make a whole number of 'x'"),
        ("none | float", "cannot make a number of none"),
        ("'nan' | float", "cannot make a number"),
        ("'NaN' | fromjson", "not JSON"),
        ("state.n | upper", "needs a text"),
        ("state.city | sum", "needs a list"),
        ("[1, 'a'] | sort", "index 1 gives a text"),
        ("state.items.get(0)", "a list has no method 'get'"),
        ("state.file ~ ''", "a Blob cannot be written as text"),
        ("{1: 1, '1': 2} | tojson", "the same in JSON"),
        ("'%s' % 1", "does not work"),
        ("1 + ('x' | int)", "cannot make a whole number"),
        ("true and 'a'.__class__.__name__", "no '__class__'"),
    ],
)
def test_what_has_no_value_is_an_error_that_quotes_the_expression(expression, words):
    assert words in (message := refusal(expression))
    assert expression in message


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ state.n", "never closed"),
        ("{{ }}", "nothing between"),
        ("{{ state.n + }}", "end of expression"),
        ("{{ state.n 1 }}", "unexpected 1"),
        ("{{ !state.a }}", "write 'not'"),
        ("{{ state.a && state.b }}", "write 'and'"),
        ("{{ state.a == null }}", "Write 'none'"),
        ("{{ city }}", "'state.city'"),
        ("{{ item.id }}", "no name 'item'"),
        ("{{ 1 if state.a }}", "needs an 'else'"),
        ("{{ state.a | lenght }}", "Did you mean 'length'?"),
        ("{{ state.a | map('uper') }}", "Did you mean 'upper'?"),
        ("{{ state.a is defind }}", "Did you mean 'defined'?"),
        ("{{ state.a | sort(atribute='x') }}", "Did you mean 'attribute'?"),
        ("{{ state.a | replace('x') }}", "missing a required argument: 'new'"),
        ("{{ state.a.append(1) }}", "no method 'append'"),
        ("{{ len(state.a) }}", "'value | length'"),
        ("{{ range(*state.a) }}", "unpacked"),
        ("{{ state.a | random }}", "no filter 'random'"),
        ("{{ secrets }}", "secrets.NAME"),
        ("{{ secrets[state.city] }}", "secrets.NAME"),
        ("{{ secrets.TOKEN.name }}", "secrets.NAME"),
        ("{{ secrets.token }}", "capitals"),
        ("{{ secrets.TOKEN | default('') }}", "whether a secret has a value"),
        ("{{ " + "1 + " * 2000 + "1 }}", "4,000 characters"),
        ("{{ " + "(" * 21 + "1" + ")" * 21 + " }}", "20 brackets"),
        ("{{ " + "1+" * 1500 + "1 }}", "60 operations"),
        ("{{ " + "-" * 3000 + "1 }}", "60 operations"),
        ("{{ state" + ".a" * 1500 + " }}", "60 operations"),
    ],
    ids=lambda each: each[:40],
)
def test_faults_are_found_without_a_state(source, words):
    assert words in next(Template({"a": [source]}).faults(["state"]))
    with pytest.raises(ExpressionError):
        Template(source).evaluate({"state": STATE})


def test_expressions_just_within_the_limits_work():
    assert value("[" * 20 + "1" + "]" * 20 + " | length") == 1
    assert value("1+" * 59 + "1") == 60
    assert value("state.n" + " | default(1)" * 58) == 3


def test_reads_are_the_paths_that_must_exist():
    source = [
        "{{ state.a.b }} {{ state['c'][0][state.d].e }} {{ state.f.upper() }} {{ secrets.KEY }}",
        "{{ state.g | default(state.h) }} {{ state.i is defined and state.i.j }}",
    ]
    paths = [".".join(each) for each in Template(source).reads()]
    assert paths == ["state.a.b", "state.c.0", "state.d", "state.f", "state.h"]


def test_only_the_names_in_use_are_looked_up():
    class Names(Mapping):
        __iter__ = __len__ = None

        def __getitem__(self, name):
            asked.append(name)
            return {"a": 1}

    asked = []
    assert Template("{{ state.a }} {{ 2 if state.a else parent.a }}").evaluate(Names()) == "1 2"
    assert asked == ["state", "state"]


class Effects:
    @property
    def boom(self):
        raise AssertionError("a property ran")

    def upper(self):
        raise AssertionError("a method ran")


@dataclass
class Data(Effects):
    values: list
    _hidden: int = field(default=1, repr=False)


class Model(pydantic.BaseModel, Effects):
    values: list
    _hidden: int = 1


class Struct(msgspec.Struct, Effects):
    values: list


@pytest.mark.parametrize("view", [lambda each: each, read_only])
@pytest.mark.parametrize("cls", [Data, Model, Struct])
def test_records_show_their_fields_and_nothing_else(cls, view):
    state = view(cls(values=[{"a": [1]}]))
    assert value("state.values[0].a", state) == [1]
    assert value("state | tojson", state) == '{"values": [{"a": [1]}]}'
    assert "Did you mean 'values'?" in refusal("state.valus", state)
    for expression in ("state.boom", "state['boom']", "state._hidden", "state.upper()"):
        refusal(expression, state)
    made = value("state", state)
    assert type(made) is cls
    made.values[0]["a"].append(2)
    value("[state.values] + []", state)[0].clear()
    assert state.values == [{"a": [1]}]


def test_the_extra_fields_of_a_model_and_the_parts_of_an_enum_are_data():
    class Open(pydantic.BaseModel, extra="allow"):
        pass

    state = Open(colour=Enum("Colour", {"RED": "r"}).RED)
    assert value("state.colour.name ~ state.colour", state) == "REDr"


def test_a_result_shares_nothing_with_the_source_or_with_itself():
    template = Template({"constant": [], "twice": "{{ [state.empty] * 2 }}"})
    made = template.evaluate({"state": STATE})
    made["constant"].append(1)
    made["twice"][0].append(1)
    assert (template.source["constant"], made["twice"][1], STATE["empty"]) == ([], [], [])


def test_a_missing_key_is_not_added_to_a_defaultdict():
    state = defaultdict(list)
    assert value("[state.a | default(1), state['b'] is defined]", state) == [1, False]
    assert state == {}


def test_the_loop_and_the_error_are_plain_data():
    loop = Pass(2, 3, Pass(0, None, None))
    error = Failure("OSError", "no", Address((Frame("a", 0),)), cause=Failure("KeyError", "k"))
    assert value("[loop.index, loop.last, loop.outer.first]", loop=loop) == [2, True, True]
    assert value("[error.message, error.cause.type]", error=error) == ["no", "KeyError"]
    assert value("error", error=error) == json.loads(value("error | tojson", error=error))
    assert value("error.address", error=error) == str(error.address)
    refusal("error.args", error=error)


@pytest.mark.parametrize(
    "expression",
    [
        "state.city.__class__",
        "state.city['__class__']",
        "state.items | map(attribute='__class__')",
        "state.items | attr('__class__')",
        "'{0.__class__}'.format(1)",
        "state.city.upper",
        "state.order.pop('id')",
        "state.path.read_text()",
        "state.file.content",
        "state.when.now()",
        "range",
        "self",
        "context",
        "environment",
        "lipsum()",
        "state.items[0]()",
    ],
)
def test_nothing_but_data_is_in_reach(expression):
    refusal(expression)


def test_a_secret_stays_a_name_until_it_is_put_into_a_text(monkeypatch):
    monkeypatch.setenv("EXPRESSION_KEY", "expression-key-value")
    key = Secret("EXPRESSION_KEY")
    assert value("secrets.EXPRESSION_KEY") == key
    assert value("{'a': state.key | default(secrets['EXPRESSION_KEY'])}") == {"a": key}
    for source in ("Bearer {{ secrets.EXPRESSION_KEY }}", "Bearer {{ state.key }}"):
        assert Template(source).evaluate({"state": {"key": key}}) == "Bearer expression-key-value"


@pytest.mark.parametrize(
    "expression",
    [
        *("K | upper", "K | length", "K | string", "K[:3]", "(K or 1)[0]", "K ~ ''", "K + 'a'"),
        *("K == 'a'", "K < 'a'", "'a' in K", "[K] | join", "[K] | tojson", "'%s' | format(K)"),
        *("'a' | replace('a', K)", "{'a': K} | urlencode", "K.lower()", "[K] | map('reverse')"),
    ],
)
def test_a_secret_cannot_be_worked_on(expression):
    assert "the secret KEY cannot" in refusal(expression.replace("K", "secrets.KEY"))


LARGE = {"numbers": list(range(100_000)), "text": "a" * 100_000}


@pytest.mark.parametrize(
    "expression",
    [
        "'a' * 10 ** 10",
        "10 ** 30 * [0]",
        "9 ** (9 ** 9)",
        "(10 ** 3000) * (10 ** 3000)",
        "'1e999999999' | decimal | int",
        "1 | round(-1000000000)",
        "'1'.zfill(10 ** 10)",
        "true and '%99999999d' | format(1)",
        "'%9999999999d' | format(1)",
        "'%*d' | format(10 ** 10, 1)",
        "state.text | replace('a', state.text)",
        "state.text | replace('', state.text)",
        "state.numbers | join(state.text)",
        "range(10 ** 10)",
        "range(10 ** 30)",
        "[[[0] * 1000] * 1000] * 1000",
        "([[[0] * 1000] * 1000] * 1000) | tojson",
        "[[[0] * 1000] * 1000] * 1000 == [[[0] * 1000] * 1000] * 1000",
        "[state.text] * 100000",
        "([state.numbers] * 100000) | flatten",
        "([state.numbers] * 100000) | unique",
        "state.numbers | map(attribute='x', default=state.text) | join",
        "state.numbers | select('in', state.numbers)",
        "([[0] * 1000] * 10000) | sum(start=[])",
        "state.text.strip('b' * 100000 ~ 'a')",
        "(1 | decimal) in [10 ** 3999] * 100000",
    ],
)
def test_a_blow_up_is_refused_before_it_takes_much_memory(expression):
    value("1 + 1")
    tracemalloc.start()
    try:
        message = refusal(expression, LARGE)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert re.search("limit of|up to|to 100|cannot make a decimal", message)
    assert peak < 20e6


def test_the_expressions_of_one_value_share_a_budget():
    with pytest.raises(ExpressionError, match="limit of 5,000,000 steps"):
        Template("{{ state.text }}" * 1000).evaluate({"state": LARGE})


def test_a_list_of_100_000_goes_through_several_filters():
    rows = [{"id": n, "name": f"row {n}", "score": n % 7} for n in range(100_000)]
    made = value(
        "state | selectattr('score', 'in', [1, 2, 3, 4, 5, 6]) | sort(attribute='score') "
        "| unique(attribute='id') | reverse",
        rows,
    )
    assert made == sorted((row for row in rows if row["score"]), key=lambda r: r["score"])[::-1]


OPERANDS = st.sampled_from(
    [
        *(f"state.{name}" for name in STATE),
        *("0", "-1", "2.5", "true", "''", "'name'", "'%s'", "[[]]", "{}", "secrets.KEY", "state"),
    ]
)


def _combined(inner):
    arguments = st.lists(inner, max_size=2).map(", ".join)
    signs = ["+", "-", "*", "/", "//", "%", "**", "~", "<", "==", "in", "and"]
    return st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(signs), inner),
        st.builds("({} | {}({}))".format, inner, st.sampled_from(list(FILTERS)), arguments),
        st.builds("({} is {}({}))".format, inner, st.sampled_from(list(TESTS)), arguments),
        st.builds("({}).{}({})".format, inner, st.sampled_from(list(METHODS)), arguments),
        st.builds("({})[{}]".format, inner, inner),
        st.builds("({})[{}:]".format, inner, inner),
        st.builds("{{{}: -{}}}".format, inner, inner),
    )


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.recursive(OPERANDS, _combined, max_leaves=5) | st.text("{}[]()'\"\\ a1.|-%#\n:,"))
def test_any_expression_gives_a_value_or_an_expression_error(expression):
    state = copy.deepcopy(STATE)
    try:
        value(expression, state)
    except ExpressionError as error:
        assert str(error).startswith("in {{")
    assert state == STATE


def test_plain_paths_do_not_load_jinja():
    code = (
        "import sys, anabranch.nodes; from anabranch.expressions.template import Template;"
        "t = Template('a {{ state.a }}'); print(list(t.faults(['state'])),"
        "t.evaluate({'state': {'a': 1}}), 'jinja2' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "[] a 1 False\n"


def test_the_manual_names_every_filter_test_and_method():
    page = (Path(__file__).parent.parent / "docs/expressions.md").read_text("utf-8")
    names = {name for name in (*FILTERS, *TESTS, *METHODS) if name.isidentifier()}
    assert names - set(re.findall(r"`(\w+)[`(]", page)) == set()
