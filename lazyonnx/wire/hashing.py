"""Numbers many strings at once, without making a Python string of any.

The strings lie in one heap, each padded to whole words of eight bytes. An open-addressed hash table
leads to them. numpy probes it for a batch of strings together, and `_probe` for one.
"""

from __future__ import annotations

import os
import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from operator import mul

import numpy as np

from .. import ints
from ..ints import Ints
from .bulk import Array
from .names import EMPTY, Names
from .scalars import Buffer, encode_text

_WIDEST = 256
"""Longer strings are hashed and compared one at a time."""
_FEW, _FEWEST_TOGETHER = 8, 48
_BYTE_MASKS = np.tri(_WIDEST + 1, _WIDEST, -1, np.uint8) * np.uint8(0xFF)
_MASKS = [_BYTE_MASKS[: width + 1, :width].copy().view("<u8") for width in range(8, _WIDEST + 1, 8)]
"""For each count of words, a table whose row n keeps the first n bytes."""

# Random, so that no file can be made whose names all collide. Ids depend on it; no result may.
_FACTORS = np.frombuffer(os.urandom(_WIDEST * 2), "<u8")
_HALF_WORD_FACTORS = _FACTORS.tolist()
_HALF_WORDS = [struct.Struct(f"<{count}I").unpack for count in range(_WIDEST // 4 + 1)]
# numpy multiplies whole words: low * a + high * b is word * a + high * (b - (a << 32)).
_WORD_FACTORS = _FACTORS[::2].copy()
_HIGH_FACTORS = _FACTORS[1::2] - (_WORD_FACTORS << np.uint64(32))


class HashedNames(Names):
    def __init__(self) -> None:
        super().__init__()
        # The padding lets a row of any width be read from the place of the last string.
        self._heap = bytearray(_WIDEST)
        self._offsets, self._lengths = array("I", [0]), array("i", [0])
        """Where each string is in the heap, in words, and its length in bytes."""
        self._hashes = array("I", [0])
        self._slots = ints.filled(EMPTY, 1 << 10)

    def __len__(self) -> int:
        return len(self._hashes)

    def find(self, text: str) -> int | None:
        if not text:
            return EMPTY
        data = encode_text(text)
        with self._lock:
            return self._slots[self._probe(data, _hash(data))] or None

    def may_start_with(self, prefix: str) -> bool:
        head = encode_text(prefix)[:8]
        words = np.frombuffer(self._heap, "<u8").take(ints.view(self._offsets))
        return bool((words & _MASKS[0][len(head)] == int.from_bytes(head, "little")).any())

    def add(self, text: str) -> int:
        with self._lock:
            return self._add(encode_text(text))

    def add_all(self, texts: Sequence[str]) -> Ints:
        if len(texts) < _FEWEST_TOGETHER:
            return super().add_all(texts)
        encoded = [*map(encode_text, texts)]
        bounds = np.cumsum([0, *map(len, encoded)])
        ids = self.add_spans(b"".join(encoded) + bytes(_WIDEST), bounds[:-1], bounds[1:])
        return ints.extend(ints.vector(), ids)

    def text(self, number: int) -> str:
        start = self._offsets[number] * 8
        return self._heap[start : start + self._lengths[number]].decode("utf-8", "surrogateescape")

    def encoded(self, numbers: Iterable[int]) -> Iterator[bytes | bytearray]:
        heap, offsets, lengths = self._heap, self._offsets, self._lengths
        return (heap[(start := offsets[n] * 8) : start + lengths[n]] for n in numbers)

    def add_spans(self, buffer: Buffer, starts: Array, ends: Array) -> Array:
        with self._lock:
            return self._add_spans(buffer, starts, ends)

    def _add_spans(self, buffer: Buffer, starts: Array, ends: Array) -> Array:
        lengths = ends - starts
        width = max(8, min(int(lengths.max(initial=0)) + 7 & ~7, _WIDEST))
        plain = (lengths > 0) & (lengths <= width) & (starts <= len(buffer) - width)
        if len(plain) and plain.all():
            ids = self._add_rows(buffer, starts, lengths, width)
        else:
            ids = np.where(lengths > 0, -1, EMPTY).astype(np.int32)
            if plain.any():
                ids[plain] = self._add_rows(buffer, starts[plain], lengths[plain], width)
        for row in np.flatnonzero(ids < 0).tolist():
            ids[row] = self._add(bytes(buffer[starts[row] : ends[row]]))
        return ids

    def _add(self, data: bytes) -> int:
        if not data:
            return EMPTY
        self._make_room(1)
        slot = self._probe(data, hashed := _hash(data))
        if not self._slots[slot]:
            self._slots[slot] = len(self)
            self._offsets.append((len(self._heap) - _WIDEST) // 8)
            self._lengths.append(len(data))
            self._hashes.append(hashed)
            self._heap[-_WIDEST:-_WIDEST] = data + bytes(-len(data) % 8)
        return self._slots[slot]

    def _probe(self, data: bytes, hashed: int) -> int:
        """The slot that has this string, or the empty one where it belongs."""
        slots, mask = self._slots, len(self._slots) - 1
        slot = hashed & mask
        while (number := slots[slot]) and not (
            self._hashes[number] == hashed
            and self._lengths[number] == len(data)
            and self._heap.startswith(data, self._offsets[number] * 8)
        ):
            slot = slot + (hashed >> 20 | 1) & mask
        return slot

    def _add_rows(self, buffer: Buffer, starts: Array, lengths: Array, width: int) -> Array:
        """The ids of strings that fit `width`, and -1 for those that are left to `_add`."""
        words = width // 8
        masks = _MASKS[words - 1].take(lengths, 0)
        rows = _rows_at(buffer, starts, width)
        rows &= masks
        sums = rows @ _WORD_FACTORS[:words] + (rows >> np.uint64(32)) @ _HIGH_FACTORS[:words]
        self._make_room(len(rows))
        ids, new = self._claim((sums >> np.uint64(32)).astype(np.uint32))
        if len(new):
            sizes = lengths.take(new) + 7 >> 3
            ints.extend(self._offsets, (len(self._heap) - _WIDEST) // 8 + sizes.cumsum() - sizes)
            ints.extend(self._lengths, lengths.take(new))
            added = rows.take(new, 0)[masks.take(new, 0) != 0]
            self._heap[-_WIDEST:-_WIDEST] = added.data
        if len(new) < len(rows):
            # Equal hashes do not prove equal bytes.
            places = ints.view(self._offsets).take(ids).astype(np.intp) * 8
            stored = _rows_at(self._heap, places, width)
            stored &= masks
            wrong = ints.view(self._lengths).take(ids) != lengths
            wrong[np.flatnonzero(stored != rows) // words] = True
            ids[wrong] = -1
        return ids

    def _claim(self, hashes: Array) -> tuple[Array, Array]:
        """For each hash, the id that has it or else a new one; and the rows of the new ids."""
        slots, mask = ints.view(self._slots), len(self._slots) - 1
        ids = np.full(len(hashes), -1, np.int32)
        rows, at = np.arange(len(hashes)), (hashes & mask).astype(np.intp)
        new = [rows[:0]]
        while len(rows) > _FEW:
            found = slots.take(at)
            if len(free := np.flatnonzero(found == EMPTY)):
                # Several rows may want one slot. The one whose mark stays there gets it.
                wanted = at.take(free)
                slots[wanted] = free
                won = free[slots.take(wanted) == free]
                slots[at.take(won)] = np.arange(len(self), len(self) + len(won))
                ints.extend(self._hashes, hashes.take(won))
                new.append(rows.take(won))
                found = slots.take(at)
            other = np.flatnonzero(ints.view(self._hashes).take(found) != hashes)
            found[other] = -1
            ids[rows] = found
            rows, hashes = rows.take(other), hashes.take(other)
            at = at.take(other) + (hashes >> 20 | 1) & mask
        return ids, np.concatenate(new)

    def _make_room(self, more: int) -> None:
        """Keep the table at most half full."""
        if 2 * (len(self) + more) <= len(self._slots):
            return
        size = 1 << (3 * (len(self) + more)).bit_length()
        del self._slots
        self._slots = ints.filled(EMPTY, size)
        slots, mask = ints.view(self._slots), size - 1
        for first in range(1, len(self), 1 << 16):
            hashes = ints.view(self._hashes)[first : first + (1 << 16)]
            ids, at = np.arange(first, first + len(hashes)), (hashes & mask).astype(np.intp)
            while len(ids):
                free = slots.take(at) == EMPTY
                slots[at[free]] = ids[free]
                left = np.flatnonzero(slots.take(at) != ids)
                ids, hashes = ids.take(left), hashes.take(left)
                at = at.take(left) + (hashes >> 20 | 1) & mask


def _rows_at(buffer: Buffer | bytearray, starts: Array, width: int) -> Array:
    """`width` bytes from each start, as a row of words."""
    data = np.frombuffer(buffer, np.uint8)
    every_row = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))
    rows: Array = every_row[starts].view("<u8").reshape(-1, width // 8)
    return rows


def _hash(data: bytes) -> int:
    if len(data) > _WIDEST:
        return hash(data) & 0xFFFF_FFFF
    halves = _HALF_WORDS[len(data) + 3 >> 2](data + bytes(-len(data) % 4))
    total: int = sum(map(mul, halves, _HALF_WORD_FACTORS))
    return total >> 32 & 0xFFFF_FFFF
