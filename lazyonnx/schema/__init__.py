"""What each operator of `ai.onnx` and `ai.onnx.ml` takes, by domain, name and opset, as data."""

from .signature import AttributeSchema, OpSchema, Parameter
from .table import (
    ML,
    NEWEST,
    find_schema,
    is_future,
    is_runtimes_own,
    operator_names,
    schema_versions,
)

__all__ = [
    "ML",
    "NEWEST",
    "AttributeSchema",
    "OpSchema",
    "Parameter",
    "find_schema",
    "is_future",
    "is_runtimes_own",
    "operator_names",
    "schema_versions",
]
