"""What a node's expressions and code need, as far as that shows before a run."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from anabranch.extras import missing
from anabranch.nodes.n8n import vocabulary
from anabranch.nodes.n8n.syntax import Token, TooDeep, as_function, is_member, parse, sequences
from anabranch.nodes.n8n.templates import SECRET, dotted, pieces, templates
from anabranch.state.secret import NAME

_NOTHING = Token("", "")
_OF_PAGES, _PAGES = ("$response", "$pageCount"), re.compile(r"pages\.|options\.pagination\.")
_DECLARING = ("const", "let", "var", "function", "class")


@dataclass
class Needs:
    nodes: set[str] = field(default_factory=set)
    """Those that have to `remember`. A node that asks for `$runIndex` is among its own."""
    any_node: bool = False
    """It computes a node's name, so all have to."""
    previous: bool = False
    """It asks for `$prevNode`, so those that are wired into it have to."""
    secrets: set[str] = field(default_factory=set)
    javascript: bool = False
    """Whether it needs the engine, and so should be given `workflow`."""
    unsupported: list[str] = field(default_factory=list)
    """A sentence for each thing that we lack, with its name and its parameter."""

    def faults(self) -> list[str]:
        """What keeps the node from running here."""
        return [*self.unsupported, *(_missing_engine() if self.javascript else ())]


def needs(name: str, parameters: Any, code: str = "") -> Needs:
    """Of the node with this name. `code` is the key of the parameter that is a program, if any."""
    found = Needs()
    sources = [
        (dotted(path), each, False)
        for path, template in templates(parameters)
        if path != (code,)
        for each in pieces(template)[1::2]
    ]
    if code and isinstance(parameters.get(code), str):
        sources.append((code, program_in(parameters[code]), True))
    for parameter, source, is_program in sources:
        faults: list[str] = []
        if is_program or not SECRET.fullmatch(source):
            found.javascript = True
            faults += _mistakes(source, is_program)
        for kind, text in uses(source, is_program):
            if kind == "node":
                found.nodes.add(text)
            elif kind == "secret":
                found.secrets.add(text)
            elif kind == "lacking" and not (text in _OF_PAGES and _PAGES.match(parameter)):
                faults.append(f"{text} is not supported.")
            found.any_node |= kind == "any node"
            found.previous |= kind == "$prevNode"
            found.nodes |= {name} if kind == "$runIndex" else set()
        found.unsupported += [f"in {parameter!r}: {each}" for each in faults]
    found.unsupported = list(dict.fromkeys(found.unsupported))
    return found


def _missing_engine() -> Iterator[str]:
    if sys.platform in ("win32", "emscripten", "wasi"):
        yield (
            "JavaScript, in an expression or as code, runs only on Linux and macOS, and not in a "
            "browser. On Windows, use WSL or a container."
        )
        return
    try:
        import _quickjs  # noqa: F401
    except ImportError:
        yield missing("n8n", "JavaScript, in an expression or as code,")


def program_in(parameter: str) -> str:
    """n8n never takes code for a template, and drops an `=` that it was pasted with."""
    return parameter.removeprefix("=")


@lru_cache(maxsize=4096)
def _mistakes(source: str, is_program: bool) -> tuple[str, ...]:
    """The engine compiles it, and runs none of it."""
    if any(_missing_engine()):
        return ()
    from _quickjs import Context, JSException

    try:
        parse(source)
        whole = f"(async function () {{{source}\n}})" if is_program else as_function(source)
        Context().compile(whole.encode(errors="replace").decode().replace("\0", " "))
    except TooDeep as error:
        return (f"{error}.",)
    except JSException as error:
        message = str(error).partition("\n")[0]
        if is_program:
            line = re.search(r"<input>:(\d+)", str(error))
            return (message + (f" [line {line[1]}]" if line else ""),)
        shown = " ".join(source.split())
        is_cut = shown.count("{") > shown.count("}")
        advice = " An expression ends at its first }}, so write } } inside one." * is_cut
        return (f"{{{{ {shown:.80} }}}} is not valid JavaScript.{advice}",)
    return ()


class Use(NamedTuple):
    kind: str
    text: str = ""


@lru_cache(maxsize=4096)
def uses(source: str, is_program: bool) -> tuple[Use, ...]:
    try:
        runs = list(sequences(parse(source)))
    except TooDeep:
        return ()
    names = [
        (run, at) for run in runs for at, each in enumerate(run) if each.kind == "name"
    ]  # fmt: skip
    own = {run[at].text for run, at in names if _is_declared(run, at)}
    return tuple(use for run, at in names for use in _uses(run, at, own, is_program))


def _is_declared(run: tuple[Token, ...], at: int) -> bool:
    """Whether it may be a variable of the code's own. In doubt, the run finds out."""
    if is_member(run, at) or run[at].text.startswith("$"):
        return at > 0 and run[at - 1].text in _DECLARING
    follows = run[at + 1].text if at + 1 < len(run) else ","
    return follows in (",", "=", "=>") or (at > 0 and run[at - 1].text in _DECLARING)


def _key(following: tuple[Token, ...]) -> tuple[str | None, tuple[Token, ...]]:
    """The member or the first argument that follows, if it is written out, and what is after it."""
    first, second, *_ = *following[:2], _NOTHING, _NOTHING
    if first.text in (".", "?.") and second.kind == "name":
        return second.text, following[2:]
    if first.text == "?.":
        return _key(following[1:])
    if first.kind in ("(", "[") and first.inside:
        is_alone = len(first.inside) == 1 or first.inside[1].text == ","
        return first.inside[0].literal if is_alone else None, following[1:]
    return None, following[1:]


def _uses(run: tuple[Token, ...], at: int, own: set[str], is_program: bool) -> Iterator[Use]:
    name, following = run[at].text, run[at + 1 : at + 8]
    after = following[0] if following else _NOTHING
    key, rest = _key(following)
    if after.kind == "(" and key is not None and name in vocabulary.TAKE_A_LOCALE:
        if key.lower() not in ("en", "en-us", "default"):
            yield Use("lacking", f"the locale {key!r}")
    if is_member(run, at) and name != "$node":
        if name in vocabulary.LACKING_METHODS and after.kind == "(" and not is_program:
            yield Use("lacking", f"{name}()")
        return
    is_label = after.text == ":" and (at == 0 or run[at - 1].text == ",")
    is_definition = after.kind == "(" and following[1:2] != () and following[1].kind == "{"
    if name in own or is_label or is_definition:
        return
    if name in ("$", "$node", "$items"):
        if key is not None:
            yield Use("node", key)
        elif after.kind != "(" or after.inside:
            yield Use("any node")
        key = _key(rest)[0]
    elif name == "$env":
        if key is not None and NAME.fullmatch(key):
            yield Use("secret", key)
        else:
            yield Use("lacking", "$env without a name in capitals, such as $env.API_TOKEN,")
    elif name in ("$prevNode", "$runIndex"):
        yield Use(name)
    elif name in vocabulary.GLOBALS:
        yield Use("lacking", f"require({key!r})" if name == "require" and key else name)
    if key in vocabulary.MEMBERS.get(name, ()):
        yield Use("lacking", f"{'$(...)' if name == '$' else name}.{key}")
