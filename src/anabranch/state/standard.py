"""How the standard library's types are taken apart and put together again."""

import datetime as dt
import zoneinfo
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple
from uuid import UUID

from msgspec import UNSET, UnsetType

from anabranch.model.errors import ValueRefused
from anabranch.state.secret import Secret


class Form(NamedTuple):
    """`split` gives simpler values, from which `join` makes an equal value of the same type."""

    tag: str
    split: Callable[[Any], Any]
    join: Callable[[Any], Any]


def split_zone(zone: dt.tzinfo | None) -> Any:
    if zone is None:
        return None
    if type(zone) is not dt.timezone and isinstance(zone, zoneinfo.ZoneInfo) and zone.key:
        return zone.key
    # Parsers bring their own classes for a fixed offset. Those say so by needing no date.
    if (offset := zone.utcoffset(None)) is None:
        raise ValueRefused(f"the time zone {zone!r} cannot be stored. Use zoneinfo.ZoneInfo.")
    name = zone.tzname(None)
    return [offset] if name in (None, dt.timezone(offset).tzname(None)) else [offset, name]


def join_zone(parts: Any) -> Any:
    return parts and (zoneinfo.ZoneInfo(parts) if isinstance(parts, str) else dt.timezone(*parts))


def _moment(cls: type[dt.datetime] | type[dt.time]) -> Form:
    def split(value: Any) -> Any:
        return [value.replace(tzinfo=None).isoformat(), split_zone(value.tzinfo), value.fold]

    def join(parts: Any) -> Any:
        text, zone, fold = parts
        return cls.fromisoformat(text).replace(tzinfo=join_zone(zone), fold=fold)

    return Form(cls.__name__, split, join)


_FACTORIES = {each.__name__: each for each in (list, dict, set, int, float, str, bool, Counter)}


def _split_defaultdict(value: defaultdict[Any, Any]) -> Any:
    factory = value.default_factory
    if factory is not None and factory not in _FACTORIES.values():
        raise ValueRefused(f"a defaultdict is stored only if it makes {', '.join(_FACTORIES)}.")
    return {"makes": factory and factory.__name__, "items": dict(value)}


_FORMS: dict[type, Form] = {
    int: Form("int", hex, lambda text: int(text, 16)),  # only past 64 bits
    tuple: Form("tuple", list, tuple),
    set: Form("set", list, set),
    frozenset: Form("frozenset", list, frozenset),
    bytearray: Form("bytearray", bytes, bytearray),
    complex: Form("complex", lambda z: [z.real, z.imag], lambda parts: complex(*parts)),
    range: Form("range", lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
    Decimal: Form("Decimal", str, Decimal),
    Secret: Form("Secret", lambda secret: secret.name, Secret),
    UUID: Form("UUID", str, UUID),
    dt.date: Form("date", dt.date.isoformat, dt.date.fromisoformat),
    dt.datetime: _moment(dt.datetime),
    dt.time: _moment(dt.time),
    dt.timedelta: Form(
        "timedelta", lambda t: [t.days, t.seconds, t.microseconds], lambda p: dt.timedelta(*p)
    ),
    UnsetType: Form("UNSET", lambda _: None, lambda _: UNSET),
    deque: Form("deque", lambda d: [list(d), d.maxlen], lambda parts: deque(*parts)),
    OrderedDict: Form("OrderedDict", lambda d: dict(d.items()), OrderedDict),
    Counter: Form("Counter", dict, Counter),
    defaultdict: Form(
        "defaultdict",
        _split_defaultdict,
        lambda parts: defaultdict(_FACTORIES.get(parts["makes"]), parts["items"]),
    ),
}
_BY_TAG = {form.tag: form for form in _FORMS.values()}

_RARE = {
    "pathlib": ["Path", "PurePosixPath", "PureWindowsPath"],
    "fractions": ["Fraction"],
    "ipaddress": [f"IPv{v}{kind}" for v in (4, 6) for kind in ("Address", "Interface", "Network")],
    "zoneinfo": ["ZoneInfo"],
}
"""Few states hold these, so each module is imported only when one of its types or tags is met."""
_HOMES = {tag: module for module, tags in _RARE.items() for tag in tags}


@cache
def _rare(tag: str) -> tuple[type, Form]:
    cls = getattr(import_module(_HOMES[tag]), tag)
    if tag == "Fraction":
        return cls, Form(tag, lambda f: [f.numerator, f.denominator], lambda parts: cls(*parts))
    form = Form(tag, split_zone if tag == "ZoneInfo" else str, cls)
    return type(cls()) if tag == "Path" else cls, form


def _home(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


@lru_cache(maxsize=1024)
def form_of(cls: type) -> Form | None:
    return _FORMS.get(cls) or dict(map(_rare, _RARE.get(_home(cls), ()))).get(cls)


def form_for(tag: str) -> Form | None:
    return _BY_TAG.get(tag) or (_rare(tag)[1] if tag in _HOMES else None)


def standard_types() -> Iterator[type]:
    """All that have a form, the common ones first."""
    yield from _FORMS
    yield from (_rare(tag)[0] for tag in _HOMES)


@lru_cache(maxsize=1024)
def is_textual(cls: type) -> bool:
    """Whether input may give it as text, though msgspec does not read it."""
    bases = [each.__name__ for each in cls.__mro__ if _home(each) in _RARE]
    return issubclass(cls, complex) or any(name in _HOMES or name == "PurePath" for name in bases)
