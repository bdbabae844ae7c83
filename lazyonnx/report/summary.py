"""Totals over a whole model, subgraphs and functions included. No payload is read."""

from __future__ import annotations

import heapq
from collections import Counter
from typing import NamedTuple

from ..errors import ExternalDataError
from ..ir import payload
from ..ir.datatype import DataType
from ..ir.internals import source_of
from ..ir.model import Model
from ..ir.traversal import Found, find_tensors

_LARGEST = 5


class Total(NamedTuple):
    tensors: int = 0
    parameters: int = 0
    nbytes: int = 0


class DataFile(NamedTuple):
    location: str
    needed: int
    size: int | None
    problem: str | None


class Summary(NamedTuple):
    op_counts: Counter[str]
    by_type: dict[DataType, Total]
    largest: list[Found]
    data_files: list[DataFile]


def summarize(model: Model) -> Summary:
    op_counts = model.graph.op_counts(nested=True)
    for function in model.functions:
        op_counts.update(function.op_counts(nested=True))
    by_type: dict[DataType, Total] = {}
    largest: list[tuple[int, int, Found]] = []
    needed: dict[str, int] = {}
    for order, found in enumerate(find_tensors(model)):
        tensor = found.tensor
        dtype, nbytes = tensor.dtype, tensor.nbytes
        count, parameters, total = by_type.get(dtype, (0, 0, 0))
        by_type[dtype] = Total(count + 1, parameters + tensor.size, total + nbytes)
        keep = heapq.heappush if len(largest) < _LARGEST else heapq.heappushpop
        keep(largest, (nbytes, -order, found))
        if where := payload.reference(tensor):
            needed[where.location] = max(needed.get(where.location, 0), where.offset + nbytes)
    return Summary(
        op_counts,
        dict(sorted(by_type.items(), key=lambda item: -item[1].nbytes)),
        [found for _, _, found in sorted(largest, reverse=True)],
        [_data_file(model, location, size) for location, size in needed.items()],
    )


def _data_file(model: Model, location: str, needed: int) -> DataFile:
    source = source_of(model)
    folder = source and source.data
    try:
        size = folder.size(location) if folder else None
    except ExternalDataError as error:
        return DataFile(location, needed, None, f"refused: it {error.reason}")
    if size is None:
        return DataFile(location, needed, None, "missing")
    return DataFile(location, needed, size, "too short" if size < needed else None)
