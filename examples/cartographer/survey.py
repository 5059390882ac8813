"""The run's state. It is printed at the end, so it holds counts and never an event."""

from dataclasses import dataclass, field
from pathlib import Path

from anabranch import Secret

from .events import Reject


@dataclass
class Totals:
    """Whole numbers, whose sum is the same in whatever order the feeds interleave."""

    events: int = 0
    exceptions: int = 0
    leg_km: int = 0
    grams: int = 0
    cents: int = 0
    breaches: int = 0
    dwell_hours: int = 0
    on_time: int = 0
    late: int = 0


@dataclass
class Survey:
    feeds: Path | None = None
    """A folder of files. Without it, `sample` events are made up from `seed`."""
    out: Path = Path("out/cartographer")
    sample: int = 10_000
    seed: int = 1
    key: Secret = field(default_factory=lambda: Secret("CARTOGRAPHER_KEY"))

    is_sample: bool = False
    key_check: str = ""
    files: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    continents: dict[str, Totals] = field(default_factory=dict)
    types: dict[str, int] = field(default_factory=dict)
    redactions: dict[str, dict[str, int]] = field(default_factory=dict)
    """Events by jurisdiction and level."""
    cells: dict[str, int] = field(default_factory=dict)
    """Events by square of the map."""
    rejected: int = 0
    first_rejects: list[Reject] = field(default_factory=list)
