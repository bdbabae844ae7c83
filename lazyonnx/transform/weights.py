"""Replaces the values of tensors."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count
from typing import TYPE_CHECKING, Any

from ..errors import EditError, MissingNameError
from ..graph.rewriting import B, constant_tensor, keep_generators, map_bodies, map_toward_tensors
from ..ir import payload
from ..ir.datatype import LAYOUTS, DataType
from ..ir.graph import Graph
from ..ir.model import Model
from ..ir.tensor import Tensor
from ..ir.types import TensorType
from ..report.selection import listed_tensors
from ..report.wording import quoted, tensor_text
from ..write.placement import without_payload
from .shapes import retyped

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def set_tensors(
    model: Model,
    tensors: Mapping[str, Tensor | ArrayLike],
    *,
    cast: bool = False,
    force: bool = False,
) -> Model:
    """The model with new values in these tensors, which go by the names that `extract` takes.

    A different element type or shape is refused. `cast` converts values to the tensor's type,
    and refuses a finite one that would become NaN or infinite.
    `force` takes the new shape and, without `cast`, the new type.
    """
    keep_generators(model)
    replacements: dict[int, Tensor] = {}
    reshaped: dict[int, TensorType] = {}
    unused = dict(tensors)
    for position, (name, old, _) in enumerate(listed_tensors(model)):
        if name in unused:
            new = replacements[position] = _refilled(name, old, unused.pop(name), cast, force)
            if (new.dtype, new.shape) != (old.dtype, old.shape):
                reshaped[id(new)] = TensorType(new.dtype, new.shape)
    if unused:
        known = [found.name for found in listed_tensors(model)]
        raise MissingNameError(next(iter(unused)), "tensor", known.copy)
    positions = count()

    def visit(message: Any) -> Any:
        if isinstance(message, Tensor):
            return replacements.get(next(positions), message)
        return map_toward_tensors(message, visit)

    model = map_toward_tensors(model, visit)
    return map_bodies(model, lambda body: _redeclared(body, reshaped)) if reshaped else model


def _refilled(name: str, old: Tensor, values: Any, cast: bool, force: bool) -> Tensor:
    """`old` with other values. Its name, doc string and metadata stay."""
    new = values if isinstance(values, Tensor) else _tensor_of(values)
    new.size  # noqa: B018  (refuses a shape that is impossible, or not yet known)
    dtype = old.dtype if cast else new.dtype
    if not force and (new.shape != old.shape or dtype != old.dtype):
        advice = "use cast to convert them, or " if new.shape == old.shape else "use "
        raise EditError(
            f"tensor {quoted(name)} is {tensor_text(old)}, but its new values are "
            f"{tensor_text(new)}; {advice}force to change the tensor"
        )
    if dtype != new.dtype and not _castable(new.dtype, dtype):
        raise EditError(f"tensor {quoted(name)}: {new.dtype.name} cannot become {dtype.name}")
    header = without_payload(old).replace(dtype=dtype, shape=new.shape, segment=None)
    if dtype == DataType.STRING:
        return header.replace(string_data=new.numpy().reshape(-1).tolist())
    if dtype == new.dtype and (region := payload.checked(new)) is not None:
        return header.replace(raw_data=region)
    if dtype == new.dtype and (chunks := payload.chunks_of(new)) is not None:
        return header.replace(raw_data=chunks)
    from ..ir.computed import converted, first_overflow

    if (value := first_overflow(new, dtype)) is not None:
        raise EditError(
            f"tensor {quoted(name)}: its new value {value:g} would be NaN or infinite as "
            f"{dtype.name}; clip the values, or keep their type"
        )
    return header.replace(raw_data=payload.chunks_of(converted(new, dtype)))


def _tensor_of(values: ArrayLike) -> Tensor:
    import numpy as np

    from ..ir.elements import type_of

    array = np.asarray(values)
    dtype = type_of(array)
    if array.flags.writeable or dtype == DataType.STRING:
        return Tensor.from_array(array)
    # A read-only array, such as a map of a file, need not be copied.
    return Tensor.from_chunks([array], dtype=dtype, shape=array.shape)


def _castable(source: DataType, target: DataType) -> bool:
    if source not in LAYOUTS or target not in LAYOUTS:
        return False
    return "COMPLEX" in target.name or "COMPLEX" not in source.name


def _redeclared(body: B, reshaped: Mapping[int, TensorType]) -> B:
    """`body` with the new type wherever it declares a weight whose type or shape has changed."""
    held = [(node.outputs[0], t) for node in body.nodes if (t := constant_tensor(node)) is not None]
    if isinstance(body, Graph):
        held += body.initializers.items()
    return retyped(body, {name: reshaped[id(t)] for name, t in held if id(t) in reshaped})
