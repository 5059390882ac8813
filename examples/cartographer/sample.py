"""Made-up feeds in four formats, with the gaps and mistakes that real ones have."""

import csv
import gzip
import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import Any, get_args

import phonenumbers
import yaml

from . import places
from .events import Type

_FIRST = ["Amara", "Björn", "Chiyo", "Dmitri", "Eilidh", "Farouk", "Giulia", "Hemi", "Inês"]
_LAST = ["Achterberg", "Bhandari", "Castañeda", "Dlamini", "Eriksdóttir", "Fujimoto", "O'Gorman"]
_MISTAKES: list[dict[str, Any]] = [
    {"lat": 123.4},
    {"time": "yesterday"},
    {"type": "refund"},
    {"shipment": None},
]
_COLUMNS = (
    "type", "shipment", "time", "status", "lat", "lon", "country", "name", "email", "phone",
    "address", "consent", "from_lat", "from_lon", "weight", "unit", "value_usd", "celsius",
    "shock_g", "promised",
)  # fmt: skip
_APP_NAMES = {"type": "eventType", "shipment": "trackingNumber", "lat": "latitude", "lon": "lng"}


def write_sample(folder: Path, count: int, seed: int) -> list[Path]:
    """The same for the same seed, and written a row at a time."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name for name in ("depots.csv", "app.json", "fleet.jsonl", "port.yaml.gz")]
    feeds = [_rows(Random(f"{seed} {at}"), len(range(at, count, 4))) for at in range(4)]
    with paths[0].open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, _COLUMNS)
        table.writeheader()
        table.writerows(feeds[0])
    with paths[1].open("w", encoding="utf-8") as file:
        file.write("[")
        for at, row in enumerate(feeds[1]):
            renamed = {_APP_NAMES.get(name, name): value for name, value in row.items()}
            file.write(f"{',' * bool(at)}\n{json.dumps(renamed)}")
        file.write("\n]\n")
    with paths[2].open("w", encoding="utf-8") as file:
        for at, row in enumerate(feeds[2]):
            line = json.dumps(row, ensure_ascii=False)
            file.write(f"{line[:-9] if at % 400 == 40 else line}\n")  # some are cut off
    with gzip.open(paths[3], "wt", encoding="utf-8") as packed:
        for row in feeds[3]:
            yaml.dump([row], packed, getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)
    return paths


def _rows(random: Random, count: int) -> Iterator[dict[str, Any]]:
    towns = places.towns()
    weights = list(accumulate(town.population for town in towns))
    for _ in range(count):
        town, other = random.choices(towns, cum_weights=weights, k=2)
        lat, lon = (round(each + random.uniform(-0.05, 0.05), 6) for each in town.point)
        time = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=random.randrange(30 * 86400))
        row: dict[str, Any] = {
            "type": (type := random.choice(get_args(Type))),
            "shipment": f"SHP{random.randrange(count):09}",
            "time": time.isoformat(),
            "status": "exception" if random.random() < 0.03 else "in transit",
            "consent": random.choice([True, True, False, None]),
        }
        if type == "position" or random.random() < 0.85:
            row |= {"lat": lat, "lon": lon}
        if random.random() < 0.8:
            row["country"] = town.country
        if type in ("scan", "delivery"):
            row |= _recipient(random, (other if random.random() < 0.05 else town).country)
        row |= _details(random, type, (lat, lon), time)
        if random.random() < 0.01:
            row |= random.choice(_MISTAKES)
        yield {name: value for name, value in row.items() if value is not None}


def _recipient(random: Random, country: str) -> dict[str, Any]:
    first, last = random.choice(_FIRST), random.choice(_LAST)
    # The library's examples, since a random number might well be somebody's.
    number = phonenumbers.example_number(country)
    return {
        "name": f"{first} {last}",
        "email": f"{first}.{random.randrange(1000)}@example.com".lower(),
        "phone": number and f"+{number.country_code} {number.national_number}",
        "address": f"{random.randrange(1, 200)} {random.choice(_LAST)} Street",
    }


def _details(random: Random, type: str, point: places.Point, time: datetime) -> dict[str, Any]:
    match type:
        case "position":
            lat, lon = (round(each * random.uniform(0.96, 1), 6) for each in point)
            return {"from_lat": lat, "from_lon": lon}
        case "scan":
            weight, value = round(random.uniform(0.1, 30), 1), random.randrange(500, 40_000) / 100
            return {"weight": weight, "unit": random.choice(["kg", "lb"]), "value_usd": value}
        case "sensor":
            celsius, shock = random.gauss(5, 1.6), random.expovariate(1.5)
            return {"celsius": round(celsius, 1), "shock_g": round(shock, 1)}
        case "customs":
            return {"status": random.choice(["cleared", "cleared", "held", "exception"])}
        case _:
            promised = time + timedelta(hours=random.randrange(-8, 48))
            return {"status": "delivered", "promised": promised.isoformat()}
