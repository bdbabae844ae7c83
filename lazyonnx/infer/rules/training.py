"""The optimizers of `ai.onnx.preview.training`."""

from __future__ import annotations

from ..call import Call, Outputs, rule
from ..values import bare


@rule("Adagrad Adam Momentum", "ai.onnx.preview.training")
def optimizer(call: Call) -> Outputs:
    """After the rate and the step come the tensors, their gradients, and the optimizer's state."""
    count = len(call.inputs) - 2 - call.output_count
    updated = [*range(2, 2 + count), *range(2 + 2 * count, len(call.inputs))]
    return [bare(call.input(index)) for index in updated]
