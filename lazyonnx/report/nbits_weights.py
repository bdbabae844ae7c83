"""Counts the values in weights that onnxruntime's operators pack several to a byte."""

from __future__ import annotations

from collections.abc import Iterator

from ..graph.constants import stored_value
from ..graph.operators import nodes_of
from ..graph.scopes import Scope
from ..ir.datatype import DataType
from ..ir.node import Node
from ..ir.tensor import Tensor
from ..schema.attributes import attribute_of

PACKING = ("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized", "QMoE")
"""The operators that take such weights. Each is a UINT8 tensor."""


def packed_weights(scope: Scope) -> Iterator[tuple[Scope, str, Tensor, int]]:
    """For each that a body's nodes read: its owner, its name, itself and its number of values."""
    nodes = scope.body.nodes
    for node in nodes.at(nodes_of(nodes, PACKING)):
        for slot, name in enumerate(node.inputs if node.domain == "com.microsoft" else ()):
            if name and (bits := _bits(node, slot)) in range(1, 8):
                owner, tensor = scope.owner(name), stored_value(scope, name)
                if owner and isinstance(tensor, Tensor) and tensor.dtype == DataType.UINT8:
                    room = tensor.size * 8 // bits
                    yield owner, name, tensor, min(room, _unpadded(node, slot) or room)


def _bits(node: Node, slot: int) -> int:
    """The width of the values of an input, if they may be packed. Else 8."""
    match node.op_type, slot:
        case ("MatMulNBits", 1 | 3) | ("GatherBlockQuantized", 0 | 3):
            return _number(node, "bits", 4)
        case "MatMulBnb4", 1:
            return 4
        case "QMoE", 2 | 5 | 8 | 11 | 12 | 13:
            layer = (slot + 1) // 3 if slot < 11 else slot - 10
            common = _number(node, "expert_weight_bits", 4)
            return _number(node, f"fc{layer}_expert_weight_bits", common)
    return 8


def _unpadded(node: Node, slot: int) -> int:
    """The number of values without the padding of the last block, where the node says. Else 0."""
    rows, columns = _number(node, "K", 0), _number(node, "N", 0)
    blocks = -(-rows // (_number(node, "block_size", 1) or 1))
    return columns * (rows if slot == 1 else blocks)


def _number(node: Node, name: str, default: int) -> int:
    value = attribute_of(node, name)
    return value if isinstance(value, int) and value >= 0 else default
