"""Time Anabranch beside its peers, and hold the ratios against their targets.

Usage: compare.py [WORKLOAD...]

Each measurement has a process of its own. Engines take turns, so that a noisy moment does not
fall on one of them, and a figure is the median of its rounds.
"""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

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
    "chain": Target("1,000 steps, no journal (µs a step)", "pocketflow", 2),
    "runs": Target("2,000 runs of 3 steps, no journal (µs a run)", "burr", 10),
    "fanout": Target("scatter of 10,000, no journal (µs an item)", "pocketflow", 2),
    "durable_chain": Target("200 steps, durable (µs a step)", "bare", 1 / 1.8),
    "durable_fanout": Target("scatter of 2,000, durable (µs an item)", "burr", 15),
    "durable_runs": Target("200 runs of 5 steps at once, durable (µs a step)", "burr", 5),
    "durable_bigstate": Target("200 steps beside an untouched 1 MB field (µs a step)", "dbos", 8),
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


def report(workload: str) -> bool:
    target, samples = TARGETS[workload], sample(workload)
    times = {name: median(each["us_per_unit"] for each in taken) for name, taken in samples.items()}
    print(f"\n{target.title}")
    for engine, [first, *_] in samples.items():
        store = f"  store {first['db_bytes'] / 1e6:6.2f} MB" if "db_bytes" in first else ""
        print(f"  {engine:22}{times[engine]:10.2f}  peak {first['peak_rss_mb']:4} MB{store}")
    speedup = times[target.peer] / times["anabranch"]
    met = speedup >= target.speedup
    if target.speedup < 1:
        verdict = f"{1 / speedup:.2f}x the time of {target.peer}, at most {1 / target.speedup:g}x"
    else:
        verdict = f"{speedup:.2f}x as fast as {target.peer}, at least {target.speedup:g}x"
    if workload == "durable_bigstate":
        met &= samples["anabranch"][0]["db_bytes"] < MAX_STORE
        verdict += f"; a store under {MAX_STORE / 1e6} MB"
    print(f"  {'met' if met else 'MISSED'}: {verdict}", flush=True)
    return met


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - TARGETS.keys():
        sys.exit(f"No workload {unknown.pop()!r}. Choose from {', '.join(TARGETS)}.")
    results = [report(workload) for workload in sys.argv[1:] or TARGETS]
    print(f"\n{sum(results)} of {len(results)} targets met")
    sys.exit(not all(results))
