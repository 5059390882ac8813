import pytest
from support import VirtualClock

from anabranch import Engine


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
async def durable(store, clock):
    async with Engine(store, clock=clock) as engine:
        yield engine


@pytest.fixture(params=["journal", "no journal"])
async def engine(request, store, clock):
    """Both kinds of engine, which must agree."""
    async with Engine(store if request.param == "journal" else None, clock=clock) as engine:
        yield engine
