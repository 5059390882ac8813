"""How the time to load and check a document grows with its size.

Each figure is the best of a few runs of `anabranch check`, a process each. Start-up is the same
command on a document of five placements.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from anabranch import load, save

SIZES = (500, 5000)
REPEATS = 5


def chain(size: int) -> str:
    return "".join(f'- set: {{v{n}: "{{{{ state.start + {n} }}}}"}}\n' for n in range(size))


def splits(size: int) -> str:
    """A split, its gather, a try and two calls: five placements."""
    return "".join(
        f"""\
- split:
    a: [{{http: "https://example.com/{{{{ state.id }}}}", into: a{n}, retry: 3}}]
    b: [{{try: [{{set: {{b{n}: 1}}}}], fallback: {{b{n}: 0}}}}]
"""
        for n in range(size // 5)
    )


def wide(size: int) -> str:
    return "- split:\n" + "".join(f"    b{n}: [{{set: {{v{n}: 1}}}}]\n" for n in range(size))


def jumps(size: int) -> str:
    """Each step may go back halfway to the start."""
    return "".join(
        f"""\
- id: s{n}
  switch: {{back: "{{{{ state.n == {n} }}}}"}}
  route: {{back: s{n // 2}, default: []}}
"""
        for n in range(size)
    )


def scatters(size: int) -> str:
    return "".join(f"- {{scatter: [{{set: {{v{n}: 1}}}}], over: xs}}\n" for n in range(size // 2))


SHAPES: list[Callable[[int], str]] = [chain, splits, wide, jumps, scatters]


def check(file: Path) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        command = [sys.executable, "-m", "anabranch", "check", str(file)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    return min(times)


def main(folder: Path) -> None:
    print(
        "| Shape | Format | Start-up | 500 | 5,000 | Ratio | Without start-up |\n"
        + "|---" * 7
        + "|"
    )
    for shape in SHAPES:
        for size in (5, *SIZES):
            (folder / f"{size}.yaml").write_text("steps:\n" + shape(size))
            save(load(folder / f"{size}.yaml"), folder / f"{size}.jsonld")
        for format in ("yaml", "jsonld"):
            start, small, large = (check(folder / f"{size}.{format}") for size in (5, *SIZES))
            times = " | ".join(f"{each:.2f} s" for each in (start, small, large))
            ratios = f"{large / small:.1f} | {(large - start) / (small - start):.1f}"
            print(f"| {shape.__name__} | {format} | {times} | {ratios} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
