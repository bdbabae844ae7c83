"""The strings of many messages at once, with numpy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import repeat

import numpy as np

from .bulk import Array, read_short_varints
from .scalars import LENGTH, VARINT, Buffer, decode_text

_MOST_FIELDS = 40
_KEYS = np.arange(256)
_SIMPLE_KEY = (_KEYS >= 8) & (_KEYS < 0x80) & np.isin(_KEYS & 7, (VARINT, LENGTH))

_WIDEST_ROW = 256
_WIDEST_SHARED = 24
_ROWS_AT_ONCE = 1 << 14
_INSIDE = np.tri(_WIDEST_ROW + 1, _WIDEST_ROW, -1, np.uint8)
"""Row n has n ones."""


def cut_texts(buffer: Buffer, starts: Array, ends: Array) -> list[str]:
    """The strings at these ranges of a buffer.

    They are gathered as the zero-padded rows of an array of numpy strings, whose `tolist` takes
    0.4 of the time of slicing them out in Python. That is right only for ASCII without
    NUL, so any other is then decoded singly.
    """
    data = np.frombuffer(buffer, np.uint8)
    texts: list[str] = []
    for first in range(0, len(starts), _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        lengths = ends[part] - starts[part]
        width = min(max(8, (int(lengths.max()) + 7) & ~7), _WIDEST_ROW, len(data) & ~7)
        odd = (lengths > width) | (starts[part] > len(data) - width)
        every_row = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))
        rows = every_row[np.where(odd, 0, starts[part])].view(np.uint8).reshape(-1, width)
        rows *= np.ascontiguousarray(_INSIDE[: width + 1, :width]).take(lengths, 0, mode="clip")
        plain = rows.view(np.int8) > 0
        if np.count_nonzero(plain) != lengths.sum():
            odd |= plain.sum(axis=1) != lengths
        texts += _shared_texts(rows) if width <= _WIDEST_SHARED else _row_texts(rows).tolist()
        for row in (first + np.flatnonzero(odd)).tolist():
            texts[row] = decode_text(buffer[starts[row] : ends[row]])
    return texts


def _row_texts(rows: Array) -> Array:
    return rows.astype(np.uint32).view(f"U{rows.shape[1]}").reshape(-1)


def _shared_texts(rows: Array) -> list[str]:
    """Short strings, such as operators, are mostly repeats: each kind is made only once."""
    columns = rows.view(np.uint64).T
    hashes = np.zeros(len(rows), np.uint64)
    for column in columns:
        hashes = (hashes + column) * np.uint64(0x9E37_79B9_7F4A_7C15)
    buckets, own = (hashes >> np.uint64(52)).astype(np.intp), np.arange(len(rows))
    holder = np.empty(1 << 12, np.intp)
    holder[buckets] = own
    twins = holder[buckets]
    for column in columns:
        twins = np.where(column[twins] == column, twins, own)
    made = np.flatnonzero(twins == own)
    texts = np.empty(len(rows), object)
    texts[made] = _row_texts(rows[made])
    shared: list[str] = texts[twins].tolist()
    return shared


class Table:
    """The fields of a run of messages, found for all of them together, one step at a time.

    What it says of a message that is marked `irregular` is void: read that one with `scan`.
    """

    def __init__(self, buffer: Buffer, bounds: Array) -> None:
        data = np.frombuffer(buffer, np.uint8)
        self._buffer, self._start = buffer, bounds[0, 0]
        self._count = bounds.shape[1]
        self.irregular = np.zeros(self._count, bool)
        owners = np.flatnonzero(bounds[0] < bounds[1])
        at, stops = bounds[0].take(owners), bounds[1].take(owners)
        steps = []
        for _ in range(_MOST_FIELDS):
            keys = data.take(at)
            values, starts, short = read_short_varints(data, at)
            at = starts + values * (keys & 7 == LENGTH)
            sound = _SIMPLE_KEY.take(keys) & short & (at <= stops)
            steps.append((owners, keys * sound, starts, at))  # key 0 selects no faulty field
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
        starts, ends = np.full((2, self._count), self._start, np.intp)
        for owners, step_starts, step_ends in self._with_key(key):
            starts[owners], ends[owners] = step_starts, step_ends
        return cut_texts(self._buffer, starts, ends)

    def all_texts(self, key: int) -> Iterable[tuple[str, ...]]:
        """Each message's repeated string field."""
        found = self._with_key(key)
        if not found:
            return [()] * self._count
        owners, starts, ends = map(np.concatenate, zip(*found, strict=True))
        counts = np.bincount(owners, minlength=self._count)
        order = (counts[owners] * self._count + owners).argsort(kind="stable")
        texts = cut_texts(self._buffer, starts[order], ends[order])
        # `zip` makes tuples of one length fastest, so each length has one, and they take turns.
        makers: list[Iterator[tuple[str, ...]]] = [repeat(())]
        at = 0
        for length, messages in enumerate(np.bincount(counts).tolist()[1:], 1):
            group = iter(texts[at : (at := at + length * messages)])
            makers.append(zip(*[group] * length, strict=False))
        return map(next, map(makers.__getitem__, counts.tolist()))

    def _with_key(self, key: int) -> list[tuple[Array, Array, Array]]:
        found = []
        for owners, keys, starts, ends in self._steps:
            matching = keys == key
            if (count := np.count_nonzero(matching)) == len(keys):
                found.append((owners, starts, ends))
            elif count:
                chosen = matching.nonzero()[0]
                found.append((owners[chosen], starts[chosen], ends[chosen]))
        return found
