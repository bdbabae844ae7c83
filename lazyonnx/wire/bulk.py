"""Many records at once, with numpy.

Nothing here reports bad bytes. These functions take what is plainly well formed and stop, and
`scan` reads the rest, so the two cannot disagree about an error.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .scalars import FIXED_WIDTH, LENGTH, VARINT, Buffer

Array = NDArray[Any]


def window(buffer: Buffer, start: int, end: int) -> Array:
    return np.frombuffer(buffer, np.uint8, end - start, start)


def find_run(buffer: Buffer, key: int, start: int, stop: int) -> tuple[Array, int] | None:
    """The records with a one-byte `key` that follow each other from `start`, and where they end.

    A record is accepted only if another with the same key starts where it ends, so the last is left
    to `scan`. The array holds the payloads' starts and ends as two rows (length-delimited), the
    position of each value's last byte counted from `start` (varints), or one row of bytes per value
    (fixed width).
    """
    data, kind = window(buffer, start, stop), key & 7
    if len(data) < 16 or not 8 <= key < 0x80:
        return None
    if kind == LENGTH:
        bounds = _delimited_run(data, key) + start
        return (bounds, int(bounds[1, -1])) if bounds.size else None
    if kind == VARINT:
        lasts = _varint_run(data, key)
        return (lasts, start + int(lasts[-1]) + 1) if lasts.size else None
    if kind not in FIXED_WIDTH:
        return None
    step = FIXED_WIDTH[kind] + 1
    size = step * _leading(data[step::step] == key)
    return (data[:size].reshape(-1, step)[:, 1:], start + size) if size else None


def _leading(good: Array) -> int:
    """How many values are true before the first false one."""
    return len(good) if good.all() else int(good.argmin())


def read_short_varints(data: Array, at: Array, skip: int = 1) -> tuple[Array, Array, Array]:
    """`skip` bytes after each place: a varint's value, its end, and whether two bytes hold it."""
    low = data[skip:].take(at, mode="clip")
    wide = low >> 7
    high = data[skip + 1 :].take(at, mode="clip") * wide
    return high.astype(np.uint16) << 7 | low & 0x7F, at + (wide + (skip + 1)), high < 0x80


def _delimited_run(data: Array, key: int) -> Array:
    # Every byte that equals the key might start a record, and then its length says where the next
    # would be. The true records are the chain from the first.
    at = np.flatnonzero(data == key)
    lengths, starts, short = read_short_varints(data, at)
    ends = starts + lengths
    linked = np.flatnonzero(short & (ends < len(data)) & (data.take(ends, mode="clip") == key))
    if not len(linked) or linked[0]:
        return np.empty((2, 0), np.intp)
    at, ends = at.take(linked), ends.take(linked)
    # Nearly always, the false ones lie wholly inside true ones, which is quick to see.
    chain = np.flatnonzero(at >= np.maximum.accumulate(np.append(0, ends[:-1])))
    chain = chain[: 1 + _leading(ends.take(chain[:-1]) == at.take(chain[1:]))]
    if chain[-1] < len(at) // 2:
        chain = _follow(at, ends)
    return np.stack([starts.take(linked.take(chain)), ends.take(chain)])


def _follow(at: Array, ends: Array) -> Array:
    """The records that lead one to the next from the first, found by pointer doubling."""
    count = len(at)
    following = at.searchsorted(ends)
    jump = np.append(np.where(at.take(following, mode="clip") == ends, following, count), count)
    chain = np.zeros(1, np.intp)
    while chain[-1] != count:
        chain = np.concatenate([chain, jump[chain]])
        jump = jump[jump]
    return chain[: chain.searchsorted(count)]


def _varint_run(data: Array, key: int) -> Array:
    pairs = data[: len(data) // 2 * 2].view("<u2")
    narrow = _leading(pairs & 0x80FF == key)
    if narrow > len(pairs) // 2 + 1:  # values below 128 need no search
        return np.arange(1, 2 * narrow - 2, 2)
    # Keys and values both end in a byte below 0x80, and they alternate.
    lasts = np.flatnonzero(data[:-1] < 0x80)[1::2].copy()
    lasts = lasts[: _leading(data[1:].take(lasts) == key)]
    return lasts[: _within_64_bits(data, lasts, 1)]


def _within_64_bits(data: Array, lasts: Array, gap: int) -> int:
    """How many leading varints are valid, when `gap` bytes come before each."""
    if not len(lasts):
        return 0
    # Only a varint of ten bytes can be too long, and that has four high bytes in one aligned word.
    words = data[: lasts[-1] // 4 * 4].view("<u4")
    if not (words & 0x8080_8080 == 0x8080_8080).any():
        return len(lasts)
    return _leading(np.diff(lasts, prepend=-1) + (data.take(lasts) > 1) <= 10 + gap)


def find_packed(data: Array) -> Array:
    """The position of the last byte of each whole, valid varint at the start of `data`."""
    lasts = np.flatnonzero(data < 0x80)
    return lasts[: _within_64_bits(data, lasts, 0)]


def decode_varints(data: Array, lasts: Array, gap: int) -> Array:
    """The varints that end at `lasts`, when `gap` bytes come before each, as unsigned integers."""
    if lasts[-1] + 1 == len(lasts) * (gap + 1):
        return data[gap : lasts[-1] + 1 : gap + 1]
    # Each is read backward, until a byte below 0x80 shows that it has ended. The zeros in front
    # end the first, and turn each step back into a shift of the array rather than of the indices.
    padded = np.concatenate([np.zeros(10, np.uint8), data])
    values = data.take(lasts).astype(np.uint32)
    going = np.ones(len(lasts), np.uint8)
    for back in range(1, 10):
        lower = padded[10 - back :].take(lasts)
        going &= lower >> 7
        if not going.any():
            break
        values = values.astype(np.uint64) if back == 4 else values
        values <<= going * 7
        values |= (lower & 0x7F) * going
    return values


def encode_varints(values: Array, tag: bytes) -> bytes:
    """Each of `values` (uint64) as `tag` and a varint."""
    width = max(1, -(-int(values.max()).bit_length() // 7))
    cells = np.empty((len(values), len(tag) + width), np.uint8)
    used = np.ones(cells.shape, bool)
    cells[:, : len(tag)] = np.frombuffer(tag, np.uint8)
    for column in range(len(tag), len(tag) + width):
        cells[:, column] = values.astype(np.uint8) & 0x7F
        if column + 1 < cells.shape[1]:
            values = values >> np.uint64(7)
            used[:, column + 1] = more = values != 0
            cells[:, column] |= more.view(np.uint8) << 7
    return cells[used].tobytes()


def encode_fixed(values: Array, tag: bytes) -> bytes:
    """Each of `values` as `tag` and its bytes."""
    cells = np.empty((len(values), len(tag) + values.itemsize), np.uint8)
    cells[:, : len(tag)] = np.frombuffer(tag, np.uint8)
    cells[:, len(tag) :] = values.view(np.uint8).reshape(len(values), -1)
    return cells.tobytes()
