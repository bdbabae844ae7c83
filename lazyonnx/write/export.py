"""`export_model`: a valid model from an object that builds a graph, or from one operator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from ..ir.datatype import DataType
from ..ir.model import Model
from ..ir.types import TensorType, Type, as_type
from ..ops.catalog import BUILT_IN, forms_of
from ..ops.declaration import schema_of
from ..ops.nodes import bounds, counts_of, version_at
from ..ops.signatures import matrix, number_inputs
from ..ops.versions import choose_form
from ..validation import validate
from ..validation.enforcement import enforce
from .builder import GraphBuilder, ModelFields

# Operators whose inputs are all of one type, but not all of two dims.
_NOT_FOR_MATRICES = """
    Attention AveragePool BatchNormalization CausalConvWithState Conv ConvTranspose DFT DeformConv
    DepthToSpace GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization GRU
    ImageDecoder InstanceNormalization LRN LSTM LinearAttention LpPool MaxPool MaxRoiPool
    MeanVarianceNormalization RNN Range RotaryEmbedding SpaceToDepth StringNormalizer TensorScatter
"""


def export_model(
    obj: object,
    name: str = "main",
    *,
    inputs: Mapping[str, Type | str] | None = None,
    outputs: Mapping[str, Type | str] | Iterable[str] | None = None,
    opsets: Mapping[str, int] | None = None,
    **fields: Unpack[ModelFields],
) -> Model:
    """Return the model that `obj.to_graph(builder)` builds, validated.

    `name` and `opsets` are as for `GraphBuilder`, and `fields` are the model's. An operator with no
    `to_graph` becomes a model of one node. `inputs` maps its input names to types, in place of the
    default: a float `X` of two unknown dims, unless it needs another. `outputs` are names, or a
    mapping if the types are not to follow from the operator.

    Raises ValueError if those types cannot be worked out, and ValidationError as
    `GraphBuilder.build` does.

    >>> lx.export_model(ops.Relu(), inputs={"x": "float[N,3]"}).graph.outputs[0].type.shape
    ('N', 3)
    """
    builder = GraphBuilder(name, opsets=opsets, **fields)
    if hasattr(obj, "to_graph"):
        if inputs is not None or outputs is not None:
            raise TypeError("inputs= and outputs= are for a bare operator; to_graph has its own")
        obj.to_graph(builder)
    elif hasattr(obj, "__onnx_schema__"):
        _build_one_node(builder, obj, _parse_types(inputs), _parse_types(outputs))
    else:
        kind = type(obj).__name__
        raise TypeError(f"{kind} has no to_graph(builder), and is not an @ops.operator")
    return builder.build()


def _parse_types(types: Any) -> Any:
    """Types by name, with those that are strings parsed. `_build_one_node` checks all else."""
    if not isinstance(types, Mapping):
        return types
    return {name: as_type(kind) for name, kind in types.items()}


def _build_one_node(
    builder: GraphBuilder,
    op: object,
    inputs: Mapping[str, Type] | None,
    outputs: Mapping[str, Type] | Iterable[str] | None,
) -> None:
    forms = forms_of(op)
    (least_inputs, _), (count, _) = map(bounds, counts_of(forms[-1]))
    schema = schema_of(type(op))
    from_table = bool(schema.versions)
    if inputs is None and from_table:
        inputs = _default_inputs(builder, op)
    elif inputs is None:
        declared = next((f.input_types() for f in forms if hasattr(f, "input_types")), None)
        nullary = counts_of(forms[-1])[0] == 0
        default = number_inputs([matrix()] * (0 if nullary else least_inputs or 1))
        inputs = default if declared is None else declared
    for types in (inputs, outputs if isinstance(outputs, Mapping) else {}):
        if not isinstance(types, Mapping) or not all(isinstance(t, Type) for t in types.values()):
            raise TypeError('give types by name, as in {"X": lx.TensorType(dtype, shape)}')
    if outputs is None:
        if from_table:
            count = len(choose_form(op, list(inputs), None, *builder._opsets.preferred("")).outputs)
        outputs = ["Y", "Z"][:count] if count <= 2 else [f"Y{at or ''}" for at in range(count)]
    names = builder.emit(op, [builder.input(*item) for item in inputs.items()], outputs)
    if not isinstance(outputs, Mapping):
        input_types = list(inputs.values())
        if hasattr(op, "output_types"):
            output_types = list(op.output_types(input_types))
        elif from_table or (schema.domain, schema.op_type) in BUILT_IN:
            output_types = _infer_types(builder._draft(), names)
        elif input_types:
            output_types = input_types[:1] * len(names)
        else:
            reason = "an operator with no inputs needs output_types(), or outputs= with types"
            raise ValueError(reason)
        outputs = dict(zip(names, output_types, strict=True))
    for item in outputs.items():
        builder.output(*item)


def _default_inputs(builder: GraphBuilder, op: object) -> dict[str, Type]:
    """Matrices for the required inputs of a class from the table, if they are all of one type."""
    schema = schema_of(type(op))
    opset, _ = builder._opsets.preferred("")
    version = version_at(schema, max(opset, schema.since))
    assert version is not None
    required = version.inputs[: version.min_inputs]
    dtypes = frozenset(DataType).intersection(*(formal.dtypes for formal in required))
    mixed = not dtypes or len({formal.type for formal in required}) > 1
    if mixed or schema.op_type in _NOT_FOR_MATRICES.split():
        names = ", ".join(formal.name for formal in required)
        raise ValueError(f"give inputs= with the types of {schema.op_type}'s inputs: {names}")
    dtype = next((each for each in (DataType.FLOAT, DataType.INT64) if each in dtypes), min(dtypes))
    return number_inputs([matrix(dtype)] * len(required))


def _infer_types(model: Model, names: Iterable[str]) -> list[Type]:
    from ..infer import infer

    found, types = infer(model), []
    for contradiction in found.contradictions:
        raise ValueError(f"{contradiction.message}; give inputs= with types that it takes")
    for name in names:
        kind = found.graph[name].to_type()
        if kind is None or (isinstance(kind, TensorType) and kind.shape is None):
            enforce(validate(model))  # a faulty node is the likelier cause
            raise ValueError(f"the type or rank of {name!r} is not known; give outputs= with types")
        types.append(kind)
    return types
