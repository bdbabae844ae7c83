"""One place where a model computes with a stored tensor, and the parameter that it stands for."""

from __future__ import annotations

from dataclasses import dataclass

from ..graph.constants import Weight, transposes
from ..graph.modules import ModuleNode
from ..graph.scopes import NodeRef
from ..ir.tensor import Tensor
from ..ir.values.computed import transposed
from ..schema.attributes import attribute_of
from .tensor_views import reshape, take_columns, take_rows

_PRODUCTS = ("MatMul", "Gemm", "Conv", "LSTM", "GRU", "RNN")


@dataclass(frozen=True, eq=False)
class ParameterUse:
    """An input of a node that is a stored tensor, directly or by Identity, Cast and Transpose."""

    weight: Weight
    consumer: ModuleNode | None
    """None stands for the tensor's own name, if no consumer goes by that."""
    slot: int = 0
    via: tuple[NodeRef, ...] = ()
    """The nodes between the tensor and the consumer."""
    name: str | None = None
    """The parameter, if it is known."""
    transposed: bool = False
    """Whether the stored tensor is the parameter's transpose."""
    rows: range | None = None
    """If the tensor joins several parameters: the rows of this one, as PyTorch lays them out."""
    flat: bool = False
    """Whether the parameter is a vector, and the stored tensor has axes of size 1 as well."""
    folded: bool = False
    """Whether the stored tensor was computed from the parameter and others."""
    inferred: bool = False
    """Whether only the graph gives the name. A `weight * scale` would look just the same."""

    @property
    def is_weight(self) -> bool:
        """False for a tensor without a name that may as well be a mask or a table."""
        if self.consumer is None or self.name or self.folded:
            return self.consumer is not None
        product = any(part in self.op_type for part in _PRODUCTS)
        return product and self.weight.field == "initializers" and len(self.shape) > 1

    @property
    def module(self) -> str:
        return "" if self.consumer is None else self.consumer.module

    @property
    def op_type(self) -> str:
        return "" if self.consumer is None else self.consumer.node.op_type

    @property
    def shape(self) -> tuple[int, ...]:
        """The parameter's shape."""
        tensor = self.weight.tensor
        if self.flat:
            return (tensor.size,)
        shape = tensor.shape[::-1] if self.transposed else tensor.shape
        return shape if self.rows is None else (len(self.rows), *shape[1:])

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of the stored tensor, or of this parameter's part of it."""
        if self.rows is None:
            return self.weight.tensor.shape
        return self.shape[::-1] if self.transposed else self.shape

    @property
    def inputs_first(self) -> bool | None:
        """Whether a product's matrix is stored as `[in, out]`. None for any other use."""
        is_matrix = self.slot == 1 and len(self.weight.tensor.shape) == 2
        if self.consumer is None or self.op_type not in ("MatMul", "Gemm") or not is_matrix:
            return None
        return transposes(self.via) == bool(attribute_of(self.consumer.node, "transB", 0))

    def view_stored(self) -> Tensor:
        """The stored tensor, or this parameter's part of it."""
        if self.rows is None:
            return self.weight.tensor
        return (take_columns if self.transposed else take_rows)(self.weight.tensor, self.rows)

    def view_parameter(self) -> Tensor:
        """The stored values in the shape and orientation of the parameter."""
        tensor = transposed(self.weight.tensor) if self.transposed else self.weight.tensor
        return reshape(tensor, self.shape) if self.rows is None else take_rows(tensor, self.rows)
