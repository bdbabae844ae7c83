"""Tensors: a header that costs nothing, and values on demand."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Never

from ..errors import FormatError
from .datatype import LAYOUTS, DataType, DataTypeLike, as_data_type
from .proto.message import Message
from .proto.message_fields import Metadata, One, Pairs
from .proto.scalar_fields import Choice, ElementType, Integer, Numbers, Text, Texts
from .values import payload
from .values.chunks import Chunks
from .values.payload import RawData

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from ..wire.bulk import Array


class DataLocation(IntEnum):
    DEFAULT = 0
    EXTERNAL = 1


class Segment(Message):
    """The part of a larger tensor that a tensor holds."""

    __slots__ = ()
    begin = Integer(1, int).doc("Where the part starts.")
    end = Integer(2, int).doc("Where the part ends.")


def element_count(shape: Sequence[int]) -> int | None:
    """The product of `shape`, or None if a dim is negative or the product passes 64 bits."""
    count = 0 if 0 in shape else 1
    for dim in shape:
        count *= dim
        if dim < 0 or count >> 63:
            return None
    return count


class Tensor(Message):
    """An array whose values are read on demand: a TensorProto.

    `name`, `dtype`, `shape`, `size` and `nbytes` read no values. The constructor takes the fields
    as they are stored; `from_array` is the usual way to make one.

    >>> weight = lx.open("model.onnx").graph.initializers["head.weight"]
    >>> weight.shape, weight[0].shape
    ((32, 10), (10,))
    """

    __slots__ = ()
    _shown = ("name", "dtype", "shape")

    shape = Numbers[int](1, "q", proto="dims").doc("The size of each dim. `()` is a scalar.")
    dtype = ElementType(2, "data_type").doc("The element type, a `DataType`.")
    segment = One[Segment | None](3, "Segment").doc(
        "The part of a larger tensor that this one holds, or None."
    )
    float_data = Numbers[float](4, "f", packed=True).doc(
        "float and complex64 values, if they are stored here. See `numpy()`."
    )
    int32_data = Numbers[int](5, "i", packed=True).doc(
        "Values of other types of up to 32 bits, if they are stored here. See `numpy()`."
    )
    string_data = Texts(6).doc("The values of a string tensor.")
    int64_data = Numbers[int](7, "q", packed=True).doc(
        "int64 values, if they are stored here. See `numpy()`."
    )
    name = Text(8).doc("The name by which nodes refer to an initializer.")
    raw_data = RawData(9).doc("The little-endian bytes, if they are stored here. See `raw()`.")
    double_data = Numbers[float](10, "d", packed=True).doc(
        "double and complex128 values, if they are stored here. See `numpy()`."
    )
    uint64_data = Numbers[int](11, "Q", packed=True).doc(
        "uint32 and uint64 values, if they are stored here. See `numpy()`."
    )
    doc_string = Text(12).doc("Notes for people, in Markdown.")
    external_data = Pairs[str](13).doc(
        'The "location", "offset" and "length" of the bytes in a data file.'
    )
    data_location = Choice(14, DataLocation).doc("1 if the bytes are in a data file, and else 0.")
    metadata = Metadata(16).doc("The `metadata_props`, as a mapping from keys to text.")

    def __init__(
        self,
        name: str | None = None,
        dtype: DataTypeLike | None = None,
        shape: Iterable[int] = (),
        raw_data: bytes | bytearray | memoryview | None = None,
        *,
        float_data: ArrayLike | None = None,
        int32_data: ArrayLike | None = None,
        int64_data: ArrayLike | None = None,
        double_data: ArrayLike | None = None,
        uint64_data: ArrayLike | None = None,
        string_data: Iterable[str | bytes] | None = None,
        external_data: Mapping[str, str] | None = None,
        data_location: int | None = None,
        segment: Segment | None = None,
        doc_string: str | None = None,
        metadata: Mapping[str, str] | None = None,
        **unknown: Never,
    ) -> None:
        super().__init__(
            name=name or None,
            dtype=dtype,
            shape=shape,
            raw_data=raw_data,
            float_data=float_data,
            int32_data=int32_data,
            int64_data=int64_data,
            double_data=double_data,
            uint64_data=uint64_data,
            string_data=string_data,
            external_data=external_data,
            data_location=data_location,
            segment=segment,
            doc_string=doc_string,
            metadata=metadata,
            **unknown,
        )

    @classmethod
    def from_array(
        cls, array: ArrayLike, name: str | None = None, dtype: DataTypeLike | None = None
    ) -> Tensor:
        """Return a tensor called `name` with the values of `array`, converted to any `dtype` given.

        Floats round to nearest, ties to even. Raises ValueError for integers that do not fit.

        >>> lx.Tensor.from_array([0.5, 2], "scale", "float16")
        Tensor(name='scale', dtype=DataType.FLOAT16, shape=(2,), value=[0.5, 2.0])
        """
        from .values import codec

        if isinstance(array, Tensor) and dtype is None:
            dtype = array.dtype
        values = codec.as_array(array)
        dtype = codec.type_of(values) if dtype is None else as_data_type(dtype)
        if dtype == DataType.STRING:
            return cls(name, dtype, values.shape, string_data=values.reshape(-1).tolist())
        raw = bytearray()
        for piece in codec.encode([values], _require_fixed_width(dtype)):
            raw += piece
        return cls(name, dtype, values.shape, memoryview(raw).toreadonly())

    @classmethod
    def from_chunks(
        cls,
        chunks: Iterable[ArrayLike],
        name: str | None = None,
        *,
        dtype: DataTypeLike,
        shape: Iterable[int | None],
    ) -> Tensor:
        """Return a tensor called `name` whose values are drawn from `chunks` when it is written.

        The chunks are arrays, which are converted to `dtype` and fill `shape` in C order. A leading
        dim of None means as many rows as they hold. A generator is streamed by a save; if its
        values are read before that, they are kept in a temporary file. Drawing too many or too few
        values raises ValueError.

        >>> rows = (np.full(3, n) for n in range(2))
        >>> lx.Tensor.from_chunks(rows, "w", dtype="int8", shape=[2, 3]).numpy().tolist()
        [[0, 0, 0], [1, 1, 1]]
        """
        shape = tuple(shape)
        first, *others = shape or [1]
        if (first or 0) < 0 or any(dim is None or dim < 0 for dim in others):
            raise ValueError("dims must not be negative, and only the first may be None")
        tensor = cls(name, dtype, [-1 if dim is None else dim for dim in shape])
        stream = Chunks(chunks, _require_fixed_width(tensor.dtype), tensor.shape)
        return tensor.replace(raw_data=stream)

    @property
    def size(self) -> int:
        """The number of elements."""
        count = element_count(self.shape)
        if count is None:
            if payload.chunks_of(self):
                raise ValueError(f"tensor {self.name!r} has no length until it is written")
            raise self._fault(f"has the impossible shape {list(self.shape[:16])}")
        return count

    @property
    def nbytes(self) -> int:
        """The size of `raw()`; for strings and unknown types, the bytes that are stored."""
        dtype = self.dtype
        if dtype in LAYOUTS:
            return LAYOUTS[dtype].nbytes(self.size)
        if dtype != DataType.STRING:
            where = payload.reference(self)
            return len(self.raw_data) if where is None else where.length or 0
        return Tensor.string_data.nbytes(self)

    def raw(self, *, writable: bool = False) -> memoryview:
        """Return the bytes in `raw_data` layout, whatever the storage; no copy if stored that way.

        `writable` is as for `numpy`. Raises what `numpy` does, and FormatError for strings, which
        have no such layout.

        >>> bytes(lx.Tensor.from_array([65, 66], dtype="uint8").raw())
        b'AB'
        """
        payload.layout_of(self)
        return payload.writable_raw(self) if writable else payload.raw_range(self, 0, self.nbytes)

    def numpy(self, *, writable: bool = False) -> Array:
        """Return the values, read-only. For numpy's own types in raw storage, nothing is copied.

        With `writable`, the array is the caller's own: a page of the file is copied when it is
        first written to, and neither the file nor this tensor ever changes.

        Types that numpy lacks give their true values as float32, int8 or uint8. Raises FormatError
        if the bytes do not fit the shape, and ExternalDataError if a data file is missing or short.

        >>> lx.open("model.onnx").graph.initializers["hidden.bias"].numpy().shape
        (32,)
        """
        return self._reshape(self._elements(0, self.size, writable), self.shape, writable)

    def chunks(self) -> Iterator[Array]:
        """Yield the values of `numpy()` in C order, as flat arrays of one size but for the last.

        Memory stays flat: the pages behind each piece are released. Raises what `numpy` does.

        >>> weight = lx.open("model.onnx").graph.initializers["head.weight"]
        >>> any(np.isnan(chunk).any() for chunk in weight.chunks())
        False
        """
        from .values.computed import value_pieces

        yield from value_pieces(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        values = self.numpy()
        return values.astype(values.dtype if dtype is None else dtype, copy=bool(copy))

    def __getitem__(self, index: Any) -> Any:
        """Index like an array. A leading int or slice decodes only the rows that it spans."""
        from numbers import Integral

        first, *others = index if isinstance(index, tuple) and index else (index,)
        if isinstance(first, Integral) and not isinstance(first, bool):
            first = int(first)
        shape = self.shape
        if not shape or not self.size or type(first) not in (int, slice):
            return self.numpy()[index]
        if isinstance(first, int) and not -shape[0] <= first < shape[0]:
            raise IndexError(f"index {first} is out of range for {shape[0]} rows")
        rows = range(shape[0])[first]
        if isinstance(rows, int):
            low, high, first = rows, rows + 1, 0
        else:
            low, high = (min(rows[0], rows[-1]), max(rows[0], rows[-1]) + 1) if rows else (0, 0)
            first = slice(None, None, rows.step)
        row = self.size // shape[0]
        values = self._reshape(self._elements(low * row, high * row), (high - low, *shape[1:]))
        return values[first, *others]

    def _elements(self, start: int, stop: int, writable: bool = False) -> Array:
        import numpy as np

        from .values import codec

        if self.dtype == DataType.STRING:
            if start == stop and self.size:
                return np.empty(0, object)
            texts = self.string_data  # decoded once and kept, for those who index in a loop
            if len(texts) != self.size:
                raise payload.mismatch(self, f"{len(texts):,} strings", f"{self.size:,}")
            return np.array(texts[start:stop], dtype=object)
        layout = payload.layout_of(self)
        first = start - start % 4 if layout.bits < 8 else start  # four elements fill whole bytes
        if writable and layout.native:  # values of other types are decoded into a new array
            raw = payload.writable_raw(self)[layout.nbytes(first) : layout.nbytes(stop)]
        else:
            raw = payload.raw_range(self, layout.nbytes(first), layout.nbytes(stop))
        return codec.decode(raw, self.dtype, stop - first)[start - first :]

    def _reshape(self, values: Array, shape: tuple[int, ...], writable: bool = False) -> Array:
        try:
            values = values.reshape(shape)
        except ValueError as error:
            raise self._fault(f"has a shape that numpy cannot hold: {error}"[:200]) from None
        values.flags.writeable = writable
        return values

    def _fault(self, reason: str) -> FormatError:
        return self._error(f"tensor {self.name!r} {reason}")

    def _accept(self, values: dict[str, Any]) -> dict[str, Any]:
        # New values must not be hidden by a storage that ranks above theirs.
        inline = payload.INLINE_FIELDS
        if self._exists and any(values.get(name) is not None for name in inline):
            values = dict.fromkeys(payload.STORAGE_FIELDS) | values
        accepted = super()._accept(values)
        if self._exists and payload.chunks_of(self) and "raw_data" not in values:
            for name in accepted.keys() & {"dtype", "shape"}:
                if accepted[name] != self._given[name]:
                    raise ValueError(f"the {name} of a tensor in chunks is fixed by from_chunks")
        return accepted


def _require_fixed_width(dtype: DataType) -> DataType:
    if dtype not in LAYOUTS:
        raise ValueError(f"values cannot be laid out as {dtype.name}")
    return dtype


def as_tensor(value: Tensor | ArrayLike, name: str) -> Tensor:
    """A tensor or an array, as a tensor called `name`."""
    if not isinstance(value, Tensor):
        return Tensor.from_array(value, name)
    return value if value.name == name else value.replace(name=name)
