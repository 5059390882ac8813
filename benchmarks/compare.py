"""Time Anabranch beside its peers, and hold the ratios against their targets.

Usage: compare.py [WORKLOAD...]

Each measurement has a process of its own. Engines take turns, so that a noisy moment does not
fall on one of them, and a figure is the median of its rounds. It prints Markdown, with what
falls short in bold, and keeps the figures for chart.py.
"""
# ruff: noqa: RUF001

import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from chart import PEERS, RESULTS, RIVALS, Result, figure
from measure import ENGINES

ROUNDS = 11
"""For the two engines that a target compares."""
OTHER_ROUNDS = 3

MAX_STORE = 1_500_000


class Target(NamedTuple):
    title: str
    peer: str
    speedup: float


TARGETS = {
    "chain": Target("1,000 steps, no journal (a step)", "pocketflow", 2),
    "runs": Target("2,000 runs of 3 steps, no journal (a run)", "burr", 10),
    "fanout": Target("Scatter of 10,000, no journal (an item)", "pocketflow", 2),
    "loop": Target("A loop of 1,000, no journal (a pass)", "burr", 2),
    "branches": Target("200 branches, no journal (a branch)", "langgraph", 2),
    "durable_chain": Target("200 steps, durable (a step)", "bare", 1 / 1.8),
    "durable_fanout": Target("Scatter of 2,000, durable (an item)", "burr", 15),
    "durable_runs": Target("200 runs of 5 steps at once, durable (a step)", "burr", 5),
    "durable_bigstate": Target("200 steps beside an untouched 1 MB text (a step)", "dbos", 8),
    "durable_loop": Target("A loop of 200, durable (a pass)", "burr", 2),
    "durable_long_loop": Target("A loop of 5,000, durable (a pass)", "burr", 2),
    "durable_branches": Target("200 branches, durable (a branch)", "langgraph", 2),
    "durable_waits": Target("50 runs that park and are answered (a run)", "langgraph", 2),
}
WAYS = {
    "anabranch+pydantic": "Pydantic state",
    "anabranch+awaiting": "Nodes that await",
    "anabranch+sync-nodes": "Sync nodes",
    "anabranch+engine.sync": "Sync nodes, `engine.sync`",
}


def sample(workload: str) -> dict[str, list[dict[str, Any]]]:
    script = Path(__file__).with_name("measure.py")
    engines = [each for each in ENGINES if "durable" in workload or not each.endswith("+wal")]
    samples: dict[str, list[dict[str, Any]]] = {engine: [] for engine in engines}
    for round in range(ROUNDS):
        for engine, taken in list(samples.items()):
            if round >= OTHER_ROUNDS and engine not in ("anabranch", TARGETS[workload].peer):
                continue
            output = subprocess.check_output([sys.executable, script, engine, workload])
            taken.append(json.loads(output.splitlines()[-1]))
            if "skipped" in taken[0]:
                del samples[engine]
    return samples


def measured(workload: str) -> Result:
    samples = sample(workload)
    return {
        "title": TARGETS[workload].title,
        "times": {name: median(it["us_per_unit"] for it in got) for name, got in samples.items()},
        "stores": {name: got[0].get("db_bytes", 0) for name, got in samples.items()},
    }


def table(heading: str, columns: list[str], rows: dict[str, list[str]]) -> None:
    print(f"\n## {heading}\n\n| Workload | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for title, cells in rows.items():
        print(f"| {title} | {' | '.join(cells)} |")


def verdict(workload: str, result: Result) -> tuple[bool, list[str]]:
    target, times = TARGETS[workload], result["times"]
    speedup, peer = times[target.peer] / times["anabranch"], PEERS[target.peer]
    met, cells = speedup >= target.speedup, [f"{target.speedup:g}× {peer}", f"{speedup:.1f}×"]
    if target.speedup < 1:
        cells = [f"at most {1 / target.speedup:g}× a bare commit's time", f"{1 / speedup:.1f}×"]
    if workload == "durable_bigstate":
        met &= (size := result["stores"]["anabranch"]) < MAX_STORE
        cells[0] += f"; a store under {MAX_STORE / 1e6} MB"
        cells[1] += f"; {size / 1e6:.1f} MB"
    return met, [cells[0], cells[1] if met else f"**{cells[1]}**"]


def leads(times: dict[str, float]) -> list[str]:
    best = min(RIVALS & times.keys(), key=times.__getitem__)
    ratios = (times[best] / times[way] for way in ("anabranch", *WAYS))
    return [PEERS[best], *(f"{it:.1f}×" if it >= 2 else f"**{it:.1f}×**" for it in ratios)]


def report(results: dict[str, Result]) -> bool:
    verdicts = {each["title"]: verdict(name, each) for name, each in results.items()}
    times = {each["title"]: each["times"] for each in results.values()}
    table("Against the targets", ["Target", "Measured"], {k: v[1] for k, v in verdicts.items()})
    for heading, columns in (
        ("Beside the peers, in µs", {"anabranch": "Anabranch"} | PEERS),
        ("Other ways to write the same flow, in µs", WAYS),
    ):
        rows = {title: [figure(it.get(name)) for name in columns] for title, it in times.items()}
        table(heading, list(columns.values()), rows)
    rows = {title: leads(each) for title, each in times.items()}
    table("Against the fastest peer (target: 2×)", ["Peer", "Async nodes", *WAYS.values()], rows)
    if big := results.get("durable_bigstate"):
        sizes = (f"{PEERS[k]} {v / 1e6:.1f}" for k, v in big["stores"].items() if k in PEERS)
        print(f"\nThe peers' stores beside the 1 MB text, in MB: {', '.join(sizes)}.")
    return all(met for met, _ in verdicts.values())


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - TARGETS.keys():
        sys.exit(f"No workload {unknown.pop()!r}. Choose from {', '.join(TARGETS)}.")
    results = {}
    for workload in sys.argv[1:] or TARGETS:
        print(f"Timing {workload}", file=sys.stderr)
        results[workload] = measured(workload)
    RESULTS.parent.mkdir(exist_ok=True)
    earlier = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    RESULTS.write_text(json.dumps(earlier | results, indent=1))
    sys.exit(not report(results))
