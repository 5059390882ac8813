"""What the nodes of one workflow share while they are translated: above all, its secrets."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from anabranch.formats.n8n.core.given import Given
from anabranch.formats.n8n.core.typed import IN_PATH, SCHEME, is_overruled, is_sent_token
from anabranch.nodes.n8n.harness import default_zone
from anabranch.nodes.n8n.templates import pieces_of, secret

_LOGIN = re.compile(r"^(\s*https?://)([^/?#]+)(?=@)", re.IGNORECASE)
_QUERY = re.compile(r"([?&]([\w.-]+)=)([^&#\s]+)(?=[&#\s]|$)")
_JSON_PAIR = re.compile(r"""(["']?([\w-]+)["']?\s*:\s*")([^"\\]+)(?=")""")
_HOLE = re.compile("\0([0-9]+)\0")
_LONGEST = 64


@dataclass
class Workflow:
    """Make one for each workflow, and give it to `translate` with each of its nodes."""

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    typed: dict[str, str] = field(default_factory=dict, repr=False)
    """The tokens that were typed into parameters, by their secrets' names. Never write them.

    To run the export as it is, hand them to `state.secret.supply`.
    """
    _names: dict[Any, str] = field(default_factory=dict, repr=False)

    @property
    def zone(self) -> str:
        return default_zone() if self.zone_note else str(self.settings["timezone"])

    @property
    def zone_note(self) -> str:
        """What to say, wherever its time zone matters. Nothing if it names one."""
        if isinstance(zone := self.settings.get("timezone"), str) and zone not in ("", "DEFAULT"):
            return ""
        return (
            f"The workflow names no time zone, so its dates and schedules are in {default_zone()}. "
            "Set one in its settings, or set GENERIC_TIMEZONE as for n8n."
        )

    def secret_name(self, identity: Any, *words: str) -> str:
        """The prefix keeps an export from naming whatever else the environment holds."""
        if identity not in self._names:
            text = " ".join(words)
            name = "_".join(["N8N", *re.findall("[A-Z0-9]+", text.upper())])
            if len(name) > _LONGEST or not text.isascii() or name in self._names.values():
                digest = hashlib.sha256(repr(identity).encode()).hexdigest()
                name = f"{name[: _LONGEST - 7].rstrip('_')}_{digest[:6].upper()}"
            self._names[identity] = name
        return self._names[identity]

    def secret_for(self, node: str, place: str, token: str, told: dict[str, str]) -> str:
        """The name of the secret that stands for a typed token. `told` gets what it has to hold."""
        for number in count(1):
            words = (self.name, node, place, *[str(number)] * (number > 1))
            name = self.secret_name(words, *words)
            if self.typed.setdefault(name, token) == token:
                break
        told[name] = f"what was typed as `{place}` in {node!r}"
        return name


class Node(Given):
    """An export's node. Each method that takes a parameter gives it back without its tokens."""

    def __init__(self, node: Mapping[str, Any], version: float, workflow: Workflow) -> None:
        super().__init__(node.get("parameters"))
        self.raw, self.name, self.version = node, str(node.get("name", "")), version
        self.workflow = workflow
        self.secrets: dict[str, str] = {}
        self.notes: list[str] = []

    def credential(self, kind: str, holds: str) -> str:
        """The name of the secret that stands for its credential of this kind."""
        given = Given(self.raw.get("credentials")).get(kind, None)
        id, name = (given.get("id"), given.get("name")) if isinstance(given, dict) else ("", given)
        words = [str(name)] if name else [self.workflow.name, self.name]
        found = self.workflow.secret_name((kind, str(id), *words), *words)
        whose = f"the credential {name!r}" if name else f"the credential of {self.name!r}"
        self.secrets[found] = f"{whose}, as {holds}"
        return found

    def token(self, place: str, value: Any) -> Any:
        """For a parameter that is a credential, but for a scheme such as Bearer."""
        if type(value) is int:
            value = str(value)
        return self._rewritten(value, lambda text: self._whole(place, text))

    def pair(self, name: Any, value: Any) -> Any:
        return self.token(str(name), value) if is_sent_token(name, value) else value

    def url(self, value: Any) -> Any:
        def login(found: re.Match[str]) -> str:
            user, colon, password = found[2].partition(":")
            kept = user + colon if colon else ""
            return found[1] + kept + self._hide("password", password if colon else user)

        def rewrite(text: str) -> str:
            text = _LOGIN.sub(login, text)
            text = IN_PATH.sub(lambda found: found[1] + self._hide("token", found[2]), text)
            return self._query(text)

        return self._rewritten(value, rewrite)

    def form(self, value: Any) -> Any:
        return self._rewritten(value, lambda text: self._query(f"&{text}")[1:])

    def json(self, value: Any) -> Any:
        """For JSON as text."""
        if isinstance(value, dict):
            return {name: self.json(self.pair(name, each)) for name, each in value.items()}

        def pair(found: re.Match[str]) -> str:
            if not is_sent_token(found[2], found[3]):
                return found[0]
            return found[1] + self._whole(found[2], found[3])

        return self._rewritten(value, lambda text: _JSON_PAIR.sub(pair, text))

    def _query(self, text: str) -> str:
        def pair(found: re.Match[str]) -> str:
            if not is_sent_token(found[2], found[3]):
                return found[0]
            return found[1] + self._hide(found[2], found[3])

        return _QUERY.sub(pair, text)

    def _whole(self, place: str, text: str) -> str:
        scheme = found[0] if (found := SCHEME.match(text)) else ""
        return scheme + self._hide(place, text[len(scheme) :])

    def _hide(self, place: str, text: str) -> str:
        """What an expression has a part in is not typed."""
        if "\0" in text or "{{" in text or not text.strip() or is_overruled(self.raw):
            return text
        return secret(self.workflow.secret_for(self.name, place, text, self.secrets))

    def _rewritten(self, value: Any, rewrite: Callable[[str], str]) -> Any:
        """`rewrite` sees the text, with a hole for each expression."""
        if not isinstance(value, str) or "\0" in value:
            return value
        parts = pieces_of(value)
        text = "".join(f"\0{at}\0" if at % 2 else each for at, each in enumerate(parts))
        if (made := rewrite(text)) == text:
            return value
        if "{{" in text:  # plain text, which must not become an expression
            self.faults.append("a typed token beside `{{` that is no expression")
        return "=" + _HOLE.sub(lambda found: f"{{{{{parts[int(found[1])]}}}}}", made)
