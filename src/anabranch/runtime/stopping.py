"""Telling a process that is being stopped from a node that fails."""

import threading
from itertools import pairwise
from traceback import walk_tb
from types import FrameType


def stops_process(error: BaseException) -> bool:
    """Ctrl-C, or `sys.exit` in a signal's handler. Either may land between any two instructions."""
    if isinstance(error, SystemExit):
        frames = (frame for frame, _ in walk_tb(error.__traceback__))
        return any(_handles_signal(inner, outer) for outer, inner in pairwise(frames))
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and isinstance(error, KeyboardInterrupt)


def _handles_signal(frame: FrameType, caller: FrameType) -> bool:
    """A handler is given the frame that it has interrupted, perhaps among its `*args`."""
    groups = (each if type(each) is tuple else (each,) for each in frame.f_locals.values())
    return any(each is caller for group in groups for each in group)
