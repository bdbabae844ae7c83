"""Where encoded bytes go. A message's length comes before it, but is known only after it.

A message that is still in memory when it closes gets its shortest length put in front. One that
must reach the file first is *pinned*: it gets a five-byte length, patched when it closes.
"""

from __future__ import annotations

from ..errors import SaveError
from ..storage.maps import Bytes, Region, pieces
from ..storage.output.atomic_file import AtomicFile
from ..storage.output.copy_range import write_region
from ..wire.scalars import LARGEST_MESSAGE, padded_varint, varint

SIZE_LIMIT = LARGEST_MESSAGE
"""The largest graph file that is written. Tests lower it."""

LENGTH_WIDTH = 5
LARGEST_PINNED = 2 ** (7 * LENGTH_WIDTH) - 1
_BUFFERED = 1 << 18


class Sink:
    """Collects bytes in `pending` and, if it has a file, drains them to it.

    Passing `ceiling` bytes raises a SaveError that ends with `advice`.
    """

    def __init__(self, file: AtomicFile | None, ceiling: int, advice: str) -> None:
        self.pending = bytearray()
        self._file = file
        self._ceiling, self._advice = ceiling, advice
        self._drained = 0
        self._pinned: list[int] = []
        self._open: list[int] = []

    @property
    def position(self) -> int:
        """The offset of the next byte. It is exact after `pin`."""
        return self._drained + len(self.pending)

    def reserve(self, count: int) -> None:
        """Refuse now, rather than after writing, if `count` more bytes cannot fit."""
        if self.position + count > self._ceiling:
            raise SaveError(f"the output would pass protobuf's limit of 2 GiB; {self._advice}")

    def write(self, data: Bytes) -> None:
        if len(data) < _BUFFERED or self._file is None:
            self.pending += data
            if len(self.pending) >= _BUFFERED:
                self.drain()
            return
        self.drain(len(data))
        self._drained += self._file.write(data)

    def copy(self, region: Region) -> None:
        if region.size < _BUFFERED or self._file is None:
            self.reserve(region.size)
            for piece in pieces(region.buffer, region.start, region.end):
                self.write(piece)
            return
        self.drain(region.size)
        write_region(self._file, region)
        self._drained += region.size

    def open(self, tag: bytes) -> None:
        """Start a length-delimited record."""
        self.pending += tag
        self._open.append(len(self.pending))

    def close(self) -> None:
        """End the innermost open record."""
        if self._open:
            start = self._open.pop()
            self.pending[start:start] = varint(len(self.pending) - start)
            if len(self.pending) >= _BUFFERED:
                self.drain()
        else:
            self.reserve(0)
            start = self._pinned.pop()
            self.patch(start, padded_varint(self.position - start - LENGTH_WIDTH, LENGTH_WIDTH))

    def pin(self) -> None:
        """Give every open record its five-byte length, so that nothing moves any more."""
        for count, start in enumerate(self._open):
            start += count * LENGTH_WIDTH
            self.pending[start:start] = bytes(LENGTH_WIDTH)
            self._pinned.append(self._drained + start)
        self._open.clear()

    def patch(self, offset: int, data: bytes) -> None:
        if self._file is not None and offset < self._drained:
            self._file.patch(offset, data)
        else:
            self.pending[offset - self._drained : offset - self._drained + len(data)] = data

    def drain(self, coming: int = 0) -> None:
        """Move what is pending to the file, if there is one."""
        if self._file is not None:
            self.pin()
        self.reserve(coming)
        if self._file is not None:
            self._drained += self._file.write(self.pending)
            self.pending.clear()
