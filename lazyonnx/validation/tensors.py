"""Rules for tensors. Payloads are measured, and only lists that state no length are counted."""

from __future__ import annotations

import functools
import re
from typing import Any

from ..errors import ExternalDataError
from ..ir import payload
from ..ir.datatype import LAYOUTS, DataType, data_type
from ..ir.fields import Numbers
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor, element_count
from ..ir.versions import OLDEST
from ..report.wording import quoted
from ..storage.mapped import Region
from ..wire import lists
from ..wire.scalars import Input, decode_text, varint
from ..wire.scan import payloads
from .context import Context
from .framing import read_through
from .problems import Code

_INLINE = [Tensor._fields[name] for name in payload.STORAGE_FIELDS[:-2]]
# The records of dims and data_type, then the key and one-byte length of a name if there is one.
_PLAIN = re.compile(rb"((?:\x08[\x80-\xff]{0,4}[\0-\x7f]){0,8}\x10[\0-\x7f])(\x42[\0-\x7f])?")
_FEW_BYTES = 1 << 12


def plain_name(tensor: Tensor) -> str | None:
    """The name of a sound tensor that is just dims, a common type, a name and `raw_data`.

    Nearly every initializer is, with those in order, and this takes a twentieth of the time that
    decoding its fields does.
    """
    source, spans = tensor._source, tensor._spans
    if source is None or tensor._given or len(spans) != 2:
        return None
    buffer, (start, end) = source.buffer, spans
    if end - start >= _FEW_BYTES:  # its header is on a page of its own, which need not be mapped
        buffer, at = source.peek(start)
        start, end = at, at + end - start
    found = _PLAIN.match(buffer, start, end)
    if found is None or (raw := _raw_record(bytes(found[1]))) is None:
        return None
    (opening, size), start = raw, found.end()
    stop = start + buffer[start - 1] if found[2] else start
    if stop + len(opening) + size == end and buffer[stop : end - size] == opening:
        return decode_text(buffer[start:stop])
    return None


@functools.lru_cache(1024)
def _raw_record(header: bytes) -> tuple[bytes, int] | None:
    """The key and length that `raw_data` must have after these dims and type, and that length."""
    shape = lists.read_numbers(Input(header), (0, len(header)), Tensor.shape.number, "q")
    layout, count = LAYOUTS.get(data_type(header[-1])), element_count(shape)
    if layout is None or layout.ir_version > OLDEST or count is None:
        return None
    return Tensor.raw_data.tag + varint(layout.nbytes(count)), layout.nbytes(count)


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
    held = [field.name for field in _INLINE if _is_filled(tensor, field)]
    held += ["external_data"] if tensor.data_location else []
    if len(held) > 1:
        return f"has values in both {held[0]} and {held[1]}"
    if held and held[0] != own and (layout is None or held[0] not in ("raw_data", "external_data")):
        return f"has its values in {held[0]}, which cannot hold {tensor.dtype.name}"
    if layout is None:
        found, needed, unit = _count_strings(tensor), tensor.size, "strings"
    elif (region := payload.stored(tensor)) is not None:
        found, needed, unit = region.size, tensor.nbytes, "bytes"
    elif not held:
        found, needed, unit = 0, tensor.nbytes, "bytes"
    else:
        found, unit = _count_numbers(tensor, getattr(Tensor, own)), f"entries in {own}"
        needed = payload.typed_entries(tensor)
    if found == needed:
        return None
    shape = list(tensor.shape[:16])
    return f"holds {found:,} {unit}, but {tensor.dtype.name} of shape {shape} needs {needed:,}"


def _is_filled(tensor: Tensor, field: Any) -> bool:
    if field.name in tensor._given:
        given = tensor._given[field.name]
        return bool(given.size if isinstance(given, Region) else given)
    found = tensor._fields_found()
    packed = getattr(field, "packed_key", Tensor.raw_data.key)
    # A lone record of bytes, or of packed numbers, may be empty.
    return any(
        key != packed or found[key][0] < found[key][1] or found[key][2] < found[key][3]
        for key in field.keys
        if key in found
    )


def _count_strings(tensor: Tensor) -> int:
    field = Tensor.string_data
    if tensor._source is None or field.name in tensor._given:
        return len(tensor.string_data)
    return sum(1 for _ in payloads(tensor._source, field.extent(tensor), field.key))


def _count_numbers(tensor: Tensor, field: Numbers[Any]) -> int:
    source = tensor._source
    if source is not None and not tensor._given and tensor._stored_size < _FEW_BYTES:
        return len(lists.read_numbers(source, tensor._spans, field.number, field.code))
    return sum(map(len, field.arrays(tensor)))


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
