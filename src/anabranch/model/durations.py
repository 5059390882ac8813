"""Durations as people type them."""

import re

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
PATTERN = r"([0-9]{1,12}(?:\.[0-9]+)?) ?(ms|[smhdw])"


def parse_duration(text: str) -> float | None:
    """A unit is a must, and in lower case: 30 could mean days, and 6M months."""
    match = re.fullmatch(PATTERN, text.strip())
    return float(match[1]) * _UNITS[match[2]] if match else None
