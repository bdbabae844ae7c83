"""The types of values, and the names that they are given to.

A TypeProto wraps one of six bodies. Each class here is a view of the wrapper that shows its body's
fields as its own, so that `value.type.shape` is one step and unknown fields survive at each level.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Never, Self

from ..wire.scan import Spans
from .datatype import DataType, DataTypeLike
from .proto.message import NOTHING, Message
from .proto.message_fields import Many, Metadata, One
from .proto.scalar_fields import ElementType, Integer, Text
from .proto.source import Source

Dim = int | str | None


class Dimension(Message):
    """One dim of a shape, with its denotation. `value` is a size, a symbol, or None if unknown."""

    __slots__ = ()
    _shown = ("value",)

    _dim_value = Integer(1, int)
    _dim_param = Text(2)
    denotation = Text(3).doc('What the dim stands for, such as "DATA_BATCH".')

    def __init__(self, value: Dim = None, *, denotation: str | None = None) -> None:
        super().__init__(value=value, denotation=denotation)

    @property
    def value(self) -> Dim:
        """The size, the symbol, or None."""
        size, symbol = Dimension._dim_value, Dimension._dim_param
        if not symbol.is_set(self):
            return self._dim_value if size.is_set(self) else None
        found = self._fields_found()
        if size.is_set(self) and found[size.key][1] > found[symbol.key][1]:
            return self._dim_value
        return self._dim_param or None

    def __eq__(self, other: object) -> bool:
        # Field by field, a size of 0 would equal an unknown one.
        if not isinstance(other, Dimension):
            return NotImplemented
        return (self.value, self.denotation) == (other.value, other.denotation)

    def __hash__(self) -> int:
        return hash(self.value)

    def _accept(self, values: dict[str, Any]) -> dict[str, Any]:
        if "value" in values:
            value = values.pop("value")
            size, symbol = (None, value) if isinstance(value, str) else (value, None)
            values |= {"_dim_value": size, "_dim_param": symbol}
        return super()._accept(values)


class _Shape(Message):
    __slots__ = ()
    dims = Many[Dimension](1, "Dimension", "dim")


class _TensorBody(Message):
    __slots__ = ()
    dtype = ElementType(1, "elem_type")
    shape = One[_Shape | None](2, "_Shape")

    def _accept(self, values: dict[str, Any]) -> dict[str, Any]:
        if (shape := values.get("shape")) is not None:
            if isinstance(shape, str):
                raise TypeError("shape takes a list of dims, not str")
            dims = [dim if isinstance(dim, Dimension) else Dimension(dim) for dim in shape]
            old = self.shape if self._exists else None
            values["shape"] = (old or _Shape()).replace(dims=dims)
        return super()._accept(values)


class _OneType(One["Type | None"]):
    """A type, which may be given as a string."""

    def __init__(self, number: int) -> None:
        super().__init__(number, "Type")

    def accept(self, value: Any) -> Any:
        return super().accept(as_type(value))


class _ElementBody(Message):
    __slots__ = ()
    elem_type = _OneType(1)


class _MapBody(Message):
    __slots__ = ()
    key_type = ElementType(1)
    value_type = _OneType(2)


class _OpaqueBody(Message):
    __slots__ = ()
    domain = Text(1)
    name = Text(2)


_ONEOF = (1, 4, 5, 7, 8, 9)


class Type(Message):
    """A TypeProto: the base of the tensor, sparse, sequence, map, optional and opaque types."""

    __slots__ = ()
    _body_field: ClassVar[str] = ""

    _tensor_type = One[Any](1, "_TensorBody", oneof=_ONEOF)
    _sequence_type = One[Any](4, "_ElementBody", oneof=_ONEOF)
    _map_type = One[Any](5, "_MapBody", oneof=_ONEOF)
    denotation = Text(6).doc('What the value stands for, such as "IMAGE".')
    _opaque_type = One[Any](7, "_OpaqueBody", oneof=_ONEOF)
    _sparse_tensor_type = One[Any](8, "_TensorBody", oneof=_ONEOF)
    _optional_type = One[Any](9, "_ElementBody", oneof=_ONEOF)

    @classmethod
    def _view(cls, source: Source, spans: Spans, depth: int) -> Self:
        plain = super()._view(source, spans, depth)
        found = plain._fields_found()
        keys = [key for key in found if key in _KIND_BY_KEY]
        if not keys:
            return plain
        kind = _KIND_BY_KEY[max(keys, key=lambda key: found[key][1])]
        message: Self = kind.__new__(kind)
        message._start(source, spans, depth, NOTHING)
        message._index = found
        return message

    @property
    def _body(self) -> Any:
        return getattr(self, self._body_field)

    def _accept(self, values: dict[str, Any]) -> dict[str, Any]:
        if self._body_field:
            outer = {"denotation": values.pop("denotation")} if "denotation" in values else {}
            kind = getattr(Type, self._body_field).kind
            body = self._body.replace(**values) if self._exists else kind(**values)
            values = {**outer, self._body_field: body}
        return super()._accept(values)


class _ShapedType(Type):
    __slots__ = ()
    _shown = ("dtype", "shape")

    def __init__(
        self,
        dtype: DataTypeLike,
        shape: Iterable[Dim | Dimension] | None = None,
        *,
        denotation: str | None = None,
    ) -> None:
        if isinstance(dtype, str):
            from .type_strings import parse_tensor_type

            text = dtype
            dtype, dims = parse_tensor_type(text)
            if dims is not None and shape is not None:
                raise TypeError(f"{text!r} has a shape already, so give no other")
            shape = shape if dims is None else dims
        super().__init__(dtype=dtype, shape=shape, denotation=denotation)

    @property
    def dtype(self) -> DataType:
        """The element type."""
        known = self._cache
        dtype: DataType = known["dtype"] if known and "dtype" in known else self._body.dtype
        return dtype

    @property
    def dims(self) -> Sequence[Dimension] | None:
        """`shape` as messages, which also carry each dim's denotation."""
        shape = self._body.shape
        return None if shape is None else shape.dims

    @property
    def shape(self) -> tuple[Dim, ...] | None:
        """Sizes, symbols, and None for unknown dims. `()` is a scalar, None an unknown rank."""
        known = self._cache
        if known is not None and "shape" in known:
            return known["shape"]  # type: ignore[no-any-return]
        dims = self.dims
        return None if dims is None else tuple(dim.value for dim in dims)


class TensorType(_ShapedType):
    """The type of a tensor: the element type `dtype`, and `shape`.

    A dim is a size, a symbol, or None if unknown. Without `shape`, the rank is unknown. One string
    can give both, and raises ValueError if it spells no type.

    >>> lx.TensorType("float[N,3,?]")
    TensorType(dtype=DataType.FLOAT, shape=('N', 3, None))
    """

    __slots__ = ()
    _body_field = "_tensor_type"


class SparseTensorType(_ShapedType):
    """The type of a sparse tensor. `dtype` and `shape` are as for `TensorType`."""

    __slots__ = ()
    _body_field = "_sparse_tensor_type"


class _ContainerType(Type):
    __slots__ = ()
    _shown = ("elem_type",)

    def __init__(self, elem_type: Type | str | None, *, denotation: str | None = None) -> None:
        super().__init__(elem_type=elem_type, denotation=denotation)

    @property
    def elem_type(self) -> Type | None:
        """The type of what it holds."""
        return _known(self._body.elem_type)


class SequenceType(_ContainerType):
    """The type of a sequence of `elem_type`: a `Type`, or a string such as "float[N]"."""

    __slots__ = ()
    _body_field = "_sequence_type"


class OptionalType(_ContainerType):
    """The type of a value that may be absent. `elem_type` is as for `SequenceType`."""

    __slots__ = ()
    _body_field = "_optional_type"


class MapType(Type):
    """The type of a map from the element type `key_type` to the `Type` `value_type`.

    Both may be strings, as in `MapType("int64", "float[]")`.
    """

    __slots__ = ()
    _body_field = "_map_type"
    _shown = ("key_type", "value_type")

    def __init__(
        self,
        key_type: DataTypeLike,
        value_type: Type | str | None,
        *,
        denotation: str | None = None,
    ) -> None:
        super().__init__(key_type=key_type, value_type=value_type, denotation=denotation)

    @property
    def key_type(self) -> DataType:
        """The element type of the keys."""
        key_type: DataType = self._body.key_type
        return key_type

    @property
    def value_type(self) -> Type | None:
        """The type of the values."""
        return _known(self._body.value_type)


class OpaqueType(Type):
    """A type that only a runtime knows, by `domain` and `name`."""

    __slots__ = ()
    _body_field = "_opaque_type"
    _shown = ("domain", "name")

    def __init__(
        self, domain: str | None = None, name: str | None = None, *, denotation: str | None = None
    ) -> None:
        super().__init__(domain=domain, name=name, denotation=denotation)

    @property
    def domain(self) -> str:
        """Who defines the type."""
        return str(self._body.domain)

    @property
    def name(self) -> str:
        """The type's name in its domain."""
        return str(self._body.name)


_KIND_BY_KEY: dict[int, Any] = {
    Type._field_map[kind._body_field].key: kind
    for kind in (TensorType, SparseTensorType, SequenceType, OptionalType, MapType, OpaqueType)
}


def as_type(type: Type | str) -> Type:
    """A type, or the tensor type that a string such as "float[N,3]" spells."""
    return TensorType(type) if isinstance(type, str) else type


def _known(type: Type | None) -> Type | None:
    """A wrapper around no body says nothing, so it reads as no type."""
    return type if type is not None and type._body_field else None


class ValueInfo(Message):
    """A value's `name` and `type`: a ValueInfoProto.

    `type` is a `Type`, or a string for a tensor type.

    >>> lx.ValueInfo("x", "float[N,3]").type.shape
    ('N', 3)
    """

    __slots__ = ()
    _shown = ("name", "type")

    name = Text(1).doc("The name by which nodes refer to the value.")
    _type = _OneType(2)
    doc_string = Text(3).doc("Notes for people, in Markdown.")
    metadata = Metadata(4).doc("The `metadata_props`, as a mapping from keys to text.")

    def __init__(
        self,
        name: str,
        type: Type | str | None = None,
        *,
        doc_string: str | None = None,
        metadata: Mapping[str, str] | None = None,
        **unknown: Never,
    ) -> None:
        super().__init__(name=name, type=type, doc_string=doc_string, metadata=metadata, **unknown)

    @property
    def type(self) -> Type | None:
        """The value's type, or None if the file gives none."""
        known = self._cache
        if known is not None and "type" in known:
            return known["type"]  # type: ignore[no-any-return]
        return _known(self._type)

    def _accept(self, values: dict[str, Any]) -> dict[str, Any]:
        if "type" in values:
            values["_type"] = values.pop("type")
        return super()._accept(values)
