"""The nodes of the DAG Orchestrator package."""

import re
from typing import Any

from anabranch.formats.n8n.core.given import Given, Translated, number, unusual
from anabranch.formats.n8n.core.workflow import Node
from anabranch.nodes.n8n.templates import is_template

_MODES = ("waitForAll", "waitForFirst", "waitForAny")
_STRATEGIES = ("continueOnError", "stopOnFirst", "collectErrors")
_WORD = re.compile(r"""("(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?)|(?<![\w$.])([^\W\d]\w*+)(?!\()""")
_KEYWORDS = ("true", "false", "null", "undefined", "typeof", "in", "instanceof", "new")
_GLOBALS = ("Math", "Date", "DateTime", "JSON", "Number", "String", "Object", "Array", "Infinity")


def _amount(given: Given, name: str, default: float, least: float = 0) -> float:
    """A number that shapes a container, and so has to be known before a run."""
    if (value := number(given.fixed(name, None) if name in given else default, -1)) < least:
        if not is_template(given.get(name)):
            given.faults.append(f"`{name}` as {given.get(name)!r:.40}")
        return default
    return value


def split(node: Node) -> Translated:
    count = node.choice("branchCount", 2, 3, 4, 5, 6)
    made = {"branchCount": count} | node.copied("executionIdPrefix")
    return Translated("n8n.dag_split", made, outputs=[f"branch {at + 1}" for at in range(6)])


def try_(node: Node) -> Translated:
    """`policy` is for the container, and is taken out again."""
    spared = [4] * (not node.flag("retryOn4xxErrors")) + [5] * (
        not node.flag("retryOn5xxErrors", True)
    )
    policy = {
        "timeout": _amount(node, "timeout", 0),
        "tries": max(1, int(_amount(node, "maxRetryAttempts", 1))),
        "delay": _amount(node, "retryDelay", 1000),
        "backoff": node.choice("retryBackoff", "none", "linear", "exponential"),
        "spared": spared,
    }
    made = node.copied("branchLabel", "operationLabel") | {"policy": policy}
    return Translated("n8n.dag_try", made, outputs=("done", "error"))


def catch(node: Node) -> Translated:
    node.choice("recoveryMode", "fallback", "rethrow")
    return Translated("n8n.dag_catch", node.copied("recoveryMode", "fallbackValue", "logError"))


def finally_(node: Node) -> Translated:
    if not is_template(node.get("markStatus")):
        node.choice("markStatus", "auto", "success", "failed")
    return Translated("n8n.dag_finally", node.copied("branchLabel", "markStatus", "cleanupNote"))


def join(node: Node) -> Translated:
    made = unusual(
        expectedBranchCount=(int(_amount(node, "expectedBranchCount", 2, 1)), 2),
        joinMode=(node.choice("joinMode", *_MODES), _MODES[0]),
        outputFormat=(node.choice("outputFormat", "merged", "array", "passthrough"), "merged"),
        errorStrategy=(node.choice("errorStrategy", *_STRATEGIES), _STRATEGIES[0]),
    )
    # n8n's default of a minute never stops a branch there, so only a time that was set does here.
    if "globalTimeout" in node:
        made["globalTimeout"] = _amount(node, "globalTimeout", 0)
    return Translated("n8n.dag_join", made)


def group(node: Node) -> Translated:
    policy = {
        "timeout": _amount(node, "groupTimeout", 0),
        "strategy": node.choice("errorStrategy", *_STRATEGIES),
    }
    made = node.copied("groupLabel", "description") | {"policy": policy}
    return Translated("n8n.dag_group", made)


def loop(node: Node) -> Translated:
    names = ("sourceField", "batchSize", "maxIterations", "indexVariableName", "totalVariableName")
    made = node.copied(*names)
    for name in ("breakCondition", "continueCondition"):
        if (condition := _condition(node.get(name))) != "":
            made[name] = condition
        if is_template(condition) and not is_template(node.get(name)):
            node.notes.append(f"Its `{name}` is plain text, which is read as {condition[1:]}.")
    return Translated("n8n.dag_loop", made, outputs=("body", "done"))


def _condition(written: Any) -> Any:
    """Plain text such as `id >= 2` is an expression about the element's fields."""
    if not isinstance(written, str) or is_template(written):
        return "" if written is None else written
    if (text := written.strip()).lower() in ("", "true", "false"):
        return text
    if "{{" in text:
        return f"={text}"

    def field(found: re.Match[str]) -> str:
        return found[0] if found[1] or found[2] in _KEYWORDS + _GLOBALS else f"$json.{found[2]}"

    return f"={{{{ {_WORD.sub(field, text)} }}}}"
