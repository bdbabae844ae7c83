"""Finds a tensor's bytes wherever they are stored, and checks them against its shape.

External data overrides `raw_data`, which overrides the typed fields, as in `onnx`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import ExternalDataError
from ..storage.mapped import Identity, Region, pieces
from ..wire.scalars import LENGTH
from .datatype import LAYOUTS, DataType, Layout
from .fields import Numbers
from .message import Field, Message
from .sequences import Once
from .source import Source

if TYPE_CHECKING:
    from .tensor import Tensor

FINGERPRINT = "lazyonnx.fingerprint"
"""A tensor's metadata key that ties it to one state of its data file."""

STORAGE_FIELDS = (
    "raw_data",
    "float_data",
    "int32_data",
    "int64_data",
    "double_data",
    "uint64_data",
    "string_data",
    "external_data",
    "data_location",
)


class Chunks:
    """A payload that is still an iterable of arrays. A leading dim of -1 is counted as it goes."""

    def __init__(self, arrays: Iterable[Any], dtype: DataType, shape: tuple[int, ...]) -> None:
        self._arrays = Once(arrays) if isinstance(arrays, Iterator) else arrays
        self._dtype = dtype
        self.shape = shape
        self.open_ended = shape[:1] == (-1,)

    def pieces(self, name: str) -> Iterator[memoryview]:
        from . import elements

        arrays = self._arrays
        if isinstance(arrays, Once):
            arrays = arrays.take(f"tensor {name!r}")
        return elements.encode(self._counted(arrays, name), self._dtype)

    def _counted(self, arrays: Iterable[Any], name: str) -> Iterator[Any]:
        import math

        import numpy as np

        count, wanted = 0, math.prod(self.shape[self.open_ended :])
        for array in map(np.asarray, arrays):
            count += array.size
            if count > wanted and not self.open_ended:
                raise ValueError(f"tensor {name!r} takes {wanted:,} elements; its chunks hold more")
            yield array
        if self.open_ended and wanted and count % wanted == 0:
            self.shape = (count // wanted, *self.shape[1:])
        elif count != wanted or self.open_ended:
            unit = "rows of " if self.open_ended else ""
            reason = f"takes {unit}{wanted:,} elements; its chunks hold {count:,}"
            raise ValueError(f"tensor {name!r} {reason}")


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
        return memoryview(b"".join(map(bytes, kept.pieces(""))) if type(kept) is Chunks else kept)


class Reference(NamedTuple):
    """Where a tensor says that its external bytes are. No length means all that it needs."""

    location: str
    offset: int
    length: int | None


def fingerprint(identity: Identity) -> str:
    """The value for `FINGERPRINT`: a format version, the file's size and its time."""
    return f"1:{identity.size}:{identity.modified_ns}"


def chunks_of(tensor: Tensor) -> Chunks | None:
    kept = tensor._given.get("raw_data")
    return kept if isinstance(kept, Chunks) else None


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
    layout, source = LAYOUTS.get(tensor.dtype), tensor._source
    if source and layout and layout.field in ("float_data", "double_data"):
        field, found = _typed_field(tensor, layout), tensor._fields_found()
        entry = found.get(field.packed_key)
        if entry and entry[0] == entry[1] and field.key not in found:
            whole_floats = (entry[3] - entry[2]) % (4 if field.code == "f" else 8) == 0
            if whole_floats and field.name not in tensor._given:
                return source.whole.part(entry[2], entry[3])
    return None


def checked(tensor: Tensor) -> Region | None:
    """Like `stored`, but the bytes are exactly those that the shape and type need."""
    layout_of(tensor)
    if tensor.segment is not None:
        raise tensor._fault("is a segment of a larger tensor, which has no values of its own")
    region = stored(tensor)
    if region is not None and region.size != tensor.nbytes:
        raise mismatch(tensor, f"{region.size:,} bytes", f"{tensor.nbytes:,}")
    return region


def raw_pieces(tensor: Tensor) -> Iterator[memoryview]:
    """The tensor's bytes in `raw_data` layout and flat memory, whatever the storage."""
    if (region := checked(tensor)) is not None:
        return pieces(region.buffer, region.start, region.end)
    if (chunks := chunks_of(tensor)) is not None:
        return chunks.pieces(tensor.name)
    return _typed_pieces(tensor)


def raw_regions(tensor: Tensor) -> Iterator[Region]:
    """`raw_pieces` for a writer: bytes that lie in that layout come whole, and unchecked."""
    if (region := stored(tensor)) is not None:
        yield region
    else:
        yield from (Region(piece, 0, len(piece)) for piece in raw_pieces(tensor))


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
    from . import elements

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

    return elements.pack(entries(), 6 if layout.bits == 6 else bits)


def _external(tensor: Tensor, where: Reference) -> Region:
    def refuse(reason: str) -> ExternalDataError:
        return ExternalDataError(reason, tensor.name, where.location)

    source = tensor._source
    if source is None or source.data is None:
        raise refuse("has no folder to be in: open the model from a file, or pass data_dir=")
    source.whole  # noqa: B018  (raises once the model is closed)
    file = source.data.open(where.location, tensor.name)
    mark = tensor.metadata.get(FINGERPRINT)
    if mark is not None and file.identity and mark != fingerprint(file.identity):
        raise refuse("has changed since this skeleton of it was made; make the skeleton again")
    length = where.length
    if tensor.dtype in LAYOUTS:
        if length not in (None, tensor.nbytes):
            raise refuse(f"is given the length {length:,}, but the tensor needs {tensor.nbytes:,}")
        length = tensor.nbytes
    elif length is None:
        length = max(0, file.size - where.offset)
    if where.offset + length > file.size:
        raise refuse(f"has {file.size:,} bytes, but {where.offset + length:,} are needed")
    return file.part(where.offset, where.offset + length)
