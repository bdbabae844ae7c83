"""The elements of small tensors: reading them, and moving them about without numpy."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import LazyOnnxError
from ..ir.datatype import LAYOUTS, DataType
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor
from .dims import Expr, short
from .values import Element, Shape, Value

MOST = 256
"""The most elements that are followed in an int64 or int32 tensor."""
MOST_OTHERS = 16
"""The same for other types, of which shapes need only a few scales and bounds."""

_CODES = {
    DataType.INT64: "q",
    DataType.INT32: "i",
    DataType.INT16: "h",
    DataType.INT8: "b",
    DataType.UINT64: "Q",
    DataType.UINT32: "I",
    DataType.UINT16: "H",
    DataType.UINT8: "B",
    DataType.BOOL: "?",
    DataType.FLOAT: "f",
    DataType.DOUBLE: "d",
}
FLOATS = (DataType.FLOAT, DataType.DOUBLE)
WIDE_INTEGERS = (DataType.INT64, DataType.INT32)
_EXACT_UNDER = dict(zip(FLOATS + WIDE_INTEGERS, (2**24, 2**53, 2**63, 2**31), strict=True))


def is_small(shape: Shape | None, dtype: DataType = DataType.INT64) -> bool:
    """Whether the contents of such a tensor are followed."""
    if shape is None or dtype not in _CODES:
        return False
    if not all(type(dim) is int and 0 <= dim <= MOST for dim in shape):
        return False
    # The other dims of an empty tensor count too, since moving elements steps through them.
    return bool(math.prod(filter(None, shape)) <= (MOST if dtype in WIDE_INTEGERS else MOST_OTHERS))


def tensor_type(tensor: Tensor | SparseTensor) -> Value:
    shape = tensor.shape
    return Value(tensor.dtype, shape if min(shape, default=0) >= 0 else None)


def read_tensor(tensor: Tensor) -> Value:
    """A tensor's type, with its contents if it is small and they can be read."""
    dtype, shape = tensor.dtype, tensor.shape
    if not is_small(shape, dtype):
        return tensor_type(tensor)
    count = math.prod(shape)
    try:
        elements = getattr(tensor, LAYOUTS[dtype].field)
        if tensor.data_location or len(tensor.raw_data) or len(elements) != count:
            elements = struct.unpack(f"<{count}{_CODES[dtype]}", tensor.raw())
    except (LazyOnnxError, OSError):  # such as a data file that is absent
        return Value(dtype, shape)
    return filled(dtype, shape, elements)


def filled(dtype: DataType, shape: Shape, elements: Iterable[Element]) -> Value:
    """A tensor of `elements`, each converted to `dtype` as Cast would."""
    if not is_small(shape, dtype):
        return Value(dtype, shape)
    contents = tuple(_converted(element, dtype) for element in elements)
    known = not contents or any(element is not None for element in contents)
    return Value(dtype, shape, contents if known and len(contents) == math.prod(shape) else None)


def _converted(element: Element, dtype: DataType) -> Element:
    if element is None:
        return None
    if isinstance(element, Expr):
        low, high = element.bounds
        if dtype == DataType.BOOL:
            return 1 if low > 0 or high < 0 else None
        return short(element) if _stays_exact(element, _EXACT_UNDER.get(dtype, 0)) else None
    if dtype == DataType.BOOL:
        return int(element != 0)
    if dtype in FLOATS:
        # Values are compared to share work, and neither NaN nor -0.0 compares as itself.
        if not abs(element) < 1e38 or (isinstance(element, int) and abs(element) > 2**53):
            return None
        rounded = float32(element) if dtype == DataType.FLOAT else float(element)
        return None if rounded == 0 and math.copysign(1, rounded) < 0 else rounded
    bits = LAYOUTS[dtype].bits
    low = -(1 << bits - 1) if _CODES[dtype].islower() else 0
    return int(element) if low <= element < low + (1 << bits) else None


def _stays_exact(element: Expr, limit: int) -> bool:
    """False if ordinary sizes would take it past `limit`, as they do a hash or `size + INT_MAX`."""
    if element.bounds[0] > limit // 2 or element.bounds[1] < -limit // 2:
        return False
    return all((c * c if atoms else 2 * abs(c)) < limit for atoms, c in element.terms.items())


def float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def strides_of(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def picked(elements: Sequence[Any], offsets: Iterable[Iterable[int]]) -> list[Any]:
    """The elements at every sum of one offset from each axis, in C order."""
    positions = [0]
    for axis in map(list, offsets):
        positions = [position + offset for position in positions for offset in axis]
    return [elements[position] for position in positions]


def taken(elements: Sequence[Any], shape: Shape, indices: Mapping[int, Sequence[int]]) -> list[Any]:
    """The elements at these indices along some axes, and at all indices along the others."""
    offsets = (
        [index * stride for index in indices.get(axis, range(shape[axis]))]
        for axis, stride in enumerate(strides_of(shape))
    )
    return picked(elements, offsets)


def expanded(elements: Sequence[Any], shape: Shape, target: Shape) -> Sequence[Any]:
    """The elements broadcast from `shape` to `target`."""
    if shape == target:
        return elements
    shape = (1,) * (len(target) - len(shape)) + shape
    repeats = {axis: [0] * size for axis, size in enumerate(target) if shape[axis] == 1}
    return taken(elements, shape, repeats)


def may_decide_a_shape(dtype: DataType, shape: Shape) -> bool:
    """Whether a tensor may be a Reshape's target, a Resize's scales, a condition, and so on."""
    if dtype == DataType.BOOL:  # an If's condition, or a Compress's of any length
        return len(shape) <= 1
    usual = dtype in WIDE_INTEGERS or (dtype in FLOATS and len(shape) <= 1)
    return usual and is_small(shape, dtype)
