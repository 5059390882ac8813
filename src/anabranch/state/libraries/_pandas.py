"""pandas' frames and series, column by column.

A trip through Arrow would lose too much: None against NaN, mixed objects, labels that are not text.
"""

from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from anabranch.model.errors import ValueRefused
from anabranch.state.libraries import Kind, as_columns, as_list, by_label
from anabranch.state.libraries._numpy import pack, unpack
from anabranch.state.standard import join_zone, split_zone

_MASKED = {
    cls.__name__: cls
    for cls in (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
}


def _split_values(holder: Any) -> list[Any]:
    """The values of a series or an index."""
    dtype, array = holder.dtype, holder.array
    if isinstance(dtype, np.dtype):
        return ["numpy", pack(np.asarray(array))]
    if type(dtype) is pd.CategoricalDtype:
        return ["category", pack(array.codes), _split_index(dtype.categories), dtype.ordered]
    if type(dtype) is pd.DatetimeTZDtype:
        return ["zoned", pack(np.asarray(array.tz_convert(None))), split_zone(dtype.tz)]
    if type(array) in _MASKED.values():
        values = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return ["masked", type(array).__name__, pack(values), pack(array.isna())]
    if type(dtype) is pd.StringDtype:
        if dtype.storage == "python":
            content = array.to_numpy(object, na_value=None).tolist()
        else:
            content = array.__arrow_array__()
        return ["text", content, dtype.storage, dtype.na_value]
    if type(dtype) is pd.ArrowDtype:
        return ["arrow", array.__arrow_array__()]
    if type(dtype) is pd.PeriodDtype:
        return ["period", pack(array.asi8), dtype.name]
    if type(dtype) is pd.IntervalDtype:
        return ["interval", _split_values(array.left), _split_values(array.right), array.closed]
    raise ValueRefused(f"pandas' dtype {dtype} cannot be stored. Convert it with astype.")


def _join_values(parts: list[Any]) -> Any:
    match parts:
        case "numpy", values:
            return unpack(*values)
        case "category", codes, categories, ordered:
            return pd.Categorical.from_codes(unpack(*codes), _join_index(categories), ordered)
        case "zoned", values, zone:
            return pd.array(unpack(*values)).tz_localize("UTC").tz_convert(join_zone(zone))
        case "masked", name, values, mask:
            return _MASKED[name](unpack(*values), unpack(*mask))
        case "text", content, storage, missing:
            options = {} if missing is pd.NA else {"na_value": np.nan}
            dtype = pd.StringDtype(storage, **options)
            if storage == "python":
                return pd.array(content, dtype)
            return dtype.construct_array_type()(content, **({"dtype": dtype} if options else {}))
        case "arrow", content:
            return pd.arrays.ArrowExtensionArray(content)
        case "period", ordinals, name:
            return pd.arrays.PeriodArray(unpack(*ordinals), dtype=pd.PeriodDtype(name))
        case "interval", left, right, closed:
            return pd.arrays.IntervalArray.from_arrays(*map(_join_values, (left, right)), closed)
    raise ValueError("its kind of column is unknown")


def _split_index(index: Any) -> list[Any]:
    if type(index) is pd.RangeIndex:
        return ["range", index.name, index.start, index.stop, index.step]
    if type(index) is pd.MultiIndex:
        levels = list(map(_split_index, index.levels))
        return ["levels", list(index.names), levels, [pack(np.asarray(c)) for c in index.codes]]
    if not type(index).__module__.startswith("pandas"):
        raise ValueRefused(f"an index of the class {type(index).__name__} cannot be stored.")
    step = index.freq if type(index) in (pd.DatetimeIndex, pd.TimedeltaIndex) else None
    if step is not None and not _has_name(step):
        raise ValueRefused(f"the index's frequency {step!r} has no name. Set its freq to None.")
    return ["values", index.name, _split_values(index), None if step is None else step.freqstr]


def _has_name(step: Any) -> bool:
    try:
        return bool(to_offset(step.freqstr) == step)
    except ValueError:
        return False


def _join_index(parts: list[Any]) -> Any:
    match parts:
        case "range", name, start, stop, step:
            return pd.RangeIndex(start, stop, step, name=name)
        case "levels", names, levels, codes:
            codes = [unpack(*each) for each in codes]
            return pd.MultiIndex(list(map(_join_index, levels)), codes, names=names)
    _, name, values, step = parts
    values = _join_values(values)
    index = pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    return index if step is None else type(index)(index, freq=step)


def _column(parts: list[Any], **options: Any) -> Any:
    values = _join_values(parts)  # its dtype is given again, or objects would be taken for text
    return pd.Series(values, dtype=values.dtype, copy=False, **options)


def _split_common(table: Any) -> list[Any]:
    return [_split_index(table.index), table.attrs, table.flags.allows_duplicate_labels]


def _join_common(table: Any, index: list[Any], attrs: dict[Any, Any], duplicates: bool) -> Any:
    table.index, table.attrs = _join_index(index), attrs
    table.flags.allows_duplicate_labels = duplicates
    return table


def _split_frame(frame: Any) -> list[Any]:
    columns = []
    for label, column in frame.items():
        try:
            columns.append(_split_values(column))
        except ValueRefused as refusal:
            raise refusal.under(label) from None
    return [columns, _split_index(frame.columns), len(frame), *_split_common(frame)]


def _join_frame(columns: list[Any], labels: list[Any], length: int, *common: Any) -> Any:
    frame = pd.DataFrame(dict(enumerate(map(_column, columns))), index=pd.RangeIndex(length))
    frame.columns = _join_index(labels)
    return _join_common(frame, *common)


def _is_unlabelled(table: Any) -> bool:
    return table.index.name is None and bool(table.index.equals(pd.RangeIndex(len(table))))


def _show_frame(frame: Any) -> Any:
    if not _is_unlabelled(frame):
        frame = frame.set_flags(allows_duplicate_labels=True).reset_index(allow_duplicates=True)
    return by_label(list(frame.columns), [column.tolist() for _, column in frame.items()])


def _show_series(series: Any) -> Any:
    values = series.tolist()
    return values if _is_unlabelled(series) else by_label(list(series.index), values)


def _split_timestamp(moment: Any) -> list[Any]:
    return [moment.to_datetime64(), split_zone(moment.tz)]


def _join_timestamp(moment: Any, zone: Any) -> Any:
    naive = pd.Timestamp(moment)
    return naive if zone is None else naive.tz_localize("UTC").tz_convert(join_zone(zone))


def _from_text(cls: Any) -> Any:
    return lambda data, _: cls(str.__str__(data))


KINDS = [
    Kind(
        "pandas.DataFrame",
        pd.DataFrame,
        _split_frame,
        _join_frame,
        _show_frame,
        lambda data, _: pd.DataFrame(as_columns(data)),
        mutable=True,
    ),
    Kind(
        "pandas.Series",
        pd.Series,
        lambda series: [_split_values(series), series.name, *_split_common(series)],
        lambda values, name, *common: _join_common(_column(values, name=name), *common),
        _show_series,
        lambda data, _: pd.Series(data if type(data) is dict else as_list(data)),
        mutable=True,
    ),
    Kind(
        "pandas.Index",
        pd.Index,
        _split_index,
        lambda *parts: _join_index(list(parts)),
        list,
        lambda data, _: pd.Index(as_list(data)),
        mutable=True,  # its name
        family=True,
    ),
    Kind(
        "pandas.Timestamp",
        pd.Timestamp,
        _split_timestamp,
        _join_timestamp,
        pd.Timestamp.isoformat,
        _from_text(pd.Timestamp),
    ),
    Kind(
        "pandas.Timedelta",
        pd.Timedelta,
        lambda span: [span.to_timedelta64()],
        pd.Timedelta,
        pd.Timedelta.isoformat,
        _from_text(pd.Timedelta),
    ),
    Kind("pandas.NaT", type(pd.NaT), lambda _: [], lambda: pd.NaT, lambda _: None),
    Kind("pandas.NA", type(pd.NA), lambda _: [], lambda: pd.NA, lambda _: None),
]
