"""The built-in nodes. They use nothing that a user's own cannot."""

from anabranch.nodes.control import fail, log, set_, switch
from anabranch.nodes.files import read_file, write_file
from anabranch.nodes.lists import dedupe, filter_, group_by, limit, pick_best, sort

__all__ = [
    "dedupe",
    "fail",
    "filter_",
    "group_by",
    "limit",
    "log",
    "pick_best",
    "read_file",
    "set_",
    "sort",
    "switch",
    "write_file",
]
