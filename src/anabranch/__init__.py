"""Typed workflow graphs that run in parallel, survive `kill -9`, and need one SQLite file."""

from anabranch.authoring.base import Body, Step
from anabranch.authoring.flow import Flow
from anabranch.authoring.nodes import Node, node
from anabranch.authoring.steps import (
    Break,
    Continue,
    Embed,
    End,
    Goto,
    Group,
    Loop,
    Scatter,
    Sleep,
    Split,
    Try,
    Wait,
)
from anabranch.authoring.strategies import Append, Map, Partition, Reduce
from anabranch.engine.engine import Engine
from anabranch.engine.handle import Handle
from anabranch.engine.run import Run, RunError
from anabranch.model.errors import AnabranchError, FlowError, StoreError, UsageError
from anabranch.model.retry import Retry
from anabranch.runtime.code import Migration, Result, Strategy
from anabranch.runtime.context import Context
from anabranch.runtime.events import Event
from anabranch.runtime.failure import Failure
from anabranch.runtime.parameters import Expression, PerItem, StatePath
from anabranch.state.blob import Blob
from anabranch.state.custom import TypeCodec
from anabranch.state.secret import Secret

__all__ = [
    "AnabranchError",
    "Append",
    "Blob",
    "Body",
    "Break",
    "Context",
    "Continue",
    "Embed",
    "End",
    "Engine",
    "Event",
    "Expression",
    "PerItem",
    "StatePath",
    "Failure",
    "Flow",
    "FlowError",
    "Goto",
    "Group",
    "Handle",
    "Loop",
    "Map",
    "Migration",
    "Node",
    "Partition",
    "Reduce",
    "Result",
    "Retry",
    "Run",
    "RunError",
    "Scatter",
    "Secret",
    "Sleep",
    "Split",
    "Step",
    "StoreError",
    "Strategy",
    "Try",
    "TypeCodec",
    "UsageError",
    "Wait",
    "node",
]
