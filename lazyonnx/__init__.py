"""Open, edit and write ONNX models of any size without holding them in memory."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from .errors import ExternalDataError, FormatError, LazyOnnxError, SaveError, ValidationError
from .ir.attribute import Attribute, AttributeType
from .ir.datatype import DataType
from .ir.graph import Function, Graph, TensorAnnotation
from .ir.model import Model, TrainingInfo
from .ir.node import Node
from .ir.open import decode_model, open, open_tensor
from .ir.sparse import SparseTensor
from .ir.tensor import Tensor
from .ir.types import (
    Dimension,
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
    ValueInfo,
)

if TYPE_CHECKING:
    from . import ops as ops
    from .ops import import_model
    from .pytorch.extract import extract
    from .pytorch.state_dict import state_dict
    from .report.statistics import Statistics, statistics
    from .report.summary import Summary, summarize
    from .validation import Problem, validate
    from .write.builder import GraphBuilder
    from .write.export import export_model
    from .write.save import encode_model, save, save_tensor, save_together
    from .write.writer import ModelWriter

__version__ = "0.3.0"

# Reading is all that most programs do, so the rest is imported on first use.
_LAZY = {
    "GraphBuilder": "write.builder",
    "ModelWriter": "write.writer",
    "Problem": "validation",
    "Statistics": "report.statistics",
    "Summary": "report.summary",
    "encode_model": "write.save",
    "export_model": "write.export",
    "extract": "pytorch.extract",
    "import_model": "ops",
    "save": "write.save",
    "save_tensor": "write.save",
    "save_together": "write.save",
    "state_dict": "pytorch.state_dict",
    "statistics": "report.statistics",
    "summarize": "report.summary",
    "validate": "validation",
}
_PACKAGES = ("byt5", "edit", "ops")

__all__ = [
    "Attribute",
    "AttributeType",
    "DataType",
    "Dimension",
    "ExternalDataError",
    "FormatError",
    "Function",
    "Graph",
    "GraphBuilder",
    "LazyOnnxError",
    "MapType",
    "Model",
    "ModelWriter",
    "Node",
    "OpaqueType",
    "OptionalType",
    "Problem",
    "SaveError",
    "SequenceType",
    "SparseTensor",
    "SparseTensorType",
    "Statistics",
    "Summary",
    "Tensor",
    "TensorAnnotation",
    "TensorType",
    "TrainingInfo",
    "Type",
    "ValidationError",
    "ValueInfo",
    "decode_model",
    "encode_model",
    "export_model",
    "extract",
    "import_model",
    "open",
    "open_tensor",
    "save",
    "save_tensor",
    "save_together",
    "state_dict",
    "statistics",
    "summarize",
    "validate",
]

if not TYPE_CHECKING:  # a type checker would take any misspelling for a name

    def __getattr__(name: str) -> Any:
        if name in _PACKAGES:
            return _import_module(f".{name}", __name__)
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f".{_LAZY[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, *_PACKAGES]
