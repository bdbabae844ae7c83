"""Many records at once, with numpy.

Nothing here reports bad bytes. These functions take what is plainly well formed and stop, and
`scan` reads the rest, so the two cannot disagree about an error.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .scalars import FIXED_WIDTH, LENGTH, VARINT, Buffer, decode_text

Array = NDArray[Any]

_MOST_FIELDS = 40
_KEYS = np.arange(256)
_SIMPLE_KEY = (_KEYS >= 8) & (_KEYS < 0x80) & np.isin(_KEYS & 7, (VARINT, LENGTH))


def window(buffer: Buffer, start: int, end: int) -> Array:
    return np.frombuffer(buffer, np.uint8, end - start, start)


def find_run(buffer: Buffer, key: int, start: int, stop: int) -> tuple[Array, int] | None:
    """The records with a one-byte `key` that follow each other from `start`, and where they end.

    The last one is left out: that another record starts after it is each record's proof. The array
    holds the payloads' starts and ends as two rows (length-delimited), the position of each value's
    last byte counted from `start` (varints), or one row of bytes per value (fixed width).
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


def _read_short_varints(data: Array, keys_at: Array) -> tuple[Array, Array, Array]:
    """After each key: a varint's value and its end, and whether it really was at most two bytes."""
    low = data[1:].take(keys_at, mode="clip")
    wide = low >> 7
    high = data[2:].take(keys_at, mode="clip") * wide
    return high.astype(np.int32) << 7 | low & 0x7F, keys_at + (wide + 2), high < 0x80


def _delimited_run(data: Array, key: int) -> Array:
    # Every byte that equals the key might start a record, and then its length says where the next
    # would be. The true records are the chain from the first, which pointer doubling follows.
    candidates = np.flatnonzero(data == key)
    count = len(candidates)
    lengths, starts, short = _read_short_varints(data, candidates)
    ends = starts + lengths
    linked = short & (ends < len(data)) & (data.take(ends, mode="clip") == key)
    number_at = np.empty(len(data), np.int32)
    number_at[candidates] = np.arange(count, dtype=np.int32)
    jump = np.append(np.where(linked, number_at.take(ends, mode="clip"), count), np.intp(count))
    jump = jump.astype(np.intp, copy=False)
    chain = np.zeros(1, np.intp)
    while chain[-1] != count:
        chain = np.concatenate([chain, jump.take(chain)])
        jump = jump.take(jump)
    chain = chain[: chain.searchsorted(count) - 1]
    return np.stack([starts.take(chain), ends.take(chain)])


def _varint_run(data: Array, key: int) -> Array:
    # Keys and values both end in a byte below 0x80, and they alternate.
    lasts = np.ascontiguousarray(np.flatnonzero(data[:-1] < 0x80)[1::2])
    lasts = lasts[: _leading(data[1:].take(lasts) == key)]
    return lasts[: _within_64_bits(data, lasts, 1)]


def _within_64_bits(data: Array, lasts: Array, gap: int) -> int:
    """How many leading varints are valid, when `gap` bytes come before each."""
    widths = np.diff(lasts, prepend=-1)
    if widths.max(initial=0) < 10 + gap:
        return len(lasts)
    return _leading(widths + (data.take(lasts) > 1) <= 10 + gap)


def find_packed(data: Array) -> Array:
    """The position of the last byte of each whole, valid varint at the start of `data`."""
    lasts = np.flatnonzero(data < 0x80)
    return lasts[: _within_64_bits(data, lasts, 0)]


def decode_varints(data: Array, lasts: Array, gap: int) -> Array:
    """The varints that end at `lasts`, as uint64, when `gap` bytes come before each."""
    values = data.take(lasts).astype(np.uint64)
    if lasts[-1] + 1 == len(lasts) * (gap + 1):
        return values
    widths = np.diff(lasts, prepend=-1)
    longer, back = np.flatnonzero(widths > gap + 1), 1
    while len(longer):
        lower = data.take(lasts.take(longer) - back) & 0x7F
        values[longer] = values.take(longer) << np.uint64(7) | lower
        back += 1
        longer = longer[widths.take(longer) > gap + back]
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


class Texts:
    """Cuts many strings out of one range of a buffer."""

    def __init__(self, buffer: Buffer, start: int, end: int) -> None:
        self._start = start
        # Latin-1 keeps offsets, and is right for ASCII, which nearly all names are. Slicing one
        # string takes half the time of slicing bytes and decoding each slice.
        self._text = str(memoryview(buffer)[start:end], "latin-1")

    def cut(self, starts: Array, ends: Array) -> list[str]:
        text = self._text
        bounds = zip((starts - self._start).tolist(), (ends - self._start).tolist(), strict=True)
        texts = [text[start:end] for start, end in bounds]
        if all(map(str.isascii, texts)):
            return texts
        return [decode_text(text.encode("latin-1")) for text in texts]


class Table:
    """The fields of a run of messages, found for all of them together, one step at a time.

    What it says of a message that is marked `irregular` is void: read that one with `scan`.
    """

    def __init__(self, buffer: Buffer, bounds: Array) -> None:
        data = np.frombuffer(buffer, np.uint8)
        self._texts = Texts(buffer, bounds[0, 0], bounds[1, -1])
        self._count = bounds.shape[1]
        self.irregular = np.zeros(self._count, bool)
        owners = np.flatnonzero(bounds[0] < bounds[1])
        at, stops = bounds[0].take(owners), bounds[1].take(owners)
        steps = []
        for _ in range(_MOST_FIELDS):
            keys = data.take(at)
            values, starts, short = _read_short_varints(data, at)
            at = starts + values * (keys & 7 == LENGTH)
            steps.append((owners, keys, starts, at))
            sound = _SIMPLE_KEY.take(keys) & short & (at <= stops)
            going = sound & (at < stops)
            if not going.all():
                self.irregular[owners[~sound]] = True
                kept = np.flatnonzero(going)
                owners, at, stops = owners.take(kept), at.take(kept), stops.take(kept)
            if not len(owners):
                break
        self.irregular[owners] = True
        self._steps = steps

    def has_other_than(self, keys: tuple[int, ...]) -> Array:
        """Whether each message has a field with any other key."""
        other = np.ones(256, bool)
        other[list(keys)] = False
        found = np.zeros(self._count, bool)
        for owners, step_keys, _, _ in self._steps:
            found[owners[other.take(step_keys)]] = True
        return found

    def last_texts(self, key: int) -> list[str]:
        """Each message's singular string field, or "" where it has none."""
        starts, ends = np.zeros((2, self._count), np.int64)
        for owners, step_starts, step_ends in self._with_key(key):
            starts[owners], ends[owners] = step_starts, step_ends
        return self._texts.cut(starts, ends)

    def all_texts(self, key: int) -> list[tuple[str, ...]]:
        """Each message's repeated string field."""
        found = self._with_key(key)
        if not found:
            return [()] * self._count
        owners, starts, ends = map(np.concatenate, zip(*found, strict=True))
        order = owners.argsort(kind="stable")
        texts = tuple(self._texts.cut(starts.take(order), ends.take(order)))
        counts = np.bincount(owners, minlength=self._count)
        if (counts == 1).all():
            return list(zip(texts))
        stops = counts.cumsum().tolist()
        return [texts[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]

    def _with_key(self, key: int) -> list[tuple[Array, Array, Array]]:
        found = []
        for owners, keys, starts, ends in self._steps:
            if len(chosen := np.flatnonzero(keys == key)):
                found.append((owners.take(chosen), starts.take(chosen), ends.take(chosen)))
        return found
