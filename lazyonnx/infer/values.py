"""What inference knows of one value, and how that maps to and from a `Type`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..ir import types
from ..ir.datatype import DataType
from ..ir.display.text import shape_text, type_text
from .dims import Dim, Expr, symbols_of

Element = int | float | Expr | None
"""One element of a small tensor. A bool is 0 or 1, and None is an element that is not known."""

Shape = tuple[Any, ...]
"""Each dim is an int or an `Expr`. A rule may give None, for which the driver makes a symbol."""

UNNAMED = "?"
"""How the symbol for an input's unnamed dim starts. No dim that depends on one is written."""


class Value(NamedTuple):
    """The type of a value as far as it is known. The default knows nothing."""

    dtype: DataType = DataType.UNDEFINED
    """The element type of a tensor, or the key type of a map."""
    shape: Shape | None = None
    """None if the rank is not known."""
    contents: tuple[Element, ...] | None = None
    """The elements in C order, for a small tensor of which at least one is known."""
    kind: str = "tensor"
    """ "tensor", "sparse", "sequence", "optional" or "map"."""
    element: Value | None = None
    """What holds for everything inside a sequence, optional or map."""
    items: tuple[Value, ...] | None = None
    """Each item of a short sequence whose length is known."""
    stored: bool = False
    """Whether this is a small initializer whose contents have not been read."""
    fraction: tuple[tuple[Dim, ...], int] | None = None
    """Floats that are sizes over one denominator, which are exact again once they are rounded."""

    @property
    def declared_shape(self) -> tuple[types.Dim, ...] | None:
        """`shape` as a file holds it."""
        return self.shape and tuple(map(declared_dim, self.shape))

    def to_type(self) -> types.Type | None:
        """The type to declare, or None if not even the element type is known."""
        if self.kind in ("tensor", "sparse"):
            make = types.TensorType if self.kind == "tensor" else types.SparseTensorType
            return make(self.dtype, self.declared_shape) if self.dtype else None
        inner = self.element and self.element.to_type()
        if inner is None:
            return None
        if self.kind == "map":
            return types.MapType(self.dtype, inner)
        return (types.SequenceType if self.kind == "sequence" else types.OptionalType)(inner)

    def __str__(self) -> str:
        if self.kind == "tensor" and not self.dtype and self.shape is not None:
            return dims_text(self.shape)
        return type_text(self.to_type())


UNKNOWN = Value()


def declared_dim(dim: Dim | None) -> types.Dim:
    """A dim as a file holds it."""
    if not isinstance(dim, Expr):
        return dim
    return None if any(name.startswith(UNNAMED) for name in dim.symbols) else str(dim)


def dims_text(shape: Shape | None) -> str:
    return "a tensor" if shape is None else shape_text(map(declared_dim, shape))


def from_type(kind: types.Type | None, read: Callable[[str], Dim | None]) -> Value:
    """What a declaration says. `read` gives the meaning of a dim's name."""
    if isinstance(kind, (types.TensorType, types.SparseTensorType)):
        shape: Shape | None = kind.shape
        if shape is not None:
            # Some exporters store -1 for a dim that they do not know.
            shape = tuple(
                read(d) if isinstance(d, str) else d if d is None or d >= 0 else None for d in shape
            )
        dense = isinstance(kind, types.TensorType)
        return Value(kind.dtype, shape, kind="tensor" if dense else "sparse")
    if isinstance(kind, types.MapType):
        return Value(kind.key_type, kind="map", element=from_type(kind.value_type, read))
    if isinstance(kind, (types.SequenceType, types.OptionalType)):
        name = "sequence" if isinstance(kind, types.SequenceType) else "optional"
        return Value(kind=name, element=from_type(kind.elem_type, read))
    return UNKNOWN


def join(a: Value, b: Value) -> Value:
    """What holds for a value that may be either."""
    if a == b:
        return a
    if a.kind != b.kind:
        # A loop may take an optional and carry on what was inside it.
        if a.kind == "optional" and a.element and b != UNKNOWN:
            return a._replace(element=join(a.element, b))
        return join(b, a) if b.kind == "optional" and b.element and a != UNKNOWN else UNKNOWN
    # Both have one element type in a valid model, so either may supply it.
    dtype = DataType.UNDEFINED if a.dtype and b.dtype and a.dtype != b.dtype else a.dtype or b.dtype
    if a.element and b.element:
        if a.items == () or b.items == ():
            element = b.element if a.items == () else a.element
        else:
            element = join(a.element, b.element)
        items = None
        if a.items is not None and b.items is not None and len(a.items) == len(b.items):
            items = tuple(map(join, a.items, b.items))
        return Value(dtype, kind=a.kind, element=element, items=items)
    shape = _shared(a.shape, b.shape)
    contents = _shared(a.contents, b.contents) if a.shape == b.shape else None
    known = contents and any(each is not None for each in contents)
    return Value(dtype, shape, contents if known else None, a.kind)


def _shared(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def map_dims(value: Value, change: Callable[[Any], Any]) -> Value:
    """`value` with `change` applied to every dim and element, at any depth."""
    return value._replace(
        shape=value.shape and tuple(map(change, value.shape)),
        contents=value.contents and tuple(map(change, value.contents)),
        fraction=None,
        element=value.element and map_dims(value.element, change),
        items=value.items and tuple(map_dims(item, change) for item in value.items),
    )


def symbols_in(value: Value) -> Iterator[str]:
    """The symbols in the shape of `value`, or of what it holds."""
    for dim in value.shape or ():
        yield from symbols_of(dim)
    if value.element:
        yield from symbols_in(value.element)


def is_symbolic(value: Value) -> bool:
    """Whether there may be an expression anywhere in `value`."""
    numbers = (value.shape or ()) + (value.contents or ())
    return bool(value.element or value.fraction) or Expr in map(type, numbers)


def bare(value: Value) -> Value:
    """`value` without what a declaration cannot say."""
    return Value(value.dtype, value.shape, None, value.kind, value.element and bare(value.element))
