"""The filters and methods for texts, numbers and dates. Each takes the budget first."""

import datetime as dt
import json
import math
import re
from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Context, Decimal
from numbers import Number
from typing import Any, NoReturn
from urllib.parse import quote

from anabranch.expressions.budget import CHARACTERS, DIGITS, Budget, bits, limit_bits
from anabranch.expressions.operators import text
from anabranch.expressions.values import (
    kind,
    refuse_secret,
    to_json,
)
from anabranch.model.errors import suggest

Function = Callable[..., Any]
UNSET: Any = object()


def wrong(value: Any, wanted: str) -> NoReturn:
    refuse_secret(value)
    raise TypeError(f"it needs {wanted}, but got {kind(value)}.")


def as_text(value: Any) -> str:
    return str.__str__(value) if isinstance(value, str) else wrong(value, "a text")


def _number(value: Any) -> Any:
    limit_bits(bits(value))
    return value if isinstance(value, Number) else wrong(value, "a number")


def is_number(value: Any) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool)


def _converter(convert: Function, what: str) -> Function:
    def converted(_: Budget, value: Any, default: Any = UNSET) -> Any:
        try:
            if isinstance(value, Number) or (isinstance(value, str) and len(value) <= DIGITS):
                limit_bits(bits(value))
                if not isinstance(made := convert(value), float) or math.isfinite(made):
                    return made
        except (ValueError, ArithmeticError):
            pass
        if default is UNSET:
            shown = repr(value[:40]) if isinstance(value, str) else kind(value)
            raise ValueError(f"cannot make {what} of {shown}.")
        return default

    return converted


def _decimal(value: Any) -> Decimal:
    made = Decimal(str(value) if isinstance(value, float) else value)
    limit_bits(bits(made) if made.is_finite() else math.inf)
    return made


_ROUNDINGS = {"common": ROUND_HALF_UP, "ceil": ROUND_CEILING, "floor": ROUND_FLOOR}
_EXACT = Context(prec=3 * DIGITS)


def _round(_: Budget, value: Any, precision: int = 0, method: str = "common") -> Any:
    """As the number is written, so that 2.5 gives 3 and 2.675 gives 2.68."""
    if as_text(method) not in _ROUNDINGS:
        raise ValueError(
            f"there is no way to round called {method!r}. {suggest(method, _ROUNDINGS)}"
        )
    if type(precision) is not int or abs(precision) > 100:
        raise ValueError("'round' keeps a whole number of places, from -100 to 100.")
    unit = Decimal(1).scaleb(-precision)
    made = _decimal(_number(value)).quantize(unit, _ROUNDINGS[method], _EXACT)
    return (
        made if isinstance(value, Decimal) else (float if isinstance(value, float) else int)(made)
    )


def _format(budget: Budget, value: Any, *arguments: Any) -> str:
    budget.spend(100 * as_text(value).count("%"), "'format'")
    for width in re.findall(r"%%|%([-+ #0-9.*]*)", value):
        if re.search(r"\*|\d{4}", width):
            raise ValueError("'format' takes widths and precisions written out, up to 999.")
    given = [_number(each) if is_number(each) else text(budget, each) for each in arguments]
    return as_text(value) % tuple(given)


def _replace(budget: Budget, value: Any, old: Any, new: Any, count: int = -1) -> str:
    new, found = text(budget, new), as_text(value).count(as_text(old))
    budget.spend((found if count < 0 else min(found, count)) * len(new) / CHARACTERS, "'replace'")
    return as_text(value).replace(old, new, count)


def _split(budget: Budget, value: Any, sep: Any = None, maxsplit: int = -1) -> list[str]:
    most = len(as_text(value)) // 4 if sep is None else as_text(value).count(as_text(sep))
    budget.spend(most if maxsplit < 0 else min(most, maxsplit), "'split'")
    return as_text(value).split(sep, maxsplit)


def _lines(budget: Budget, value: Any) -> list[str]:
    lines = _split(budget, as_text(value).replace("\r\n", "\n"), "\n")
    return lines if lines[-1] else lines[:-1]


def _stripper(strip: Function) -> Function:
    def stripped(budget: Budget, value: Any, chars: Any = None) -> Any:
        if chars is not None:
            budget.spend(len(as_text(value)) * len(as_text(chars)) / CHARACTERS**2, "stripping")
        return strip(as_text(value), chars)

    return stripped


def _affix(method: Function) -> Function:
    def called(budget: Budget, value: Any, affix: Any) -> Any:
        budget.walk(affix, "the search")
        return method(as_text(value), tuple(affix) if isinstance(affix, list) else affix)

    return called


def _zfill(budget: Budget, value: Any, width: int) -> str:
    budget.spend(min(max(width, 0), 1 << 62) / CHARACTERS, "the padding")
    return as_text(value).zfill(width)


def _tojson(budget: Budget, value: Any) -> str:
    budget.walk(value, "'tojson'")
    return to_json(value)


def from_json(source: str) -> Any:
    def refuse(word: str) -> NoReturn:
        raise ValueError(f"{word} is not a JSON value")

    try:
        return json.loads(source.removeprefix("\ufeff"), parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the text is not JSON: {error}.") from None


def _fromjson(budget: Budget, value: Any) -> Any:
    budget.spend(sum(map(as_text(value).count, ",[{")), "'fromjson'")
    return from_json(value)


def _urlencode(budget: Budget, value: Any) -> str:
    if isinstance(value, dict):
        budget.walk(value, "'urlencode'", 4)
        return "&".join(
            f"{_urlencode(budget, text(budget, key))}={_urlencode(budget, text(budget, each))}"
            for key, given in value.items()
            for each in (given if isinstance(given, list | tuple) else [given])
        )
    raw = value if isinstance(value, bytes) else text(budget, value).encode()
    budget.spend(len(raw) / 2, "'urlencode'")
    return quote(raw, safe="")


def _strftime(budget: Budget, value: Any, format: Any) -> Any:
    if re.search(r"%[-_^#0-9]*\d", as_text(format)):
        raise ValueError("'strftime' takes no widths.")
    budget.spend(len(format), "'strftime'")
    return value.strftime(format)


def _on_text(method: Function) -> Function:
    return lambda _, value: method(as_text(value))


_CASES = {name: _on_text(getattr(str, name)) for name in ("lower", "upper", "title", "capitalize")}

FILTERS: dict[str, Function] = {
    "int": _converter(int, "a whole number"),
    "float": _converter(float, "a number"),
    "decimal": _converter(_decimal, "a decimal"),
    "string": text,
    "abs": lambda _, value: abs(_number(value)),
    "round": _round,
    **_CASES,
    "trim": _stripper(str.strip),
    "replace": _replace,
    "split": _split,
    "format": _format,
    "tojson": _tojson,
    "fromjson": _fromjson,
    "urlencode": _urlencode,
}

METHODS: dict[str, tuple[Any, Function]] = {
    **{name: (str, function) for name, function in _CASES.items()},
    **{name: (str, _stripper(getattr(str, name))) for name in ("strip", "lstrip", "rstrip")},
    **{
        name: (str, _affix(getattr(str, name)))
        for name in ("startswith", "endswith", "removeprefix", "removesuffix")
    },
    "isdigit": (str, _on_text(str.isdigit)),
    "replace": (str, _replace),
    "split": (str, _split),
    "splitlines": (str, _lines),
    "zfill": (str, _zfill),
    "isoformat": (dt.date | dt.time, lambda _, value: value.isoformat()),
    "strftime": (dt.date | dt.time, _strftime),
    "total_seconds": (dt.timedelta, lambda _, value: value.total_seconds()),
}
