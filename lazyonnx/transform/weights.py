"""Replaces the values of tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..errors import EditError, MissingNameError
from ..graph.changes import keep_generators, message_at, replaced
from ..ir import payload
from ..ir.constants import with_constant_value
from ..ir.datatype import LAYOUTS, DataType
from ..ir.message import Message, Path
from ..ir.model import Model
from ..ir.node import Node
from ..ir.tensor import Tensor
from ..report.selection import located_tensors
from ..report.wording import quoted, tensor_text
from ..write.placement import without_payload
from .consequences import Consequences

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def set_tensors(
    model: Model,
    tensors: Mapping[str, Tensor | ArrayLike],
    *,
    cast: bool = False,
    force: bool = False,
) -> Model:
    """The model with new values from `tensors`, whose keys are the names that `extract` takes.

    A different element type or shape is refused. `cast` converts values to the tensor's type, and
    refuses a finite one that would become NaN or infinite. `force` takes the new shape and, without
    `cast`, the new type. What is declared of the values that depend on a tensor is brought up to
    date, with a warning for a node that cannot take it. Raises EditError for values that are
    refused, and KeyError for an unknown name.

    >>> model = edit.set_tensors(lx.open("model.onnx"), {"hidden.bias": np.ones(32)}, cast=True)
    >>> model.graph.initializers["hidden.bias"][:2].tolist()
    [1.0, 1.0]
    """
    keep_generators(model)
    replacements: dict[Path, Message] = {}
    consequences = Consequences(model)
    unused = dict(tensors)
    for path, (name, old, role) in located_tensors(model):
        if name in unused:
            new = refilled(name, old, unused.pop(name), cast, force)
            if path[-1][0] is Node.attributes:  # a Constant's list, which becomes a tensor
                replacements[path[:-1]] = with_constant_value(message_at(model, path[:-1]), new)
            else:
                replacements[path] = new
            consequences.add(path, old, new, is_value=role in ("initializer", "constant"))
    if unused:
        known = [found.name for _, found in located_tensors(model)]
        raise MissingNameError(next(iter(unused)), "tensor", known.copy)
    return consequences.declared_in(replaced(model, replacements))


def refilled(name: str, old: Tensor, values: Any, cast: bool, force: bool) -> Tensor:
    """`old` with other values. Its name, doc string and metadata stay."""
    new = values if isinstance(values, Tensor) else tensor_of(values)
    new.size  # noqa: B018  (refuses a shape that is impossible, or not yet known)
    dtype = old.dtype if cast else new.dtype
    if not force and (new.shape != old.shape or dtype != old.dtype):
        advice = "use cast=True to convert them, or " if new.shape == old.shape else "use "
        raise EditError(
            f"tensor {quoted(name)} is {tensor_text(old)}, but its new values are "
            f"{tensor_text(new)}; {advice}force=True to change the tensor"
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


def tensor_of(values: ArrayLike) -> Tensor:
    """Values as a tensor with no name."""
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
