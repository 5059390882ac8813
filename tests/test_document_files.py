"""Files as people save them, and files past the limits."""

import pytest
from document_app import _faults, _load, _write
from hypothesis import given, settings
from hypothesis import strategies as st

from anabranch.formats.documents import tree
from anabranch.formats.documents.text import read, to_yaml
from anabranch.formats.documents.yaml_ import parse_yaml

CLEAN = "state:\n  note: |\n    caf\xe9\n    two\nsteps:\n  - put: {a: 1}\n  - mark\n"
SAVED = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "blank lines": b"\n\n" + CLEAN.replace("steps:\n", "\nsteps:\n  \n").encode() + b"\n \n",
    "stray spaces": CLEAN.replace("mark", " mark \t").replace("steps:", "steps :  ").encode(),
    "markers": f"# a note\n---\n{CLEAN}---\n".encode(),
    "all indented": "".join(f"  {line}\n" for line in CLEAN.splitlines()).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_as_a_clean_one(form, tmp_path):
    assert read(_write(tmp_path, SAVED[form])) == read(_write(tmp_path, CLEAN.encode()))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_may_have_a_byte_order_mark(encoding, tmp_path):
    assert read(_write(tmp_path, '{"a":\r\n"\xe9"}'.encode(encoding), "f.json")) == {"a": "\xe9"}


def test_another_encoding_is_named_as_the_cause(tmp_path):
    [fault] = _faults(tmp_path, CLEAN.encode("cp1252"))
    assert (fault.line, fault.message[:19]) == (3, "it is not in UTF-8.")


def test_only_what_is_plainly_a_number_or_a_flag_is_one():
    texts = [
        "no",
        "on",
        "NO",
        "y",
        "12:30",
        "01234",
        "2027-01-02",
        "1_000",
        "0x1F",
        "1.2.3",
        ".nan",
    ]
    assert parse_yaml(f"[{', '.join(texts)}]", "") == texts
    assert parse_yaml("[1, -2.5, 1e3, true, null, '1', !!str 2]", "") == [
        1,
        -2.5,
        1e3,
        True,
        None,
        "1",
        "2",
    ]
    assert list(parse_yaml("{no: 1, true: 2, 404: 3, null: 4}", "")) == [
        "no",
        "true",
        "404",
        "null",
    ]


def test_aliases_and_merges_repeat_settings():
    found = parse_yaml("a: &usual {x: 1, y: 2}\nb: {<<: *usual, y: 3}\nc: *usual", "")
    assert found == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}, "c": {"x": 1, "y": 2}}


TEXTS = st.text() | st.sampled_from(
    ["no", "1e3", "<<", "~", "007", "\xa0a", "{{ a }}", "a: b", "\x85"]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(VALUES)
def test_what_is_written_reads_back(value):
    assert repr(tree.plain(parse_yaml(to_yaml({"it": value}), ""))) == repr({"it": value})


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
CHAIN = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("f.yaml", BOMB.encode(), "its aliases stand for over 4 MB"),
        ("f.yaml", CHAIN.encode(), "it is nested over 128 deep"),
        ("f.yaml", b"[" * 1_000_000, "it is nested over 128 deep"),
        ("f.json", b"[" * 1_000_000, "it is nested over 128 deep"),
        ("f.json", b'"' + b'\\"' * 500_000, "it is not valid JSON"),
        ("f.json", b"1" * 10_000, "it holds a number that is too long"),
        ("f.yaml", b"#" * (tree.MAX_BYTES + 1), "it is over 32 MB"),
        ("f.yaml", b"", "it is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_past_a_limit_a_file_is_refused(name, data, message, tmp_path):
    [fault] = _faults(tmp_path, data, name)
    assert fault.message.startswith(message)


async def test_the_deepest_document_that_is_allowed_runs(tmp_path, engine):
    depth = tree.MAX_DEPTH - 2
    flow = _load(tmp_path, "steps: " + "{try: " * depth + "mark" + "}" * depth)
    assert (await engine.run(flow, {})).state == {"trace": ["mark"]}
