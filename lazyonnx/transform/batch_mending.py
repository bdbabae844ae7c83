"""Changes the nodes that hold the old batch size, once it is known where the batch goes."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from ..errors import EditError
from ..infer import BodyTypes, Inference
from ..infer.dims import symbols_of
from ..ir.datatype import DataType
from ..ir.model import Model
from ..ir.node import Node
from ..ir.tensor import Tensor
from ..report.wording import node_text
from .batch_axes import JOINING, SHAPE_INPUT, BatchAxes, Site, site_of
from .drafts import Draft
from .rewriting import nodes_of
from .splicing import Splice, Surgery


def mended(model: Model, traced: Inference, batch: BatchAxes, source: str) -> Model:
    """The model as `traced` foresaw it. At run time, the input `source` tells the batch size."""

    def edit(splice: Splice) -> None:
        nodes, types = splice.body.nodes, traced.of(splice.scope)
        for at in nodes_of(nodes, [*SHAPE_INPUT, *JOINING]) if types else ():
            assert types is not None
            mending = _Mending(splice, node := nodes[at], batch, source)
            if (inputs := mending.inputs(types)) != node.inputs:
                splice.replace(
                    at, node, [*mending.added, node.replace(inputs=inputs)], node.outputs
                )

    return Surgery(model).apply(edit)


def site_at(node: Node, types: BodyTypes) -> Site | None:
    place = SHAPE_INPUT.get(node.op_type)
    if place is None or not any(node.inputs[place : place + 1]):
        return None
    return site_of(node.op_type, types.named(node.inputs[0]), types[node.inputs[place]])


class _Mending:
    """Makes the new inputs of one node."""

    def __init__(self, splice: Splice, node: Node, batch: BatchAxes, source: str) -> None:
        self._splice, self._node, self._batch, self._source = splice, node, batch, source
        self.added: list[Draft] = []

    def inputs(self, types: BodyTypes) -> tuple[str, ...]:
        node, batch, inputs = self._node, self._batch, [*self._node.inputs]
        if node.op_type in JOINING:
            values = [types.named(name) for name in inputs]
            for at, axis in batch.to_repeat(node.op_type, values).items():
                shape = self._batch_at(axis, len(values[at].shape or ()), 1)
                inputs[at] = self._computed("Expand", inputs[at], shape)
        elif (site := site_at(node, types)) and (chosen := batch.chosen(site)) is not None:
            place = SHAPE_INPUT[site.op_type]
            if (fixed := _constant_for(site, chosen, batch)) is not None:
                inputs[place] = self._constant(fixed)
            else:  # the entry is scaled by the new batch over the old
                factors = self._batch_at(chosen, len(site.target), batch.size)
                scaled = self._computed("Mul", inputs[place], factors)
                inputs[place] = self._computed("Div", scaled, self._constant([batch.size]))
        return (*inputs,)

    def _batch_at(self, axis: int, rank: int, otherwise: int) -> str:
        """A vector of `rank` entries that has the batch size at `axis`."""
        owner = self._splice.scope.owner(self._source)
        if owner is None or not owner.is_main:
            raise EditError(
                f"{node_text(self._node)} needs the batch size, but cannot see the model's "
                "inputs; inline the functions first"
            )
        marks = [int(each == axis) for each in range(rank)]
        size = self._computed("Gather", self._computed("Shape", self._source), self._constant([0]))
        others = self._constant([(1 - mark) * otherwise for mark in marks])
        return self._computed("Add", self._computed("Mul", size, self._constant(marks)), others)

    def _constant(self, values: Sequence[int]) -> str:
        surgery = self._splice.surgery
        name, data = surgery.names.numbered("batch"), struct.pack(f"<{len(values)}q", *values)
        surgery.weights[name] = Tensor(name, DataType.INT64, [len(values)], data)
        return name

    def _computed(self, op_type: str, *inputs: str) -> str:
        name = self._splice.surgery.names.numbered("batch")
        self.added.append(Draft(op_type, inputs, [name]))
        return name


def _constant_for(site: Site, axis: int, batch: BatchAxes) -> Sequence[int] | None:
    """A shape that serves for any batch, or None if it has to be computed at run time."""
    if site.op_type == "Resize" or not all(isinstance(size, int) for size in site.target):
        return None
    if site.op_type == "Expand":
        shape = [1 if at == axis else size for at, size in enumerate(site.target)]
        return shape if batch.axes(site.source) else None
    shape = [*site.target]
    if -1 in shape:
        if any(symbols_of(dim) - {batch.name} for dim in site.source):
            return None
        shape = batch.resolved(site)
    shape[axis] = -1
    return shape
