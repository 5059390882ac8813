"""NumPy's arrays and scalars, as a description and raw bytes."""

from typing import Any, get_args

import numpy as np

from anabranch.model.errors import ValueRefused
from anabranch.state import masking
from anabranch.state.libraries import Kind, as_list


def _describe(dtype: Any) -> Any:
    if dtype.names is not None:
        fields = [dtype.fields[name] for name in dtype.names]
        return {
            "names": list(dtype.names),
            "formats": [_describe(field[0]) for field in fields],
            "offsets": [field[1] for field in fields],
            "titles": [field[2] if len(field) > 2 else None for field in fields],
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
        }
    if dtype.subdtype is not None:
        return [_describe(dtype.base), dtype.shape]
    if dtype.kind == "T":
        return ("T", dtype.coerce, *([dtype.na_object] if hasattr(dtype, "na_object") else []))
    # Of two classes of integer with one size, only the letter tells which is meant.
    twin = dtype.kind in "iu" and np.dtype(dtype.str).type is not dtype.type
    return dtype.str[0] + dtype.char if twin else dtype.str


def _dtype(described: Any) -> Any:
    match described:
        case dict():
            return np.dtype({**described, "formats": list(map(_dtype, described["formats"]))})
        case list([base, shape]):
            return np.dtype((_dtype(base), shape))
        case tuple([_, coerce, *missing]):
            options = {"na_object": missing[0]} if missing else {}
            return np.dtypes.StringDType(coerce=coerce, **options)
    return np.dtype(described)


def _parts(dtype: Any) -> list[Any]:
    """A dtype and all those inside it."""
    inner = [dtype.base] if dtype.subdtype else [dtype[name] for name in dtype.names or ()]
    return [dtype, *(part for each in inner for part in _parts(each))]


def pack(array: Any, order: Any = "C") -> list[Any]:
    dtype = array.dtype
    described = _describe(dtype)
    again = _dtype(described)
    pairs = zip(_parts(dtype), _parts(again), strict=True)
    if again != dtype or any(a.type is not b.type or a.metadata for a, b in pairs):
        raise ValueRefused(f"the dtype {dtype} has metadata, or a class of its own.")
    if dtype.kind in "OT":
        return [described, list(array.shape), array.ravel(order).tolist()]
    if dtype.hasobject:
        raise ValueRefused("a structured array that holds objects cannot be stored.")
    data = array.tobytes(order)
    if masking.refused and any(part.kind == "U" for part in _parts(dtype)):
        masking.refuse_revealed(data.replace(b"\0", b"").decode("latin-1"))  # it is UTF-32
    return [described, list(array.shape), data]


def unpack(described: Any, shape: list[int], content: Any, order: Any = "C") -> Any:
    dtype = _dtype(described)
    array = np.empty(shape, dtype, order)
    flat = array.reshape(-1, order=order)
    if dtype.kind in "OT":
        flat[:] = np.fromiter(content, object, len(content))  # which keeps a list as one item
    elif array.nbytes:
        # As bytes, so that padding is kept too. NumPy allows no such view of objects.
        flat.view(np.uint8).data[:] = content
    return array


def _split(array: Any) -> list[Any]:
    order = "F" if array.flags.fnc else "C"
    return [*pack(array, order), order, array.flags.writeable]


def _join(described: Any, shape: list[int], content: Any, order: str, writeable: bool) -> Any:
    array = unpack(described, shape, content, order)
    array.flags.writeable = writeable
    return array


def _split_scalar(scalar: Any) -> list[Any]:
    described, _, data = pack(np.asarray(scalar))
    return [described, data]


def show(value: Any) -> Any:
    if value.dtype.names and not value.ndim:
        return {name: show(np.asarray(value[name])) for name in value.dtype.names}
    if value.dtype.kind in "mM" or value.dtype.names or value.dtype.char in "gG":
        # `tolist` would give nanoseconds as a bare number, and leave long floats as they are.
        return list(map(show, value)) if value.ndim else str(value)
    return value.tolist()


def _make(data: Any, scalar: Any) -> Any:
    found = np.array(data)
    leaves = {type(each) for each in np.array(data, object).flat}
    if found.dtype.hasobject or (len(leaves) > 1 and leaves != {int, float}):
        raise TypeError("mixed")
    if scalar not in np.sctypeDict.values():
        return found
    wanted = np.dtype(scalar).kind
    if found.size and wanted not in {"i": "iufc", "u": "iufc", "f": "fc", "U": "UM"}.get(
        found.dtype.kind, found.dtype.kind
    ):
        raise TypeError("another kind")
    return np.array(data, scalar)


def _make_array(data: Any, hint: Any) -> Any:
    scalars = [scalar for dtype in get_args(hint)[1:] for scalar in get_args(dtype)]
    return _make(as_list(data), scalars[0] if scalars else None)


def _make_scalar(data: Any, hint: Any) -> Any:
    return _make(data, hint)[()]


KINDS = [
    Kind("numpy.ndarray", np.ndarray, _split, _join, show, _make_array, mutable=True),
    # An array would drop the zeros at the end of these two.
    Kind("numpy.str_", np.str_, lambda s: [str.__str__(s)], np.str_, str.__str__, _make_scalar),
    Kind("numpy.bytes_", np.bytes_, lambda b: [b[:]], np.bytes_, lambda b: b[:]),
    *(
        Kind(
            f"numpy.{cls.__name__}",
            cls,
            _split_scalar,
            lambda described, data: unpack(described, [], data)[()],
            show,
            _make_scalar,
            mutable=cls is np.void,  # a row of a structured array
            family=True,
        )
        for cls in (np.void, np.generic)
    ),
]
