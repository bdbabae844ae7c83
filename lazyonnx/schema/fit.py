"""Whether a node is what one version of an operator describes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from ..errors import near_names
from ..ir.attribute import Attribute, AttributeType
from ..ir.datatype import DataType, data_type
from .signature import OpSchema, Parameter
from .table import schema_versions

# The attributes that give the element type of an operator's first output.
_DTYPE_NUMBERS = frozenset(("to", "dtype", "output_dtype", "output_datatype", "output_type"))
_DTYPE_TENSORS = frozenset(("value", "sparse_value"))


def misfits(
    schema: OpSchema, attributes: Sequence[Attribute], inputs: Sequence[str], outputs: Sequence[str]
) -> Iterator[str]:
    """Each way in which a node breaks `schema`, as a clause about "it".

    Of the inputs and outputs, only the count matters, and which of them are omitted.
    """
    yield from _check_values("input", inputs, schema.inputs, schema.min_inputs, schema.max_inputs)
    if schema.output_counts and len(outputs) not in schema.output_counts:
        yield f"it has {' or '.join(map(str, schema.output_counts))} outputs, not {len(outputs)}"
    else:
        yield from _check_values(
            "output", outputs, schema.outputs, schema.min_outputs, schema.max_outputs
        )
    names = set()
    for attribute in attributes:
        names.add(name := attribute.name)
        if (formal := schema.attributes.get(name)) is None:
            # ONNX keeps names that start with two underscores for tools' own use.
            if not schema.any_attribute and not name.startswith("__"):
                yield _unknown_attribute(schema, name)
        elif attribute.type != formal.type:
            yield f"its attribute {name!r} is {formal.type.name}, not {attribute.type.name}"
        elif (dtype := _output_dtype(attribute)) is not None and not _may_give(schema, dtype):
            first = first_opset_giving(schema.domain, schema.name, dtype, schema.since)
            when = f"before opset {first}" if first else "in this or any later opset"
            yield f"it cannot give {dtype.name} {when}"
    for name, formal in schema.attributes.items():
        if formal.required and name not in names:
            yield f"it needs the attribute {name!r}"


def wrong_count(noun: str, found: int, least: int, most: int | None) -> str:
    """Why a node cannot have `found` inputs or outputs, or "" if it can."""
    if found >= least and (most is None or found <= most):
        return ""
    limit = "" if most == least else " or more" if most is None else f" to {most}"
    return f"it has {least}{limit} {noun}{'' if most == least == 1 else 's'}, not {found}"


def no_such_attribute(name: str, known: Iterable[str]) -> str:
    """The clause for an attribute that is not among the `known` ones, with a near name."""
    hint = "".join(f"; did you mean {near!r}?" for near in near_names(name, known)[:1])
    return f"it has no attribute {name[:200]!r}{hint}"


@lru_cache(maxsize=256)
def first_opset_giving(domain: str, name: str, dtype: DataType, start: int = 1) -> int | None:
    """The first version from `start` in which an operator's first output may be of `dtype`."""
    later = (each for each in schema_versions(domain, name) if each.since >= start)
    return next((each.since for each in later if dtype in each.outputs[0].dtypes), None)


def _check_values(
    noun: str, names: Sequence[str], formals: Sequence[Parameter], least: int, most: int | None
) -> Iterator[str]:
    if reason := wrong_count(noun, len(names), least, most):
        yield reason
    elif "" in names:
        for at, (name, formal) in enumerate(zip(names, formals, strict=False)):
            if not name and not formal.optional and not formal.variadic:
                yield f"its {noun} {at} ({formal.name}) is required, but has no name"


def _unknown_attribute(schema: OpSchema, name: str) -> str:
    having = [v for v in schema_versions(schema.domain, schema.name) if name in v.attributes]
    if not having:
        return no_such_attribute(name, schema.attributes)
    if having[0].since > schema.since:
        return f"its attribute {name!r} came in opset {having[0].since}"
    moved = any(formal.name == name for formal in schema.inputs)
    fate = "became an input" if moved else "went"
    return f"its attribute {name!r} {fate} in opset {having[-1].until}"


def _output_dtype(attribute: Attribute) -> DataType | None:
    name, kind = attribute.name, attribute.type
    if name in _DTYPE_NUMBERS and kind == AttributeType.INT and not attribute.ref_attr_name:
        dtype = data_type(attribute.value)
        return dtype if dtype or name == "to" else None  # elsewhere, 0 is as good as absent
    is_tensor = kind in (AttributeType.TENSOR, AttributeType.SPARSE_TENSOR)
    if name in _DTYPE_TENSORS and is_tensor and not attribute.ref_attr_name:
        return data_type(attribute.value.dtype)
    return None


def _may_give(schema: OpSchema, dtype: DataType) -> bool:
    if schema.name == "Constant" and schema.since == 1:
        # That version lists only floats, but exporters wrote integers and runtimes take them.
        return dtype <= DataType.COMPLEX128
    allowed = schema.outputs[0].dtypes
    return dtype in allowed or not allowed  # SequenceEmpty gives no plain tensor
