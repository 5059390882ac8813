"""The key-value store as one try of a step sees it."""

from collections.abc import Iterator, MutableMapping
from decimal import Decimal
from typing import Any

from anabranch.contracts.store import Store, Transaction
from anabranch.model.errors import ValueRefused
from anabranch.state.changes import ABSENT, added
from anabranch.state.codec import Codec
from anabranch.state.masking import refuse_revealed
from anabranch.state.wire import Wire, same

Name = tuple[str, str]

MAX_NAME = 1000


class Draft:
    """What one try has read and written."""

    def __init__(self, store: Store, codec: Codec) -> None:
        self.store, self.codec = store, codec
        self.transaction = Transaction({}, {}, {}, {})
        self.values: dict[Name, Any] = {}
        """The objects that user code holds, which it may still change in place."""
        self.stored: dict[Name, Wire] = {}

    def get(self, name: Name) -> Any:
        if name not in self.values:
            self.transaction.read[name], wire = self.store.entry(*name)
            self.stored[name] = wire
            if name in self.transaction.additions:
                wire = added(wire, self.transaction.additions.pop(name))
            self.values[name] = wire if wire is ABSENT else self.codec.decode(wire)
        return self.values[name]

    def seal(self) -> Transaction | None:
        """None if nothing is to be written."""
        transaction = self.transaction
        for name, value in self.values.items():
            try:
                wire = value if value is ABSENT else self.codec.encode(value)
            except ValueRefused as refusal:
                raise refusal.under(name[1]).under(name[0]) from None
            if name not in self.stored or not same(wire, self.stored[name]):
                transaction.writes[name] = wire
        return transaction if transaction.writes or transaction.additions else None


class Entries(MutableMapping[str, Any]):
    """One namespace, as a step sees it. Values are whatever a state could hold."""

    def __init__(self, draft: Draft, namespace: str) -> None:
        self._draft, self._namespace = draft, checked(namespace, "namespace")

    def _name(self, key: str) -> Name:
        return self._namespace, checked(key, "key")

    def __getitem__(self, key: str) -> Any:
        if (value := self._draft.get(self._name(key))) is ABSENT:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self._draft.values[self._name(key)] = value
        self._draft.transaction.additions.pop(self._name(key), None)

    def __delitem__(self, key: str) -> None:
        self[key]
        self[key] = ABSENT

    def clear(self) -> None:
        self.update(dict.fromkeys(self, ABSENT))

    def add(self, key: str, amount: int | float | Decimal | list[Any]) -> None:
        """Add to a number or a list without reading it, so that no other step can conflict."""
        draft, name = self._draft, self._name(key)
        additions, codec = draft.transaction.additions, draft.codec
        try:
            wire = codec.encode(amount)
            if name not in draft.values:
                additions[name] = added(additions.get(name, ABSENT), wire)
            elif type(value := draft.values[name]) is list and type(wire) is list:
                value += codec.decode(wire)  # in place, since the step may hold it
            else:
                held = value if value is ABSENT else codec.encode(value)
                draft.values[name] = codec.decode(added(held, wire))
        except ValueRefused as refusal:
            raise refusal.under(key).under(self._namespace) from None

    def _keys(self) -> set[str]:
        draft, namespace = self._draft, self._namespace
        if namespace not in draft.transaction.listed:
            draft.transaction.listed[namespace] = draft.store.keys(namespace)
        ours = dict.fromkeys(draft.transaction.additions) | draft.values
        held = {
            key: each is not ABSENT for (space, key), each in ours.items() if space == namespace
        }
        return {key for key in (*draft.transaction.listed[namespace], *held) if held.get(key, True)}

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._keys()))

    def __len__(self) -> int:
        return len(self._keys())

    def __repr__(self) -> str:
        return f"<entries of {self._namespace!r}>"


def checked(name: object, what: str) -> str:
    if not isinstance(name, str) or len(name) > MAX_NAME:
        raise ValueRefused(f"a {what} must be text of up to {MAX_NAME} characters: {name!r:.60}.")
    refuse_revealed(name)
    try:
        name.encode()
    except UnicodeEncodeError:
        raise ValueRefused(f"a {what} must be valid Unicode: {name!r:.60}.") from None
    return str.__str__(name)
