"""Finds the matrices that MatMul, Gemm and Gather read, and makes those nodes read integers.

| Reader | int8 | int4 |
|---|---|---|
| MatMul, Gemm | DynamicQuantizeLinear, MatMulInteger, Cast, Mul | MatMulNBits |
| Gather of rows | Gather, Cast, Mul | the same, in int8 |

onnxruntime fuses the first of these into one kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...editor.builder import Builder
from ...errors import EditError
from ...graph.constants import Weight, cast_type, transposes, weight_uses
from ...graph.scopes import NodeRef
from ...ir.datatype import DataType
from ...ir.model import Model
from ...ir.node import Node
from ...ir.opsets import domain_of, imported_opsets
from ...ir.tensor import Tensor
from ...schema.attributes import attribute_of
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
                uses = _uses_of(job, weight)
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
            rewriter.replace(weight, uses)
    return job.editor.finish(drop_unused=True)


def _uses_of(job: Job, weight: Weight) -> list[_Use]:
    """The nodes that use a weight. Raises `_Unfit` unless all of them can take integers."""
    tensor = weight.tensor

    def follow() -> Iterator[_Use]:
        if job.editor.is_output(weight.scope, weight.name):
            raise _Unfit("are outputs")
        for use in weight_uses(weight):
            if any(job.editor.is_output(step.scope, step.node.outputs[0]) for step in use.via):
                raise _Unfit("are outputs")
            if cast_type(use.via) is not None:
                raise _Unfit("are read by Cast")
            node = use.consumer.node
            by_row = _channels(node, node.inputs[use.slot], transposes(use.via))
            if len(tensor.shape) != 2 or by_row is None:
                raise _Unfit(_READ_OTHERWISE.get(node.op_type, f"are read by {node.op_type}"))
            yield _Use(use.consumer, by_row)

    if tensor.size < _FEWEST_ELEMENTS:
        raise _Unfit(_TOO_SMALL)
    if len(tensor.shape) < 2:
        raise _Unfit("are vectors")
    if job.exclusion.names(weight) or job.exclusion.reaches(weight):
        raise _Unfit(EXCLUDED)
    if tensor.dtype not in FLOATS:
        raise _Unfit(f"are {tensor.dtype.name}")
    uses = list(follow())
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
    return uses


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
        self._job, self._editor, self._bits, self._recent = job, job.editor, bits, Recent()

    def replace(self, weight: Weight, uses: list[_Use]) -> None:
        # A tied embedding has its channels in rows for both readers, so int8 stores it once.
        forms: dict[tuple[int, bool], list[NodeRef]] = {}
        for reader, by_row in uses:
            bits = 8 if reader.node.op_type == "Gather" else self._bits
            forms.setdefault((bits, by_row), []).append(reader)
        for (bits, by_row), group in forms.items():
            (self._to_int8 if bits == 8 else self._to_int4)(weight, by_row, group)

    def _to_int8(self, weight: Weight, by_row: bool, group: list[NodeRef]) -> None:
        dtype, multiplied = weight.tensor.dtype, any(r.node.op_type != "Gather" for r in group)
        matrix = Int8Matrix(self._job.new_loss(weight), by_row, multiplied)
        integers = self._store(weight, matrix.integers, "_int8")
        scales = self._store(weight, matrix.scales, "_scales")
        right, right_scales = integers, scales
        if by_row and multiplied:
            b = self._editor.builder(weight.scope)  # a runtime computes these when it loads
            right, right_scales = (
                b.op("Transpose", integers, perm=[1, 0]),
                b.op("Reshape", scales, [-1]),
            )
            b.commit()
        for reader in group:
            b, node = self._editor.builder(reader), reader.node
            if node.op_type == "Gather":
                factors = b.op("Gather", scales, node.inputs[1])
                whole = _in_place_of(node, b, "Gather", [integers, node.inputs[1]])
            else:
                left = _left_operand(b, node)
                if dtype != DataType.FLOAT:
                    left = b.op("Cast", left, to=DataType.FLOAT)
                # Products that share their input each quantize it; a runtime merges equal nodes.
                left, scale, zero_point = b.node("DynamicQuantizeLinear", [left], 3)
                factors = b.op("Mul", scale, right_scales)
                whole = _in_place_of(node, b, "MatMulInteger", [left, right, zero_point])
            result = b.op("Mul", b.op("Cast", whole, to=DataType.FLOAT), factors)
            if dtype != DataType.FLOAT:
                result = b.op("Cast", result, to=dtype)
            b.commit(_rest_of_gemm(b, node, result, dtype))

    def _to_int4(self, weight: Weight, by_row: bool, group: list[NodeRef]) -> None:
        matrix = Int4Matrix(self._job.new_loss(weight), by_row, self._recent)
        stored = [
            self._store(weight, matrix.integers, "_int4"),
            self._store(weight, matrix.scales, "_int4_scales"),
            self._store(weight, matrix.zero_points, "_int4_zero_points"),
        ]
        sizes = {"K": matrix.k, "N": matrix.n, "bits": 4, "block_size": matrix.block_size}
        for reader in group:
            b, node = self._editor.builder(reader), reader.node
            inputs = [_left_operand(b, node), *stored]
            product = _in_place_of(node, b, "MatMulNBits", inputs, domain=CONTRIB, attributes=sizes)
            b.commit(_rest_of_gemm(b, node, product, weight.tensor.dtype))

    def _store(self, weight: Weight, make: Callable[[str], Tensor], suffix: str) -> str:
        name = self._editor.names.like(weight.name + suffix)
        return self._editor.add_weight(weight.scope, make(name))


def _left_operand(b: Builder, node: Node) -> str:
    left = node.inputs[0]
    return b.op("Transpose", left, perm=[1, 0]) if attribute_of(node, "transA", 0) else left


def _rest_of_gemm(b: Builder, node: Node, product: str, dtype: DataType) -> str:
    """Scale a product and add the bias, if `node` is a Gemm that does."""
    alpha, beta = attribute_of(node, "alpha", 1), attribute_of(node, "beta", 1)
    if alpha != 1:
        product = b.op("Mul", product, Tensor.from_array(alpha, dtype=dtype))
    bias = node.inputs[2] if len(node.inputs) > 2 else ""
    if not bias or not beta:
        return product
    if beta != 1:
        bias = b.op("Mul", bias, Tensor.from_array(beta, dtype=dtype))
    return b.op("Add", product, bias)


def _in_place_of(old: Node, b: Builder, op_type: str, inputs: list[str], **fields: Any) -> str:
    """Add a node with the name and the notes of the node whose work it does."""
    notes: Any = {"doc_string": old.doc_string or None, "metadata": dict(old.metadata) or None}
    output = f"{old.outputs[0]}_{op_type}"
    return b.node(Node(op_type, inputs, [output], name=old.name or None, **notes, **fields))[0]
