"""Which of the workflows in a file is meant."""

from typing import Any

from anabranch.formats.documents.text import stem
from anabranch.formats.n8n.core import BASE
from anabranch.formats.n8n.export import Remarks, Tree, listed, workflows_in
from anabranch.model.errors import UsageError, suggest

_OWN_STARTS = {BASE + each for each in ("webhook", "scheduleTrigger", "cron", "interval")}


def name_of(workflow: Tree) -> str:
    name = workflow.get("name")
    if isinstance(name, str) and name.strip():
        return name.strip()
    return stem(getattr(workflow, "file", "")) or "workflow"


def by_name(tree: Any) -> dict[str, Tree]:
    """n8n lets workflows share a name, so a later one gets its place in the file too."""
    found: dict[str, Tree] = {}
    for at, each in enumerate(workflows_in(tree), 1):
        name = name_of(each)
        while _in_a_path(name) in found:
            name += f" ({at})"
        found[_in_a_path(name)] = each
    return found


def _in_a_path(name: str) -> str:
    return name.replace("/", "-").replace("\\", "-")


def served(workflows: dict[str, Tree]) -> list[str]:
    """Not those that are only there to be called, nor any that was switched off among live ones."""

    def starts_itself(workflow: Tree) -> bool:
        types = {str(each.get("type")) for each in workflow["nodes"] if isinstance(each, dict)}
        return BASE + "executeWorkflowTrigger" not in types or bool(types & _OWN_STARTS)

    mains = [name for name, each in workflows.items() if starts_itself(each)]
    mains = [name for name in mains if workflows[name].get("isArchived") is not True] or mains
    active = [name for name in mains if workflows[name].get("active") is True]
    return active or mains or list(workflows)[:1]


def choose(tree: Any, chosen: str, remarks: Remarks) -> tuple[str, Tree]:
    """The workflow with this name or id, or else the first that is served, and its flow's name."""
    workflows = by_name(tree)
    live = served(workflows)
    ids = {str(each["id"]): name for name, each in workflows.items() if each.get("id")}
    key = _in_a_path(chosen) if chosen else live[0]
    if key not in workflows and (key := ids.get(chosen, key)) not in workflows:
        raise UsageError(f"The file has no workflow {chosen!r}. {suggest(chosen, workflows)}")
    if not chosen and workflows.keys() - {key}:
        idle = [each for each in workflows if each not in live]
        remarks.note(
            f"This is {key!r}, one of {len(workflows)} workflows in the file. To run, check or "
            "import another, name it as FILE:NAME."
            + f" `serve` also serves {listed(live[1:])}." * bool(live[1:])
            + f" Inactive, or only there to be called, and so not served: {listed(idle)}."
            * bool(idle)
        )
    own = name_of(workflows[key])
    return own + key[len(own) :], workflows[key]
