"""Times, texts and files come out the same by whichever node they pass."""

import sys
from datetime import UTC, datetime

import pytest
from n8n_workflows import given, js, loaded, n, result, saved, setting, workflow

from anabranch import FlowError

DAY = 86_400


def test_a_wait_until_a_date_goes_by_the_engines_clock(anabranch_engine, tmp_path):
    until = round(anabranch_engine.now()) + 3 * DAY
    date = {"resume": "specificTime", "dateTime": datetime.fromtimestamp(until, UTC).isoformat()}
    export = workflow(
        "Go>Pause>Until>Look",
        Pause=n("wait", {"amount": 2, "unit": "days"}),
        Until=n("wait", date),
        Look=setting(at="={{ $now.toMillis() }}"),
    )
    [row] = result(anabranch_engine.sync.run(loaded(export, tmp_path), {}))
    assert until - 1 <= int(row["at"]) / 1000 < until + DAY / 2


def test_a_record_that_a_sub_workflow_takes_as_text_keeps_its_letters(anabranch_engine, tmp_path):
    saved(workflow("In>Out", "child", In=n("executeWorkflowTrigger")) | {"id": "c"}, tmp_path)
    inputs = {"schema": [{"id": "who", "type": "string"}], "convertFieldsToString": True}
    call = n("executeWorkflow", {"workflowId": "c", "workflowInputs": inputs})
    flow = loaded(workflow("Go>Call", Call=call), tmp_path)
    run = anabranch_engine.sync.run(flow, given({"who": {"name": "Zoë"}}))
    assert result(run) == [{"who": '{"name":"Zoë"}'}]


def test_an_error_with_no_message_keeps_its_letters(anabranch_engine, tmp_path):
    flow = loaded(workflow("Go>Catch", Catch=n("dagCatch")), tmp_path)
    [row] = result(anabranch_engine.sync.run(flow, given({"error": {"by": "Zoë"}})))
    assert row["_dagError"] == '{"by":"Zoë"}'


def test_a_file_in_the_input_may_be_base64_in_lines(anabranch_engine, tmp_path):
    item = {"json": {}, "binary": {"f": {"data": "aGVs\nbG8=\n", "fileName": None}}}
    run = anabranch_engine.sync.run(loaded(workflow("Go>Done"), tmp_path), {"items": [item]})
    file = run.state["items"][0]["binary"]["f"]
    assert (file.content, file.name) == (b"hello", "")


@pytest.mark.parametrize(
    "node",
    [js("return []"), n("CUSTOM.parallelWorkflowOrchestrator", {"webhookUrls": "={{ $json.a }}"})],
)
def test_each_node_with_javascript_says_what_to_install(node, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "_quickjs", None)
    with pytest.raises(FlowError, match="needs the extra 'n8n'"):
        loaded(workflow("Go>It", It=node), tmp_path)
