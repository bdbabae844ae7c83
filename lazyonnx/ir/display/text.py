"""How listings, errors, differences and drawings spell nodes, types, sizes and lists of names."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence

from ..attribute import VALUE_FIELDS, Attribute
from ..node import Node
from ..proto.scalar_fields import Repeated
from ..sparse import SparseTensor
from ..tensor import Tensor
from ..types import (
    Dim,
    MapType,
    OpaqueType,
    SequenceType,
    SparseTensorType,
    Type,
    _ContainerType,
    _ShapedType,
)

_SHOWN = 8


def printable(text: str) -> str:
    """`text` with control and other invisible characters spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def clipped(text: str, width: int) -> str:
    """`text` without its middle if it is too long. Generated names differ at their ends."""
    head = width // 3
    return text if len(text) <= width else f"{text[:head]}...{text[head + 3 - width :]}"


def quoted(name: str) -> str:
    return repr(clipped(name, 200))


def listing(texts: Sequence[str], most: int = 8, count: int = 0) -> str:
    """The first few of `texts`, and how many more there are of them, or of `count`."""
    more = max(len(texts), count) - most
    return ", ".join(texts[:most]) + (f" and {more:,} more" if more > 0 else "")


def size_text(count: float) -> str:
    """A number of bytes in decimal units, as in `1.89 GB`."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} PB"


def count_text(count: int) -> str:
    """A count in three digits, as in `81.9 M`. Zero is left blank."""
    return size_text(count).removesuffix("B").rstrip() if count else ""


def names_text(names: Iterable[str]) -> str:
    return listing([quoted(name) for name in names])


def node_text(node: Node) -> str:
    """A node's operator, and its name or else its first output."""
    if node.name or not node.outputs:
        return f"{node.op_type} node {quoted(node.name)}"
    return f"{node.op_type} node of {quoted(node.outputs[0])}"


def shape_text(shape: Iterable[Dim]) -> str:
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"


def tensor_text(tensor: Tensor | SparseTensor) -> str:
    return f"{tensor.dtype.name} {shape_text(tensor.shape)}"


def type_text(kind: Type | None) -> str:
    if isinstance(kind, _ShapedType):
        sparse = "sparse " if isinstance(kind, SparseTensorType) else ""
        return (
            sparse + kind.dtype.name + ("" if kind.shape is None else f" {shape_text(kind.shape)}")
        )
    if isinstance(kind, _ContainerType):
        container = "sequence of" if isinstance(kind, SequenceType) else "optional"
        return f"{container} {type_text(kind.elem_type)}"
    if isinstance(kind, MapType):
        return f"map from {kind.key_type.name} to {type_text(kind.value_type)}"
    return f"opaque {kind.domain}.{kind.name}" if isinstance(kind, OpaqueType) else "untyped"


def value_text(value: object) -> str:
    """An attribute's or a field's value, in a few words."""
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, float):
        # The shortest spelling that reads back as the same float32.
        spellings = (f"{value:.{digits}g}" for digits in range(6, 10))
        return next((s for s in spellings if array("f", [float(s)])[0] == value), str(value))
    if isinstance(value, (Tensor, SparseTensor)):
        return tensor_text(value)
    if isinstance(value, Type):
        return type_text(value)
    if isinstance(value, Sequence):
        return _list_text(value[:_SHOWN], len(value))
    return clipped(repr(value), 200)


def _list_text(first: Sequence[object], count: int) -> str:
    return "[" + listing([value_text(item) for item in first], _SHOWN, count) + "]"


def attribute_text(attribute: Attribute) -> str:
    """An attribute's value. Many nodes share one attribute, so it is spelled once."""
    return attribute._remember("text", lambda: _spell_attribute(attribute))


def _spell_attribute(attribute: Attribute) -> str:
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    field = VALUE_FIELDS.get(attribute.type)
    if isinstance(field, Repeated) and field.is_long(attribute):
        return _list_text(field.head(attribute, _SHOWN), field.count(attribute))
    # Unlike `value`, the field itself is None where a faulty attribute lacks its message.
    return value_text(field and field.__get__(attribute))


def bar_text(part: float, whole: float, width: int = 12) -> str:
    """A bar of `width` characters for the whole."""
    return "#" * int(width * part / (whole or 1) + 0.5)


def table_lines(rows: Sequence[Sequence[str]], sides: str) -> Iterator[str]:
    """Rows in columns, each aligned to its side: "<" or ">"."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for cells in rows:
        aligned = zip(cells, sides, widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in aligned).rstrip()
