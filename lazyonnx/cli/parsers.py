"""Reads the values of the flags that edits take: NAME=VALUE, shapes, types and tensors' files."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from .. import edit
from ..ir.datatype import LAYOUTS, DataType
from ..ir.reading import open_tensor
from ..ir.tensor import Tensor
from ..ir.types import Dim, TensorType

T = TypeVar("T")

_TYPES = {layout.name: dtype for dtype, layout in LAYOUTS.items()}
_TYPES |= {dtype.name.lower(): dtype for dtype in DataType if dtype}


def assignment(convert: Callable[[str], T]) -> Callable[[str], tuple[str, T]]:
    """A parser of NAME=VALUE. Where the value is free text, it takes any further "="."""

    def parse(text: str) -> tuple[str, T]:
        name, equals, value = text.partition("=") if convert is str else text.rpartition("=")
        if not equals:
            raise argparse.ArgumentTypeError(f"{text!r} needs an = between the name and the value")
        return name, convert(value)

    return parse


def by_name(pairs: Iterable[tuple[str, T]]) -> dict[str, T]:
    named: dict[str, T] = {}
    for name, value in pairs:
        if name in named:
            raise ValueError(f"{name!r} is given more than once")
        named[name] = value
    return named


def parse_shape(text: str) -> list[Dim]:
    """Dims between commas, in brackets or not. `?` and -1 are unknown; no dims make a scalar."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip().removesuffix(",")
    dims = [dim.strip() for dim in text.split(",")] if text else []
    return [None if dim in ("?", "-1", "None") else parse_dim(dim) for dim in dims]


def parse_dim(text: str) -> int | str:
    text = text.strip()
    if re.fullmatch("[0-9]{1,18}", text):
        return int(text)
    # 1.5 and 1x3x224 are mistakes far more often than they are symbols.
    if re.fullmatch(r"[-+0-9.,x ]*", text) and text != "x":
        raise argparse.ArgumentTypeError(f"{text!r} is not one size or symbol, such as 3 or N")
    return text


def open_values(path: str) -> Tensor:
    return open_tensor(path) if path.lower().endswith(".pb") else edit.open_npy(path)


def add_types(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--type",
        action="append",
        default=[],
        type=assignment(_tensor_type),
        metavar="NAME=TYPE",
        help="the type of an input or output, as in h=float[N,384], where the model has none",
    )


def _tensor_type(text: str) -> TensorType:
    name, bracket, dims = text.partition("[")
    dtype = _TYPES.get(name.strip().lower())
    if dtype is None or (bracket and not dims.rstrip().endswith("]")):
        raise argparse.ArgumentTypeError(f"{text!r} is not a type such as float[N,3] or int64[]")
    return TensorType(dtype, parse_shape(bracket + dims) if bracket else None)
