"""Values whose texts may hold `{{ expressions }}`."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

from anabranch.expressions.budget import Budget
from anabranch.expressions.operators import text
from anabranch.expressions.texts import texts
from anabranch.expressions.values import SCALARS, Missing, fresh, look_up, named, unknown_name
from anabranch.model.errors import Refusal
from anabranch.state.secret import Secret

LENGTH = 4000
"""Characters between one pair of braces."""
BRACKETS = 20
"""Brackets inside each other."""

_TOKEN = re.compile(r"""[][(){}]|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
_PATH = re.compile(r"(?:state|parent|item|index|loop|error|run)(?:\.[A-Za-z_]\w*){0,20}", re.ASCII)
_FAILURES = (Missing, ValueError, TypeError, ArithmeticError, RecursionError)


class ExpressionError(Refusal):
    """An expression is wrong, or has no value in this state."""


class Template:
    """Any value. Its texts are parsed when first needed, and the keys of its dicts never are."""

    __slots__ = ("source",)

    def __init__(self, source: Any) -> None:
        self.source = source

    @property
    def is_whole(self) -> bool:
        """Whether it is a text of one expression and nothing else, whose value keeps its type."""
        pieces = _split(self.source) if isinstance(self.source, str) else ()
        return len(pieces) == 1 and isinstance(pieces[0], _Expression)

    def faults(self, names: Collection[str]) -> Iterator[str]:
        """What is wrong whatever the state holds, if these are the names in reach."""
        for each in self._expressions():
            for name in each.secrets:
                Secret(name)  # it may have been parsed apart, and not been noted then
            unknown = [name for name in dict.fromkeys(each.names) if name not in names]
            for fault in (*each.faults, *(unknown_name(name, names) for name in unknown)):
                yield each.say(fault)

    def reads(self) -> Iterator[tuple[str, ...]]:
        """The paths that must exist, as far as they are written out."""
        for each in self._expressions():
            yield from each.reads

    def uses(self) -> Iterator[tuple[str, ...]]:
        """It looks at nothing but what is at these paths, or below them."""
        for each in self._expressions():
            yield from each.uses

    def evaluate(self, names: Mapping[str, Any]) -> Any:
        """The value, which shares nothing mutable with the source or with what the names hold."""
        if type(self.source) is str and "{{" in self.source:
            only, *others = _split(self.source)
            if not others and isinstance(only, _Expression) and only.path:
                # One copy of what the state already holds needs no limit.
                return only.evaluate(Budget(names, math.inf), lambda _, value: fresh(value))
        return _fill(self.source, Budget(names))

    def parts(self, names: Mapping[str, Any]) -> list[tuple[str, bool]]:
        """The pieces of a text in order, each with whether it came from an expression."""
        return _parts(_split(self.source), Budget(names))

    def _expressions(self) -> Iterator["_Expression"]:
        for each in texts(self.source):
            if "{{" in each:
                yield from (piece for piece in _split(each) if isinstance(piece, _Expression))

    def __repr__(self) -> str:
        return f"Template({self.source!r})"


class _Expression:
    """What stands between one pair of braces. Most are a plain path, which needs no Jinja."""

    def __init__(self, source: str, fault: str | None = None) -> None:
        self.source = source = source.strip()
        self.path = tuple(source.split(".")) if not fault and _PATH.fullmatch(source) else ()
        self.faults, self.secrets = [fault] if fault else [], list[str]()
        self.names, self.reads = list(self.path[:1]), [self.path] if self.path else []
        self.uses = self.reads
        if not self.path and not fault:
            from anabranch.expressions.syntax import Syntax

            self._syntax = Syntax(source)
            self.faults, self.names = self._syntax.faults, self._syntax.names
            self.reads, self.secrets = self._syntax.reads, self._syntax.secrets
            self.uses = self._syntax.uses

    @cached_property
    def _function(self) -> Callable[[Budget], Any]:
        from anabranch.expressions.sandbox import compiled

        if self.faults:
            raise ValueError(self.faults[0])
        return compiled(self._syntax.tree)

    def evaluate(self, budget: Budget, finish: Callable[[Budget, Any], Any]) -> Any:
        try:
            if not self.path:
                return finish(budget, self._function(budget))
            value = named(budget.names, self.path[0])
            for key in self.path[1:]:
                value = look_up(value, key)
            return finish(budget, value)
        except _FAILURES as error:
            deep = isinstance(error, RecursionError)
            reason = "a value in it is nested too deeply." if deep else str(error)
            raise ExpressionError(self.say(reason)) from None

    def say(self, fault: str) -> str:
        shown = " ".join(self.source[:120].split()) + "..." * (len(self.source) > 120)
        return f"in {{{{ {shown} }}}}: {fault}"


_Pieces = tuple[str | _Expression, ...]


@lru_cache(maxsize=1 << 15)
def _split(source: str) -> _Pieces:
    pieces: list[str | _Expression] = []
    done = 0
    while (start := source.find("{{", done)) >= 0:
        pieces.append(source[done:start])
        try:
            end = _closing(source, start + 2)
        except ValueError as error:
            return (_Expression(source[start + 2 : start + LENGTH], str(error)),)
        pieces.append(_Expression(source[start + 2 : end]))
        done = end + 2
    pieces.append(source[done:])
    if len(pieces) == 3 and not f"{pieces[0]}{pieces[2]}".strip():
        return (pieces[1],)
    return tuple(each for each in pieces if each)


def _closing(source: str, start: int) -> int:
    """Where the expression ends: at the first `}}` that is in no text and closes no dict."""
    depth = braces = 0
    for token in _TOKEN.finditer(source, start, start + LENGTH + 1):
        if token[0] == "}" and not braces and source.startswith("}}", token.start()):
            if not source[start : token.start()].strip():
                raise ValueError("there is nothing between the braces.")
            return token.start()
        depth += (token[0] in "([{") - (token[0] in ")]}")
        braces = max(0, braces + (token[0] == "{") - (token[0] == "}"))
        if depth > BRACKETS:
            raise ValueError(f"it has more than {BRACKETS} brackets inside each other.")
    if source.find("}}", start + LENGTH) >= 0:
        raise ValueError(f"it does not end within the limit of {LENGTH:,} characters.")
    raise ValueError("""'{{' is never closed. To write the braces themselves, use {{ "{{" }}.""")


def _fill(source: Any, budget: Budget) -> Any:
    if isinstance(source, str):
        if "{{" not in source:
            return source
        pieces = _split(source)
        if len(pieces) == 1 and isinstance(pieces[0], _Expression):
            return pieces[0].evaluate(budget, _copy)
        return "".join([piece for piece, _ in _parts(pieces, budget)])
    if isinstance(source, dict):
        return {key: _fill(each, budget) for key, each in source.items()}
    if isinstance(source, list | tuple):
        items = [_fill(each, budget) for each in source]
        return items if isinstance(source, list) else getattr(source, "_make", tuple)(items)
    return fresh(source)


def _parts(pieces: _Pieces, budget: Budget) -> list[tuple[str, bool]]:
    return [
        (each, False) if isinstance(each, str) else (each.evaluate(budget, _splice), True)
        for each in pieces
    ]


def _copy(budget: Budget, value: Any) -> Any:
    if type(value) in SCALARS:
        return value
    budget.walk(value, "the result")
    return fresh(value)


def _splice(budget: Budget, value: Any) -> str:
    """The only place where a secret is revealed: nothing can be done to it afterwards."""
    return text(budget, value.reveal() if type(value) is Secret else value)
