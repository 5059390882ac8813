"""Arrow's tables and arrays, in its own stream format."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from anabranch.model.errors import ValueRefused
from anabranch.state.libraries import Kind, Origins, as_columns, as_list, by_label

_SAFE_FROM = 15
"""Until 14.0.1, reading a stream could unpickle an extension type that it named."""
_origins = Origins()


def _refuse_python_types(kind: Any) -> None:
    """They come back only in a process that has registered them, and by running its code."""
    if isinstance(kind, pa.ExtensionType):
        raise ValueRefused(
            f"the extension type {kind.extension_name} is defined in Python. "
            "Cast it to its storage type."
        )
    if isinstance(kind, pa.BaseExtensionType):
        _refuse_python_types(kind.storage_type)
    elif isinstance(kind, pa.DictionaryType):
        _refuse_python_types(kind.value_type)
    for index in range(kind.num_fields):
        _refuse_python_types(kind.field(index).type)


def _write(table: Any) -> bytes:
    for kind in table.schema.types:
        _refuse_python_types(kind)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    data: bytes = sink.getvalue().to_pybytes()
    again = _open(data).read_all()
    again.validate(full=True)
    if again.shape != table.shape or not again.schema.equals(table.schema, check_metadata=True):
        raise ValueRefused("Arrow's stream format would change its schema or its length.")
    return data


def _open(data: bytes) -> Any:
    if int(pa.__version__.partition(".")[0]) < _SAFE_FROM:
        raise ImportError(name=f"pyarrow {_SAFE_FROM} or later")
    return pa.ipc.open_stream(data)


def _kind(
    cls: type,
    wrap: Callable[[Any], Any],
    unwrap: Callable[[Any], Any],
    show: Callable[[Any], Any],
    make: Callable[[Any], Any],
) -> Kind:
    """`wrap` makes a table or a batch of the value, and `unwrap` gets it from a stream."""

    def split(value: Any) -> list[Any]:
        return [_origins.get(value) or _write(wrap(value))]

    def join(data: bytes) -> Any:
        value = unwrap(_open(data))
        value.validate(full=True)  # a damaged offset would otherwise be followed
        return _origins.add(value, data)

    tag = f"pyarrow.{cls.__name__}"
    return Kind(tag, cls, split, join, show, lambda data, _: make(data), family=True)


def _show_list(array: Any) -> Any:
    try:
        return array.to_pylist()
    except (ValueError, OverflowError):  # Python's own types cannot hold every time
        return array.to_string(window=len(array), skip_new_lines=True)


def _show_table(table: Any) -> Any:
    return by_label(table.schema.names, list(map(_show_list, table.columns)))


KINDS = [
    _kind(
        pa.Table,
        lambda table: table,
        lambda stream: stream.read_all(),
        _show_table,
        lambda data: pa.table(as_columns(data)),
    ),
    _kind(
        pa.RecordBatch,
        lambda batch: batch,
        lambda stream: stream.read_next_batch(),
        _show_table,
        lambda data: pa.record_batch(as_columns(data)),
    ),
    _kind(
        pa.ChunkedArray,
        lambda chunks: pa.table([chunks], [""]),
        lambda stream: stream.read_all().column(0),
        _show_list,
        lambda data: pa.chunked_array([as_list(data)]),
    ),
    _kind(
        pa.Array,
        lambda array: pa.record_batch([array], [""]),
        lambda stream: stream.read_next_batch().column(0),
        _show_list,
        lambda data: pa.array(as_list(data)),
    ),
    _kind(
        pa.Scalar,
        lambda scalar: pa.record_batch([pa.repeat(scalar, 1)], [""]),
        lambda stream: stream.read_next_batch().column(0)[0],
        lambda scalar: scalar.as_py(),
        pa.scalar,
    ),
]
