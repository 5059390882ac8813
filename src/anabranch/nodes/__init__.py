"""The built-in nodes. They use nothing that a user's own cannot."""

from anabranch.nodes.channel import Channel, ChannelClosed
from anabranch.nodes.control import append, fail, log, set_, switch
from anabranch.nodes.files import read_file, write_file
from anabranch.nodes.lists import dedupe, filter_, group_by, limit, pick_best, sort
from anabranch.nodes.tables.places import BadFile
from anabranch.nodes.tables.sinks import WriteCsv, WriteJsonl, WriteParquet
from anabranch.nodes.tables.sources import read_csv, read_json, read_jsonl, read_parquet, read_yaml
from anabranch.nodes.tables.text import BadRow, FileChanged
from anabranch.nodes.web.parallel import fanout
from anabranch.nodes.web.single import http

__all__ = [
    "BadFile",
    "BadRow",
    "Channel",
    "ChannelClosed",
    "FileChanged",
    "WriteCsv",
    "WriteJsonl",
    "WriteParquet",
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
    "read_csv",
    "read_file",
    "read_json",
    "read_jsonl",
    "read_parquet",
    "read_yaml",
    "set_",
    "sort",
    "switch",
    "write_file",
]
