"""Sparse tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .datatype import DataType
from .proto.message import Message
from .proto.message_fields import One
from .proto.scalar_fields import Numbers
from .tensor import Tensor, element_count

if TYPE_CHECKING:
    from ..wire.bulk import Array

MAX_DENSE_BYTES = 4 << 30
"""A few bytes can declare any shape, so `numpy()` refuses a dense form larger than this."""


class SparseTensor(Message):
    """A SparseTensorProto: `values` at `indices`, which are flat positions or rows of indices."""

    __slots__ = ()
    _shown = ("name", "dtype", "shape")
    _tensor_fields = ("values", "indices")

    values = One[Tensor | None](1, "Tensor").doc(
        "A tensor of one dim, with the elements that are present."
    )
    indices = One[Tensor | None](2, "Tensor").doc(
        "A tensor with a flat position, or a row of indices, for each value."
    )
    shape = Numbers[int](3, "q", proto="dims").doc("The size of each dim of the dense tensor.")

    def __init__(
        self, values: Tensor | None = None, indices: Tensor | None = None, shape: Iterable[int] = ()
    ) -> None:
        super().__init__(values=values, indices=indices, shape=shape)

    @property
    def name(self) -> str:
        """The name of `values`, which is the name of the whole."""
        return "" if self.values is None else self.values.name

    @property
    def dtype(self) -> DataType:
        """The element type of `values`."""
        return DataType.UNDEFINED if self.values is None else self.values.dtype

    def numpy(self) -> Array:
        """Return the dense array. Absent elements are zero, or empty strings.

        Raises FormatError if the indices do not fit, or if the array would pass 4 GiB.

        >>> values, indices = lx.Tensor.from_array([7]), lx.Tensor.from_array([2])
        >>> lx.SparseTensor(values, indices, [4]).numpy()
        array([0, 0, 7, 0])
        """
        import numpy as np

        if self.values is None:
            raise self._error("a sparse tensor has no values")
        values, count = self.values.numpy().reshape(-1), element_count(self.shape)
        if count is None or count * values.itemsize > MAX_DENSE_BYTES:
            limit = f"{MAX_DENSE_BYTES >> 30} GiB"
            raise self.values._fault(f"has a dense shape that is impossible or over {limit}")
        positions = self._positions(self.values, count)
        try:
            strings = values.dtype == object
            dense = np.full(count, "", object) if strings else np.zeros(count, values.dtype)
        except MemoryError:
            raise self.values._fault("does not fit in memory when dense") from None
        dense[positions] = values
        return self.values._reshape(dense, self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        dense = self.numpy()
        return dense.astype(dense.dtype if dtype is None else dtype, copy=bool(copy))

    def _positions(self, values: Tensor, count: int) -> Array:
        import numpy as np

        if not values.size:
            return np.empty(0, np.int64)
        indices = np.empty(0) if self.indices is None else self.indices.numpy()
        shape = (count,) if indices.ndim == 1 else self.shape
        if indices.dtype.kind != "i" or indices.shape not in (
            (values.size,),
            (values.size, len(shape)),
        ):
            raise values._fault("is sparse, and needs one integer index or row for each value")
        try:
            return np.asarray(
                np.ravel_multi_index(tuple(indices.reshape(values.size, -1).T), shape)
            )
        except ValueError:
            raise values._fault("is sparse, and has an index outside its shape") from None
