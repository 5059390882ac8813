"""Tokens that were typed anywhere in a workflow. Each becomes a secret, or is reported.

No item may hold a secret. So a Set's field keeps only a mark, and each request that reads the
field reads the secret instead.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from anabranch.formats.n8n.core import PROGRAMS, Translated, Workflow
from anabranch.formats.n8n.core.typed import (
    OVERRULE,
    is_overruled,
    names_a_token,
    tokens_in,
    without_tokens,
)
from anabranch.formats.n8n.export import Node, reached
from anabranch.nodes.n8n.syntax import Token, TooDeep, parse
from anabranch.nodes.n8n.templates import (
    SECRET,
    WITHHELD,
    Path,
    dotted,
    pieces_of,
    secret,
    templates,
)
from anabranch.state.masking import MASK, MASKED_FROM

_SENDING = ("n8n.http", "n8n.results")
_PASSING = re.compile(
    r"n8n\.(if|switch|relay|limit|sort|pause|batches|respond|dag_(split|try|group|catch|finally))"
)
_NAMED = r"""\s*(?P<quote>["'`])(?P<node>(?:(?!(?P=quote)).){1,200})(?P=quote)\s*"""
_ITEM = r"\??\.(?:item|first\(\)|last\(\)|all\(\)\[0\])\??\.json"
_ROOT = rf"(?<![\w$.])(?:\$json|\$input{_ITEM}|\$(?:node\[|\(){_NAMED}(?:\]\.json|\){_ITEM}))"
_OVERRULING = f"write `{OVERRULE}` in this node's notes"


@dataclass
class _Field:
    """One that a Set always gives the same value."""

    source: Node
    name: str
    template: str

    @property
    def read(self) -> re.Pattern[str]:
        keys = map(re.escape, self.name.split("."))
        members = (rf"""(?:\??\.{it}(?![\w$])|(?:\?\.)?\[["']{it}["']\])""" for it in keys)
        return re.compile(_ROOT + "".join(members))


class Tokens:
    """Changes the parameters in `made`, and adds what it cannot carry over to `unsupported`."""

    def __init__(self, made: Mapping[Node, Translated | None], workflow: Workflow) -> None:
        self._made = {node: it for node, it in made.items() if it and not node.disabled}
        self._workflow, self._named = workflow, {node.name: node for node in made}
        self._sources: dict[Node, list[Node]] = defaultdict(list)
        for wire in (wire for node in made for wire in node.wires):
            self._sources[wire.target].append(wire.source)
        self._withheld: list[_Field] = []

    def carry(self) -> None:
        for node, made in self._made.items():
            if not is_overruled(node.raw):
                self._change(node, partial(self._text, node))
            self._withhold(node)
            for each in made.parameters.get("fields", ()) if made.node == "n8n.set" else ():
                if re.match(r"https?://[\w.-]+(:\d+)?(/|$)", str(each["value"])):
                    self._trust(_Field(node, str(each["name"]), each["value"]))
        for field in self._withheld:  # it grows, where a Set makes one field of another
            self._follow(field)

    def _change(self, node: Node, change: Callable[[str, str, Path], str]) -> None:
        made = self._made[node]
        made.parameters = _changed(made.parameters, change)
        for step in made.before:
            for given in (each for each in step.values() if isinstance(each, dict)):
                given["parameters"] = _changed(given.get("parameters", {}), change)

    def _text(self, node: Node, text: str, name: str, path: Path) -> str:
        made = self._made[node]
        is_set = made.node == "n8n.set"
        if is_set and (values := _plain_json(text)) and tokens_in(text):
            # Its own names say which field each token is.
            inside = _changed(values, partial(self._in_json, node, "" if name == "json" else name))
            return json.dumps(inside, ensure_ascii=False)
        for token, called in tokens_in(text, name).items():
            is_carried = made.node in _SENDING or (
                is_set and path[::2] == ("fields", "value") and _is_constant(text)
            )
            if token in text and is_carried and (text.startswith("=") or "{{" not in text):
                text = _with_secret(text, token, self._secret(node, called, token))
            if token in text:
                line = text.count("\n", 0, text.index(token)) + 1
                place = f"line {line}" if name in PROGRAMS.values() else f"`{name or dotted(path)}`"
                made.unsupported.append(
                    f"a token typed into {place}, which would be stored (have the request that "
                    f"needs it read $env.NAME; if it is no token, {_OVERRULING})"
                )
                text = text.replace(token, MASK)
        return text

    def _in_json(self, node: Node, under: str, text: str, name: str, path: Path) -> str:
        template = f"={text}"
        for token, called in tokens_in(text, name).items():
            if token in template:
                template = _with_secret(template, token, self._secret(node, called, token))
        if template == f"={text}":
            return text
        return self._mark(_Field(node, dotted((under, *path)).lstrip("."), template))

    def _secret(self, node: Node, place: str, token: str) -> str:
        return self._workflow.secret_for(node.name, place, token, self._made[node].secrets)

    def _withhold(self, node: Node) -> None:
        """Take the secrets out of a Set's fields. A short setting in `$env` may stay in an item."""
        made = self._made[node]
        for each in made.parameters.get("fields", ()) if made.node == "n8n.set" else ():
            name, value = str(each["name"]), each["value"]
            if isinstance(value, str) and _is_constant(value) and (secrets := _secrets(value)):
                if names_a_token(name) or self._workflow.typed.keys() & set(secrets):
                    each["value"] = self._mark(_Field(node, name, value))

    def _mark(self, field: _Field) -> str:
        self._withheld.append(field)
        return WITHHELD.format(_secrets(field.template)[0])

    def _passes(self, node: Node, field: _Field) -> bool | None:
        """Whether its items still have the field that they came with. None if that depends."""
        if node.disabled or node not in self._made:
            return node.disabled or None
        kind, given = self._made[node].node, self._made[node].parameters
        if kind != "n8n.set":
            return False if kind in _SENDING else bool(_PASSING.fullmatch(kind)) or None
        names = [str(each["name"]) for each in given.get("fields", ())]
        if field.name in names or "keep" not in given:
            return False
        touches = any(it.split(".")[0] == field.name.split(".")[0] or "{{" in it for it in names)
        return (given["keep"] == "all" and "json" not in given and not touches) or None

    def _holders(self, field: _Field) -> tuple[set[Node], set[Node]]:
        """The nodes whose items all have the field, and those whose items may."""
        source = field.source
        may = _spread([source], lambda it: self._passes(it, field) is not False)
        sure = {it for it in may if it is source or self._passes(it, field)}
        doubted = [it for it in sure - {source} if not self._is_fed(it, sure)]
        sure -= _spread(doubted, lambda it: it in sure and it is not source)
        return sure, may

    def _is_fed(self, node: Node, sure: set[Node]) -> bool:
        sources = set(self._sources[node])
        if node.kind == "splitInBatches":  # its batches are of what came from outside the loop
            sources -= set(reached([node]))
        return bool(sources) and sources <= sure

    def _reads(self, found: re.Match[str], node: Node, sure: set[Node]) -> bool:
        if found["node"] is None:
            return self._is_fed(node, sure)
        return self._named.get(found["node"]) in sure

    def _follow(self, field: _Field) -> None:
        sure, may = self._holders(field)
        parts = [
            it.strip() if at % 2 else it and json.dumps(it)
            for at, it in enumerate(pieces_of(field.template))
        ]
        value = " + ".join(filter(None, parts))
        value = value if SECRET.fullmatch(value) else f"({value})"
        key = re.escape(field.name.rpartition(".")[2])
        mention = re.compile(rf"""(?:\.|\[["'`]){key}(?![\w$])|[{{,]\s*{key}\s*[,}}]""")
        names = re.compile("|".join(f"[\"'`]{re.escape(each.name)}[\"'`]" for each in may))

        def change(node: Node, text: str, name: str, path: Path) -> str:
            made = self._made[node]
            if not mention.search(text) or not (text.startswith("=") or name in PROGRAMS.values()):
                return text
            new = field.read.sub(lambda it: value if self._reads(it, node, sure) else it[0], text)
            if made.node in _SENDING:
                text = new
            elif made.node == "n8n.set" and path[0] == "fields":
                alone = re.compile(rf"\{{\{{\s*{re.escape(value)}\s*\}}\}}")
                new = alone.sub(lambda _: field.template[1:], new)
                text = new if _is_constant(new) else text
            gets_it = may & set(self._sources[node]) or names.search(text)
            if gets_it and mention.search(text) and not is_overruled(node.raw):
                made.unsupported.append(
                    f"reading `{field.name}`, a token that no item may hold (only a request can, "
                    f"as $({field.source.name!r}).first().json.{field.name}; if it reads "
                    f"something else, {_OVERRULING})"
                )
            return text

        for node in self._made:
            self._change(node, partial(change, node))
            self._withhold(node)

    def _trust(self, field: _Field) -> None:
        """A host that a Set spells out is the workflow's own choice, and may get credentials."""
        starts = re.compile(rf"=\{{\{{\s*{field.read.pattern}")
        for node, made in self._made.items():
            url = made.parameters.get("url") if made.node == "n8n.http" else None
            if (found := starts.match(str(url))) and self._reads(
                found, node, self._holders(field)[0]
            ):
                made.parameters["hosts"] = ["://".join(urlsplit(field.template)[:2])]


def clean_notes(node: Node, workflow: Workflow) -> None:
    """Its own, and what it says if it is a sticky note."""
    given = node.raw.get("parameters") if node.type.endswith(".stickyNote") else None
    for holder, key in ((node.raw, "notes"), (given, "content")):
        if isinstance(holder, dict) and isinstance(text := holder.get(key), str):
            for token in (each for each in workflow.typed.values() if len(each) >= MASKED_FROM):
                text = text.replace(token, MASK)
            holder[key] = text if is_overruled(node.raw) else without_tokens(text)


def _spread(starts: list[Node], enters: Callable[[Node], bool]) -> set[Node]:
    return set(reached(starts, lambda node: [it for it in node.wires if enters(it.target)]))


def _changed(value: Any, change: Callable[..., str], name: str = "", path: Path = ()) -> Any:
    """`change` is given each text, with the name that is nearest to it and its path."""
    if isinstance(value, str):
        return change(value, name, path)
    if isinstance(value, list):
        return [_changed(each, change, name, (*path, at)) for at, each in enumerate(value)]
    if not isinstance(value, dict):
        return value
    tested = re.findall(r"[\w-]+", str(value.get("left", "")))[-1:] or [""]
    beside = {"value": str(value.get("name", name)), "right": tested[0]}
    return {
        # A sub-workflow is translated by itself.
        key: each
        if key == "policy"
        else _changed(each, change, beside.get(key) or key, (*path, key))
        for key, each in value.items()
    }


def _plain_json(text: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if "{{" not in text and isinstance(made := json.loads(text.removeprefix("=")), dict):
            return made
    return None


def _is_constant(text: str) -> bool:
    return all(map(SECRET.fullmatch, pieces_of(text)[1::2]))


def _secrets(text: str) -> list[str]:
    return [it[1] for _, each in templates(text) for it in SECRET.finditer(each)]


def _with_secret(text: str, token: str, name: str) -> str:
    """The token stays wherever nothing can stand for it."""

    def code(tokens: tuple[Token, ...]) -> Iterator[str]:
        for each in tokens:
            shown, quote = each.text, each.text[:1]
            if each.kind == "text":
                shown = shown.replace(token, f"${{$env.{name}}}")
            elif each.kind == "string" and token in shown:
                shown = f"({shown.replace(token, f'{quote} + $env.{name} + {quote}')})"
            yield from (each.gap, shown, *code(each.inside), each.end)

    try:
        return "=" + "".join(
            f"{{{{{''.join(code(parse(each)))} }}}}"
            if at % 2
            else each.replace(token, secret(name))
            for at, each in enumerate(pieces_of(text))
        )
    except TooDeep:
        return text
