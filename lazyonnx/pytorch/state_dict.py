"""A model's weights as PyTorch's state dict has them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from functools import partial

from ..ir.display.text import names_text
from ..ir.model import Model
from ..ir.tensor import Tensor, as_tensor
from ..ir.values import payload
from ..ir.values.computed import computed, row_size, transposed, value_pieces
from ..wire.bulk import Array
from .parameter_names import Parameters, Use


def state_dict(model: Model) -> Mapping[str, Tensor]:
    """The weights of a model that PyTorch exported, under its names and in its orientation.

    No values are read until a tensor is. Tied weights are there under each of their names. A
    tensor whose name the exporter did not generate keeps it, so any other model gives its
    initializers. A weight that the exporter computed, as by folding a batch norm into a Conv, is
    no parameter: it is left out, with a UserWarning that names it. Another names the weights whose
    names the legacy exporter lost, since those may have been computed too.

    >>> weights = lx.state_dict(lx.open("model.onnx"))
    >>> all(isinstance(tensor, lx.Tensor) for tensor in weights.values())
    True
    """
    parameters = Parameters(model)
    state: dict[str, Tensor] = {}
    for use in parameters.uses:
        if use.name is not None and not use.folded and use.name not in state:
            state[use.name] = as_tensor(as_parameter(use), use.name)
    given = {id(use.weight) for use in parameters.uses if use.name and not use.folded}
    left = [
        use.weight.name
        for use in parameters.unexplained()
        if id(use.weight) not in given
        if use.weight.field == "initializers" and use.weight.tensor.size > 1
    ]
    if left:
        warnings.warn(
            "left out of the state dict, since the export computed them or their names are lost: "
            f"{names_text(dict.fromkeys(left))}",
            stacklevel=2,
        )
    if inferred := [use.name for use in parameters.uses if use.inferred and use.name]:
        warnings.warn(
            "named by their place in the graph alone; if a module scales or masks its weight, "
            f"this is the result: {names_text(dict.fromkeys(inferred))}",
            stacklevel=2,
        )
    return state


def as_parameter(use: Use) -> Tensor:
    """The stored tensor in the shape and orientation of its parameter."""
    tensor = use.weight.tensor
    return transposed(tensor) if use.transposed else reshaped(tensor, use.shape)


def reshaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The same elements in another shape."""
    if shape == tensor.shape:
        return tensor
    if payload.chunks_of(tensor) is None:
        return tensor.replace(shape=shape)
    row = row_size(Tensor(None, tensor.dtype, shape))
    return computed(tensor.name, tensor.dtype, shape, partial(_rows, tensor, row))


def _rows(tensor: Tensor, row: int, first: int, stop: int) -> Iterator[Array]:
    return value_pieces(tensor, first * row, stop * row)
