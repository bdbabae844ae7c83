"""Repeated numbers and strings. Numbers may be packed, unpacked or a mix of the two.

A list's type is an `array` module code: "i", "q" and "Q" are varints, "f" and "d" fixed width.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .hops import FAR, text_from_head
from .scalars import (
    FIXED32,
    FIXED64,
    LENGTH,
    VARINT,
    Input,
    decode_text,
    read_varint,
    signed,
    varint,
)
from .scan import Index, Spans, scan

if TYPE_CHECKING:
    from .bulk import Array

WIRE_TYPE = {"i": VARINT, "q": VARINT, "Q": VARINT, "f": FIXED32, "d": FIXED64}
NUMPY_TYPE = {"i": "<i4", "q": "<i8", "Q": "<u8", "f": "<f4", "d": "<f8"}
_WIDTH = {"i": 4, "q": 8, "Q": 8, "f": 4, "d": 8}

# Lists of fewer bytes than this are quicker without numpy.
_SHORT = 256
_SHORT_TO_COUNT = 1 << 12
_PIECE = 1 << 17


def read_texts(source: Input, spans: Spans, key: int) -> tuple[str, ...]:
    """Every string with `key`."""
    buffer = source.buffer
    texts: list[str] = []
    for found, _, value, end in scan(source, spans):
        if found != key:
            continue
        if type(value) is int:
            texts.append(decode_text(buffer[value:end]))
        else:
            from .table import cut_texts

            texts += cut_texts(buffer, *value)
    return tuple(texts)


def text_batches(source: Input, spans: Spans, key: int) -> Iterator[list[str]]:
    """Every string with `key`, in lists of bounded size."""
    for found, _, value, end in scan(source, spans):
        if found != key:
            continue
        if type(value) is int:
            yield [decode_text(source.buffer[value:end])]
        else:
            from .table import cut_texts

            yield cut_texts(source.buffer, *value)


def measure_texts(source: Input, spans: Spans, key: int) -> tuple[int, int]:
    """How many strings have `key`, and how many bytes they hold. None is decoded."""
    count = size = 0
    for found, _, value, end in scan(source, spans):
        if found == key and type(value) is int:
            count, size = count + 1, size + end - value
        elif found == key:
            count, size = count + value.shape[1], size + int((value[1] - value[0]).sum())
    return count, size


def count_numbers(source: Input, spans: Spans, number: int, code: str) -> int:
    """How many values field `number` has."""
    short = not spans or spans[-1] - spans[0] < _SHORT_TO_COUNT
    return sum(map(len, _parts(source, spans, number, code, short, True)))


def holds_data(found: Index, key: int) -> bool:
    """False if `key` is absent, or is one empty record of bytes or of packed numbers."""
    if key not in found:
        return False
    first, last, start, end = found[key]
    return key & 7 != LENGTH or first < last or start < end


def same_bytes(one: Input, mine: Spans, other: Input, theirs: Spans) -> bool:
    """Whether two single ranges hold the same bytes, and so the same records."""
    if len(mine) != 2 or len(theirs) != 2 or mine[1] - mine[0] != theirs[1] - theirs[0]:
        return False

    def piece(source: Input, start: int, end: int) -> bytes:
        stop = min(end, start + _PIECE)
        source.visit(start)
        source.need(start, stop)
        return bytes(source.buffer[start:stop])

    return all(
        piece(one, mine[0] + at, mine[1]) == piece(other, theirs[0] + at, theirs[1])
        for at in range(0, mine[1] - mine[0], _PIECE)
    )


def read_last_text(source: Input, start: int, end: int, key: int) -> str:
    """A message's singular string field, or "" if it has none."""
    if end - start >= FAR and (text := text_from_head(source, start, end, key)) is not None:
        return text
    first = last = 0
    for found, _, value, after in scan(source, (start, end)):
        if found == key:
            first, last = value, after
    return decode_text(source.buffer[first:last])


def text_pairs(data: bytes, key: int) -> dict[str, str]:
    """The entries of a map of strings, if under 16 KiB of `data` are just those. Else none."""
    pairs = {}
    at, size = 0, len(data)
    try:
        while at < size:
            if data[at] != key or key > 0x7F:
                return {}
            # A length of more than two bytes is taken for one that overruns `data`.
            if (length := data[at + 1]) < 0x80:
                at += 2
            else:
                length += (data[at + 2] - 1) << 7
                at += 3
            end, middle = at + length, at + 2 + data[at + 1]
            if (length := data[middle + 1]) < 0x80:
                start = middle + 2
            else:
                length += (data[middle + 2] - 1) << 7
                start = middle + 3
            if data[at] != 0x0A or data[at + 1] > 0x7F or data[middle] != 0x12:
                return {}
            if start + length != end:
                return {}
            pairs[data[at + 2 : middle].decode()] = data[start:end].decode()
            at = end
    except (IndexError, UnicodeError):
        return {}
    return pairs if at == size else {}


def read_numbers(
    source: Input, spans: Spans, number: int, code: str, *, packed: bool = True
) -> tuple[Any, ...]:
    """Every value of field `number`, as Python numbers. A singular field is never `packed`."""
    if not spans:
        return ()
    values: list[Any] = []
    for part in _parts(source, spans, number, code, spans[-1] - spans[0] < _SHORT, packed):
        values += part if type(part) is list else part.tolist()
    return tuple(values)


def read_arrays(source: Input, spans: Spans, number: int, code: str) -> Iterator[Array]:
    """Every value of field `number`, in arrays of bounded size."""
    import numpy as np

    for part in _parts(source, spans, number, code, False, True):
        yield np.asarray(part, NUMPY_TYPE[code])


def _parts(
    source: Input, spans: Spans, number: int, code: str, short: bool, packable: bool
) -> Iterator[Any]:
    """Lists of the values that were read singly, and arrays of those that were read in bulk."""
    kind = WIRE_TYPE[code]
    unpacked, packed = number << 3 | kind, number << 3 | LENGTH
    singles: list[Any] = []
    for key, at, value, end in scan(source, spans):
        if key == unpacked and type(value) is int:
            singles.append(_single(source, value, code))
        elif key == unpacked or (key == packed and packable):
            if singles:
                yield singles
                singles = []
            if key == unpacked:
                yield _unpacked_run(source, at, value, end, code)
                continue
            bounds = [(value, end)] if type(value) is int else value.T.tolist()
            for start, stop in bounds:
                if kind != VARINT and (stop - start) % _WIDTH[code]:
                    width = _WIDTH[code]
                    reason = f"{stop - start} bytes of packed floats are no multiple of {width}"
                    raise source.error(reason, start)
                if short:
                    yield _packed_singly(source, start, stop, code)
                else:
                    yield from _packed_in_bulk(source, start, stop, code)
        if len(singles) >= _PIECE:
            yield singles
            singles = []
    if singles:
        yield singles


def _single(source: Input, value: int, code: str) -> Any:
    if WIRE_TYPE[code] != VARINT:
        return struct.unpack_from("<" + code, source.buffer, value)[0]
    return value if code == "Q" or value < 1 << 31 else signed(value, 8 * _WIDTH[code])


def _packed_singly(source: Input, at: int, end: int, code: str) -> list[Any]:
    if WIRE_TYPE[code] != VARINT:
        return [_single(source, start, code) for start in range(at, end, _WIDTH[code])]
    values = []
    while at < end:
        value, at = read_varint(source, at, end)
        values.append(_single(source, value, code))
    return values


def _unpacked_run(source: Input, at: int, found: Array, end: int, code: str) -> Array:
    from . import bulk

    if WIRE_TYPE[code] != VARINT:
        return found.view(NUMPY_TYPE[code]).reshape(-1).copy()
    values = bulk.decode_varints(bulk.window(source.buffer, at, end), found, 1)
    return values.astype(NUMPY_TYPE[code])


def _packed_in_bulk(source: Input, at: int, end: int, code: str) -> Iterator[Any]:
    from . import bulk

    while at < end:
        stop = min(end, at + _PIECE)
        source.visit(at)
        source.need(at, stop)
        data = bulk.window(source.buffer, at, stop)
        if WIRE_TYPE[code] != VARINT:
            yield data.view(NUMPY_TYPE[code])
        elif len(lasts := bulk.find_packed(data)):
            yield bulk.decode_varints(data, lasts, 0).astype(NUMPY_TYPE[code])
            stop = at + int(lasts[-1]) + 1
        else:
            yield _packed_singly(source, at, stop, code)  # raises, and names the fault
        at = stop


def encode_numbers(values: array[Any], tag: bytes) -> bytes:
    """Each of `values` after `tag`, which is empty for a packed list."""
    code = values.typecode
    if len(values) < 64:
        encode = varint if WIRE_TYPE[code] == VARINT else struct.Struct("<" + code).pack
        return b"".join([tag + encode(value) for value in values])
    import numpy as np

    from . import bulk

    numbers = np.frombuffer(values, code)
    parts = (numbers[at : at + _PIECE] for at in range(0, len(numbers), _PIECE))
    if WIRE_TYPE[code] == VARINT:
        return b"".join(bulk.encode_varints(part.astype(np.uint64), tag) for part in parts)
    return b"".join(bulk.encode_fixed(part.astype(NUMPY_TYPE[code]), tag) for part in parts)
