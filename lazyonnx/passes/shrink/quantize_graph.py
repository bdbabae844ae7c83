"""Finds the matrices that MatMul, Gemm and Gather read, and makes those nodes read integers.

| Reader | int8 | int4 |
|---|---|---|
| MatMul, Gemm | DynamicQuantizeLinear, MatMulInteger, Cast, Mul | MatMulNBits |
| Gather of rows | Gather, Cast, Mul | the same, in int8 |

onnxruntime fuses the first of these into one kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ...errors import EditError
from ...graph.constants import Weight, attribute_of, is_exposed, relay_turns
from ...graph.scopes import NodeRef, Scope, consumers
from ...ir.datatype import DataType
from ...ir.model import Model
from ...ir.node import Node
from ...ir.opsets import domain_of, imported_opsets
from ...ir.tensor import Tensor
from .context import EXCLUDED, OVERRIDABLE, Job
from .int4_values import Int4Matrix, Recent
from .int8_values import Int8Matrix

CONTRIB = "com.microsoft"
FLOATS = (DataType.FLOAT, DataType.FLOAT16)

# DynamicQuantizeLinear came with opset 11, and broadcasting as numpy does it with opset 7.
_FIRST_OPSET = {8: 11, 4: 7}
# Below these, the scales and the new nodes take about as many bytes as are saved.
_FEWEST_ELEMENTS = 256
_SHORTEST_CHANNEL = 8
_MOST_RELAYS = 8
_TOO_SMALL = "are too small to gain"
_READ_OTHERWISE = {
    "MatMul": "are a MatMul's left operand, or have more than two axes",
    "Gemm": "are a Gemm's left operand or bias",
    "Gather": "are read by Gather, but not as a matrix's rows",
}


class _Use(NamedTuple):
    """A node that multiplies by a matrix, or looks up its rows."""

    reader: NodeRef
    by_row: bool
    """Whether an output channel, or an entry of the table, is a row of the stored matrix."""


class _Unfit(Exception):
    """A weight must stay as it is. The argument says why, as `Job.left` does."""


def quantize(job: Job, bits: int) -> Model:
    """The model with each matrix in integers, if all of the nodes that read it can take those."""
    opsets = imported_opsets(job.model)
    rewriter = _Rewriter(job, bits)
    for weight in job.weights:
        if weight.tensor.dtype in (*FLOATS, DataType.DOUBLE, DataType.BFLOAT16):
            try:
                uses, relays = _uses_of(job, weight)
            except _Unfit as unfit:
                job.left[unfit.args[0]] += weight.tensor.nbytes
                continue
            if opsets.get("", 0) < _FIRST_OPSET[bits]:
                other = (
                    "float16 and int4 do"
                    if opsets.get("", 0) >= _FIRST_OPSET[4]
                    else "float16 does"
                )
                raise EditError(
                    f"int{bits} needs opset {_FIRST_OPSET[bits]}, and the model has opset "
                    f"{opsets.get('', 0)}; {other} not, or onnx.version_converter can raise it"
                )
            rewriter.replace(weight, uses, relays)
    model = job.revision.applied()
    if rewriter.uses_contrib and CONTRIB not in opsets:
        model = model.replace(opsets={**opsets, CONTRIB: 1})
    return model


def _uses_of(job: Job, weight: Weight) -> tuple[list[_Use], list[NodeRef]]:
    """The nodes that use a weight, and the Identity and Transpose nodes on the way to them."""
    tensor, relays = weight.tensor, list[NodeRef]()

    def follow(scope: Scope, name: str, turned: bool, steps: int) -> Iterator[_Use]:
        if is_exposed(scope, name):
            raise _Unfit("are outputs")
        for reader in consumers(scope, name):
            node = reader.node
            if (turns := relay_turns(node)) is not None and steps < _MOST_RELAYS:
                relays.append(reader)
                yield from follow(reader.scope, node.outputs[0], turned != turns, steps + 1)
            elif len(tensor.shape) == 2 and (by_row := _channels(node, name, turned)) is not None:
                yield _Use(reader, by_row)
            else:
                raise _Unfit(_READ_OTHERWISE.get(node.op_type, f"are read by {node.op_type}"))

    if tensor.size < _FEWEST_ELEMENTS:
        raise _Unfit(_TOO_SMALL)
    if len(tensor.shape) < 2:
        raise _Unfit("are vectors")
    if job.exclusion.names(weight) or job.exclusion.reaches(weight):
        raise _Unfit(EXCLUDED)
    if tensor.dtype not in FLOATS:
        raise _Unfit(f"are {tensor.dtype.name}")
    uses = list(follow(weight.scope, weight.name, False, 0))
    if not uses:
        raise _Unfit("no node reads")
    if any(tensor.shape[use.by_row] < _SHORTEST_CHANNEL for use in uses):
        raise _Unfit(_TOO_SMALL)
    if tensor.dtype == DataType.FLOAT16 and any(
        attribute_of(use.reader.node, "alpha", 1) != 1 for use in uses
    ):
        raise _Unfit("are float16, and might overflow before a Gemm's alpha scales them")
    if weight.overridable:
        raise _Unfit(OVERRIDABLE)
    return uses, relays


def _channels(node: Node, name: str, turned: bool) -> bool | None:
    """`_Use.by_row` for a node that reads a matrix as `name`. None if it cannot take integers."""
    if domain_of(node) or node.inputs.count(name) != 1 or len(node.outputs) != 1:
        return None
    if not all(isinstance(attribute_of(node, each, 1), int | float) for each in ("alpha", "beta")):
        return None
    slot = node.inputs.index(name)
    if node.op_type in ("MatMul", "Gemm") and slot == 1:
        return turned != bool(attribute_of(node, "transB", 0))
    if node.op_type == "Gather" and slot == 0 and len(node.inputs) == 2 and not turned:
        return True if attribute_of(node, "axis", 0) in (0, -2) else None
    return None


class _Rewriter:
    """Stores weights as integers, and replaces the nodes that read them."""

    def __init__(self, job: Job, bits: int) -> None:
        self._job, self._bits, self._recent = job, bits, Recent()
        self.uses_contrib = False

    def replace(self, weight: Weight, uses: list[_Use], relays: list[NodeRef]) -> None:
        revision = self._job.revision
        revision.drop(weight)
        for relay in relays:
            revision.remove(relay.scope, relay.position)
        # A tied embedding has its channels in rows for both readers, so int8 stores it once.
        forms: dict[tuple[int, bool], list[NodeRef]] = {}
        for reader, by_row in uses:
            bits = 8 if reader.node.op_type == "Gather" else self._bits
            forms.setdefault((bits, by_row), []).append(reader)
        for (bits, by_row), group in forms.items():
            (self._to_int8 if bits == 8 else self._to_int4)(weight, by_row, group)

    def _to_int8(self, weight: Weight, by_row: bool, group: list[NodeRef]) -> None:
        job, multiplied = self._job, any(reader.node.op_type != "Gather" for reader in group)
        matrix = Int8Matrix(job.new_loss(weight), by_row, multiplied)
        integers = self._store(weight, matrix.integers, "_int8")
        scales = self._store(weight, matrix.scales, "_scales")
        right, right_scales = integers, scales
        if by_row and multiplied:
            leading: list[Node] = []  # a runtime computes these once, when it loads the model
            right = job.emit(
                leading, "Transpose", [integers], f"{integers}_transposed", perm=[1, 0]
            )
            flat = self._store(
                weight, partial(Tensor.from_array, np.array([-1], np.int64)), "_flat"
            )
            right_scales = job.emit(leading, "Reshape", [scales, flat], f"{scales}_flat")
            for node in leading:
                job.revision.lead(weight.scope, node)
        for reader in group:
            nodes: list[Node] = []
            if reader.node.op_type == "Gather":
                self._lookup(nodes, reader.node, integers, scales)
            else:
                self._int8_product(nodes, weight, reader, right, right_scales)
            if weight.tensor.dtype != DataType.FLOAT:
                self._then(nodes, reader.node, "Cast", to=int(weight.tensor.dtype))
            self._finish(nodes, weight, reader)

    def _lookup(self, nodes: list[Node], node: Node, integers: str, scales: str) -> None:
        emit, ids, stem = self._job.emit, node.inputs[1], node.outputs[0]
        chosen = emit(nodes, "Gather", [scales, ids], f"{stem}_scales")
        emit(nodes, "Gather", [integers, ids], f"{stem}_int8")
        nodes[-1] = _in_place_of(node, nodes[-1])
        self._then(nodes, node, "Cast", to=int(DataType.FLOAT))
        self._then(nodes, node, "Mul", chosen)

    def _int8_product(
        self, nodes: list[Node], weight: Weight, reader: NodeRef, right: str, scales: str
    ) -> None:
        job, node = self._job, reader.node
        left, stem = self._left_operand(nodes, node), node.outputs[0]
        if weight.tensor.dtype != DataType.FLOAT:
            left = job.emit(nodes, "Cast", [left], f"{left}_float", to=int(DataType.FLOAT))
        # Products that share their input each quantize it; a runtime merges equal nodes.
        made = [job.fresh.like(f"{stem}_input_{part}") for part in ("uint8", "scale", "zero_point")]
        nodes.append(Node("DynamicQuantizeLinear", [left], made))
        both = job.emit(nodes, "Mul", [made[1], scales], f"{stem}_scales")
        job.emit(nodes, "MatMulInteger", [made[0], right, made[2]], f"{stem}_int32")
        nodes[-1] = _in_place_of(node, nodes[-1])
        self._then(nodes, node, "Cast", to=int(DataType.FLOAT))
        self._then(nodes, node, "Mul", both)

    def _to_int4(self, weight: Weight, by_row: bool, group: list[NodeRef]) -> None:
        self.uses_contrib = True
        matrix = Int4Matrix(self._job.new_loss(weight), by_row, self._recent)
        stored = [
            self._store(weight, matrix.integers, "_int4"),
            self._store(weight, matrix.scales, "_int4_scales"),
            self._store(weight, matrix.zero_points, "_int4_zero_points"),
        ]
        sizes = {"K": matrix.k, "N": matrix.n, "bits": 4, "block_size": matrix.block_size}
        for reader in group:
            node, nodes = reader.node, list[Node]()
            inputs = [self._left_operand(nodes, node), *stored]
            self._job.emit(nodes, "MatMulNBits", inputs, f"{node.outputs[0]}_product", **sizes)
            nodes[-1] = _in_place_of(node, nodes[-1]).replace(domain=CONTRIB)
            self._finish(nodes, weight, reader)

    def _left_operand(self, nodes: list[Node], node: Node) -> str:
        left = node.inputs[0]
        if attribute_of(node, "transA", 0):
            return self._job.emit(nodes, "Transpose", [left], f"{left}_transposed", perm=[1, 0])
        return left

    def _finish(self, nodes: list[Node], weight: Weight, reader: NodeRef) -> None:
        """Add the rest of what a Gemm does, and put `nodes` in the reader's place."""
        node = reader.node

        def factor(attribute: str) -> str:
            value = np.asarray(attribute_of(node, attribute, 1))
            make = partial(Tensor.from_array, value, dtype=weight.tensor.dtype)
            return self._store(weight, make, f"_{attribute}")

        if attribute_of(node, "alpha", 1) != 1:
            self._then(nodes, node, "Mul", factor("alpha"))
        bias, beta = node.inputs[2] if len(node.inputs) > 2 else "", attribute_of(node, "beta", 1)
        if bias and beta:
            scaling: list[Node] = []
            if beta != 1:
                bias = self._job.emit(scaling, "Mul", [bias, factor("beta")], f"{bias}_scaled")
            nodes[:0] = scaling
            self._then(nodes, node, "Add", bias)
        nodes[-1] = nodes[-1].replace(outputs=node.outputs)
        self._job.revision.change(reader.scope, reader.position, lambda _: nodes)

    def _then(
        self, nodes: list[Node], old: Node, op_type: str, *more: str, **attributes: int
    ) -> None:
        """Append a node that goes on from the last one's output."""
        stem = f"{old.outputs[0]}_{op_type}"
        self._job.emit(nodes, op_type, [nodes[-1].outputs[0], *more], stem, **attributes)

    def _store(self, weight: Weight, make: Callable[[str], Tensor], suffix: str) -> str:
        name = self._job.fresh.like(weight.name + suffix)
        self._job.revision.add(weight.scope, make(name))
        return name


def _in_place_of(old: Node, new: Node) -> Node:
    """`new` with the name and the notes of the node whose work it does."""
    return new.replace(
        name=old.name or None,
        doc_string=old.doc_string or None,
        metadata=dict(old.metadata) or None,
    )
