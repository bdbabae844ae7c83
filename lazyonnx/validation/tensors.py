"""Rules for tensors. Payloads are measured, and only lists that state no length are counted."""

from __future__ import annotations

from ..errors import ExternalDataError
from ..ir.datatype import LAYOUTS, DataType, data_type
from ..ir.display.text import quoted
from ..ir.internals import read_through, untouched_view
from ..ir.ir_version import OLDEST
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor, element_count
from ..ir.values import payload
from ..wire.plain import payload_reader
from .context import Context
from .problems import Code


def _plain_size(shape: tuple[int, ...], dtype: int) -> int | None:
    """The bytes that `raw_data` must have, for a type that every IR version has."""
    layout, count = LAYOUTS.get(data_type(dtype)), element_count(shape)
    if layout is None or layout.ir_version > OLDEST or count is None:
        return None
    return layout.nbytes(count)


_read_plain_name = payload_reader(
    [Tensor.shape.tag, Tensor.dtype.tag, Tensor.name.tag, Tensor.raw_data.tag], _plain_size
)


def plain_name(tensor: Tensor) -> str | None:
    """The name of a sound tensor that is just dims, a common type, a name and `raw_data`.

    Nearly every initializer is, with those in order, and this takes a twentieth of the time that
    decoding its fields does.
    """
    view = untouched_view(tensor)
    return None if view is None else _read_plain_name(*view)


def check_tensor(context: Context, tensor: Tensor, place: str) -> None:
    if plain_name(tensor) is not None:
        return
    report, subject = context.report, f"tensor {quoted(tensor.name)}"
    read_through(tensor)
    known = context.check_dtype(tensor.dtype, place, subject)
    if payload.chunks_of(tensor) is not None:
        return  # they are counted as they are written
    if element_count(tensor.shape) is None:
        reason = f"has the impossible shape {list(tensor.shape[:16])}"
        report.add(Code.TENSOR_SHAPE, place, f"{subject} {reason}")
    elif known and tensor.segment is None:
        try:
            if fault := _payload_fault(tensor):
                report.add(Code.TENSOR_DATA, place, f"{subject} {fault}")
        except ExternalDataError as error:
            reason = f"data file {quoted(error.location)} {error.reason}"
            report.add(Code.EXTERNAL_DATA, place, f"{subject}: {reason}")


def _payload_fault(tensor: Tensor) -> str | None:
    # The reader's own checks would decode the values, and would overlook a second storage.
    layout = LAYOUTS.get(tensor.dtype)
    own = "string_data" if layout is None else layout.field
    held = payload.filled_fields(tensor)
    if len(held) > 1:
        return f"has values in both {held[0]} and {held[1]}"
    if held and held[0] != own and (layout is None or held[0] not in ("raw_data", "external_data")):
        return f"has its values in {held[0]}, which cannot hold {tensor.dtype.name}"
    if layout is None:
        found, needed, unit = Tensor.string_data.count(tensor), tensor.size, "strings"
    elif (region := payload.stored(tensor)) is not None:
        found, needed, unit = region.size, tensor.nbytes, "bytes"
    elif not held:
        found, needed, unit = 0, tensor.nbytes, "bytes"
    else:
        found, unit = getattr(Tensor, own).count(tensor), f"entries in {own}"
        needed = payload.typed_entries(tensor)
    if found == needed:
        return None
    shape = list(tensor.shape[:16])
    return f"holds {found:,} {unit}, but {tensor.dtype.name} of shape {shape} needs {needed:,}"


def check_sparse(context: Context, sparse: SparseTensor, place: str) -> None:
    values, indices, shape = sparse.values, sparse.indices, sparse.shape
    for name, part in (("values", values), ("indices", indices)):
        if part is not None:
            check_tensor(context, part, f"{place}.{name}")
    if values is None or len(values.shape) != 1:
        fault = "needs `values` of one dim"
    elif not shape or not element_count(shape):
        fault = f"has the impossible shape {list(shape[:16])}"
    elif indices is None and not values.shape[0]:
        return
    elif indices is None or indices.dtype != DataType.INT64:
        fault = "needs `indices` of type INT64"
    elif indices.shape not in (values.shape, (*values.shape, len(shape))):
        fault = "needs one index, or one row of indices, for each value"
    else:
        return
    context.report.add(Code.TENSOR_SHAPE, place, f"sparse tensor {quoted(sparse.name)} {fault}")
