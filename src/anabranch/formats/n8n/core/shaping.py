"""The nodes that loop, wait, run another workflow or run code."""

import json
import re

from anabranch.formats.n8n.core.given import Translated, unusual
from anabranch.formats.n8n.core.workflow import Node
from anabranch.nodes.n8n.errors import NodeError
from anabranch.nodes.n8n.pauses import interval, seconds_in
from anabranch.nodes.n8n.templates import is_template

_EXAMPLE = {"aField": 0, "aNumber": 0, "thisFieldAcceptsAnyType": 0, "anArray": 0}


def batches(node: Node) -> Translated:
    node.ignore("splitInBatchesNotice")
    options = node.under("options").copied("reset")
    made = node.copied("batchSize") | ({"options": options} if options.get("reset") else {})
    outputs = ("done", "loop") if node.version >= 3 else ("loop", "done")
    return Translated("n8n.batches", made, outputs=outputs[: 1 if node.version < 2 else 2])


def wait(node: Node) -> Translated:
    """`policy` is the step that parks, where its parameters say all about it."""
    resume = node.choice("resume", "timeInterval", "specificTime", "webhook")
    made = node.copied(*("dateTime", "resume") if resume == "specificTime" else ())
    timed = node.copied("amount", "unit")
    limited = node.flag("limitWaitTime", when=resume == "webhook")
    node.choice("limitType", "afterTimeInterval", when=limited)
    limit = node.fixed("resumeAmount", None, when=limited), node.get("resumeUnit", "hours")
    node.only("incomingAuthentication", "none", when=resume == "webhook")
    node.under("options", when=resume == "webhook")
    node.only("responseMode", "onReceived", when=resume == "webhook")
    node.ignore("httpMethod", "dateTime", "maxDateAndTime", "webhookNotice")
    try:
        if resume == "webhook":
            timeout = limited and seconds_in(1 if limit[0] is None else limit[0], limit[1])
            made = {"policy": {"wait": True, "timeout": max(timeout, 0.001) if limited else 0}}
            node.notes.append(
                "It has no URL of n8n's. Answer it as any wait: its item has that as `body`."
            )
        elif resume == "timeInterval":
            made = (
                timed
                if is_template(timed)
                else {"policy": {"sleep": interval(timed, node.version)}}
            )
    except NodeError as error:
        node.faults.append(f"a time of which {error.reason}")
    return Translated("n8n.pause", made)


def execute(node: Node) -> Translated:
    """`policy` says which workflow it runs."""
    node.ignore("operation", "executeWorkflowNotice", "outdatedVersionWarning")
    source = node.choice("source", "database", "parameter")
    wanted = node.get("workflowId" if source == "database" else "workflowJson")
    node.ignore("workflowId", "workflowJson")
    locator = wanted if isinstance(wanted, dict) and source == "database" else {"value": wanted}
    policy = {"id": locator.get("value"), "name": locator.get("cachedResultName")}
    if source == "parameter":
        try:
            policy = {"workflow": json.loads(wanted) if isinstance(wanted, str) else wanted}
        except (ValueError, RecursionError):
            node.faults.append("a `workflowJson` that is no plain JSON")
    elif re.fullmatch(r"=\{\{\s*\$workflow\.id\s*\}\}", str(policy["id"])):
        policy = {"itself": True}
    elif is_template(policy["id"]):
        node.faults.append("an expression in `workflowId`")
    node.under("options").only("waitForSubWorkflow", True)
    inputs = node.under("workflowInputs")
    inputs.ignore("mappingMode", "matchingColumns")
    inputs.only("attemptToConvertTypes", False)
    keys = ("id", "displayName", "type", "removed")
    rows = inputs.get("schema", [])
    schema = [
        {key: row[key] for key in keys if row.get(key)}
        for row in (rows if isinstance(rows, list) else ())
        if isinstance(row, dict)
    ]
    values = inputs.get("value", None)
    mapped = unusual(
        value=(values if isinstance(values, dict) else {}, {}),
        schema=(schema, []),
        convertFieldsToString=(inputs.flag("convertFieldsToString"), False),
    )
    mode = node.choice("mode", "once", "each")
    made = unusual(mode=(mode, "once"), workflowInputs=(mapped, {})) | {"policy": policy}
    return Translated("n8n.call", made)


def called(node: Node) -> Translated:
    node.ignore("events", "notice", "jsonExample_notice")
    sources = ("workflowInputs", "jsonExample", "passthrough")
    source = node.choice("inputSource", *sources) if node.version >= 1.1 else "passthrough"
    rows = node.rows("workflowInputs", "values", when=source == "workflowInputs")
    fields = [str(row.get("name")) for row in rows if row.get("type", "any")]
    example = node.get("jsonExample", _EXAMPLE, when=source == "jsonExample")
    if source == "jsonExample":
        try:
            fields = list((json.loads(example) if isinstance(example, str) else example).keys())
        except (ValueError, AttributeError, RecursionError):
            node.faults.append("a `jsonExample` that is no JSON object")
    return Translated("n8n.called", {} if source == "passthrough" else {"fields": fields}, 0)


def code(node: Node) -> Translated:
    node.ignore("notice", "pythonCode")
    node.choice("language", "javaScript")
    node.choice("mode", "runOnceForAllItems", "runOnceForEachItem")
    return Translated("n8n.code", node.copied("mode") | {"jsCode": node.get("jsCode")})


def function(name: str, node: Node) -> Translated:
    node.ignore("notice")
    if "functionCode" not in node:
        node.faults.append("the sample code that n8n puts in a new node")
    return Translated(name, node.copied("functionCode"))


def no_op(node: Node) -> Translated:
    return Translated("n8n.relay")
