"""Reads types as people write them, in Python and on the command line: `float[N,3]`."""

from __future__ import annotations

import re

from ..errors import near_names
from .datatype import LAYOUTS, DataType

_DTYPES = {layout.name: dtype for dtype, layout in LAYOUTS.items()}
_DTYPES |= {dtype.name.lower(): dtype for dtype in DataType if dtype}


def parse_dtype(text: str) -> DataType:
    """An element type by ONNX's name or numpy's, in any case. "float" has 32 bits, as in ONNX."""
    name = text.strip().lower()
    if name not in _DTYPES:
        near = near_names(name, _DTYPES)
        hint = f"; did you mean {near[0]!r}?" if near else ""
        raise ValueError(f"{text!r} is not an element type such as float or int64{hint}")
    return _DTYPES[name]


def parse_tensor_type(text: str) -> tuple[DataType, list[int | str | None] | None]:
    """An element type and a shape. Without brackets, the shape is None."""
    name, bracket, dims = text.partition("[")
    if name.strip().lower() not in _DTYPES or (bracket and not dims.rstrip().endswith("]")):
        raise ValueError(f"{text!r} is not a type such as float[N,3] or int64[]")
    return parse_dtype(name), parse_shape(bracket + dims) if bracket else None


def parse_shape(text: str) -> list[int | str | None]:
    """Dims between commas, in brackets or not. `?` and -1 are unknown; no dims make a scalar."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip().removesuffix(",")
    dims: list[str] = []
    for part in text.split(",") if text else []:
        if dims and dims[-1].count("(") > dims[-1].count(")"):  # an inferred `min(n, 512)`
            dims[-1] += f",{part}"
        else:
            dims.append(part)
    return [None if dim.strip() in ("?", "-1", "None") else parse_dim(dim) for dim in dims]


def parse_dim(text: str) -> int | str:
    """A size or a symbol."""
    text = text.strip()
    if re.fullmatch("[0-9]{1,18}", text):
        return int(text)
    # 1.5 and 1x3x224 are mistakes far more often than they are symbols.
    if re.fullmatch(r"[-+0-9.,x ]*", text) and text != "x":
        raise ValueError(f"{text!r} is not one size or symbol, such as 3 or N")
    return text
