"""Checks a model against the ONNX specification, and reports every problem at once."""

from .models import validate
from .problems import Problem

__all__ = ["Problem", "validate"]
