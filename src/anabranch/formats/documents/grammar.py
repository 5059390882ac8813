"""The keys of a document, and the form of each. The reader and the JSON Schema both follow this."""

from typing import Literal, NamedTuple, get_args

from anabranch.model.graph import OnError
from anabranch.model.retry import Backoff
from anabranch.model.webhook import Auth

VERSION = 1

Form = Literal[
    "name", "names", "text", "path", "paths", "count", "duration", "flag", "values", "body",
    "targets", "ids", "retry", "join", "needs", "function", "rules", "into", "state", "flows",
    "migrations", "mark", "source", "sources", "batch", "rate", "concurrency",
    "queue", "webhook", "schedules", "number", "headers", "whole", "canvas",
]  # fmt: skip


class Option(NamedTuple):
    form: Form | tuple[str, ...]
    """A tuple lists the choices."""
    about: str
    computed: bool = False
    """Whether it may be an expression."""
    required: bool = False


_RETRY = Option("retry", "The number of tries, or a mapping with the pauses too.")
_ON_ERROR = Option(get_args(OnError), "Whether a failure fails this step.")
_WITH = Option("values", "Values for its parameters. They may hold {{ }} expressions.")
_INPUTS = Option("paths", "Paths to copy in, as destination: source.")
_RESULT = Option("path", "The path that gets the result.")
_EXECUTOR = Option("name", "The role of the executor that runs its nodes, such as process.")
_GATHERING = {
    "on_error": _ON_ERROR,
    "losers": Option(("cancel", "finish"), "What becomes of the branches that are not waited for."),
    "merge": Option("rules", "For paths that several branches change: same, sum, first or last."),
    "report": Option("path", "The path that gets each branch's status, changes, error and time."),
}

FLOW = {
    "anabranch": Option("count", f"The version of the format: {VERSION}."),
    "name": Option("name", "The flow's name. By default it is the file's."),
    "description": Option("text", "What the flow does."),
    "state": Option("state", "Fields with their defaults, or the name of a class in the app."),
    "types": Option("names", "Classes that the state holds where its type says Any."),
    "prepare": Option("function", "A function that makes the state from parameters."),
    "migrations": Option("migrations", "What brings the runs of earlier versions up to date."),
    "queue": Option("queue", "How many runs may be at work at once, or a mapping with more."),
    "webhook": Option("webhook", "How the server treats a request that starts a run."),
    "schedules": Option("schedules", "When it starts by itself: cron expressions or intervals."),
    "pre": Option("body", "Steps before the first of each attempt."),
    "entrypoints": Option("ids", "The ids of the steps that start at once, by name."),
    "steps": Option("body", "The steps. Each leads to the next unless it is routed."),
    "post": Option("body", "Steps after the last of each attempt, however it ended."),
    "flows": Option("flows", "More flows, by name."),
    "canvas": Option("canvas", "Where the Studio draws its boxes and notes. Runs ignore it."),
}
WIRED = {key: FLOW[key] for key in ("entrypoints", "steps")}
MIGRATION = {
    "name": Option("name", "Its name, which runs record."),
    "renamed": Option("ids", "The new id of each step, by its old one."),
    "state": Option("function", "A function that changes the old state."),
}
QUEUE = {
    "limit": Option("count", "How many runs may be at work at once, in all workers together."),
    "key": Option("path", "The path in the input of what runs are counted by."),
    "per_key": Option("count", "How many runs with one key may have started and not ended."),
    "priority": Option("number", "A number, or its path in the input. The highest goes first."),
    "size": Option("count", "How many runs may wait."),
}
WEBHOOK = {
    "path": Option("names", "Its address below /webhook/, such as orders/{id}, or several."),
    "methods": Option("names", "The HTTP methods that it takes. POST by default."),
    "auth": Option(get_args(Auth), "The server's token, or a kind of credential of its own."),
    "secret": Option("name", "The name of the secret that holds its own credential."),
    "header": Option("name", "The header that carries it, for `header` and `hmac`."),
    "takes": Option("names", "The only fields of the state that a body may set."),
    "into": Option("path", "The field that gets the whole body."),
    "from_headers": Option("rules", "By field of the state, the request's header that it gets."),
    "request": Option("path", "The field that gets the whole request."),
    "wait": Option("duration", "How long a request waits for its run to end."),
    "reply": Option("path", "The path in the final state of the reply's body."),
    "status": Option("number", "The status of a completed run's reply, or its path."),
    "headers": Option("headers", "The headers of a completed run's reply, or their path."),
    "reply_on": Option("name", "The event that is the reply, while the run goes on."),
}
SCHEDULE = {
    "name": Option("name", "It sets this schedule apart from the flow's others."),
    "cron": Option("text", 'A cron expression, such as "30 9 * * 1-5" or "@daily".'),
    "every": Option("duration", "An interval, in the place of `cron`."),
    "timezone": Option("text", "The time zone of `cron`, such as Europe/Paris. UTC by default."),
    "input": Option("values", "The input of each run."),
    "into": Option("path", "The path that gets the tick's time."),
    "overlap": Option("flag", "Whether a run may start before the last one has ended."),
    "catch_up": Option("whole", "How many of the newest late ticks still start. 1 by default."),
}
RETRY = {
    "tries": Option("count", "How many tries in all."),
    "on": Option("names", "The names of the exception classes to retry."),
    "backoff": Option(get_args(Backoff), "How the pause grows."),
    "delay": Option("duration", "The first pause."),
    "max_delay": Option("duration", "The longest pause."),
}
BATCH = {
    "size": Option("count", "The most items in a batch.", required=True),
    "key": Option("path", "The path in an item of what a batch's members share.", computed=True),
    "key_function": Option("function", "A function of an item that gives its key."),
    "idle": Option("duration", "A batch goes when it has had no new member for so long."),
    "held": Option("count", "A batch goes when so many items have come since its first."),
}
RATE = {
    "count": Option("count", "How many may start in any `per`.", required=True),
    "per": Option("duration", "One second by default."),
    "name": Option("name", "All in an engine that have this name share one rate."),
    "share": Option("name", "All in this file that have this label share one rate."),
}
ADAPTIVE = {
    "target": Option("duration", "It rises while items take less than this.", required=True),
    "least": Option("count", "The lowest concurrency, and the first."),
    "most": Option("count", "The highest concurrency."),
}
NOTE = {"note": Option("text", "A remark on the step. Runs ignore it.")}
COMMON = {
    **NOTE,
    "id": Option("name", "The step's id, which routes and stored runs know it by."),
    "route": Option(
        "targets", "Where ports lead: to the id of a step, or through a list of steps."
    ),
    "next": Option("name", "The id of the step that follows, if it is not the one below."),
    "undo": Option("body", "Steps that take this one back if its try or flow fails."),
}
KINDS: dict[str, dict[str, Option]] = {
    "node": {
        "node": Option("name", "Call a node."),
        "with": _WITH,
        "into": _RESULT,
        "retry": _RETRY,
        "timeout": Option("duration", "A limit for each try."),
        "rate": Option("rate", "How often it may be called, such as 10/s."),
        "once": Option("flag", "Park and ask, rather than repeat what may have happened."),
    },
    "split": {
        "split": Option("targets", "Run these branches at once."),
        "needs": Option("needs", "The branches that each one waits for."),
        "timeout": Option("duration", "A limit for the whole split."),
        "rejoin": Option("name", "The id of the gather where branches that are ids end."),
        "join": Option("join", "Wait for all, the first to end, any success, or a number."),
        **_GATHERING,
    },
    "gather": {
        "gather": Option("join", "Merge what is routed here: all, first, any, or a number."),
        **_GATHERING,
    },
    "scatter": {
        "scatter": Option("body", "Run this for each item of a list or a source."),
        "over": Option("path", "The path of the list."),
        "source": Option("source", "What yields the items: NAME, or {NAME: parameters}."),
        "sources": Option("sources", "Several sources, by label, which are read at once."),
        "batch": Option("batch", "How many items travel together, or a mapping with a key too."),
        "rate": Option("rate", "How often an item or a batch may start, such as 10/s."),
        "item": Option("path", "The path of the item in its own state."),
        "inputs": _INPUTS,
        "with": _WITH,
        "into": Option("into", "The path that gets the results, a strategy, or a list of those."),
        "concurrency": Option(
            "concurrency",
            "How many at a time, or a target.",
            computed=True,
        ),
        "deadline": Option("duration", "A limit for the whole scatter.", computed=True),
        "on_error": _ON_ERROR,
        "errors": Option("into", "The path that gets the failed items, or strategies."),
        "retry": _RETRY,
        "timeout": Option("duration", "A limit for each try of an item."),
    },
    "loop": {
        "loop": Option("body", "Run these steps again and again."),
        "over": Option("path", "The path of a list, with a pass for each element."),
        "item": Option("path", "The path that gets the element."),
        "batch": Option("count", "How many elements a pass takes."),
        "until": Option("function", "Asked after each pass.", computed=True),
        "skip": Option("function", "Asked before each pass.", computed=True),
        "max_iterations": Option("count", "After so many passes it leaves by `exhausted`."),
    },
    "try": {
        "try": Option("body", "Retry these steps, recover, and clean up."),
        "retry": _RETRY,
        "timeout": Option("duration", "A limit for each try."),
        "catch": Option("body", "Steps that recover after the last try."),
        "fallback": Option("values", "Values by path, which recover after the last try."),
        "finally": Option("body", "Steps that run however it ended."),
    },
    "group": {
        "group": Option("body", "A box around these steps."),
        "timeout": Option("duration", "A limit for all of them."),
        "on_error": _ON_ERROR,
    },
    "flow": {
        "flow": Option("names", "Run a flow, given by its name or its file, or one of a list."),
        "by": Option("path", "The path that names which flow to run."),
        "inputs": _INPUTS,
        "outputs": Option("paths", "Paths to copy out, as destination: source."),
        "with": _WITH,
        "into": _RESULT,
    },
    "wait": {
        "wait": Option("name", "Park until someone answers."),
        "ask": Option("path", "The path of what to show."),
        "into": Option("path", "The path that gets the answer."),
        "key": Option("path", "The path of the key that finds this wait.", computed=True),
        "key_function": Option("function", "A function that gives the key."),
        "timeout": Option("duration", "After this it leaves by `timeout`."),
    },
    "sleep": {"sleep": Option("duration", "Park for a time.", computed=True)},
    "end": {
        "end": Option("name", "End here, with this outcome."),
        "failed": Option("flag", "Whether that fails the flow."),
        "start": Option("name", "A flow to hand off to."),
        "inputs": _INPUTS,
    },
    "goto": {"goto": Option("name", "Jump to the step with this id.")},
    "break": {"break": Option("mark", "Leave the innermost loop.")},
    "continue": {"continue": Option("mark", "End this pass of the innermost loop.")},
}


COMMAS = "Inside [ ] or { }, a cron expression with a comma needs quotes."
BARE = ("break", "continue", "end")
"""The kinds that may be written as one word."""
MISPLACED = {
    **dict.fromkeys(("if", "when", "then", "else"), "To branch, use a `switch` and its `route`."),
    **dict.fromkeys(("catch", "finally", "fallback"), "It is an option of a `try`, with no dash."),
    **dict.fromkeys(("for", "foreach", "for_each"), "Use a `scatter` or a `loop`, with `over`."),
    "while": "Use a `loop`, with `until`.",
    "parallel": "To run branches at once, use a `split`.",
    "name": "A step is named by its `id`.",
}
"""Advice for words that people bring from elsewhere, or put in the wrong place."""
for _kind in ("node", "split", "scatter", "loop", "try", "group", "flow"):
    KINDS[_kind]["executor"] = _EXECUTOR


def options_of(kind: str) -> dict[str, Option]:
    if kind in ("break", "continue"):
        return KINDS[kind] | NOTE | {"id": COMMON["id"]}
    return KINDS[kind] | (NOTE if kind in ("end", "goto") else COMMON)


def kind_of(step: object) -> str | None:
    """None for a step that is written short, and for what is no step."""
    return next((key for key in step if key in KINDS), None) if isinstance(step, dict) else None
