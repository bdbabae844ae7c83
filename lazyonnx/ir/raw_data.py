"""The `raw_data` field of a tensor: what it takes, what it gives, and when two are the same."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..errors import ExternalDataError, FormatError
from ..storage.comparing import same_pieces, same_region
from ..storage.mapped import Region, pieces
from ..wire.scalars import LENGTH
from .chunks import Chunks, concatenated
from .message import Field, Message
from .payload import chunks_of, stored
from .source import Source

if TYPE_CHECKING:
    from .tensor import Tensor


class RawData(Field[memoryview]):
    """`raw_data`. What is kept is bytes that nobody can change, a `Region`, or `Chunks`."""

    default = memoryview(b"")

    def __init__(self, number: int) -> None:
        super().__init__(number, LENGTH)

    def region(self, message: Message) -> Region | None:
        if self.name in message._given or message._source is None:
            kept = message._given.get(self.name)
            if isinstance(kept, (bytes, memoryview)):
                return Region(kept, 0, len(kept))
            return kept if isinstance(kept, Region) else None
        entry = message._fields_found().get(self.key)
        return entry and message._source.whole.part(entry[2], entry[3])

    def read(self, message: Message, source: Source) -> memoryview:
        region = self.region(message)
        return self.default if region is None else region.view()

    def accept(self, value: Any) -> bytes | memoryview | Region | Chunks:
        if isinstance(value, (bytes, Region, Chunks)):
            return value
        view = memoryview(value)
        shareable = view.readonly and view.c_contiguous and view.nbytes
        return view.cast("B") if shareable else view.tobytes()

    def present(self, kept: Any) -> memoryview:
        if isinstance(kept, Region):
            return kept.view()
        if isinstance(kept, Chunks):
            region = kept.region("")
            return region.view() if region else concatenated(kept.draw(""))
        return memoryview(kept)

    def same(self, one: Any, other: Any) -> bool:
        """Whether `raw_data` is the same, and with it the bytes of two external tensors."""
        if one.data_location and other.data_location and not _same_external(one, other):
            return False
        if (mine := self.region(one)) and (theirs := self.region(other)):
            return same_region(mine, theirs)
        chunks = chunks_of(one)
        if chunks is not None and chunks is chunks_of(other):
            return True
        return same_pieces(self._pieces(one), self._pieces(other))

    def _pieces(self, tensor: Tensor) -> Iterator[memoryview]:
        if (chunks := chunks_of(tensor)) is None:
            region = self.region(tensor)
        elif (region := chunks.region(tensor.name)) is None:
            return chunks.draw(tensor.name)
        return iter(()) if region is None else pieces(region.buffer, region.start, region.end)


def _same_external(one: Tensor, other: Tensor) -> bool:
    """A tensor that has no folder is only a reference, and so are two whose data is unreadable."""
    if not all(tensor._source and tensor._source.data for tensor in (one, other)):
        return True
    regions: list[Region] = []
    for tensor in (one, other):
        with suppress(ExternalDataError, FormatError):
            regions += filter(None, [stored(tensor)])
    return same_region(*regions) if len(regions) == 2 else not regions
