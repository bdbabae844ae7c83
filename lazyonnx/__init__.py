"""Open, edit and write ONNX models of any size without holding them in memory."""

from .errors import ExternalDataError, FormatError, LazyOnnxError, SaveError, ValidationError

__version__ = "0.1.0"
__all__ = ["ExternalDataError", "FormatError", "LazyOnnxError", "SaveError", "ValidationError"]
