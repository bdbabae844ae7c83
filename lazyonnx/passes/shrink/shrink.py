"""Changes the type of a model's weights: checks that it can be done, and hands over to one way."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from ...errors import EditError
from ...graph.constants import stored_weight, stored_weights
from ...graph.replace import materialize_generators
from ...graph.scopes import walk
from ...ir.datatype import DataType
from ...ir.display.text import listing
from ...ir.model import Model
from ..dedupe import merge_copies
from ..inline_functions import inline_functions
from ..set_opset.set_opset import require_opset

if TYPE_CHECKING:
    from .context import Context, Report

Target = Literal["float16", "int8", "int4", "float32"]
TARGETS = ("float16", "int8", "int4", "float32")
BLOCK_SIZES = (16, 32, 64, 128, 256)

_QUANTIZED_OPERATORS = frozenset(
    """
    QuantizeLinear DequantizeLinear DynamicQuantizeLinear MatMulInteger ConvInteger
    QLinearMatMul QLinearConv DynamicQuantizeMatMul DynamicQuantizeLSTM MatMulIntegerToFloat
    QAttention QGemm MatMulNBits MatMulBnb4 GatherBlockQuantized
    """.split()  # noqa: SIM905
)


def shrink(
    model: Model,
    to: Target,
    *,
    exclude: str | Iterable[str] = (),
    weights_only: bool = False,
    block_size: int | None = None,
    jobs: int = 1,
) -> Model:
    """The model with smaller weights. Each is computed while it is written, in flat memory.

    `to` is "int8", in standard operators; "int4", for onnxruntime; or "float16", for GPUs. Inputs
    and outputs keep their types. "float32" goes the other way: it widens every float16 and
    bfloat16 value, inputs and outputs too. Functions are inlined first. An opset that is too old
    for the new nodes is raised, with a warning.

    `exclude` are names or globs of what stays as it is: weights, nodes, or modules such as
    "lm_head". One that matches nothing raises KeyError. `weights_only` loses the least: int8 then
    rounds activations only in small blocks, which needs onnxruntime, and int4 not at all.
    `block_size` is how many weights share a scale in int4 and with `weights_only`: 32 by default.
    `jobs` threads compute the weights, and any number of them gives the same bytes.

    Raises EditError if there is nothing to shrink, if the opset cannot be raised, or if float16 is
    asked of a quantized model. A weight for int8 or int4 that is not finite raises it too, at the
    latest when it is saved.

    >>> small = edit.shrink(lx.open("model.onnx"), "int8", exclude=["head*"])
    >>> [(t.name, t.dtype.name) for t in small.tensors() if t.size > 100]
    [('head.weight', 'FLOAT'), ('hidden.weight_int8', 'INT8')]
    """
    return shrink_with_report(model, to, exclude, weights_only, block_size, jobs)[0]


def shrink_with_report(
    model: Model,
    to: Target,
    exclude: str | Iterable[str],
    weights_only: bool,
    block_size: int | None,
    jobs: int,
) -> tuple[Model, Report]:
    """`shrink`, and what it has done."""
    from .context import Context, Report
    from .float16 import halve
    from .float32 import widen
    from .quantize import Options, quantize

    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    _check_options(to, patterns, weights_only, block_size, jobs)
    materialize_generators(model)
    if model.training_info:
        raise EditError("the model has training graphs, which need its weights as they are")
    # A function may be given any weight, in any type. Only its nodes in place tell which.
    model, report = inline_functions(model), Report(jobs)
    if to == "float32":
        if (widened := widen(model, report)) is model:
            raise EditError("nothing to widen to float32: the model has no float16 or bfloat16")
        return widened, report

    present = model.graph.op_counts(nested=True).keys()
    found = sorted(_QUANTIZED_OPERATORS & present)
    quantized = f"the model is already quantized (it has {listing(found)})"
    if found and to == "float16":
        raise EditError(f"{quantized}; make the original float16, and quantize that")
    # Opset 7 brought numpy's broadcasting. Integer products and lookups need Round and the like.
    needs_11 = to != "float16" and not present.isdisjoint(("MatMul", "Gemm", "Gather"))
    model = require_opset(model, 11 if needs_11 else 7, to)
    context = Context(model, patterns, report)
    if (tied := _tie_tables(context)) is not model:
        context = Context(tied, patterns, report)
    if to == "float16":
        shrunk = halve(context)
    else:
        shrunk = quantize(
            context, Options(8 if to == "int8" else 4, weights_only, block_size or 32)
        )
    if not report.changed_weights:
        reason = quantized if found else _explain_nothing(model, report)
        raise EditError(f"nothing to shrink to {to}: {reason}")
    return shrunk, report


def _check_options(
    to: str, exclude: list[str], weights_only: bool, block_size: int | None, jobs: int
) -> None:
    if to not in TARGETS:
        raise ValueError(f"cannot shrink to {to!r}; choose {', '.join(TARGETS)}")
    if weights_only and to not in ("int8", "int4"):
        raise ValueError(f"weights_only=True is for int8 and int4, not for {to}")
    if block_size is not None and not (to == "int4" or weights_only):
        raise ValueError("block_size= is for int4, and for int8 with weights_only=True")
    if block_size is not None and block_size not in BLOCK_SIZES:
        raise ValueError(f"block_size= must be one of {BLOCK_SIZES}, not {block_size!r}")
    if exclude and to == "float32":
        raise ValueError("exclude= is not for float32, which widens the whole model")
    if jobs < 1:
        raise ValueError(f"jobs= must be at least 1, not {jobs}")


def _tie_tables(context: Context) -> Model:
    """The model with one copy of each table that its exporter has stored again, or transposed."""
    editor, ir_version, shapes = context.editor, context.editor.model.ir_version, set()
    for scope, _, node in editor.nodes("Gather"):
        table = stored_weight(scope, next(iter(node.inputs), ""), ir_version)
        if table and table.tensor.dtype.is_float and len(table.tensor.shape) == 2:
            shapes |= {table.tensor.shape, table.tensor.shape[::-1]}
    if shapes:
        scopes = [*walk(editor.model)]
        weights = (each for scope in scopes for each in stored_weights(scope, ir_version))
        alike = (weight for weight in weights if weight.tensor.shape in shapes)
        merge_copies(editor, [each for each in alike if not context.exclusion.covers(each)], scopes)
    return editor.finish()


def _explain_nothing(model: Model, report: Report) -> str:
    if report.skipped_bytes:
        reasons = (reason for reason, _ in report.skipped_bytes.most_common(3))
        return "the model has only weights that " + "; or that ".join(reasons)
    if any(each.dtype == DataType.FLOAT16 and len(each.shape) > 1 for each in model.tensors()):
        return "the model's weights are float16 already"
    return "no layer has a float32 weight, and no other float32 matrix is large enough to gain"
