"""An answer shares a commit with what it leads to, and a run with many waits is not read back."""

import asyncio
import gc
import pickle
import weakref
from contextlib import closing

import pytest
from support import Box, jam, say, sql, unjam, until

from anabranch import Engine, Flow, Scatter, StoreError, UsageError, Wait
from anabranch.contracts.observer import Observer
from anabranch.engine import warm
from anabranch.runtime import snapshot
from anabranch.state.wire import Packer
from anabranch.stores import inbox
from anabranch.stores.location import connect, locate
from anabranch.stores.store import SqlStore

MANY = warm.FEWEST + 4


def single(effects):
    return Flow("f", Box, [Wait("w", into="answer", timeout=99), say("after", effects)])


def review(timeout=None):
    wait = Wait("w", key="n", ask="data", into="answer", timeout=timeout)
    routed = wait.route({"done": [], "timeout": say("late")}) if timeout else wait
    return Flow("f", Box, Scatter("items", Flow("item", Box, routed), into="out"))


def items():
    return Box(items=[Box(n=n, data={"n": n}) for n in range(MANY)])


@pytest.fixture
def reads(monkeypatch):
    """The ids of the runs that were read back."""
    ids, restore = [], snapshot.restore

    def counted(store, id, codec):
        ids.append(id)
        return restore(store, id, codec)

    monkeypatch.setattr(snapshot, "restore", counted)
    return ids


@pytest.mark.stores
async def test_an_answer_adds_no_commit_of_its_own(durable, store):
    run = await durable.run(single([]), Box())
    [(before,)] = sql(store, "SELECT count(*) FROM journal")
    assert (await durable.signal(run.id, "w", "yes")).state.answer == "yes"
    assert sql(store, "SELECT count(*) FROM journal") == [(before + 2,)]


@pytest.mark.stores
@pytest.mark.parametrize("rival", ["answer", "cancellation"])
async def test_what_is_stored_just_before_an_answer_wins(durable, store, monkeypatch, rival):
    run, claim = await durable.run(single(effects := []), Box()), SqlStore.claim_by_answer
    joining = []

    def overtaken(*arguments):
        journal = claim(*arguments)
        with closing(connect(locate(store))) as db:
            first = inbox.Answer(run.id, run.waits[0].id, Packer().pack("first"), [], 0.0)
            assert inbox.answer(db, first) if rival == "answer" else inbox.cancel(db, run.id)
        joining.append(asyncio.create_task(durable.join(run.id, check=False)))
        return journal

    monkeypatch.setattr(SqlStore, "claim_by_answer", overtaken)
    with pytest.raises(UsageError, match="too late"):
        await durable.signal(run.id, "w", "second")
    ended = await joining[0]
    expected = ("completed", "first", ["after"]) if rival == "answer" else ("cancelled", "", [])
    assert (ended.status, ended.state.answer, effects) == expected


@pytest.mark.stores
async def test_an_answer_that_cannot_be_stored_leaves_the_run_as_it_was(durable, store):
    run = await durable.run(single(effects := []), Box())
    tables = [f"SELECT * FROM {table}" for table in ("runs", "journal", "waits")]
    before = [sql(store, each) for each in tables]
    jam(store)
    with pytest.raises(StoreError, match="jam"):
        await durable.signal(run.id, "w", "lost")
    unjam(store)
    assert ([sql(store, each) for each in tables], effects) == (before, [])
    assert (await durable.signal(run.id, "w", "kept")).state.answer == "kept"


@pytest.mark.stores
async def test_many_items_are_answered_without_reading_the_run_each_time(durable, reads):
    runs = [await durable.run(review(), items())]
    for n in range(4):
        runs.append(await durable.signal(runs[0].id, str(n), f"a{n}"))
    assert len(reads) == 1
    assert runs[-1].waits == (await durable.get(runs[0].id)).waits
    for wait in runs[1].waits:
        wait.ask.clear()
    runs[1].state.items.clear()
    assert [len(run.waits) for run in runs] == [MANY - n for n in range(5)]
    assert sorted(wait.ask["n"] for wait in runs[2].waits) == list(range(2, MANY))
    assert runs[2].state == items()
    rest = [durable.signal(runs[0].id, str(n), f"a{n}") for n in range(4, MANY)]
    await asyncio.gather(*rest)
    out = (await durable.get(runs[0].id)).state.out
    assert [each.answer for each in out] == [f"a{n}" for n in range(MANY)]


@pytest.mark.stores
async def test_a_kept_run_gives_way_to_what_another_engine_has_done(store, clock):
    flow = review()
    async with Engine(store, clock=clock) as one, Engine(store, flows=[flow], clock=clock) as two:
        run = await one.run(flow, items())
        for n in range(MANY):
            run = await (two if n % 3 == 1 else one).signal(run.id, str(n), f"a{n}")
            assert sorted(int(wait.key) for wait in run.waits) == list(range(n + 1, MANY))
    assert [each.answer for each in run.state.out] == [f"a{n}" for n in range(MANY)]


async def test_a_kept_run_sets_no_timer_and_misses_none(durable, clock):
    run = await durable.run(review(timeout=60), items())
    await durable.signal(run.id, "0", "in time")
    assert clock.pending == []
    clock.advance(61)
    with pytest.raises(UsageError):
        await durable.signal(run.id, "1", "late")
    run = await durable.join(run.id)
    assert [each.log for each in run.state.out] == [[], *[["late"]] * (MANY - 1)]


async def test_only_a_few_runs_are_kept_and_not_for_long(durable, monkeypatch):
    flow, kept = review(), durable._runs._warm._kept
    monkeypatch.setattr(warm, "MOST", 2)
    runs = [await durable.run(flow, items()) for _ in range(3)]
    assert not kept
    for run in runs:
        await durable.signal(run.id, "0", "")
    assert list(kept) == [run.id for run in runs[1:]]
    monkeypatch.setattr(warm, "SECONDS", 0.0)
    held = weakref.ref(kept[runs[2].id].execution)
    last = await durable.signal(runs[2].id, "1", "")
    await until(lambda: runs[2].id not in kept)
    gc.collect()
    assert (held(), last.state) == (None, items())


async def test_waits_read_as_a_list(durable):
    waits = (await durable.run(review(), items())).waits
    plain = list(waits)
    assert plain == waits == pickle.loads(pickle.dumps(waits)) != plain[1:]
    assert (waits[1::2], waits[-1], repr(waits)) == (plain[1::2], plain[-1], repr(plain))


async def test_observers_hear_nothing_of_an_answer_that_is_refused(store):
    class Ends(Observer):
        def __init__(self):
            self.kinds_ended = []

        def ended(self, activity, _):
            self.kinds_ended.append(activity.kind)

    flow, observers = single([]), [Ends(), Ends()]
    one, two = (Engine(store, flows=[flow], observers=[each]) for each in observers)
    async with one, two:
        run = await one.run(flow, Box())
        observers[0].kinds_ended.clear()
        answers = (each.signal(run.id, "w", "yes") for each in (one, two))
        outcomes = await asyncio.gather(*answers, return_exceptions=True)
    is_refused = [isinstance(each, Exception) for each in outcomes]
    assert sorted(is_refused) == [False, True]
    assert [not each.kinds_ended for each in observers] == is_refused
