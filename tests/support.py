"""What many tests share."""

import asyncio
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from processes import pauses

from anabranch import node
from anabranch.state import masking
from anabranch.stores.location import Server, connect, locate
from anabranch.testing import clock


@dataclass
class Box:
    """A state with a little of everything."""

    log: list[str] = field(default_factory=list)
    n: int = 0
    items: list = field(default_factory=list)
    out: list = field(default_factory=list)
    data: dict = field(default_factory=dict)
    answer: str = ""


def say(name, effects=None):
    """A node that appends its name to the state's log, and to `effects`, which no crash undoes."""

    async def function(state):
        state.log.append(name)
        if effects is not None:
            effects.append(name)

    return node(function, name=name)


class VirtualClock(clock.VirtualClock):
    """For an engine on the test's own loop. It jumps, as the time of a stopped process does."""

    def __init__(self, start=1_000_000.0):
        super().__init__(start)

    @property
    def pending(self):
        """The times of the timers that are set."""
        return sorted(when for when, _, timer in self._timers if timer.callback)

    def advance(self, seconds):
        self.move_to(self.now() + seconds)

    async def leap(self, seconds):
        """Wait until a timer is set for that far ahead, and go there."""
        await until(lambda: any(abs(when - self.now() - seconds) < 1e-6 for when in self.pending))
        self.advance(seconds + 1e-7)


async def until(condition, patience=20):
    """Yield until something is true. The patience only turns a hang into a failure."""
    async with asyncio.timeout(patience):
        for pause in pauses():
            if condition():
                return
            await asyncio.sleep(pause)


def forget_secrets():
    """Their values are known for as long as the process lasts."""
    known = masking.masked, masking.refused, masking._masked_values, masking._refused_values
    for each in (*known, masking._public):
        each.clear()


def is_server(store):
    return isinstance(locate(store), Server)


def sql(store, statement, *values):
    """In the SQL that both stores take, on a connection of its own."""
    with closing(connect(locate(store))) as db:
        cursor = db.execute(statement, values)
        return cursor.fetchall() if cursor.description else None


def jam(store, event="INSERT ON journal", when="true"):
    """From now on the store refuses such rows."""
    if is_server(store):
        body = f"$$BEGIN IF {when} THEN RAISE 'jam'; END IF; RETURN NEW; END$$"
        sql(store, f"CREATE FUNCTION jam() RETURNS trigger LANGUAGE plpgsql AS {body}")
        sql(store, f"CREATE TRIGGER jam BEFORE {event} FOR EACH ROW EXECUTE FUNCTION jam()")
    else:
        refuse = "BEGIN SELECT raise(ABORT, 'jam'); END"
        sql(store, f"CREATE TRIGGER jam BEFORE {event} WHEN {when} {refuse}")


def unjam(store):
    sql(store, "DROP FUNCTION jam CASCADE" if is_server(store) else "DROP TRIGGER jam")


@contextmanager
def jammed(store, *, after):
    """Meanwhile the store refuses every journal row after that many."""
    jam(store, when=f"(SELECT count(*) FROM journal) >= {after}")
    yield
    unjam(store)


@contextmanager
def locked(store):
    """Meanwhile nobody else can write."""
    with closing(connect(where := locate(store))) as db:
        if isinstance(where, Server):
            from anabranch.stores.postgres.writer import begin

            begin(db, where, alone=True)
        else:
            db.execute("BEGIN IMMEDIATE")
        yield
