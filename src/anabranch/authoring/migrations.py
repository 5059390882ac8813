"""Checks the migrations that a flow is given."""

from collections.abc import Iterator, Mapping
from typing import Any

from anabranch.model.errors import Fault
from anabranch.runtime.code import Definition, Migration


def add_migrations(definition: Definition, migrations: Any) -> list[Fault]:
    if faults := [Fault(definition.model.name, message) for message in _wrong(migrations)]:
        return faults
    definition.migrations = tuple(migrations)
    definition.model.migrations = [each.name for each in migrations]
    return []


def _wrong(migrations: Any) -> Iterator[str]:
    if not isinstance(migrations, list | tuple):
        yield f"migrations= must be a list of Migrations, not {migrations!r:.60}."
        return
    for each in migrations:
        if not isinstance(each, Migration) or not (isinstance(each.name, str) and each.name):
            yield f'{each!r:.60} is no Migration with a name, such as Migration("cents", ...).'
            continue
        where, renamed = f"migration {each.name!r}", each.renamed
        if not isinstance(renamed, Mapping) or not all(
            isinstance(id, str) for pair in renamed.items() for id in pair
        ):
            yield f'{where}: renamed= must be a dict like {{"old id": "new id"}}.'
        elif len(set(renamed.values())) < len(renamed):
            yield f"{where}: renamed= gives two placements the same id."
        if each.state is not None and not callable(each.state):
            yield f"{where}: state= must be a function of the old state, not {each.state!r:.60}."
