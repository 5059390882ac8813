"""The nodes that we know, each as one of our steps with the same parameters in all versions."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from anabranch.formats.n8n.core import branching, dag, data, merging, shaping, triggers, web
from anabranch.formats.n8n.core.given import Translated
from anabranch.formats.n8n.core.workflow import Node, Workflow
from anabranch.nodes.web.guards import names_credentials

__all__ = ["BASE", "PROGRAMS", "Translated", "Workflow", "masked_headers", "translate"]

BASE = "n8n-nodes-base."
PROGRAMS = {
    "n8n.code": "jsCode",
    "n8n.function": "functionCode",
    "n8n.function_item": "functionCode",
}
"""The parameter that is a program, of each of our nodes that has one."""

_HEADER = re.compile(r"""\bheaders\\?["']?\]?\??(?:\.([\w$]+)|(?:\.)?\[\\?["']([\w-]+))""")

_Types = dict[str, tuple[Callable[[Node], Translated], tuple[float, ...]]]
"""By name: what translates a node, and the versions that it knows."""

_CORE: _Types = {
    "aggregate": (data.aggregate, (1,)),
    "code": (shaping.code, (1, 2)),
    "cron": (triggers.cron, (1,)),
    "executeWorkflow": (shaping.execute, (1, 1.1, 1.2, 1.3, 1.4)),
    "executeWorkflowTrigger": (shaping.called, (1, 1.1, 1.2)),
    "filter": (branching.filter_, (1, 2, 2.1, 2.2, 2.3)),
    "function": (partial(shaping.function, "n8n.function"), (1,)),
    "functionItem": (partial(shaping.function, "n8n.function_item"), (1,)),
    "httpRequest": (web.http_request, (1, 2, 3, 4, 4.1, 4.2, 4.3, 4.4, 4.5)),
    "if": (branching.if_, (1, 2, 2.1, 2.2, 2.3)),
    "interval": (triggers.interval, (1,)),
    "limit": (data.limit, (1,)),
    "manualTrigger": (triggers.manual, (1,)),
    "merge": (merging.merge, (1, 2, 2.1, 3, 3.1, 3.2)),
    "noOp": (shaping.no_op, (1,)),
    "respondToWebhook": (triggers.respond, (1, 1.1, 1.2, 1.3, 1.4, 1.5)),
    "scheduleTrigger": (triggers.schedule, (1, 1.1, 1.2, 1.3, 1.4)),
    "set": (data.set_, (1, 2, 3, 3.1, 3.2, 3.3, 3.4, 3.5)),
    "sort": (data.sort, (1,)),
    "splitInBatches": (shaping.batches, (1, 2, 3)),
    "splitOut": (data.split_out, (1,)),
    "start": (triggers.manual, (1,)),
    "stopAndError": (data.stop_and_error, (1,)),
    "switch": (branching.switch, (1, 2, 3, 3.1, 3.2, 3.3, 3.4)),
    "wait": (shaping.wait, (1, 1.1)),
    "webhook": (triggers.webhook, (1, 1.1, 2, 2.1)),
}
_DAG: _Types = {
    "dagCatch": (dag.catch, (1,)),
    "dagFinally": (dag.finally_, (1,)),
    "dagGroup": (dag.group, (1,)),
    "dagJoin": (dag.join, (1,)),
    "dagLoop": (dag.loop, (1,)),
    "dagSplit": (dag.split, (1,)),
    "dagTry": (dag.try_, (1,)),
}
_PARALLEL: _Types = {"parallelWorkflowOrchestrator": (web.orchestrator, (1,))}
_PACKAGES = {
    BASE: _CORE,
    "@ksoftm/n8n-nodes-dag-orchestrator.": _DAG,
    "n8n-nodes-parallel-workflows.": _PARALLEL,
    "CUSTOM.": _DAG | _PARALLEL,
}


def translate(raw: Mapping[str, Any], workflow: Workflow) -> Translated | None:
    """None for a type that is not known."""
    package, dot, name = str(raw.get("type")).rpartition(".")
    if (entry := _PACKAGES.get(package + dot, {}).get(name)) is None:
        return None
    function, versions = entry
    version = raw.get("typeVersion", 1)
    known = version in versions
    node = Node(raw, version if known else versions[-1], workflow)
    made = function(node)
    made.secrets, made.notes = node.secrets, node.notes
    made.unsupported = list(dict.fromkeys([*node.faults, *node.unread()]))
    if not known:  # its parameters may mean anything, and were read for the wires and the tokens
        span = f"known are {versions[0]} to" if versions[1:] else "the one known is"
        made.unsupported = [f"version {version!r:.20} ({span} {versions[-1]})"]
    return made


def masked_headers(parameters: Any) -> Iterator[str]:
    """A phrase for each header of a request that these read, and that a webhook masks."""
    for found in _HEADER.finditer(json.dumps(parameters, default=str)):
        if names_credentials([name := found[1] or found[2]]) and name != "keys":
            yield (
                f"reading the header {name!r}: a request's credentials are not stored, so it is "
                "*** (have the Webhook's own authentication check it)"
            )
