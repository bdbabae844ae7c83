"""Totals over a whole model, subgraphs and functions included. No payload is read."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import ints
from ..errors import ExternalDataError, ForbiddenError
from ..graph.scopes import walk
from ..ints import Ints
from ..ir.attribute import VALUE_FIELDS, AttributeType
from ..ir.bulk import flags
from ..ir.bulk.columns import in_bulk
from ..ir.bulk.find_tensors import Found, locate_tensors
from ..ir.bulk.grouping import first_alike, representatives
from ..ir.datatype import DataType
from ..ir.graph import Graph
from ..ir.internals import fields_of, source_of
from ..ir.model import Model
from ..ir.node import Node
from ..ir.proto.lists import select_at
from ..ir.proto.message import Path
from ..ir.tensor import Tensor
from ..ir.values import payload
from ..storage import magic_bytes
from .nbits_weights import PACKING, packed_weights

_LARGEST = 5
_TO_A_TENSOR: Any = Node.attributes, VALUE_FIELDS[AttributeType.TENSOR]


class Total(NamedTuple):
    """A number of tensors, with their elements and bytes."""

    tensors: int = 0
    parameters: int = 0
    nbytes: int = 0


class DataFile(NamedTuple):
    """A data file, the bytes that it needs and has, and what is wrong with it or None."""

    location: str
    needed: int
    size: int | None
    problem: str | None


class Summary(NamedTuple):
    """What `summarize` returns.

    - `op_counts`: the number of nodes of each operator
    - `by_type`: the `tensors`, `parameters` and `nbytes` of each element type, largest first
    - `largest`: the `name`, `tensor` and `role` of the five largest tensors
    - `data_files`: the `location`, `needed` bytes, `size` and `problem` of each data file
    - `packed`: the weights that hold several values in a byte; `by_type` counts their values too
    """

    op_counts: Counter[str]
    by_type: dict[DataType, Total]
    largest: list[Found]
    data_files: list[DataFile]
    packed: Total

    @property
    def nodes(self) -> int:
        """The number of nodes."""
        return self.op_counts.total()

    @property
    def parameters(self) -> int:
        """The number of elements in all tensors."""
        return sum(total.parameters for total in self.by_type.values())

    @property
    def nbytes(self) -> int:
        """The bytes of all tensors."""
        return sum(total.nbytes for total in self.by_type.values())

    def __repr__(self) -> str:
        totals = f"nodes={self.nodes:_}, parameters={self.parameters:_}, nbytes={self.nbytes:_}"
        faulty = sum(file.problem is not None for file in self.data_files)
        return f"Summary({totals}{f', data files with a problem: {faulty}' if faulty else ''})"


def summarize(model: Model) -> Summary:
    """Return the totals of `model` that `lazyonnx inspect` prints. No weights are read.

    Subgraphs, functions and constants count. A missing data file is no error, but a `problem` in
    `data_files`. Raises FormatError if the model is damaged.

    >>> summary = lx.summarize(lx.open("model.onnx"))
    >>> summary
    Summary(nodes=4, parameters=864, nbytes=3_456)
    >>> summary.largest[0].name
    'hidden.weight'
    """
    if not isinstance(model, Model):
        raise TypeError(f"summarize takes a Model, as from lx.open, not {type(model).__name__}")
    op_counts = model.graph.op_counts(nested=True)
    for function in model.functions:
        op_counts.update(function.op_counts(nested=True))
    by_type: dict[DataType, Total] = {}
    largest: list[tuple[int, int, Found]] = []
    needed: dict[str, int] = {}
    thinned, repeats = _without_repeats(model)
    for order, (path, found) in enumerate(locate_tensors(thinned)):
        tensor, times = found.tensor, 1 + repeats.get(path[:2], 0)
        dtype, nbytes = tensor.dtype, tensor.nbytes
        count, parameters, total = by_type.get(dtype, (0, 0, 0))
        by_type[dtype] = Total(
            count + times, parameters + times * tensor.size, total + times * nbytes
        )
        keep = heapq.heappush if len(largest) < _LARGEST else heapq.heappushpop
        keep(largest, (nbytes, -order, found))
        if where := payload.reference(tensor):
            needed[where.location] = max(needed.get(where.location, 0), where.offset + nbytes)
    packed = _packed(model, op_counts)
    if packed.tensors:
        count, parameters, total = by_type[DataType.UINT8]
        by_type[DataType.UINT8] = Total(
            count, parameters + packed.parameters - packed.nbytes, total
        )
    return Summary(
        op_counts,
        dict(sorted(by_type.items(), key=lambda item: -item[1].nbytes)),
        [found for _, _, found in sorted(largest, reverse=True)],
        [_data_file(model, location, size) for location, size in needed.items()],
        packed,
    )


def _packed(model: Model, op_counts: Counter[str]) -> Total:
    if op_counts.keys().isdisjoint(PACKING):
        return Total()
    found = {
        (owner, name): (values, tensor.nbytes)
        for scope in walk(model)
        for owner, name, tensor, values in packed_weights(scope)
    }
    return Total(len(found), *map(sum, zip(*found.values(), strict=True)))


def _without_repeats(model: Model) -> tuple[Model, dict[Path, int]]:
    """The model with only the first few of each kind of initializer and of Constant.

    Tensors are of one kind if they differ only in names and values. The dict has, by the path to
    the first of a kind, how many were left out.
    """
    graph, repeats = model.graph, dict[Path, int]()
    values = [fields_of(Tensor)[name] for name in ("raw_data", *payload.NUMBER_FIELDS)]
    for field, inside in ((Graph.initializers, ()), (Graph.nodes, _TO_A_TENSOR)):
        if not in_bulk(messages := field.children(graph)):
            continue
        holders = flags.holding(messages, flags.TENSOR) if inside else None
        chosen = messages if holders is None else select_at(messages, holders)
        firsts = first_alike(chosen, [Tensor.name, *values], Tensor.raw_data, inside)
        if holders is not None:  # a node that holds a graph is like no other
            firsts = _with_equal_attributes_alike(chosen, firsts)
            ints.put(firsts, graphs := flags.holding(chosen, flags.GRAPH), graphs)
        kinds = ints.grouped(firsts, ints.counting(0, len(chosen)), len(chosen))
        kept = sorted(at for first in representatives(firsts) for at in kinds[first][:_LARGEST])
        for position, at in enumerate(kept):
            if (more := kinds.offsets[at + 1] - kinds.offsets[at] - _LARGEST) > 0:
                repeats[(Model.graph, 0), (field, position)] = more
        graph = graph.replace(**{field.name: select_at(chosen, ints.vector(kept))})
    return model.replace(graph=graph), repeats


def _with_equal_attributes_alike(nodes: Sequence[Any], firsts: Ints) -> Ints:
    """Join the kinds whose one attribute is the same bytes, as the lists of Constants often are."""
    kinds = representatives(firsts)
    alike = first_alike(select_at(nodes, kinds), [], inside=[Node.attributes])
    joined = firsts[:]
    ints.put(joined, kinds, ints.take(kinds, alike))
    return ints.take(joined, firsts)


def _data_file(model: Model, location: str, needed: int) -> DataFile:
    source = source_of(model)
    folder = source and source.data
    try:
        size = folder.size(location) if folder else None
        small = size is not None and size <= magic_bytes.LARGEST_POINTER
        if folder and small and magic_bytes.is_pointer(folder.open(location, "").view()):
            return DataFile(location, needed, size, "a Git LFS pointer: run `git lfs pull`")
    except ExternalDataError as error:
        return DataFile(location, needed, None, f"refused: it {error.reason}")
    except ForbiddenError as error:  # as beside a signed URL, which opens only the model
        return DataFile(location, needed, None, str(error))
    if size is None:
        return DataFile(location, needed, None, "missing")
    return DataFile(location, needed, size, "too short" if size < needed else None)
