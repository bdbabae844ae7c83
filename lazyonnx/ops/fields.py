"""One attribute of an operator class: its type by annotation, and its values in both directions."""

from __future__ import annotations

import numbers
import operator
import types
import typing
from array import array
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import lru_cache
from typing import Any, NamedTuple

from ..ir.attribute import Attribute, AttributeType
from ..ir.datatype import as_data_type
from ..ir.graph import Graph
from ..ir.internals import stored_size
from ..ir.proto.scalar_fields import is_array
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor
from ..ir.types import Type
from .lists import FrozenList

_SINGLE: dict[Any, AttributeType] = {
    float: AttributeType.FLOAT,
    int: AttributeType.INT,
    str: AttributeType.STRING,
    Tensor: AttributeType.TENSOR,
    Graph: AttributeType.GRAPH,
    SparseTensor: AttributeType.SPARSE_TENSOR,
    Type: AttributeType.TYPE_PROTO,
}
_LISTS = {float: AttributeType.FLOATS, int: AttributeType.INTS, str: AttributeType.STRINGS}

# The int attributes of ONNX's operators that hold an element type, which may be given by name.
_ELEMENT_TYPES = ("to", "dtype", "output_dtype", "output_datatype")

# Shorter lists are quicker without numpy, which need not even be imported for them.
_LONG = 256


class AttributeOptions(NamedTuple):
    """What `attr` was told. The opsets that have the attribute are `since` <= opset < `until`."""

    name: str | None = None
    since: int | None = None
    until: int | None = None
    implied: bool = False
    """Whether the default goes without saying, and so is not written."""


class Form(NamedTuple):
    """What an annotation asks for."""

    element: type
    listed: bool = False
    choices: tuple[Any, ...] = ()
    optional: bool = False


def form_of(hint: Any) -> Form | None:
    """What a resolved annotation asks for, or None if no attribute can be that."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        # An array beside a list or a tensor is one more way to give it.
        forms = {form_of(a) for a in arguments if a is not types.NoneType and not _is_ndarray(a)}
        form = forms.pop() if len(forms) == 1 else None
        return form and form._replace(optional=types.NoneType in arguments)
    if origin is typing.Literal:
        kinds = set(map(type, arguments))
        return Form(kinds.pop(), choices=arguments) if kinds in ({str}, {int}) else None
    if (origin in (list, Sequence) and arguments) or (origin is tuple and arguments[1:] == (...,)):
        item = form_of(arguments[0])
        plain = item and item.element in _LISTS and not item.listed and not item.optional
        return item._replace(listed=True) if item and plain else None
    return Form(hint) if isinstance(hint, type) and hint in _SINGLE else None


def annotation_for(kind: AttributeType) -> Any:
    """The annotation that asks for an attribute of this type."""
    hints = {single: element for element, single in _SINGLE.items()}
    hints |= {listed: types.GenericAlias(Sequence, element) for element, listed in _LISTS.items()}
    return hints[kind]


def _is_ndarray(hint: Any) -> bool:
    return getattr(hint, "__name__", "") in ("ndarray", "NDArray")


class AttributeField:
    """The dataclass field `field`, which is the attribute `name`."""

    def __init__(self, field: str, form: Form, options: AttributeOptions, required: bool) -> None:
        self.field, self.name = field, options.name or field
        self.type = (_LISTS if form.listed else _SINGLE)[form.element]
        self.form, self.options, self.required = form, options, required
        self.default: Any = None

    def accept(self, value: Any) -> Any:
        """Check a value, and return it in the immutable form that an operator keeps."""
        form = self.form
        if value is None and form.optional:
            return None
        if self.name in _ELEMENT_TYPES and isinstance(value, str) and form.element is int:
            value = as_data_type(value)
        try:
            kept = _list(form.element, value) if form.listed else _single(form.element, value)
        except TypeError as error:
            wanted = f"{'a list of ' if form.listed else ''}{form.element.__name__}"
            raise TypeError(f"{self.field} takes {wanted}, not {error}") from None
        except OverflowError:
            raise ValueError(f"{self.field} has a number that does not fit 64 bits") from None
        if form.choices and (others := set(kept if form.listed else [kept]) - set(form.choices)):
            allowed = ", ".join(map(repr, form.choices))
            raise ValueError(f"{self.field} is one of {allowed}, not {min(map(repr, others))[:80]}")
        return kept

    def comparable(self, kept: Any) -> Any:
        """A kept value in a form that is equal just when a file would hold the same."""
        return array("f", [kept]).tobytes() if isinstance(kept, float) else kept

    def same(self, one: Any, other: Any) -> bool:
        return one is other or bool(self.comparable(one) == self.comparable(other))

    def is_written(self, kept: Any) -> bool:
        return kept is not None and not (self.options.implied and self.same(kept, self.default))

    def write(self, kept: Any, old: Attribute | None = None) -> Attribute:
        """The attribute for a kept value, with whatever else `old` has."""
        if isinstance(kept, FrozenList):
            kept = kept.__array__() if len(kept) > _LONG else list(kept)
        if old is None and self.type == AttributeType.INT:
            return _int_attribute(self.name, kept)
        if old is None:
            return Attribute(self.name, kept, self.type)
        return old.replace(value=kept, type=self.type)

    def read(self, attribute: Attribute) -> Any:
        """The value of an attribute of this field's type, in a form for `accept`."""
        long = stored_size(attribute) > _LONG
        if long and self.type in (AttributeType.FLOATS, AttributeType.INTS):
            return attribute.numpy()
        return attribute.value

    def holds(self, attribute: Attribute, kept: Any) -> bool:
        """Whether an attribute of this field's type has the kept value."""
        value = self.read(attribute)
        return self.same(_list(self.form.element, value) if self.form.listed else value, kept)


@lru_cache(maxsize=1024)
def _int_attribute(name: str, value: int) -> Attribute:
    """Graphs repeat a few axes and flags, and making an attribute is a fifth of an `emit`."""
    return Attribute(name, value, AttributeType.INT)


def _single(element: type, value: Any) -> Any:
    if is_array(value) and element is Tensor:
        return Tensor.from_array(value)
    if is_array(value) and not value.ndim:
        value = value.item()
    if element is float and isinstance(value, numbers.Real):
        return float(value)
    if element is int and isinstance(value, numbers.Integral):
        return array("q", [operator.index(value)])[0]
    if element is str and isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, element):
        return str.__str__(value) if isinstance(value, str) else value
    raise TypeError(type(value).__name__)


def _list(element: type, value: Any) -> FrozenList:
    if isinstance(value, FrozenList) and value and type(value[0]) is element:
        return value
    if isinstance(value, (str, bytes, Mapping, Set)) or not isinstance(value, Iterable):
        raise TypeError(type(value).__name__)
    if hasattr(value, "__array__") and not isinstance(value, FrozenList):
        import numpy as np

        value = np.asarray(value)
        if value.ndim != 1:
            raise TypeError(f"an array of shape {value.shape}; flatten it with ravel()")
        if element is not str and value.dtype.kind in ("biuf" if element is float else "bi"):
            code = "q" if element is int else "f" if value.dtype.char == "f" else "d"
            return FrozenList(array(code, value.astype(code, copy=False).tobytes()))
        value = value.tolist()
    items = tuple(value)
    if not set(map(type, items)) <= {element}:
        try:
            items = tuple([_single(element, item) for item in items])
        except TypeError as error:
            raise TypeError(f"one that holds {error}") from None
    return FrozenList(items if element is str else array("q" if element is int else "d", items))
