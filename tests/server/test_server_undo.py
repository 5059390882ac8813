"""What the page is given of a file's text, and what it can send back."""

import pytest
from served import Client, serving

TEXT = """\
steps:
  - log: first
  # About Zoë.
  - set: {who: Zoë}  # beside it
  - set: {last: 1}
"""
AT = "/api/documents/hello.yaml"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project" / "hello.yaml"


@pytest.mark.parametrize(
    "data",
    [TEXT.encode(), TEXT.replace("\n", "\r\n").encode("utf-8-sig"), TEXT[:-1].encode("utf-16")],
)
def test_undoing_a_saved_deletion_brings_its_comments_back(data, file, tmp_path):
    file.write_bytes(data)
    with serving(tmp_path / "runs.db", [], project=file.parent) as client:
        opened = client.get(AT).json
        whole = opened["drawing"]
        wires = [it for it in whole["wires"] if it["source"] != "set:who"]
        cut = whole | {
            "boxes": [it for it in whole["boxes"] if it["key"] != "set:who"],
            "wires": [it | {"target": it["target"].replace("who", "last")} for it in wires],
        }
        saved = client.send("PUT", AT, {"drawing": cut, "version": opened["version"]}).json
        assert "#" not in saved["yaml"]

        undone = {"drawing": whole, "text": opened["text"]}
        assert client.post(f"{AT}/check", undone).json["yaml"] == opened["text"]
        assert client.send("PUT", AT, undone | {"version": opened["version"]}).status == 409
        for text in ("", "steps: [", "[]"):
            refused = client.send("PUT", AT, undone | {"version": saved["version"], "text": text})
            copied = client.post("/api/documents", {"name": "copy", "text": text})
            assert (refused.status, copied.status) == (422, 422)
        assert client.send("PUT", AT, undone | {"version": saved["version"]}).status == 200
        assert file.read_bytes() == data


def test_only_who_may_edit_is_given_the_text_with_its_secrets(file, tmp_path):
    file.write_text(TEXT.replace("first", "typed-4f9a27c1"))
    secrets = {"secrets": {"TYPED": "typed-4f9a27c1"}}
    with serving(tmp_path / "runs.db", [], project=file.parent, engine=secrets) as client:
        client.app.invite("the-printed-link-token")
        assert b"4f9a27c1" not in client.get(AT).body
        assert "4f9a27c1" in Client(client.url, "the-printed-link-token").get(AT).json["text"]
