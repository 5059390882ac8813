"""Polars' frames and series, in Arrow's stream format, which Polars writes by itself."""

import io
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import polars as pl

from anabranch.model.errors import ValueRefused
from anabranch.state.libraries import Kind, Origins, as_columns, as_list

_origins = Origins()


def _write(frame: pl.DataFrame) -> bytes:
    if pl.Object in frame.dtypes:
        raise ValueRefused("a column of Python objects cannot be stored. Cast it, or use a list.")
    sink = io.BytesIO()
    try:
        frame.write_ipc_stream(sink, compat_level=pl.CompatLevel.newest())
    except pl.exceptions.PanicException as error:  # it is no Exception
        raise ValueError(error) from None
    return sink.getvalue()


def _read(data: bytes) -> pl.DataFrame:
    try:
        return pl.read_ipc_stream(io.BytesIO(data))
    except pl.exceptions.PanicException as error:
        raise ValueError(error) from None


def _split(wrap: Callable[[Any], pl.DataFrame], value: Any) -> list[Any]:
    data = _write(frame := wrap(value))
    if origin := _origins.get(value):
        stored, untouched = origin
        if data == stored or data == untouched():
            return [stored]
    again = _read(data)
    if again.schema != frame.schema or again.shape != frame.shape:
        raise ValueRefused("Arrow's stream format would change its schema or its length.")
    return [data]


def _join(unwrap: Callable[[pl.DataFrame], Any], data: bytes) -> Any:
    frame = _read(data)
    # A clone shares the memory, and Polars copies what is shared before it changes it.
    return _origins.add(unwrap(frame.clone()), (data, cache(partial(_write, frame))))


KINDS = [
    Kind(
        "polars.DataFrame",
        pl.DataFrame,
        partial(_split, pl.DataFrame.clone),
        partial(_join, lambda frame: frame),
        lambda frame: frame.to_dict(as_series=False),
        lambda data, _: pl.DataFrame(as_columns(data)),
        mutable=True,
    ),
    Kind(
        "polars.Series",
        pl.Series,
        partial(_split, pl.Series.to_frame),
        partial(_join, pl.DataFrame.to_series),
        pl.Series.to_list,
        lambda data, _: pl.Series(as_list(data)),
        mutable=True,
    ),
]
