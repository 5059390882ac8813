"""The story of a run."""

from support import Box

from anabranch import Context, Engine, Flow


def tell(box, ctx: Context):
    ctx.emit("progress", (1, 2))


async def test_a_handle_gives_every_event_in_order(engine):
    events = [event async for event in await engine.start(Flow("f", Box, tell), Box())]
    kinds = ["status", "status", "started", "emit", "committed", "status"]
    assert [event.kind for event in events] == kinds
    assert events[3].data == {"name": "progress", "data": (1, 2)}


async def test_another_engine_reads_events_from_a_given_one_on(durable, store):
    run = await durable.run(Flow("f", Box, tell), Box())
    events = await durable.events(run.id)
    async with Engine(store) as other:
        assert [each async for each in other.events(run.id, after=events[2].seq)] == events[3:]
