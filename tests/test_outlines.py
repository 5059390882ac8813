"""Every view of the simulator's runs, crashed and not, agrees with their events."""

import pytest
from simulation import explore
from simulation.process import RUN

from anabranch.model.address import Address, Frame
from anabranch.model.lifecycle import ENDS
from anabranch.runtime import outlining
from anabranch.runtime.execution import Execution
from anabranch.runtime.outline import ASIDE
from anabranch.runtime.spans import ACTIVE
from anabranch.server.replies import encoded
from anabranch.server.studio.runs import details, overview, parts, states
from anabranch.server.studio.runs.reading import Found, Reading


def crawl(reading, place, above=()):
    """Each step that can be reached, with its address."""
    if place.line.is_apart:
        encoded(overview.rows_of(reading, place, None, overview.Graph(reading, place, None)))
    for span in place.line.spans:
        found = Found(place, span)
        yield Address((*above, Frame(span.placement, span.visit))), found
        inner = [found.into(line) for line in span.lines if type(line.part) is not int]
        for part in parts.all_parts(reading, found, 0)["parts"] if span.repeats else ():
            inner.append(zoomed := reading.zoom(found, part["index"]))
            if found.kind == "scatter" and zoomed.ending:
                assert part["status"] == ("failed" if zoomed.ending[1][6] else "completed")
        for each in inner:
            part = None if span.placement in ASIDE else each.line.part
            yield from crawl(reading, each, (*above, Frame(span.placement, span.visit, part)))


def plainly(address):
    return tuple(each._replace(part=None) if each[0] in ASIDE else each for each in address)


def check(store, events):
    reading = Reading(store, run := store.run(RUN))
    is_whole = all(event.kind != "compacted" for event in events)
    shown, told = (
        set(),
        {(plainly(it.address), it.data["port"]) for it in events if it.kind == "committed"},
    )
    for address, found in crawl(reading, reading.root):
        span = found.span
        assert run.status not in ENDS or span.status not in ACTIVE, address
        tries, state = details.Tries(reading, found).tries, states.state_of(reading, found)
        encoded([tries, state])
        if tries and is_whole and found.kind != "phase":
            # One that is cancelled during a back-off has only failed tries.
            assert tries[-1]["status"] == span.efforts[-1].status or span.status == "failed", (
                address
            )
            if found.kind in ("node", "try"):
                assert tries[-1]["number"] == span.tries, address
        if span.last and span.strand >= 0:
            shown.add((address, span.port))
            assert state["state"] or not is_whole, address
    # A pass or an item that was done over shows only its last time.
    assert shown <= told or not is_whole
    assert {each for each in told if not any(type(it.part) is int for it in each[0])} <= shown
    if run.error:
        reading.failure()
    return len(shown)


@pytest.mark.parametrize("seeds", [range(8), range(8, 16)], ids=str)
def test_the_views_agree_with_the_events(seeds, monkeypatch):
    judge, steps = explore.Exploration.judge, []

    def judging(self, process, *rest):
        if process.storage is not None:
            steps.append(check(process.engine.store, process.result().told))
        return judge(self, process, *rest)

    monkeypatch.setattr(explore.Exploration, "judge", judging)
    monkeypatch.setattr(outlining, "EVERY", 10)
    monkeypatch.setattr(Execution, "next_outline", 10)
    for seed in seeds:
        explore.explore(explore.scenario_of(seed), share=0.03)
    assert sum(steps) > 100
