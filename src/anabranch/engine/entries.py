"""The key-value store from outside a run."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from anabranch.contracts.store import Transaction
from anabranch.engine.archive import Archive
from anabranch.model.errors import UsageError, ValueRefused
from anabranch.runtime.draft import checked
from anabranch.state.changes import ABSENT
from anabranch.state.codec import Codec
from anabranch.state.wire import Wire


@contextmanager
def _as_usage() -> Iterator[None]:
    try:
        yield
    except ValueRefused as refusal:
        raise UsageError(f"The key-value store refuses that: {refusal}") from None


def read(archive: Archive, namespace: str) -> dict[str, Any]:
    def decode(wire: Wire) -> Any:
        for flow in archive.by_name.values():
            with suppress(ValueRefused):
                return flow.codec.decode(wire)
        return archive.decode(None, wire)

    with _as_usage():
        keys = archive.store.keys(checked(namespace, "namespace"))
    wires = {key: archive.store.entry(namespace, key)[1] for key in keys}
    return {key: decode(wire) for key, wire in wires.items() if wire is not ABSENT}


async def write(
    archive: Archive, namespace: str, values: Mapping[str, Any], delete: Collection[str]
) -> None:
    def encode(value: Any) -> Wire:
        for flow in archive.by_name.values():
            with suppress(ValueRefused):
                return flow.codec.encode(value)
        return Codec().encode(value)

    wires = dict.fromkeys([delete] if isinstance(delete, str) else delete, ABSENT)
    with _as_usage():
        wires |= {key: encode(value) for key, value in values.items()}
        namespace = checked(namespace, "namespace")
        writes = {(namespace, checked(key, "key")): wire for key, wire in wires.items()}
    await archive.store.apply(Transaction({}, {}, writes, {}))
