"""`lazyonnx cut`: the sub-model between named values."""

from __future__ import annotations

import argparse

from .. import edit
from ..ir.datatype import LAYOUTS, DataType
from ..ir.types import TensorType
from .arguments import add_model, open_model
from .edit import assignment, by_name, parse_shape
from .saving import add_model_output, write_model

_TYPES = {layout.name: dtype for dtype, layout in LAYOUTS.items()}
_TYPES |= {dtype.name.lower(): dtype for dtype in DataType if dtype}


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_model_output(parser)
    for flag, help in (
        ("--inputs", "where the cut starts (default: the model's inputs that it needs)"),
        ("--outputs", "where the cut ends (default: the model's outputs)"),
    ):
        parser.add_argument(flag, nargs="+", action="extend", metavar="NAME", help=help)
    parser.add_argument(
        "--type",
        action="append",
        default=[],
        type=assignment(_tensor_type),
        metavar="NAME=TYPE",
        help="the type of an input or output, as in h=float[N,384], where the model has none",
    )


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        part = edit.cut(model, arguments.inputs, arguments.outputs, types=by_name(arguments.type))
        write_model(arguments, part, [model])
    return 0


def _tensor_type(text: str) -> TensorType:
    name, bracket, dims = text.partition("[")
    dtype = _TYPES.get(name.strip().lower())
    if dtype is None or (bracket and not dims.rstrip().endswith("]")):
        raise argparse.ArgumentTypeError(f"{text!r} is not a type such as float[N,3] or int64[]")
    return TensorType(dtype, parse_shape(bracket + dims) if bracket else None)
