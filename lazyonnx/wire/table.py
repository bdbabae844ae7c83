"""The fields of many messages at once, with numpy."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from .bulk import Array, read_short_varints
from .scalars import FIXED_WIDTH, LENGTH, VARINT, Buffer, decode_text

_MOST_FIELDS = 40
_WIDTH_OF_KIND = np.array([FIXED_WIDTH.get(kind, 0) for kind in range(8)], np.uint8)
_BELOW_IN_A_VARINT = np.array([0x80] * 9 + [2], np.uint8)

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


class _Step(NamedTuple):
    """The n-th record of each message that has so many."""

    owners: Array
    keys: Array
    """0 for a record that is not plainly well formed."""
    heads: Array
    starts: Array
    ends: Array


class Table:
    """The fields of many messages, found for all of them together, one record at a time.

    What it says of a message that is marked `irregular` is void: read that one with `scan`.
    """

    def __init__(self, buffer: Buffer, bounds: Array | tuple[Array, Array]) -> None:
        """`bounds` are the messages' starts and their ends."""
        data = np.frombuffer(buffer, np.uint8)
        self.buffer, self._starts = buffer, bounds[0]
        self.count = len(self._starts)
        self.irregular = np.zeros(self.count, bool)
        self._steps: list[_Step] = []
        owners = np.flatnonzero(bounds[0] < bounds[1])
        at, stops = bounds[0].take(owners), bounds[1].take(owners)
        while len(owners) and len(self._steps) < _MOST_FIELDS:
            keys, starts, ends, sound = _next_records(data, at)
            going = sound & (ends < stops)
            all_going = going.all()
            if not all_going and not (sound := sound & (ends <= stops)).all():
                self.irregular[owners[~sound]] = True
                keys = keys * sound
            self._steps.append(_Step(owners, keys, at, starts, ends))
            at = ends
            if not all_going:
                kept = np.flatnonzero(going)
                owners, at, stops = owners.take(kept), at.take(kept), stops.take(kept)
        self.irregular[owners] = True

    def flags(self, by_key: dict[int, int], otherwise: int = 0) -> Array:
        """For each message, the bitwise or of a byte for each of its fields."""
        lookup = _lookup(by_key, otherwise)
        found = np.zeros(self.count, np.uint8)
        for step in self._steps:
            if (flags := lookup.take(step.keys)).any():
                found[step.owners] |= flags
        return found

    def last_spans(self, key: int) -> tuple[Array, Array]:
        """The payload of each message's singular field, which is empty where it has none."""
        starts, ends = self._starts.copy(), self._starts.copy()
        for owners, step_starts, step_ends in self._with_key(key):
            if len(owners) == self.count:
                starts[:], ends[:] = step_starts, step_ends
            else:
                starts[owners], ends[owners] = step_starts, step_ends
        return starts, ends

    def all_spans(self, key: int) -> tuple[Array, Array, Array]:
        """How many records with `key` each message has, and all their payloads in order."""
        found, counts = self._with_key(key), np.zeros(self.count, np.intp)
        ranks = []
        for owners, _, _ in found:
            ranks.append(counts.take(owners))
            counts[owners] = ranks[-1] + 1
        firsts = counts.cumsum() - counts
        starts, ends = np.empty((2, counts.sum()), np.intp)
        for rank, (owners, step_starts, step_ends) in zip(ranks, found, strict=True):
            places = firsts.take(owners) + rank
            starts[places], ends[places] = step_starts, step_ends
        return counts, starts, ends

    def inner(self, key: int) -> tuple[Table, Array]:
        """The table of the messages in the field `key`, in no order, and the owner of each."""
        found = self._with_key(key) or [(self._starts[:0],) * 3]
        owners, starts, ends = map(np.concatenate, zip(*found, strict=True))
        return Table(self.buffer, (starts, ends)), owners

    def without(self, keys: Collection[int], longest: int) -> tuple[Array, Buffer, Array, Array]:
        """The messages less their records with `keys`, for those that are then short enough.

        Returns which messages those are, and a buffer with the start and end of each in it.
        """
        lookup = _lookup(dict.fromkeys([0, *keys], 0), 1).view(bool)
        starts, ends, sizes = np.zeros((3, self.count), np.intp)
        kept = []
        for owners, step_keys, heads, _, stops in self._steps:
            if len(chosen := np.flatnonzero(lookup.take(step_keys))):
                owners, heads, stops = owners.take(chosen), heads.take(chosen), stops.take(chosen)
                kept.append((owners, heads, stops - heads, before := sizes.take(owners)))
                starts[owners[before == 0]], ends[owners] = heads[before == 0], stops
                sizes[owners] = before + stops - heads
        fits = ~self.irregular & (sizes <= longest)
        short = np.flatnonzero(fits)
        if (sizes == ends - starts)[short].all():  # as usual, what is left lies side by side
            return short, self.buffer, starts[short], ends[short]
        sizes *= fits
        data, ends = np.frombuffer(self.buffer, np.uint8), sizes.cumsum()
        starts, joined = ends - sizes, np.zeros(ends[-1] + longest, np.uint8)
        for owners, heads, lengths, before in kept:
            lengths = lengths * fits[owners]
            within = np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
            places = (starts[owners] + before).repeat(lengths) + within
            joined[places] = data[heads.repeat(lengths) + within]
        return short, joined.data, starts[short], ends[short]

    def last_texts(self, key: int) -> list[str]:
        """Each message's singular string field, or "" where it has none."""
        return cut_texts(self.buffer, *self.last_spans(key))

    def text_is(self, key: int, text: bytes) -> Array:
        """The messages whose singular string field is `text`."""
        starts, ends = self.last_spans(key)
        data, found = (
            np.frombuffer(self.buffer, np.uint8),
            np.flatnonzero(ends - starts == len(text)),
        )
        for place, byte in enumerate(text):
            found = found[data.take(starts.take(found) + place) == byte]
        return found

    def _with_key(self, key: int) -> list[tuple[Array, ...]]:
        found: list[tuple[Array, ...]] = []
        for owners, keys, _, starts, ends in self._steps:
            matching = keys == key
            if (count := np.count_nonzero(matching)) == len(keys):
                found.append((owners, starts, ends))
            elif count:
                chosen = matching.nonzero()[0]
                found.append((owners.take(chosen), starts.take(chosen), ends.take(chosen)))
        return found


def _lookup(by_key: dict[int, int], otherwise: int) -> Array:
    lookup = np.full(1 << 14, otherwise, np.uint8)
    lookup[list(by_key)] = list(by_key.values())
    return lookup


def _next_records(data: Array, at: Array) -> tuple[Array, Array, Array, Array]:
    """The key, payload start and end of the record at each place, and whether it is well formed."""
    keys = data.take(at)
    values = data[1:].take(at, mode="clip")
    # Most records have a key of one byte, and a length or a number of one byte.
    kinds = keys & 0x87
    is_length = kinds == LENGTH
    sound = (is_length | (kinds == VARINT)) & (keys >= 8) & (values < 0x80)
    starts = at + 2
    ends = starts + values * is_length
    if not sound.all():
        others, keys = np.flatnonzero(~sound), keys.astype(np.uint16)
        found = _any_records(data, at.take(others))
        keys[others], starts[others], ends[others], sound[others] = found
    return keys, starts, ends, sound


def _any_records(data: Array, at: Array) -> tuple[Array, Array, Array, Array]:
    """`_next_records` for keys of up to two bytes and every wire type."""
    keys, starts, short_key = read_short_varints(data, at, 0)
    kinds = keys & 7
    values, after, short = read_short_varints(data, starts, 0)
    is_length = kinds == LENGTH
    has_varint = is_length | (kinds == VARINT)
    ends = after + values * is_length
    widths = _WIDTH_OF_KIND.take(kinds)
    ends = np.where(has_varint, ends, starts + widths)
    sound = np.where(has_varint, short, widths > 0)
    if len(long := np.flatnonzero((kinds == VARINT) & ~short)):
        # Negative numbers take ten bytes, of which the last may only be 0 or 1.
        places = starts.take(long)[:, None] + np.arange(10)
        stops = data.take(places, mode="clip") < _BELOW_IN_A_VARINT
        ends[long] = starts.take(long) + stops.argmax(axis=1) + 1
        sound[long] = stops.any(axis=1)
    return keys, after, ends, sound & short_key & (keys >= 8)
