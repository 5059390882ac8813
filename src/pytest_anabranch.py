"""Anabranch's pytest plugin.

pytest loads it in every project of the environment. It therefore stands outside the package,
and imports that only for a test that asks for the fixture.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from anabranch.testing import TestEngine


@pytest.fixture
def anabranch_engine() -> Iterator["TestEngine"]:
    """An open `anabranch.testing.TestEngine`: a journal in memory, and a virtual clock."""
    from anabranch.testing import TestEngine

    with TestEngine() as engine:
        yield engine
