"""Between the text of a CSV cell and a value."""

import datetime as dt
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from decimal import Decimal
from typing import Any, Literal

Kind = Literal["text", "int", "float", "decimal", "bool", "date", "datetime"]
Escape = Literal["formulas", "all", "none"]

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# Python's own conversions also take underscores, "nan" and the digits of other scripts.
_NUMERALS = re.compile(r"[-+0-9.eE\s]*")
_TOO_FINE = re.compile(r"[.,][0-9]{6}0*[1-9]")
"""Python would drop these digits of a second."""
_PARSERS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "int": int,
    "float": float,
    "decimal": Decimal,
    "bool": lambda cell: _TRUTHS[cell.strip().lower()],
    "date": lambda cell: dt.date.fromisoformat(cell.strip()),
    "datetime": lambda cell: dt.datetime.fromisoformat(cell.strip()),
}
EXPECTED = {
    "int": "a whole number, such as -1200",
    "float": "a number, such as -1200{point}5",
    "decimal": "a number, such as -1200{point}50",
    "bool": "true or false",
    "date": "a date, such as 2024-12-31",
    "datetime": "a date and time, such as 2024-12-31T23:59:00, no finer than a microsecond",
}
MISFITS = (ValueError, LookupError, ArithmeticError)

_FORMULA = r"[\t\r\n]|\s*[-=+@]"
_RETYPED = rf"{_FORMULA}|\s*[0-9.($€£#]|(?i:(true|false)\s*$|[a-z]{{3,9}}[-/ ]?[0-9]+\s*$)"
_ESCAPED = re.compile(rf"'+(?:{_RETYPED})")
ESCAPES = {
    # A negative number is no formula, and a column that was read as text must stay one of numbers.
    "formulas": re.compile(
        rf"(?!-[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?\Z)(?:{_FORMULA})|{_ESCAPED.pattern}"
    ),
    "all": re.compile(rf"'*(?:{_RETYPED})"),
}
"""The texts that get an apostrophe before them."""


def check_layout(delimiter: Any, columns: Any) -> Iterator[str]:
    if delimiter is not None and (len(str(delimiter)) != 1 or str(delimiter) in '"\r\n'):
        yield f"'delimiter' must be one character, and no quote or line end, not {delimiter!r}."
    if columns is not None and not (
        isinstance(columns, list | tuple)
        and all(name and isinstance(name, str) for name in columns)
        and 0 < len(columns) == len(set(columns))
    ):
        yield "'columns' must be a list of names, with none twice."


def unescaped(cell: str) -> str:
    return cell[1:] if _ESCAPED.match(cell) else cell


def column(cells: Sequence[str], kind: str, nulls: Collection[str], point: str) -> list[Any]:
    """The values of these cells. Raises one of MISFITS if any has none."""
    present = [cell for cell in cells if cell not in nulls]
    if kind in ("int", "float", "decimal"):
        if point == ",":  # swapped, so that a point between thousands is refused
            present = [cell.replace(".", "?").replace(",", ".") for cell in present]
        if not _NUMERALS.fullmatch("".join(present)):
            raise ValueError
    elif kind == "datetime" and _TOO_FINE.search(" ".join(present)):
        raise ValueError
    values = list(map(_PARSERS[kind], present))
    if kind == "float" and not all(map(math.isfinite, values)):
        raise ValueError
    if len(values) == len(cells):
        return values
    rest = iter(values)
    return [None if cell in nulls else next(rest) for cell in cells]
