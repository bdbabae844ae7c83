"""Attributes: one name, and one value in whichever of fourteen fields its type selects."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Never

from .proto.message import Field, Holder, Message
from .proto.message_fields import Many, One
from .proto.scalar_fields import Choice, Float, Integer, Numbers, Text, Texts, is_array
from .tensor import Tensor

if TYPE_CHECKING:
    from ..wire.bulk import Array


class AttributeType(IntEnum):
    """The kind of an attribute's value, with ONNX's name and number."""

    UNDEFINED = 0
    FLOAT = 1
    INT = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTS = 7
    STRINGS = 8
    TENSORS = 9
    GRAPHS = 10
    SPARSE_TENSOR = 11
    SPARSE_TENSORS = 12
    TYPE_PROTO = 13
    TYPE_PROTOS = 14

    def __repr__(self) -> str:
        return f"AttributeType.{self.name}"


class Attribute(Message):
    """A `name` and a `value` that configure a node: an AttributeProto.

    Unless `type` is given, it follows from `value`. A numpy array of one dim is a list. One of
    more, or any numpy value for an attribute called "value" (as in Constant), is a tensor.

    >>> lx.Attribute("pads", [1, 1]).type
    AttributeType.INTS
    """

    __slots__ = ()
    _tensor_fields = ("_t", "_g", "_tensors", "_graphs", "_sparse_tensor", "_sparse_tensors")

    name = Text(1).doc('Its name in the operator, such as "axis".')
    _f = Float(2)
    _i = Integer(3, int)
    _s = Text(4)
    _t = One[Any](5, "Tensor")
    _g = One[Any](6, "Graph")
    _floats = Numbers[float](7, "f")
    _ints = Numbers[int](8, "q")
    _strings = Texts(9)
    _tensors = Many[Any](10, "Tensor")
    _graphs = Many[Any](11, "Graph")
    doc_string = Text(13).doc("Notes for people, in Markdown.")
    _tp = One[Any](14, "Type")
    _type_protos = Many[Any](15, "Type")
    _type = Choice(20, AttributeType)
    ref_attr_name = Text(21).doc("In a function, the attribute of the caller that gives the value.")
    _sparse_tensor = One[Any](22, "SparseTensor")
    _sparse_tensors = Many[Any](23, "SparseTensor")

    def __init__(
        self,
        name: str,
        value: Any = None,
        type: AttributeType | None = None,
        *,
        ref_attr_name: str | None = None,
        doc_string: str | None = None,
        **unknown: Never,
    ) -> None:
        if value is None and not (ref_attr_name and type):
            raise TypeError(f"attribute {name!r} needs a value, or a ref_attr_name and a type")
        super().__init__(
            name=name,
            value=value,
            type=type,
            ref_attr_name=ref_attr_name,
            doc_string=doc_string,
            **unknown,
        )

    @property
    def type(self) -> AttributeType:
        """The declared type or, in a file that declares none, that of the value held."""
        return self._type or next(iter(self._held_types()), AttributeType.UNDEFINED)

    @property
    def value(self) -> Any:
        """A float, int, str or message, or a tuple of those. None for a `ref_attr_name`."""
        known = self._cache
        if known is not None and "value" in known:
            return known["value"]
        kind = self.type
        field = VALUE_FIELDS.get(kind)
        if field is None or (not field.is_set(self) and self.ref_attr_name):
            return None
        value = field.__get__(self)
        if value is None:
            noun = kind.name.lower().replace("_", " ")
            raise self._error(f"{kind.name} attribute {self.name!r} has no {noun}")
        return value

    def numpy(self) -> Array:
        """Return the value as an array. Lists of ints and floats make no Python objects on the way.

        Raises TypeError for a value that is no array, such as a graph.

        >>> lx.Attribute("pads", [1, 1]).numpy()
        array([1, 1])
        """
        import numpy as np

        kind = self.type
        if isinstance(field := VALUE_FIELDS.get(kind), Numbers):
            return field.array(self)
        value = self.value
        if kind.name.endswith("TENSOR") and value is not None:
            return np.asarray(value)
        dtype = {"FLOAT": "f4", "INT": "i8", "STRING": "O", "STRINGS": "O"}.get(kind.name)
        if dtype is None or value is None:
            raise TypeError(f"{kind.name} attribute {self.name!r} holds no array")
        return np.array(value, dtype)

    def _graph_list(self) -> Sequence[Any]:
        """The graphs that this attribute holds."""
        kind = self.type
        if kind == AttributeType.GRAPH and (graph := self._g or self.value) is not None:
            return (graph,)
        return self._graphs if kind == AttributeType.GRAPHS else ()

    def _held_types(self) -> list[AttributeType]:
        """The type of each value field that is present. A valid attribute has at most one."""
        if self._given:
            return [kind for kind, field in VALUE_FIELDS.items() if field.is_set(self)]
        return sorted({_TYPE_BY_KEY[key] for key in self._fields_found() if key in _TYPE_BY_KEY})

    def _accept(self, values: dict[str, Any]) -> dict[str, Any]:
        if "value" not in values and "type" not in values:
            return super()._accept(values)
        existing = self._exists
        name = values.get("name", self.name if existing else "")
        value = values.pop("value") if "value" in values else self.value if existing else None
        value = _as_list(value)
        kind = values.pop("type", None)
        if kind is None:
            kind = _type_of(name, value, self.type if existing else None)
        if (field := VALUE_FIELDS.get(AttributeType(kind))) is None:
            raise ValueError(f"attribute {name!r} cannot have the type UNDEFINED")
        if is_array(value):
            if kind == AttributeType.TENSOR:
                value = Tensor.from_array(value)
            elif not isinstance(field, Numbers):
                value = value.tolist()
        cleared = dict.fromkeys(other.name for other in VALUE_FIELDS.values()) if existing else {}
        try:
            return super()._accept({**values, **cleared, "_type": kind, field.name: value})
        except TypeError as error:
            raise TypeError(f"attribute {name!r}: {error}") from None


VALUE_FIELDS: dict[AttributeType, Field[Any]] = {
    AttributeType.FLOAT: Attribute._f,
    AttributeType.INT: Attribute._i,
    AttributeType.STRING: Attribute._s,
    AttributeType.TENSOR: Attribute._t,
    AttributeType.GRAPH: Attribute._g,
    AttributeType.FLOATS: Attribute._floats,
    AttributeType.INTS: Attribute._ints,
    AttributeType.STRINGS: Attribute._strings,
    AttributeType.TENSORS: Attribute._tensors,
    AttributeType.GRAPHS: Attribute._graphs,
    AttributeType.SPARSE_TENSOR: Attribute._sparse_tensor,
    AttributeType.SPARSE_TENSORS: Attribute._sparse_tensors,
    AttributeType.TYPE_PROTO: Attribute._tp,
    AttributeType.TYPE_PROTOS: Attribute._type_protos,
}
_TYPE_BY_KEY = {key: kind for kind, field in VALUE_FIELDS.items() for key in field.keys}
_LIST_OF = {kind: AttributeType[kind.name + "S"] for kind in VALUE_FIELDS if kind.name[-1] != "S"}
_PLAIN = {int: AttributeType.INT, float: AttributeType.FLOAT, str: AttributeType.STRING}


def _as_list(value: Any) -> Any:
    """A generator, range or other such iterable as a list, so that it can be read twice."""
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    plain = not isinstance(value, Iterable) or isinstance(value, (str, bytes, list, tuple, Mapping))
    return value if plain or is_array(value) else list(value)


def _type_of(name: str, value: Any, current: AttributeType | None) -> AttributeType:
    """The type for a value. When it replaces one, ints stay floats and a list may be empty."""
    if is_array(value) and (name == "value" or value.ndim > 1 or current == AttributeType.TENSOR):
        return AttributeType.TENSOR
    if is_array(value) and value.ndim:
        kind = _single_type(name, value.dtype.type(0).item() if value.dtype != object else "")
    elif not isinstance(value, (list, tuple)):
        kind = _single_type(name, value[()] if is_array(value) else value)
        return current if (current, kind) == (AttributeType.FLOAT, AttributeType.INT) else kind  # type: ignore[return-value]
    elif not value:
        if current in _LIST_OF.values():
            return current  # type: ignore[return-value]
        raise ValueError(
            f"attribute {name!r} is an empty list, which needs a type: give it as "
            f"Attribute({name!r}, [], AttributeType.INTS), or FLOATS or STRINGS"
        )
    else:
        samples = dict(zip(map(type, value), value, strict=True)).values()
        kinds = {_single_type(name, sample) for sample in samples}
        if len(kinds) > 1 and kinds != {AttributeType.FLOAT, AttributeType.INT}:
            raise TypeError(f"attribute {name!r} mixes values of different types")
        kind = min(kinds)
    if (current, kind) == (AttributeType.FLOATS, AttributeType.INT):
        return AttributeType.FLOATS
    return _LIST_OF[kind]


def _single_type(name: str, value: Any) -> AttributeType:
    if type(value) in _PLAIN:
        return _PLAIN[type(value)]
    if isinstance(value, (str, bytes)):
        return AttributeType.STRING
    import numbers

    if isinstance(value, numbers.Integral) or type(value).__name__.startswith("bool"):
        return AttributeType.INT
    if isinstance(value, numbers.Real):
        return AttributeType.FLOAT
    for kind in _LIST_OF:
        if isinstance(field := VALUE_FIELDS[kind], Holder) and isinstance(value, field.kind):
            return kind
    raise TypeError(f"attribute {name!r} cannot hold a {type(value).__name__}")


def attributes_from(values: Mapping[str, Any]) -> list[Attribute]:
    """Attributes in name order, as `onnx.helper` has them. A value of None is left out."""
    return [_with_name(name, values[name]) for name in sorted(values) if values[name] is not None]


def _with_name(name: str, value: Any) -> Attribute:
    if not isinstance(value, Attribute):
        return Attribute(name, value)
    return value if value.name == name else value.replace(name=name)
