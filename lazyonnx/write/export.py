"""`export_model`: a valid model from an object that builds a graph, or from one operator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..ir.model import Model
from ..ir.types import Type
from ..ops.catalog import forms_of
from ..ops.declaration import schema_of
from ..ops.nodes import bounds, counts_of
from ..ops.signatures import matrix, numbered
from .builder import GraphBuilder


def export_model(
    obj: object,
    name: str = "main",
    *,
    inputs: Mapping[str, Type] | None = None,
    outputs: Mapping[str, Type] | Iterable[str] | None = None,
    opsets: Mapping[str, int] | None = None,
    **fields: Any,
) -> Model:
    """The model that `obj.to_graph(builder)` builds, validated. Other keywords are its fields.

    An operator with no `to_graph` becomes a model of one node. `inputs` maps its input names to
    types, in place of the default: a float `X` of two unknown dims, unless it needs another.
    `outputs` are names, or a mapping if the types are not to follow from the operator.
    """
    builder = GraphBuilder(name, opsets=opsets, **fields)
    if hasattr(obj, "to_graph"):
        if inputs is not None or outputs is not None:
            raise TypeError("inputs= and outputs= are for a bare operator; to_graph has its own")
        obj.to_graph(builder)
    elif hasattr(obj, "__onnx_schema__"):
        _one_node(builder, obj, inputs, outputs)
    else:
        kind = type(obj).__name__
        raise TypeError(f"{kind} has no to_graph(builder), and is not an @ops.operator")
    return builder.build()


def _one_node(
    builder: GraphBuilder,
    op: object,
    inputs: Mapping[str, Type] | None,
    outputs: Mapping[str, Type] | Iterable[str] | None,
) -> None:
    forms = forms_of(op)
    (least_inputs, _), (count, _) = map(bounds, counts_of(forms[-1]))
    if inputs is None:
        declared = next((f.input_types() for f in forms if hasattr(f, "input_types")), None)
        nullary = counts_of(forms[-1])[0] == 0
        default = numbered([matrix()] * (0 if nullary else least_inputs or 1))
        inputs = default if declared is None else declared
    for types in (inputs, outputs if isinstance(outputs, Mapping) else {}):
        if not isinstance(types, Mapping) or not all(isinstance(t, Type) for t in types.values()):
            raise TypeError('give types by name, as in {"X": lx.TensorType(dtype, shape)}')
    if outputs is None:
        outputs = ["Y", "Z"][:count] if count <= 2 else [f"Y{at or ''}" for at in range(count)]
    names = builder.emit(op, [builder.input(*item) for item in inputs.items()], outputs)
    if not isinstance(outputs, Mapping):
        output_types = _output_types(forms, list(inputs.values()), len(names))
        outputs = dict(zip(names, output_types, strict=True))
    for item in outputs.items():
        builder.output(*item)


def _output_types(forms: list[Any], inputs: list[Type], count: int) -> list[Type]:
    for form in forms:
        if hasattr(form, "output_types"):
            return list(form.output_types(inputs))
    if (schema := schema_of(type(forms[0]))).versions:
        raise ValueError(f"give outputs= with types: those of {schema.op_type} are not derived")
    if not inputs:
        raise ValueError("an operator with no inputs needs output_types(), or outputs= with types")
    return inputs[:1] * count
