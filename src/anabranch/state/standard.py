"""How the standard library's types are taken apart and put together again."""

import datetime as dt
import ipaddress as ip
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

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
    if isinstance(zone, ZoneInfo) and zone.key:
        return zone.key
    # Parsers bring their own classes for a fixed offset. Those say so by needing no date.
    if (offset := zone.utcoffset(None)) is None:
        raise ValueRefused(f"the time zone {zone!r} cannot be stored. Use zoneinfo.ZoneInfo.")
    name = zone.tzname(None)
    return [offset] if name in (None, dt.timezone(offset).tzname(None)) else [offset, name]


def join_zone(parts: Any) -> Any:
    return parts and (ZoneInfo(parts) if isinstance(parts, str) else dt.timezone(*parts))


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


_ADDRESSES = (
    ip.IPv4Address, ip.IPv4Interface, ip.IPv4Network,
    ip.IPv6Address, ip.IPv6Interface, ip.IPv6Network,
)  # fmt: skip
FROM_TEXT = (PurePath, Fraction, complex, ZoneInfo, *_ADDRESSES)
"""Types that input may give as text, beside those that msgspec reads."""

FORMS: dict[type, Form] = {
    int: Form("int", hex, lambda text: int(text, 16)),  # only past 64 bits
    tuple: Form("tuple", list, tuple),
    set: Form("set", list, set),
    frozenset: Form("frozenset", list, frozenset),
    bytearray: Form("bytearray", bytes, bytearray),
    complex: Form("complex", lambda z: [z.real, z.imag], lambda parts: complex(*parts)),
    range: Form("range", lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
    Decimal: Form("Decimal", str, Decimal),
    Fraction: Form("Fraction", lambda f: [f.numerator, f.denominator], lambda p: Fraction(*p)),
    Secret: Form("Secret", lambda secret: secret.name, Secret),
    UUID: Form("UUID", str, UUID),
    type(Path()): Form("Path", str, Path),
    PurePosixPath: Form("PurePosixPath", str, PurePosixPath),
    PureWindowsPath: Form("PureWindowsPath", str, PureWindowsPath),
    dt.date: Form("date", dt.date.isoformat, dt.date.fromisoformat),
    dt.datetime: _moment(dt.datetime),
    dt.time: _moment(dt.time),
    dt.timedelta: Form(
        "timedelta", lambda t: [t.days, t.seconds, t.microseconds], lambda p: dt.timedelta(*p)
    ),
    ZoneInfo: Form("ZoneInfo", split_zone, ZoneInfo),
    UnsetType: Form("UNSET", lambda _: None, lambda _: UNSET),
    **{cls: Form(cls.__name__, str, cls) for cls in _ADDRESSES},
    deque: Form("deque", lambda d: [list(d), d.maxlen], lambda parts: deque(*parts)),
    OrderedDict: Form("OrderedDict", lambda d: dict(d.items()), OrderedDict),
    Counter: Form("Counter", dict, Counter),
    defaultdict: Form(
        "defaultdict",
        _split_defaultdict,
        lambda parts: defaultdict(_FACTORIES.get(parts["makes"]), parts["items"]),
    ),
}
BY_TAG = {form.tag: form for form in FORMS.values()}
