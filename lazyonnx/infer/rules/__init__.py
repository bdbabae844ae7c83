"""The rule for each operator, by family. `call.py` says what a rule is."""

from . import (
    attention,
    containers,
    control,
    elementwise,
    generators,
    indexing,
    layout,
    ml,
    products,
    quantization,
    reductions,
    reshape,
    sampling,
    text,
    training,
    windows,
)

__all__ = [
    "attention",
    "containers",
    "control",
    "elementwise",
    "generators",
    "indexing",
    "layout",
    "ml",
    "products",
    "quantization",
    "reductions",
    "reshape",
    "sampling",
    "text",
    "training",
    "windows",
]
