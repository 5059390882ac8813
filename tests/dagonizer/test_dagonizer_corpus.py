"""Dagonizer's own examples, which are not in this repository."""

import os
from pathlib import Path

import pytest

from anabranch import load
from anabranch.cli import main

_BESIDE = Path(__file__).parents[3] / "shared" / "dagonizer" / "corpus"
CORPUS = Path(os.environ.get("DAGONIZER_CORPUS", _BESIDE))
FILES = sorted(CORPUS.glob("*.jsonld"))

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="DAGONIZER_CORPUS names no folder")


def models(flow):
    return [each.model for each in flow.definition.family()]


def test_all_of_it_is_there():
    assert len(FILES) == 105


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_document_loads_and_draws_and_so_does_its_import(file, tmp_path, capsys):
    flow = load(file, placeholders=True)
    assert "dagonizer.refuse" not in flow.definition.code
    assert main(["graph", str(file)]) == 0
    assert "-->" in capsys.readouterr().out
    assert main(["import", str(file)]) == 0
    (imported := tmp_path / "imported.yaml").write_text(capsys.readouterr().out)
    assert models(load(imported, placeholders=True)) == models(flow)
