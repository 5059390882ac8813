"""Rows from a CSV file, in batches through three batch nodes, beside a plain loop.

Each measurement has a process of its own, and the two take turns. The engine is durable.
"""

import csv
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

ROWS, FEWER, ROUNDS = 5_000_000, 500_000, 3
WAYS = {
    "plain loop": ("plain", "same", 5000, 1),
    "batch=5000, concurrency=2": ("ours", "same", 5000, 2),
    "the same with read_csv": ("ours", "built in", 5000, 2),
    "plain loop, 1,000 at a time": ("plain", "same", 1000, 1),
    "batch=1000": ("ours", "same", 1000, 16),
}
RATES = {"EUR": 1.08, "USD": 1.0, "GBP": 1.27}
Row = dict[str, Any]


def parse(rows: list[Row]) -> None:
    for row in rows:
        row["count"], row["price"] = int(row["count"]), float(row["price"])


def convert(rows: list[Row]) -> None:
    for row in rows:
        row["cents"] = round(row["count"] * row["price"] * RATES[row["currency"]] * 100)


def label(rows: list[Row]) -> None:
    for row in rows:
        row["region"] = row["country"].lower() + ("-large" if row["cents"] > 50_000 else "")


def total(totals: dict[str, int], row: Row) -> dict[str, int]:
    totals[row["region"]] = totals.get(row["region"], 0) + row["cents"]
    return totals


def read(state: Any) -> Iterator[Row]:
    with open(state["path"], newline="") as file:
        yield from csv.DictReader(file)


def plain(path: str, reader: str, size: int, concurrency: int) -> Any:
    totals: dict[str, int] = {}
    rows = read({"path": path})
    while batch := list(islice(rows, size)):
        for step in (parse, convert, label):
            step(batch)
        for row in batch:
            total(totals, row)
    return totals


def ours(path: str, reader: str, size: int, concurrency: int) -> Any:
    from anabranch import Engine, Flow, Reduce, Scatter, node, nodes

    over = read if reader == "same" else nodes.read_csv.with_(path=path)
    body = [node(each, batch=True) for each in (parse, convert, label)]
    into = Reduce("totals", total, {})
    flow = Flow("rows", dict, Scatter(over, body, batch=size, concurrency=concurrency, into=into))
    with tempfile.TemporaryDirectory() as folder:
        with Engine(Path(folder, "runs.db")) as engine:
            totals = engine.sync.run(flow, {"path": path}).state["totals"]
        STORE.append(Path(folder, "runs.db").stat().st_size)
    return totals


STORE = [0]


def write(path: Path, count: int) -> None:
    countries, currencies = ["DE", "US", "GB", "FR", "JP", "BR", "IN"], list(RATES)
    with path.open("w") as file:
        file.write("id,day,country,currency,count,price\n")
        for n in range(count):
            day, price = f"2026-{n % 12 + 1:02}-{n % 28 + 1:02}", n * 7919 % 20_000 / 100
            file.write(f"o{n},{day},{countries[n % 7]},{currencies[n % 3]},{n % 9 + 1},{price}\n")


def measure(*arguments: object) -> dict[str, Any]:
    command = [sys.executable, __file__, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(folder: Path) -> bool:
    medians: dict[tuple[int, str], dict[str, float]] = {}
    print("| Rows | Way | µs a row | Peak MB | Store MB |\n" + "|---" * 5 + "|")
    for count in (FEWER, ROWS):
        write(path := folder / "rows.csv", count)
        rounds = [
            {name: measure(way, path, *rest) for name, (way, *rest) in WAYS.items()}
            for _ in range(ROUNDS)
        ]
        assert len({json.dumps(run["totals"]) for each in rounds for run in each.values()}) == 1
        for name in WAYS:
            keys = ("seconds", "peak", "store")
            found = {key: statistics.median(each[name][key] for each in rounds) for key in keys}
            medians[count, name] = found
            each_row, sizes = found["seconds"] / count * 1e6, (found["peak"], found["store"])
            print(
                f"| {count:,} | {name} | {each_row:.2f} | {sizes[0]:.0f} | {sizes[1]:.0f} |",
                flush=True,
            )
    loop, engine, *_ = WAYS
    slower = medians[ROWS, engine]["seconds"] / medians[ROWS, loop]["seconds"]
    larger = medians[ROWS, engine]["peak"] / medians[FEWER, engine]["peak"]
    print(f"\nWith {engine}: {slower:.2f} times the plain loop's time (limit 2),")
    print(f"and {larger:.2f} times the memory for a tenth of the rows (limit 1.2).")
    return slower <= 2 and larger <= 1.2


if __name__ == "__main__":
    if sys.argv[1:]:
        way, path, reader, *numbers = sys.argv[1:]
        if way == "ours":
            import_module("anabranch.nodes")  # which is not timed
        began = time.perf_counter()
        totals = {"plain": plain, "ours": ours}[way](path, reader, *map(int, numbers))
        seconds, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF)
        found = {"seconds": seconds, "peak": usage.ru_maxrss / 1024, "store": STORE[-1] / 2**20}
        print(json.dumps(found | {"totals": totals}))
    else:
        with tempfile.TemporaryDirectory() as name:
            sys.exit(not main(Path(name)))
