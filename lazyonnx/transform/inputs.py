"""Takes inputs out of a model's interface: they become weights, or were weights already."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..errors import EditError, MissingNameError
from ..graph.changes import keep_generators
from ..graph.dropping import DEFINING, without_named
from ..graph.index import index_of
from ..ir.datatype import DataType
from ..ir.fields import is_array
from ..ir.graph import Graph
from ..ir.model import Model
from ..ir.sequences import joined
from ..ir.tensor import Tensor
from ..ir.types import TensorType, ValueInfo
from ..ir.versions import WEIGHTS_APART
from ..report.wording import quoted, tensor_text, type_text
from .ir_version import raise_ir_version, without_weight_inputs
from .reconciling import Change, reconciled
from .shapes import contradicts
from .weights import refilled, tensor_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def freeze_inputs(
    model: Model, values: Mapping[str, Tensor | ArrayLike], *, cast: bool = False
) -> Model:
    """The model in which each input named in `values` is a weight with that value, and no input.

    An array or a tensor must have the input's element type, unless `cast` converts it. Python's
    numbers and lists take that type. Raises KeyError for a name that is no input, and EditError for
    a value of another type, rank or fixed size.

    >>> frozen = edit.freeze_inputs(lx.open("model.onnx"), {"x": np.ones((2, 16), "float32")})
    >>> len(frozen.graph.inputs), frozen.graph.initializers["x"].shape
    (0, (2, 16))
    """
    keep_generators(model)
    if not values:
        return model
    graph, index = model.graph, index_of(model.graph)
    inputs = {value.name: value for value in graph.inputs}
    tensors = []
    for name, value in values.items():
        if name not in inputs:
            raise MissingNameError(name, "input", inputs.keys)
        tensors.append(_frozen(inputs[name], value, cast))
    graph = without_named(graph, index, values, "value_info", *DEFINING)
    graph = graph.replace(initializers=joined(Graph.initializers.children(graph), tensors))
    model = raise_ir_version(model.replace(graph=graph), WEIGHTS_APART)
    return reconciled(model, dict.fromkeys(values, Change.NARROWED))


def hide_weight_inputs(model: Model) -> Model:
    """The model without the inputs that have an initializer, so that those are constants."""
    keep_generators(model)
    graph = without_weight_inputs(model.graph, index_of(model.graph))
    if graph is model.graph:
        return model
    return raise_ir_version(model.replace(graph=graph), WEIGHTS_APART)


def _frozen(declared: ValueInfo, value: Any, cast: bool) -> Tensor:
    kind, name = declared.type, declared.name
    subject = f"input {quoted(name)} is {type_text(kind)}"
    if kind is not None and not isinstance(kind, TensorType):
        raise EditError(f"{subject}, and only a tensor can be a weight")
    tensor = value if isinstance(value, Tensor) else tensor_of(value)
    dtype = (kind and kind.dtype) or tensor.dtype
    if kind and kind.shape is not None and contradicts([*kind.shape], [*tensor.shape]):
        raise EditError(f"{subject}, but its value is {tensor_text(tensor)}")
    plain = not isinstance(value, Tensor) and not is_array(value)
    loses_fractions = tensor.dtype == DataType.DOUBLE and dtype.name.startswith(("INT", "UINT"))
    if dtype != tensor.dtype and not cast and (not plain or loses_fractions):
        raise EditError(f"{subject}, but its value is {tensor_text(tensor)}; cast=True converts it")
    header = Tensor(name, dtype, tensor.shape, doc_string=declared.doc_string or None)
    return refilled(name, header, tensor, cast=True, force=False)
