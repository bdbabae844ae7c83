"""Makes a model smaller: checks that it can be done, and hands over to the chosen way."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from ...errors import EditError
from ...graph.replace import materialize_generators
from ...ir.datatype import DataType
from ...ir.display.text import listing
from ...ir.model import Model
from ..inline_functions import inline_functions

if TYPE_CHECKING:
    from .context import Job

Target = Literal["float16", "int8", "int4"]
TARGETS = ("float16", "int8", "int4")

_QUANTIZED_OPERATORS = frozenset(
    """
    QuantizeLinear DequantizeLinear DynamicQuantizeLinear MatMulInteger ConvInteger
    QLinearMatMul QLinearConv DynamicQuantizeMatMul DynamicQuantizeLSTM MatMulIntegerToFloat
    QAttention QGemm MatMulNBits MatMulBnb4 GatherBlockQuantized
    """.split()  # noqa: SIM905
)


def shrink(model: Model, to: Target, *, exclude: str | Iterable[str] = ()) -> Model:
    """The model with smaller weights. Each is computed while it is written, in flat memory.

    `to` is "float16" for weights and arithmetic in half precision, "int8" for the weights of
    MatMul, Gemm and embeddings with a scale for each channel, or "int4" for onnxruntime's
    MatMulNBits, with embeddings in int8. Inputs and outputs keep their types.
    Functions are inlined first.

    `exclude` are names or globs of what stays as it is: weights, nodes, or modules such as
    "lm_head". One that matches nothing raises KeyError.

    Raises EditError if there is nothing to shrink, if the opset is too old for `to`, or if float16
    is asked of a quantized model. Saving raises it if a weight for int8 or int4 is not finite.

    >>> small = edit.shrink(lx.open("model.onnx"), "int8", exclude=["head*"])
    >>> [(t.name, t.dtype.name) for t in small.tensors() if len(t.shape) == 2]
    [('head.weight', 'FLOAT'), ('hidden.weight_int8', 'INT8')]
    """
    return shrink_job(model, to, exclude)[0]


def shrink_job(model: Model, to: Target, exclude: str | Iterable[str]) -> tuple[Model, Job]:
    """`shrink`, with what was left out and, once the model is written, the errors."""
    from .context import Job
    from .float16_graph import halve
    from .quantize_graph import quantize

    if to not in TARGETS:
        raise ValueError(f"cannot shrink to {to!r}; choose {', '.join(TARGETS)}")
    materialize_generators(model)
    if model.training_info:
        raise EditError("the model has training graphs, which need its weights as they are")
    # A function may be given any weight, in any type. Only its nodes in place tell which.
    model = inline_functions(model)
    job = Job(model, [exclude] if isinstance(exclude, str) else list(exclude))
    found = sorted(_QUANTIZED_OPERATORS.intersection(model.graph.op_counts(nested=True)))
    quantized = f"the model is already quantized (it has {listing(found)})"
    if found and to == "float16":
        raise EditError(f"{quantized}; make the original float16, and quantize that")
    shrunk = halve(job) if to == "float16" else quantize(job, 8 if to == "int8" else 4)
    if not job.losses:
        raise EditError(f"nothing to shrink to {to}: {quantized if found else _why_not(job)}")
    return shrunk, job


def _why_not(job: Job) -> str:
    if job.left:
        return "the model has only weights that " + "; or that ".join(
            reason for reason, _ in job.left.most_common(3)
        )
    if any(weight.tensor.dtype == DataType.FLOAT16 for weight in job.weights):
        return "the model's weights are float16 already"
    return "the model has no float32 weights, beyond single numbers"
