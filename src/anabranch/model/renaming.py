"""Placement ids under other names."""

from collections.abc import Mapping

from anabranch.model.address import Frame

_MADE_FROM_IDS = ("split", "scatter", "loop", "try", "sleep")


class Renaming:
    """An id that is made from a renamed one, such as `try:charge`, follows it."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self.names = names

    def id(self, id: str) -> str:
        if id in self.names or not self.names:
            return self.names.get(id, id)
        if id.endswith(":gather"):
            return f"{self.id(id.removesuffix(':gather'))}:gather"
        kind, colon, rest = id.partition(":")
        if kind in _MADE_FROM_IDS and colon:
            # A Sleep at the start of a routed body is named for the step and the port.
            step, colon, port = rest.rpartition(":")
            if kind == "sleep" and self.id(rest) == rest and colon:
                return f"{kind}:{self.id(step)}:{port}"
            return f"{kind}:{self.id(rest)}"
        return id

    def flow(self, name: str) -> str:
        """The body of a scatter is a flow that is named for the scatter."""
        owner, *scatters = name.split("/")
        return "/".join([owner, *map(self.id, scatters)])

    def leg(self, key: str) -> str:
        """The key of a strand of a round: branches, splits and `gather#1`, between slashes."""
        parts = key.split("/")
        for index, part in enumerate(parts):
            id, sign, firing = part.rpartition("#")
            if sign and firing.isdecimal():
                parts[index] = f"{self.id(id)}#{firing}"
            elif 0 < index < len(parts) - 1:
                parts[index] = self.id(part)
        return "/".join(parts)

    def frame(self, frame: Frame) -> Frame:
        part = self.leg(frame.part) if isinstance(frame.part, str) else frame.part
        return Frame(self.id(frame.placement), frame.visit, part)
