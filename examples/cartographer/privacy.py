"""What may be said of an event, by jurisdiction and consent."""

import hmac
import math
import re
import unicodedata
from typing import Any

from anabranch import Context, Refusal, node

from . import places
from .events import Event
from .survey import Survey

LEVELS = {"light": 0.1, "standard": 0.5, "strict": 1.0}
"""The degrees that coordinates are coarsened to."""
UNCERTAIN = "uncertain"

_EEA = (
    "AT BE BG CY CZ DE DK EE ES FI FR GR HR HU IE IS IT LI LT LU LV MT NL NO PL PT RO SE SI SK "
    "AX GF GP MF MQ RE YT"  # parts of Finland and France that have codes of their own
)
_JURISDICTIONS = dict.fromkeys(_EEA.split(), "GDPR") | {
    "GB": "UK GDPR", "BR": "LGPD", "US": "CCPA", "JP": "APPI",
}  # fmt: skip
_POLICY = {
    # With consent, and with nothing said. A refusal is strict everywhere.
    "GDPR": ("standard", "strict"),
    "UK GDPR": ("standard", "strict"),
    "LGPD": ("standard", "strict"),
    "CCPA": ("light", "standard"),
    "APPI": ("light", "standard"),
    "baseline": ("light", "standard"),
    UNCERTAIN: ("strict", "strict"),
}

_MEASURES = ("leg_km", "grams", "cents", "breach", "dwell_hours", "on_time")

_SAMPLE_KEY = b"The sample's people are made up, so its key can be public."
_SHORTEST_KEY = 32


@node(batch=True)
def redact(events: list[Event], ctx: Context) -> None:
    """A batch node, since the key is fetched and checked once for all of them."""
    key = _key(ctx.parent)
    if _pseudonym(key, "check") != ctx.parent.key_check:
        raise Refusal(
            f"{ctx.parent.key.name} is not what it was when this run began, so one person would "
            "get two pseudonyms. Put it back and resume, or start a new run."
        )
    for event in events:
        event.record = _record(event, key)


def check_key(survey: Survey) -> str:
    """A value by which a resumed run can tell that it has the same key."""
    return _pseudonym(_key(survey), "check")


def _key(survey: Survey) -> bytes:
    if survey.is_sample:
        return _SAMPLE_KEY
    try:
        key = survey.key.reveal()
    except Refusal:
        key = ""
    if len(key) < _SHORTEST_KEY:
        # Whoever can guess the key can try every phone number, so there is no default.
        raise Refusal(
            f"pseudonyms need a secret key of {_SHORTEST_KEY} or more characters in the environment"
            f" variable {survey.key.name}. Make one with `openssl rand -hex 32`, and keep it."
        )
    return key.encode()


def _record(event: Event, key: bytes) -> dict[str, Any]:
    """Built up from nothing, so that a new field of Event stays private until it is listed here."""
    assert event.time is not None
    laws = {_JURISDICTIONS.get(country, "baseline") for country in event.possible.split()}
    jurisdiction = laws.pop() if len(laws) == 1 else UNCERTAIN
    consented, unasked = _POLICY[jurisdiction]
    level = {True: consented, None: unasked, False: "strict"}[event.consent]
    # A strict pseudonym holds within one shipment, so that nobody is followed from one to the next.
    scope = event.shipment if level == "strict" else ""
    phone = event.phone and re.sub(r"^00|\D", "", event.phone)
    person = {"name": event.name, "email": event.email, "phone": phone}
    return {
        "file": event.file,
        "row": event.row,
        "type": event.type,
        "shipment": _pseudonym(key, "shipment", event.shipment),
        "hour": event.time.replace(minute=0, second=0, microsecond=0).isoformat(),
        "status": event.status,
        "continent": places.continents().get(event.country or "", "Unknown"),
        "country": event.country,
        "lat": _coarse(event.lat, LEVELS[level], 90),
        "lon": _coarse(event.lon, LEVELS[level], 180),
        "jurisdiction": jurisdiction,
        "level": level,
        **{
            name: _pseudonym(key, name, scope, _plain(text)) if text else None
            for name, text in person.items()
        },
        **{name: value for name in _MEASURES if (value := getattr(event, name)) is not None},
    }


def _pseudonym(key: bytes, *parts: str) -> str:
    return hmac.digest(key, ascii(parts).encode(), "sha256").hex()[:20]


def _plain(text: str) -> str:
    """So that one person has one pseudonym, however each feed spells them."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _coarse(degrees: float | None, step: float, limit: int) -> float | None:
    """The middle of its square."""
    if degrees is None:
        return None
    return round(min((math.floor(degrees / step) + 0.5) * step, limit - step / 2), 2)
