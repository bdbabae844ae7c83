"""Converts between numpy values and the little-endian, bit-packed layout of `raw_data`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...wire.bulk import Array
from ..datatype import LAYOUTS, DataType
from . import minifloats

CHUNK = 1 << 18
"""Elements in each piece of a long pass. They fill whole bytes at every width."""

_BY_NAME = {layout.name: dtype for dtype, layout in LAYOUTS.items()}


def as_array(values: Any) -> Array:
    """Like `np.asarray`, but text stays as objects: numpy's strings drop their trailing NULs."""
    first = values
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    return np.asarray(values, object if isinstance(first, (str, bytes)) else None)


def type_of(array: Array) -> DataType:
    """The element type of an array of numpy's or of ml_dtypes'."""
    if array.dtype.kind in "OSTU":
        return DataType.STRING
    if array.dtype.name not in _BY_NAME:
        raise TypeError(f"ONNX has no element type for {array.dtype}")
    return _BY_NAME[array.dtype.name]


def decode(raw: Any, dtype: DataType, count: int) -> Array:
    """The first `count` values in `raw`, flat. For numpy's own types this copies nothing."""
    layout = LAYOUTS[dtype]
    if layout.native:
        values: Array = np.frombuffer(raw, np.dtype(layout.name).newbyteorder("<"), count)
        return values
    patterns: Array = np.frombuffer(raw, "<u2" if layout.bits == 16 else np.uint8)
    if layout.bits < 8:
        patterns = _unpack(patterns, layout.bits)
    patterns = patterns[:count]
    if layout.values == "float32":
        return minifloats.to_float32(patterns, dtype)
    if layout.values == "uint8":
        return patterns
    spare = 8 - layout.bits
    return (patterns << spare).view(np.int8) >> spare


def encode(arrays: Iterable[Any], dtype: DataType) -> Iterator[memoryview]:
    """The values of `arrays`, one after another in C order, converted to `dtype`, in pieces."""
    flat = (piece for array in arrays for piece in _flat_pieces(np.asarray(array)))
    return pack((bit_patterns(piece, dtype) for piece in flat), LAYOUTS[dtype].bits)


def pack(pieces: Iterable[Array], bits: int) -> Iterator[memoryview]:
    """The bytes of flat arrays of bit patterns. Those narrower than a byte are packed."""
    if bits < 8:
        pieces = (_pack(piece, bits) for piece in regroup(pieces, CHUNK))
    for piece in pieces:
        little = np.ascontiguousarray(piece, piece.dtype.newbyteorder("<"))
        yield little.view(np.uint8).data


def regroup(pieces: Iterable[Array], size: int) -> Iterator[Array]:
    """The same elements in arrays of exactly `size`, but for the last."""
    waiting: list[Array] = []
    count = 0
    for piece in pieces:
        while count + len(piece) >= size:
            head, piece = piece[: size - count], piece[size - count :]
            yield np.concatenate([*waiting, head]) if waiting else head
            waiting, count = [], 0
        if len(piece):
            waiting.append(piece.copy())  # its producer may fill the same array again
            count += len(piece)
    if waiting:
        yield np.concatenate(waiting)


def _flat_pieces(array: Array) -> Iterator[Array]:
    if array.size <= CHUNK or array.ndim == 1 or array.flags.c_contiguous:
        flat = array.reshape(-1)
        return (flat[at : at + CHUNK] for at in range(0, len(flat), CHUNK))
    # Flattening a strided array copies it, so that is done a few rows at a time.
    rows = CHUNK // (array.size // len(array))
    parts = (array[at : at + rows] for at in range(0, len(array), rows)) if rows else array
    return (piece for part in parts for piece in _flat_pieces(part))


def bit_patterns(values: Array, dtype: DataType) -> Array:
    """Flat values as `dtype`: one array element for each, of numpy's type or of bit patterns."""
    layout, given = LAYOUTS[dtype], type_of(values)
    if given == dtype:
        return values if layout.native else values.view(f"u{values.itemsize}")
    if given == DataType.STRING or (values.dtype.kind == "c" and "complex" not in layout.name):
        raise TypeError(f"an array of {values.dtype} cannot become {dtype.name}")
    values = values.astype(LAYOUTS[given].values, copy=False)
    kind = np.dtype(layout.values).kind
    with np.errstate(over="ignore", invalid="ignore"):
        if kind in "fc":
            if layout.native:
                return values.astype(layout.values)
            return minifloats.from_floats(values, dtype)
        converted = values.astype(layout.values)
    low = -(1 << layout.bits - 1) if kind == "i" else 0
    high = 1 if kind == "b" else low + (1 << layout.bits) - 1
    if not low <= values.min().item() <= values.max().item() <= high or (converted != values).any():
        raise ValueError(f"{dtype.name} holds only whole numbers from {low} to {high}")
    return converted


def _group(bits: int) -> tuple[int, int, str]:
    """How many elements fill how many whole bytes, and a type that holds those bytes."""
    size = math.lcm(bits, 8) // 8
    return size * 8 // bits, size, "u1" if size == 1 else "<u4"


def _in_rows(flat: Array, columns: int) -> Array:
    padding = np.zeros(-len(flat) % columns, flat.dtype)
    return (np.concatenate([flat, padding]) if len(padding) else flat).reshape(-1, columns)


def _unpack(data: Array, bits: int) -> Array:
    count, size, word = _group(bits)
    rows = _in_rows(data, size)
    words = rows[:, 0].astype(word)
    for byte in range(1, size):
        words |= rows[:, byte].astype(word) << 8 * byte
    patterns = np.empty((len(words), count), np.uint8)
    for column in range(count):
        patterns[:, column] = words >> column * bits & (1 << bits) - 1
    return patterns.reshape(-1)


def _pack(patterns: Array, bits: int) -> Array:
    count, size, word = _group(bits)
    rows = _in_rows(patterns.astype(np.uint8) & (1 << bits) - 1, count)
    words = np.zeros(len(rows), word)
    for column in range(count):
        words |= rows[:, column].astype(word) << column * bits
    data = words.view(np.uint8).reshape(len(rows), -1)[:, :size].reshape(-1)
    return data[: (len(patterns) * bits + 7) // 8]
