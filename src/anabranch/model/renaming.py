"""Placement ids under other names."""

from collections.abc import Iterator, Mapping

from anabranch.model.address import Frame

_MADE_FROM_IDS = ("split", "scatter", "loop", "try", "sleep")


def gather_of(key: str) -> str | None:
    """The key of a strand that a gather has sent on, without the number of the firing."""
    gather, sign, firing = key.rpartition("#")
    return gather if sign and firing.isdecimal() else None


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

    def leg(self, key: str) -> str:
        """The key of a strand of a round: a branch or `gather#1`, after each `leg/split/`."""
        pieces = list(self._pieces(key))
        for index, piece in enumerate(pieces):
            if index % 2 and index < len(pieces) - 1:
                pieces[index] = self.id(piece)
            elif (gather := gather_of(piece)) is not None:
                pieces[index] = self.id(gather) + piece.removeprefix(gather)
        return "/".join(pieces)

    def _pieces(self, key: str) -> Iterator[str]:
        """What is between the slashes of a key, but for those within an id that is in `names`."""
        parts = key.split("/")
        while parts:
            runs = ("/".join(parts[:stop]) for stop in range(len(parts), 1, -1))
            known = (run for run in runs if run in self.names or gather_of(run) in self.names)
            yield (piece := next(known, parts[0]))
            del parts[: piece.count("/") + 1]

    def frame(self, frame: Frame) -> Frame:
        part = self.leg(frame.part) if isinstance(frame.part, str) else frame.part
        return Frame(self.id(frame.placement), frame.visit, part)
