"""The one interface over a tensor's bytes, wherever they are stored.

They lie in the model's file, in a data file, in a typed field or in memory, or they are drawn from
`Chunks`. External data overrides `raw_data`, which overrides the typed fields, as in `onnx`.

Readers use `raw_pieces`, or `computed.py` above it, as often as they like. Writers use
`raw_regions`, which alone can spend a generator.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from ...errors import ExternalDataError, FormatError
from ...storage import magic_bytes
from ...storage.maps import PIECE, Region, pieces, same_pieces, same_region, writable_view
from ...wire.lists import holds_data
from ...wire.scalars import LENGTH
from ..datatype import LAYOUTS, DataType, Layout
from ..proto.message import Field, Message
from ..proto.scalar_fields import Numbers
from ..proto.source import Source
from .chunks import Chunks, concatenate, window
from .skeleton_marks import is_stale

if TYPE_CHECKING:
    from ..tensor import Tensor

NUMBER_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")
TYPED_FIELDS = (*NUMBER_FIELDS, "string_data")
INLINE_FIELDS = ("raw_data", *TYPED_FIELDS)
STORAGE_FIELDS = (*INLINE_FIELDS, "external_data", "data_location")


class Reference(NamedTuple):
    """Where a tensor says that its external bytes are. No length means all that it needs."""

    location: str
    offset: int
    length: int | None


def chunks_of(tensor: Tensor) -> Chunks | None:
    kept = tensor._given.get("raw_data")
    return kept if isinstance(kept, Chunks) else None


def filled_fields(tensor: Tensor) -> list[str]:
    """The storage fields that hold anything. A valid tensor has at most one."""
    fields, found = tensor._field_map, tensor._fields_found()

    def is_filled(name: str) -> bool:
        if name in tensor._given:
            given = tensor._given[name]
            return bool(given.size if isinstance(given, Region) else given)
        keys = fields[name].keys
        if name == "string_data":  # where an empty record is an empty string
            return keys[0] in found
        return any(holds_data(found, key) for key in keys)

    held = list(filter(is_filled, INLINE_FIELDS))
    return [*held, "external_data"] if tensor.data_location else held


def layout_of(tensor: Tensor) -> Layout:
    if tensor.dtype not in LAYOUTS:
        what = "strings have no fixed width" if tensor.dtype == DataType.STRING else "it is unknown"
        raise tensor._fault(f"has element type {tensor.dtype.name}, and no raw layout: {what}")
    return LAYOUTS[tensor.dtype]


def reference(tensor: Tensor) -> Reference | None:
    """What an external tensor says of its data file, which is not touched."""
    if not tensor.data_location:
        return None
    entries = tensor.external_data
    location = entries.get("location", "")

    def number(key: str) -> int | None:
        text = entries.get(key, "").strip()
        if text and not (text.isascii() and text.isdigit() and len(text) <= 20):
            reason = f"is given the {key} {text[:40]!r}, which is not a count of bytes"
            raise ExternalDataError(reason, tensor.name, location)
        return int(text) if text else None

    return Reference(location, number("offset") or 0, number("length"))


def stored(tensor: Tensor) -> Region | None:
    """The tensor's bytes, if they lie somewhere in `raw_data` layout. Their count is unchecked."""
    if (where := reference(tensor)) is not None:
        return _external(tensor, where)
    raw = type(tensor).raw_data
    if raw.is_set(tensor):
        return raw.region(tensor)
    layout = LAYOUTS.get(tensor.dtype)
    return None if layout is None else _typed_field(tensor, layout).region(tensor)


def checked(tensor: Tensor) -> Region | None:
    """Like `stored`, but the bytes are exactly those that the shape and type need."""
    layout_of(tensor)
    if tensor.segment is not None:
        raise tensor._fault("is a segment of a larger tensor, which has no values of its own")
    region = stored(tensor)
    if region is not None and region.size != tensor.nbytes:
        raise mismatch(tensor, f"{region.size:,} bytes", f"{tensor.nbytes:,}")
    return region


def readable(tensor: Tensor) -> Region | None:
    """Like `checked`, but a generator's bytes count too: they are spooled to a file first."""
    region, chunks = checked(tensor), chunks_of(tensor)
    return region if chunks is None or region is not None else chunks.region(tensor.name)


def raw_pieces(
    tensor: Tensor, start: int = 0, stop: int | None = None, size: int = PIECE
) -> Iterator[memoryview]:
    """A range of the tensor's bytes in `raw_data` layout and flat memory, whatever the storage.

    The pieces of a `readable` tensor are views of `size` bytes. Others have any size.
    """
    if (region := readable(tensor)) is not None:
        return _read_pieces(tensor, _range(region, start, stop), size)
    if stop is not None and stop >= tensor.nbytes:
        stop = None  # reading to the end finds values that are left over
    if (chunks := chunks_of(tensor)) is not None:
        return chunks.draw(tensor.name, start, stop)
    return window(_typed_pieces(tensor), start, stop)


def raw_range(tensor: Tensor, start: int, stop: int) -> memoryview:
    """`raw_pieces` as one view, which for a `readable` tensor is no copy."""
    if (region := readable(tensor)) is not None:
        region = _range(region, start, stop)
        view = region.view()
        _verify_checksums(tensor, region)
        return view
    return concatenate(raw_pieces(tensor, start, stop))


def writable_raw(tensor: Tensor) -> memoryview:
    """All the bytes, with changes that only the caller sees."""
    if (region := readable(tensor)) is not None:
        view = writable_view(region)
        _verify_checksums(tensor, region)
        return view
    return memoryview(concatenate(raw_pieces(tensor)).obj)  # a new buffer, which nobody shares


def raw_regions(tensor: Tensor) -> Iterator[Region]:
    """`raw_pieces` for a writer: bytes that lie in that layout come whole, and unchecked.

    A generator that nobody has read is streamed, and is then spent.
    """
    chunks = chunks_of(tensor)
    if (region := stored(tensor) or (None if chunks is None else chunks.spooled)) is not None:
        yield region
    else:
        drawn = raw_pieces(tensor) if chunks is None else chunks.draw(tensor.name)
        yield from (Region(piece, 0, len(piece)) for piece in drawn)
    _verify_checksums(tensor)


def string_batches(tensor: Tensor) -> Iterator[Sequence[str]]:
    """The values of a string tensor, in lists of bounded size."""
    field = type(tensor).string_data
    if (count := field.count(tensor)) != tensor.size:
        raise mismatch(tensor, f"{count:,} strings", f"{tensor.size:,}")
    return field.batches(tensor)


def counted(tensor: Tensor) -> Tensor:
    """The tensor with its true shape, if that is known only once its chunks have been drawn."""
    chunks = chunks_of(tensor)
    if chunks is None or not chunks.open_ended:
        return tensor
    from ...storage.tempfiles import spool

    region = chunks.region(tensor.name) or spool(chunks.draw(tensor.name))
    return tensor.replace(raw_data=region, shape=chunks.shape)


def _read_pieces(tensor: Tensor, region: Region, size: int) -> Iterator[memoryview]:
    yield from pieces(region.buffer, region.start, region.end, size)
    _verify_checksums(tensor, region)


def _verify_checksums(tensor: Tensor, read: Region | None = None) -> None:
    if tensor._source is not None:
        tensor._source.verify_checksums(read)


def _range(region: Region, start: int, stop: int | None) -> Region:
    return region.part(region.start + start, region.end if stop is None else region.start + stop)


def mismatch(tensor: Tensor, held: str, needed: str) -> Exception:
    shape = list(tensor.shape[:16])
    return tensor._fault(f"holds {held}, but {tensor.dtype.name} of shape {shape} needs {needed}")


def typed_entries(tensor: Tensor) -> int:
    """How long the typed field must be. Complex elements take two entries; 4- and 2-bit share."""
    layout = layout_of(tensor)
    if layout.bits in (2, 4):
        return tensor.nbytes
    return tensor.size * (2 if "complex" in layout.name else 1)


def _typed_field(tensor: Tensor, layout: Layout) -> Numbers[Any]:
    field: Numbers[Any] = getattr(type(tensor), layout.field)
    return field


def _typed_pieces(tensor: Tensor) -> Iterator[memoryview]:
    from . import codec

    layout = layout_of(tensor)
    field = _typed_field(tensor, layout)
    bits = max(layout.bits // (2 if "complex" in layout.name else 1), 8)
    wanted = typed_entries(tensor)

    def entries() -> Iterator[Any]:
        count = 0
        for part in field.arrays(tensor):
            count += len(part)
            if count <= wanted:
                yield part if field.code in "fd" else part.astype(f"u{bits // 8}")
        if count != wanted:
            raise mismatch(tensor, f"{count:,} entries in {field.name}", f"{wanted:,}")

    return codec.pack(entries(), 6 if layout.bits == 6 else bits)


def _external(tensor: Tensor, where: Reference) -> Region:
    def refuse(reason: str) -> ExternalDataError:
        return ExternalDataError(reason, tensor.name, where.location)

    source = tensor._source
    if source is None or source.data is None:
        raise refuse("has no folder to be in: open the model from a file, or pass data_dir=")
    source.whole  # noqa: B018  (raises once the model is closed)
    file = source.data.open(where.location, tensor.name)
    if file.size <= magic_bytes.LARGEST_POINTER and magic_bytes.is_pointer(file.view()):
        raise refuse(magic_bytes.REASON)
    if is_stale(tensor, file):
        raise refuse("has changed since this skeleton of it was made; make the skeleton again")
    length = where.length
    if tensor.dtype in LAYOUTS:
        if length not in (None, 0, tensor.nbytes):  # to onnxruntime, 0 means as the shape says
            raise refuse(f"is given the length {length:,}, but the tensor needs {tensor.nbytes:,}")
        length = tensor.nbytes
    elif length is None:
        length = max(0, file.size - where.offset)
    if where.offset + length > file.size:
        raise refuse(f"has {file.size:,} bytes, but {where.offset + length:,} are needed")
    return _range(file, where.offset, where.offset + length)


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
            return region.view() if region else concatenate(kept.draw(""))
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
