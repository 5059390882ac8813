"""The built-in nodes. They use nothing that a user's own cannot."""

from anabranch.nodes.control import append, fail, log, set_, switch
from anabranch.nodes.files import read_file, write_file
from anabranch.nodes.lists import dedupe, filter_, group_by, limit, pick_best, sort
from anabranch.nodes.web.parallel import fanout
from anabranch.nodes.web.single import http

__all__ = [
    "append",
    "dedupe",
    "fail",
    "fanout",
    "filter_",
    "group_by",
    "http",
    "limit",
    "log",
    "pick_best",
    "read_file",
    "set_",
    "sort",
    "switch",
    "write_file",
]
