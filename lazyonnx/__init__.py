"""Open, edit and write ONNX models of any size without holding them in memory."""

from .errors import ExternalDataError, FormatError, LazyOnnxError, SaveError, ValidationError
from .ir.attribute import Attribute, AttributeType
from .ir.datatype import DataType
from .ir.graph import Function, Graph, TensorAnnotation
from .ir.model import Model, TrainingInfo
from .ir.node import Node
from .ir.reading import decode_model, open, open_tensor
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

__version__ = "0.1.0"
