"""The fold. What it keeps is bounded by the map, however many events there are."""

from typing import Any

from anabranch import Results, Strategy

from .survey import Survey, Totals

CELL = 3
"""The side of a square of the map, in degrees."""
_SHOWN = 12


class Insights(Strategy):
    """It changes only the state, which commits with it, so no event counts twice after a crash."""

    def fold_all(self, survey: Survey, results: Results) -> None:
        for port, event in zip(results.ports, results.values, strict=True):
            if port == "rejected":
                survey.rejected += 1
                survey.first_rejects.append(event.reject)
            else:
                _add(survey, event.record)
        survey.first_rejects.sort(key=lambda reject: (reject.row, reject.file))
        del survey.first_rejects[_SHOWN:]


def _add(survey: Survey, record: dict[str, Any]) -> None:
    """From the redacted record, so that the report can show no more than the records do."""
    totals = survey.continents.setdefault(record["continent"], Totals())
    totals.events += 1
    totals.exceptions += record["status"] == "exception"
    totals.leg_km += record.get("leg_km", 0)
    totals.grams += record.get("grams", 0)
    totals.cents += record.get("cents", 0)
    totals.breaches += record.get("breach", 0)
    totals.dwell_hours += record.get("dwell_hours", 0)
    totals.on_time += record.get("on_time") is True
    totals.late += record.get("on_time") is False
    _count(survey.types, record["type"])
    _count(survey.redactions.setdefault(record["jurisdiction"], {}), record["level"])
    if record["lat"] is not None:
        _count(survey.cells, f"{record['lat'] // CELL:.0f} {record['lon'] // CELL:.0f}")


def _count(counts: dict[str, int], key: str) -> None:
    counts[key] = counts.get(key, 0) + 1
