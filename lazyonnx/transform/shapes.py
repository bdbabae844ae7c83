"""Changes the shapes that a model declares."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping

from .. import ints
from ..errors import EditError, MissingNameError
from ..graph.bodies import B
from ..graph.changes import keep_generators, map_attributes, mapped, mapped_at, updated
from ..graph.scopes import Scope, rewrite_bodies
from ..ir import contents
from ..ir.attribute import Attribute
from ..ir.columns import names_for, text_ids
from ..ir.devices import NodeDeviceConfiguration, SimpleShardedDim
from ..ir.graph import Function
from ..ir.model import Model
from ..ir.node import Node
from ..ir.types import Dim, Dimension, MapType, Type, ValueInfo, _ContainerType, _ShapedType
from ..report.wording import quoted, shape_text, type_text
from .declarations import declaring_fields, map_declarations


def set_dims(model: Model, dims: Mapping[str, int | str]) -> Model:
    """The model with each symbolic dim in `dims` made a size, or another symbol, everywhere."""
    for symbol, size in dims.items():
        if size == "" or (not isinstance(size, str) and operator.index(size) < 0):
            raise EditError(f"dim {quoted(symbol)} takes a size or a symbol, not {size!r}")
    fixing = _Fixing(dims)
    fixed = rewrite_bodies(model, fixing.body)
    for symbol in dims:
        if symbol not in fixing.seen:
            raise MissingNameError(symbol, "symbolic dim", fixing.seen.keys)
    return fixed


class _Fixing:
    def __init__(self, dims: Mapping[str, int | str]) -> None:
        self.dims = dims
        self.seen: dict[str, None] = {}

    def fixes(self, dim: Dim) -> bool:
        if isinstance(dim, str) and dim:
            self.seen[dim] = None
        return isinstance(dim, str) and dim in self.dims

    def body(self, scope: Scope, body: B) -> B:
        if isinstance(body, Function):
            body = map_attributes(body, self.attribute)
        typed = contents.holding(body.nodes, contents.TYPE | contents.DEVICES)
        return mapped_at(map_declarations(body, self.value), "nodes", typed, self.node)

    def value(self, value: ValueInfo) -> ValueInfo:
        return mapped(value, _type=self.type)

    def node(self, node: Node) -> Node:
        return mapped(node, attributes=self.attribute, device_configurations=self.configuration)

    def attribute(self, attribute: Attribute) -> Attribute:
        return mapped(attribute, _tp=self.type, _type_protos=self.type)

    def type(self, kind: Type) -> Type:
        if isinstance(kind, _ShapedType):
            dims = kind.dims or ()
            shape = [self.dim(dim) for dim in dims]
            return kind if all(map(operator.is_, dims, shape)) else kind.replace(shape=shape)
        if isinstance(kind, (_ContainerType, MapType)):
            field = "value_type" if isinstance(kind, MapType) else "elem_type"
            inner = getattr(kind, field)
            if inner is not None and (new := self.type(inner)) is not inner:
                return kind.replace(**{field: new})
        return kind

    def dim(self, dim: Dimension) -> Dimension:
        value = dim.value
        return dim.replace(value=self.dims[str(value)]) if self.fixes(value) else dim

    def configuration(self, configuration: NodeDeviceConfiguration) -> NodeDeviceConfiguration:
        return mapped(
            configuration,
            sharding_spec=lambda spec: mapped(
                spec, sharded_dim=lambda axis: mapped(axis, simple_sharding=self.sharded)
            ),
        )

    def sharded(self, dim: SimpleShardedDim) -> SimpleShardedDim:
        if not self.fixes(dim.dim_param):
            return dim
        new = self.dims[dim.dim_param]
        if isinstance(new, str):
            return dim.replace(dim_param=new)
        return dim.replace(dim_param=None, dim_value=new)


def set_input_shapes(
    model: Model, shapes: Mapping[str, Iterable[Dim]], *, force: bool = False
) -> Model:
    """The model with these shapes on its inputs. A dim is a size, a symbol, or None or -1.

    Another rank, or another size where the model has a fixed one, is refused without `force`.
    No other value's shape changes.
    """
    keep_generators(model)
    inputs = {value.name: value for value in model.graph.inputs}
    types = {}
    for name, shape in shapes.items():
        if name not in inputs:
            raise MissingNameError(name, "input", inputs.keys)
        types[name] = _reshaped(inputs[name], shape, force)
    return mapped(model, graph=lambda graph: retyped(graph, types))


def retyped(body: B, types: Mapping[str, Type]) -> B:
    """`body` with these types in every place where it declares one of the names."""

    def change(value: ValueInfo) -> ValueInfo:
        return value.replace(type=types[value.name])

    for field in declaring_fields(body) if types else ():
        names = names_for(values := getattr(body, field))
        ids = text_ids(values, ValueInfo.name, names)
        body = mapped_at(body, field, ints.among(ids, {*map(names.add, types)}), change)
    return body


def _reshaped(value: ValueInfo, shape: Iterable[Dim], force: bool) -> Type:
    kind, name = value.type, quoted(value.name)
    if isinstance(shape, str):
        raise TypeError("a shape is a list of dims, not a str")
    if not isinstance(kind, _ShapedType):
        raise EditError(f"input {name} has no shape to set: its type is {type_text(kind)}")
    new = [None if dim == -1 else dim for dim in shape]
    if any(_is_size(dim) and operator.index(dim) < 0 for dim in new):  # type: ignore[arg-type]
        raise EditError(f"input {name} cannot have the shape {shape_text(new)}")
    old = kind.dims
    if old is not None and not force and contradicts([dim.value for dim in old], new):
        raise EditError(
            f"input {name} is {type_text(kind)}, which {shape_text(new)} contradicts; "
            "use force=True to set it all the same"
        )
    if old is None or len(old) != len(new):
        return kind.replace(shape=new)
    return kind.replace(shape=[updated(dim, value=to) for dim, to in zip(old, new, strict=True)])


def _is_size(dim: Dim) -> bool:
    return dim is not None and not isinstance(dim, str)


def contradicts(old: list[Dim], new: list[Dim]) -> bool:
    """Whether two shapes differ in rank, or in a size that both fix."""
    # Some exporters store -1 for a dim that they do not know.
    return len(old) != len(new) or any(
        isinstance(was, int) and was >= 0 and _is_size(to) and was != to
        for was, to in zip(old, new, strict=True)
    )
