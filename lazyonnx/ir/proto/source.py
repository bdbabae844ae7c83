"""The bytes that views point into: a mapped file, or a buffer in memory."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakValueDictionary, ref

from ...errors import FormatError
from ...storage.external_data import DataFolder
from ...storage.maps import (
    Identity,
    Peeker,
    Region,
    StrPath,
    advise,
    map_descriptor,
    open_regular,
    release,
)
from ...wire.scalars import PEEK, Buffer, Input

if TYPE_CHECKING:
    from ...storage.siblings import Siblings

Locate = Callable[[Input, tuple[int, int], int], str]
"""Names the place of an offset in the message at a span, as in `graph.node[17]`."""

LARGE_FILE = 16 << 20

# A fault can make 2 MiB resident, so this many stops cost at most 16 MiB.
STOP_BITS = 21
_STOPS_BETWEEN_RELEASES = 8
# Queries jump about, and would keep coming back to what was just released.
_STOPS_WHEN_JUMPING = 24


def _refuse_closed(self: Source) -> NoReturn:
    raise ValueError(f"{self.name or 'the model'} is closed")


class _Copying:
    def __init__(self, view: memoryview) -> None:
        self._view = view

    def __getitem__(self, part: slice) -> bytes:
        return self._view[part].tobytes()


class Source(Input):
    """One serialized message, and the folder of its external data.

    A large file is mapped twice. `buffer` is for structure and has read-ahead turned off: hopping
    over 900 tensors then reads 8 MB, not 240. `whole` is for payloads, which want read-ahead.
    """

    # The instance's own attributes hide these two until `close` deletes them.
    buffer: Buffer = cached_property(_refuse_closed)  # type: ignore[assignment]
    whole: Region = cached_property(_refuse_closed)  # type: ignore[assignment]

    container: str | None = None
    """The local archive or compressed file that the message is in."""

    decoder: ref[Any] | None = None
    """See `decoder.decoder_of`."""

    def __init__(
        self, structure: Buffer, whole: Region, data_dir: StrPath | None, locate: Locate
    ) -> None:
        Input.__init__(self, structure)
        self.whole = whole
        self.path = self.name = whole.path
        folder = data_dir if data_dir is not None else whole.path and os.path.dirname(whole.path)
        self.data: DataFolder | Siblings | None
        self.data = None if folder is None else DataFolder(folder, whole)
        self._locate = locate
        self._stops: set[int] = set()
        self._most_stops = _STOPS_BETWEEN_RELEASES
        self._peeker: Peeker | None = None
        self._peeked = (0, b"")
        self._lender: Source | None = None
        self.last_stop = -1

    @classmethod
    def from_file(cls, path: StrPath, data_dir: StrPath | None, locate: Locate) -> Source:
        descriptor, identity = open_regular(path)
        # Not `abspath`, which would fold `link/..` without looking at the link.
        absolute = os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        size = identity.size
        try:
            whole = Region(map_descriptor(descriptor, size, path), 0, size, absolute, identity)
            source = cls(whole.buffer, whole, data_dir, locate)
            source._map_structure(descriptor)
            return source
        finally:
            os.close(descriptor)

    @classmethod
    def from_buffer(cls, data: Any, data_dir: StrPath | None, locate: Locate) -> Source:
        buffer = data if isinstance(data, bytes) else memoryview(data).cast("B").toreadonly()
        return cls(buffer, Region(buffer, 0, len(buffer)), data_dir, locate)

    def _map_structure(self, descriptor: int) -> None:
        if self.whole.size >= LARGE_FILE:
            self.buffer = map_descriptor(descriptor, len(self.buffer), self.whole.path)
            advise(self.buffer, "MADV_RANDOM", 0, len(self.buffer))
            self._peeker = Peeker(descriptor) if Peeker.AVAILABLE else None

    @property
    def fetched(self) -> int | None:
        """The bytes that a server has sent so far, of data files too. None if there is none."""
        return None

    def verify_checksums(self, read: Region | None = None) -> None:
        """Raise FormatError if an archive's checksum shows damage. Readers say what they `read`."""

    def close(self) -> None:
        """Let go of the maps. Each is unmapped when the last array over it goes."""
        vars(self).pop("buffer", None)
        vars(self).pop("whole", None)
        self._peeker = None
        if self._lender is not None:
            self._lender = self.data = None
        elif self.data is not None:
            self.data.close()

    def lend(self) -> Source:
        """A source over the same maps and data files, which can be closed on its own."""
        borrower = object.__new__(type(self))
        vars(borrower).update(vars(self), _lender=self, _stops=set(), decoder=None)
        return borrower

    def sliceable(self) -> Any:
        """The buffer, in a form whose slices are `bytes`."""
        buffer = self.buffer
        return _Copying(buffer) if type(buffer) is memoryview else buffer

    def visit(self, offset: int) -> None:
        self.last_stop = stop = offset >> STOP_BITS
        stops = self._stops
        stops.add(stop)
        if len(stops) > self._most_stops:
            self._stops = {stop}
            self._release(stops - {stop})

    def leave(self) -> None:
        self._release(self._stops)
        self._stops, self.last_stop = set(), -1

    def expect_jumps(self) -> None:
        """Keep more pages resident from now on."""
        self._most_stops = _STOPS_WHEN_JUMPING

    def _release(self, stops: set[int]) -> None:
        if behind := sorted(stops):
            release(self.buffer, behind[0] << STOP_BITS, behind[-1] + 1 << STOP_BITS)

    def peek(self, offset: int) -> tuple[bytes, int]:
        start, head = self._peeked
        if not 0 <= offset - start <= len(head) - PEEK:
            if (peeker := self._peeker) is None:
                self.visit(offset)
                return super().peek(offset)
            self._peeked = start, head = offset, peeker.read(offset)
        return head, offset - start

    def need(self, start: int, end: int) -> None:
        advise(self.buffer, "MADV_WILLNEED", start, end)

    def error(self, reason: str, offset: int) -> FormatError:
        start, end = self.whole.start, self.whole.end
        error = FormatError(reason, self.name, offset - start)
        error._find_place = partial(self._locate, self._bare(), (start, end), offset)
        return error

    def _bare(self) -> Input:
        """The same bytes, for an error to read after this source is closed."""
        return Input(self.buffer)

    def __reduce__(self) -> tuple[Any, ...]:
        data_dir = self.data.folder if isinstance(self.data, DataFolder) else None
        if self.path is None:
            return Source.from_buffer, (bytes(self.buffer), data_dir, self._locate)
        return _reopen, (self.path, self.whole.identity, data_dir, self._locate)


# Views that are unpickled one by one share an open file, for as long as any of them lives.
_REOPENED: WeakValueDictionary[tuple[str, Identity, str], Source] = WeakValueDictionary()


def _reopen(path: str, identity: Identity, data_dir: str, locate: Locate) -> Source:
    key = path, identity, data_dir
    source = _REOPENED.get(key)
    if source is None or Identity.of(os.stat(path)) != identity:
        source = Source.from_file(path, data_dir, locate)
        if source.whole.identity != identity:
            raise FormatError("the file has changed since this view of it was pickled", path)
        _REOPENED[key] = source
    return source.lend()
