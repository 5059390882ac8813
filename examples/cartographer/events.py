"""An event, and the nodes that check and enrich it."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, cast, get_args

from anabranch import node

from . import places

Type = Literal["position", "scan", "sensor", "customs", "delivery"]
STATUSES = ("in_transit", "held", "cleared", "delivered", "exception")
_GRAMS = {"g": 1, "kg": 1000, "oz": 28.349523125, "lb": 453.59237}
_YES, _NO = ("yes", "true", "1"), ("no", "false", "0")

_OTHER_NAMES = {
    "type": ["event_type", "event"],
    "shipment": ["shipment_id", "tracking_number"],
    "time": ["timestamp"],
    "lat": ["latitude"],
    "lon": ["longitude", "lng"],
    "country": ["country_code"],
    "name": ["recipient", "recipient_name"],
    "email": ["recipient_email"],
    "phone": ["recipient_phone"],
    "status": [], "consent": [], "from_lat": [], "from_lon": [], "weight": [], "unit": [],
    "value_usd": [], "celsius": [], "shock_g": [], "promised": [],
}  # fmt: skip
FIELDS = {
    each.replace("_", ""): name for name, others in _OTHER_NAMES.items() for each in (name, *others)
}
"""The field that each column stands for."""


@dataclass
class Reject:
    file: str
    line: int | None
    row: int
    reason: str


@dataclass
class Event:
    """Only `record` and `reject` are fit to leave the flow.

    It is flat, and None stands for what is not there, because a batch is journalled by column:
    one of scalars costs next to nothing, and one of dicts is encoded again after every node.
    """

    file: str
    line: int | None
    row: int
    given: dict[str, str] | None = None
    """The row's text, until it has been parsed into the fields below."""

    type: str = ""
    shipment: str = ""
    time: datetime | None = None
    status: str | None = None
    lat: float | None = None
    lon: float | None = None
    country: str | None = None
    name: str | None = None
    email: str | None = None
    phone: str | None = None
    consent: bool | None = None
    from_lat: float | None = None
    from_lon: float | None = None
    weight: float = 0
    unit: str = ""
    value_usd: float | None = None
    celsius: float = 0
    shock_g: float = 0
    promised: datetime | None = None

    possible: str = ""
    """The countries that it may be in, parted by spaces. None of them if that is in doubt."""
    leg_km: int | None = None
    grams: int | None = None
    cents: int | None = None
    breach: bool | None = None
    dwell_hours: int | None = None
    on_time: bool | None = None

    record: dict[str, Any] | None = None
    reject: Reject | None = None


class _Invalid(Exception):
    """It names a field and never shows a value: after a slipped column, any may be personal."""


class _Row(dict[str, str]):
    def __missing__(self, name: str) -> str:
        raise _Invalid(f"{name} is missing.")

    def choice(self, name: str, choices: Collection[str]) -> str:
        if (text := self[name].lower().replace(" ", "_").replace("-", "_")) not in choices:
            raise _Invalid(f"{name} is not one of {', '.join(choices)}.")
        return text

    def number(self, name: str, least: int, most: int) -> float:
        try:
            value = float(self[name])
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise _Invalid(f"{name} is not a number from {least} to {most}.")
        return value

    def point(self, lat: str, lon: str) -> places.Point:
        return self.number(lat, -90, 90), self.number(lon, -180, 180)

    def time(self, name: str) -> datetime:
        try:
            if (time := datetime.fromisoformat(self[name])).tzinfo:
                return time.astimezone(UTC)
        except (ValueError, OverflowError):
            pass
        raise _Invalid(f"{name} is not a time with a zone, such as 2026-03-01T14:30:00Z.")


@node
def parse(event: Event) -> Literal["valid", "invalid"]:
    """Bad data leaves by a port, so an exception can mean a fault of ours, and stop the run."""
    row, event.given = _Row(event.given or {}), None
    if event.reject is None:
        try:
            _fill(event, row)
        except _Invalid as error:
            event.reject = Reject(event.file, event.line, event.row, str(error))
    return "invalid" if event.reject else "valid"


def _fill(event: Event, row: _Row) -> None:
    event.type = row.choice("type", get_args(Type))
    event.shipment, event.time = row["shipment"], row.time("time")
    event.country, event.name, event.email, event.phone = map(
        row.get, ("country", "name", "email", "phone")
    )
    if "status" in row:
        event.status = row.choice("status", STATUSES)
    if "consent" in row:
        event.consent = row.choice("consent", _YES + _NO) in _YES
    if "lat" in row or "lon" in row or event.type == "position":
        event.lat, event.lon = row.point("lat", "lon")
    match event.type:
        case "position" if "from_lat" in row or "from_lon" in row:
            event.from_lat, event.from_lon = row.point("from_lat", "from_lon")
        case "scan":
            event.weight = row.number("weight", 0, 100_000)
            event.unit = row.choice("unit", _GRAMS)
            if "value_usd" in row:
                event.value_usd = row.number("value_usd", 0, 100_000)
        case "sensor":
            event.celsius = row.number("celsius", -273, 1000)
            if "shock_g" in row:
                event.shock_g = row.number("shock_g", 0, 1000)
        case "delivery" if "promised" in row:
            event.promised = row.time("promised")


@node
def locate(event: Event) -> None:
    event.country, possible = places.fuse(_point(event.lat, event.lon), event.country, event.phone)
    event.possible = " ".join(possible)


@node
def by_type(event: Event) -> Type:
    return cast(Type, event.type)


@node
def measure_leg(event: Event) -> None:
    """To 10 km. From a known depot, the exact distance would undo the coarsening."""
    start, end = _point(event.from_lat, event.from_lon), _point(event.lat, event.lon)
    if start and end:
        event.leg_km = 10 * round(places.distance(start, end) / 10)


@node
def weigh(event: Event) -> None:
    event.grams = round(event.weight * _GRAMS[event.unit])
    if event.value_usd is not None:
        event.cents = round(event.value_usd * 100)


@node
def check_cold_chain(event: Event) -> None:
    event.breach = not 2 <= event.celsius <= 8 or event.shock_g > 2.5


@node
def estimate_dwell(event: Event) -> None:
    event.dwell_hours = {"held": 18, "cleared": 2}.get(event.status or "", 4)


@node
def check_promise(event: Event) -> None:
    if event.time and event.promised:
        event.on_time = event.time <= event.promised


def _point(lat: float | None, lon: float | None) -> places.Point | None:
    return None if lat is None or lon is None else (lat, lon)
