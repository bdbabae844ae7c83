"""Applies an operator's rule, and completes its answer from the operator's schema."""

from __future__ import annotations

from ..ir.datatype import DataType
from ..schema import NEWEST, OpSchema, Parameter, find_schema, is_future, is_runtimes_own
from . import rules as rules  # importing them registers them
from .call import RULES, Call, ContradictionError, NotKnownError, Rule
from .dims import Dim, Expr, at_least, short
from .values import Value, dims_text

MALFORMED: tuple[type[Exception], ...] = (
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)
"""What a rule may raise on a node with senseless attributes, which is for `validate` to report."""

_HIGHEST_RANK, _DEEPEST_TYPE = 64, 4


def find_rule(
    domain: str, op_type: str, opset: int, ir_version: int
) -> tuple[Rule | None, OpSchema | None]:
    """The rule and the schema for an operator. An opset that we do not know has neither."""
    schema = find_schema(domain, op_type, opset)
    if domain in NEWEST and is_future(domain, opset, ir_version):
        return None, None
    if domain in NEWEST and schema is None and not is_runtimes_own(domain, op_type, opset):
        return None, None
    return RULES.get((domain, op_type)), schema


def apply_rule(rule: Rule, call: Call) -> tuple[list[Value], str | None]:
    """A value for each of the call's outputs, and the contradiction if there is one."""
    fault = None
    bound: dict[str, DataType] = {}
    try:
        _bind_types(call, bound)
        given = rule(call)
        outputs = [
            each if isinstance(each, Value) else Value(shape=each)
            for each in (given if isinstance(given, list) else [given])[: call.output_count]
        ]
        outputs = [_checked(output) for output in outputs]
    except ContradictionError as error:
        outputs, fault = [], str(error)
    except NotKnownError:
        outputs = []
    except MALFORMED:
        outputs = []
    outputs += [Value()] * (call.output_count - len(outputs))
    for index, output in enumerate(outputs):
        if not output.dtype and output.kind == "tensor":
            outputs[index] = output._replace(dtype=_output_dtype(call, index, output, bound))
    return outputs, fault


def _bind_types(call: Call, bound: dict[str, DataType]) -> None:
    """Give each type variable of the schema the element type of the inputs that have it."""
    first: dict[str, Value] = {}
    for index, value in enumerate(call.inputs if call.schema else ()):
        formal = call.schema and call.schema.input_at(index)
        if not (value and value.dtype and value.kind == "tensor" and formal):
            continue
        if formal.dtypes and value.dtype not in formal.dtypes:
            bound.clear()
            raise ContradictionError(f"cannot take {value} as {formal.name} in opset {call.opset}")
        if formal.homogeneous:
            other = first.setdefault(formal.type, value)
            if other.dtype != value.dtype:
                bound.clear()
                raise ContradictionError(f"needs one element type, not {other} and {value}")
            bound[formal.type] = value.dtype


def _output_dtype(call: Call, index: int, output: Value, bound: dict[str, DataType]) -> DataType:
    if call.schema is None:
        # The rules for onnxruntime's operators state each type that is not the first input's.
        return call.input(0).dtype if output.shape is not None else DataType.UNDEFINED
    formal: Parameter | None = call.schema.output_at(index)
    if formal is None or not formal.homogeneous:
        return DataType.UNDEFINED
    if formal.type in bound:
        return bound[formal.type]
    return min(formal.dtypes) if len(formal.allowed) == len(formal.dtypes) == 1 else output.dtype


def _checked(value: Value) -> Value:
    """`value` without what no real model has, and what a chain of nodes could make grow."""
    if _nesting(value) > _DEEPEST_TYPE or not 0 <= value.dtype < 2**31:
        return Value()
    if value.element:
        items = value.items and tuple(map(_checked, value.items))
        return value._replace(element=_checked(value.element), items=items)
    if value.shape is None:
        return value
    if len(value.shape) > _HIGHEST_RANK:
        return Value(value.dtype)
    if any(type(dim) is int and dim < 0 for dim in value.shape):
        raise ContradictionError(f"would give the impossible shape {dims_text(value.shape)}")
    return value._replace(shape=tuple(map(_usable, value.shape)))


def _nesting(value: Value) -> int:
    return 1 + _nesting(value.element) if value.element else 0


def _usable(dim: object) -> Dim | None:
    if isinstance(dim, Expr):
        return short(at_least(0, dim))
    return dim if type(dim) is int and dim < 2**63 else None
