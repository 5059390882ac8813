"""Read tracking feeds, locate and redact each event, and add them up by continent."""

from pathlib import Path

from anabranch import End, Flow, Refusal, Scatter, node
from anabranch.nodes import WriteCsv, WriteJsonl

from . import events
from .events import Event
from .insights import Insights
from .intake import READERS, feed, format_of
from .privacy import check_key, redact
from .report import write_report
from .sample import write_sample
from .survey import Survey


@node
def find_feeds(survey: Survey) -> None:
    # Absolute paths and a fixed list, so that a resumed run reads the same files from anywhere.
    survey.out = survey.out.expanduser().resolve()
    survey.is_sample = survey.feeds is None
    survey.key_check = check_key(survey)
    if survey.feeds is None:
        survey.feeds = survey.out.with_name(f"{survey.out.name}-sample")
        paths = write_sample(survey.feeds, survey.sample, survey.seed)
    else:
        survey.feeds = survey.feeds.expanduser().resolve()
        paths = [path for path in survey.feeds.iterdir() if path.is_file()]
    if survey.feeds == survey.out:
        raise Refusal("'out' must not be the folder of the feeds, which holds personal data.")
    names = sorted(path.name for path in paths if not path.name.startswith("."))
    survey.files = [name for name in names if format_of(name)]
    survey.skipped = [name for name in names if not format_of(name)]
    if not survey.files:
        raise Refusal(f"{survey.feeds} has no CSV, JSON, JSON Lines or YAML file.")


# Written for one event. In the scatter, a batch goes through each node with one journal record.
each_event = Flow(
    "event",
    Event,
    [
        events.parse.route({"valid": [], "invalid": End("rejected")}),
        events.locate,
        events.by_type.route(
            {
                "position": events.measure_leg,
                "scan": events.weigh,
                "sensor": events.check_cold_chain,
                "customs": events.estimate_dwell,
                "delivery": events.check_promise,
            }
        ),
        redact,
    ],
)

ANYWHERE = Path("/")
"""A sink lets the state choose a folder only `within` one that the flow names."""

flow = Flow(
    "cartographer",
    Survey,
    [
        find_feeds,
        Scatter(
            {format: feed.with_(format=format) for format in READERS},
            each_event,
            batch=250,
            concurrency=4,
            # Each gets every result. Neither sink is given a whole event, only its safe part.
            into=[
                WriteJsonl(
                    "{{ state.out }}/records.jsonl", ports="done", field="record", within=ANYWHERE
                ),
                WriteCsv(
                    "{{ state.out }}/rejects.csv",
                    ports="rejected",
                    field="reject",
                    columns=["file", "line", "row", "reason"],
                    within=ANYWHERE,
                ),
                Insights(),
            ],
            name="intake",
        ),
        write_report,
    ],
)
