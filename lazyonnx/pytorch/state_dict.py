"""A model's weights as PyTorch's state dict has them."""

from __future__ import annotations

from collections.abc import Mapping

from ..errors import warn
from ..ir.display.text import names_text
from ..ir.model import Model
from ..ir.tensor import Tensor, as_tensor
from .parameter_names import Parameters


def state_dict(model: Model) -> Mapping[str, Tensor]:
    """The weights of a model that PyTorch exported, under its names and in its orientation.

    No values are read until a tensor is. Tied weights are there under each of their names, and
    the q, k and v that onnxruntime-genai joined are apart again. A tensor whose name the exporter
    did not generate keeps it, so any other model gives its initializers.

    A weight that the exporter computed, as by folding a batch norm into a Conv, is no parameter:
    it is left out, with a UserWarning that names it. Another names the weights whose names the
    legacy exporter lost, since those may have been computed too.

    >>> weights = lx.state_dict(lx.open("model.onnx"))
    >>> all(isinstance(tensor, lx.Tensor) for tensor in weights.values())
    True
    """
    parameters = Parameters(model)
    state: dict[str, Tensor] = {}
    for use in parameters.uses:
        if use.name is not None and not use.folded and use.name not in state:
            state[use.name] = as_tensor(use.view_parameter(), use.name)
    given = {id(use.weight) for use in parameters.uses if use.name and not use.folded}
    left = [
        use.weight.name
        for use in parameters.list_unexplained()
        if id(use.weight) not in given
        if use.weight.field == "initializers" and use.weight.tensor.size > 1
    ]
    if left:
        warn(
            "left out of the state dict, since the export computed them or their names are lost: "
            f"{names_text(dict.fromkeys(left))}",
        )
    if inferred := [use.name for use in parameters.uses if use.inferred and use.name]:
        warn(
            "named by their place in the graph; these are the values that the model computes "
            f"with, after any scale, offset or mask: {names_text(dict.fromkeys(inferred))}",
        )
    return state
