"""Changes the shapes that a model declares."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping, Sequence

from ..editor.check import require_true_output
from ..editor.doubts import Change, change_between
from ..editor.editor import Editor
from ..editor.refusals import refuse
from ..editor.value_info import inner_field, map_declarations, set_shape
from ..errors import EditError, MissingNameError
from ..graph.bodies import B, output_names
from ..graph.replace import (
    map_attributes,
    map_children,
    map_children_at,
    update_fields,
)
from ..graph.scopes import Scope, rewrite_bodies
from ..infer import declared_dim, infer, parse_dim, substitute, symbol
from ..infer.dims import symbols_of
from ..infer.values import from_type, symbols_in
from ..ir.attribute import Attribute
from ..ir.bulk import flags
from ..ir.devices import NodeDeviceConfiguration, SimpleShardedDim
from ..ir.display.text import names_text, quoted, shape_text, type_text
from ..ir.graph import Function
from ..ir.model import Model
from ..ir.node import Node
from ..ir.types import Dim, Dimension, MapType, Type, ValueInfo, _ContainerType, _ShapedType

_HYPHENATED = re.compile(r"\w+(-\w+)+")
"""An input's dim such as "batch-size" is a name. Exporters put spaces around a minus."""


def set_dims(model: Model, dims: Mapping[str, int | str], *, force: bool = False) -> Model:
    """The model with each symbolic dim in `dims` made a size, or another symbol, everywhere.

    A dim that is an expression, such as `past + seq`, is worked out, and what is declared after
    the inputs takes the sizes that follow. Raises `KeyError` for a symbol that the model lacks.
    Raises `EditError` for a negative size and, without `force`, for one that a node cannot take.

    >>> edit.set_dims(lx.open("model.onnx"), {"N": 8}).graph.outputs[0].type.shape
    (8, 10)
    """
    for name, size in dims.items():
        if size == "" or (not isinstance(size, str) and operator.index(size) < 0):
            raise EditError(f"dim {quoted(name)} takes a size or a symbol, not {size!r}")
    editor, fixing = Editor(model, force=force), _Fixing(dims, model)
    editor.restart(rewrite_bodies(model, fixing.body))
    for name in dims:
        if name not in fixing.seen:
            raise MissingNameError(name, "symbolic dim", fixing.seen.keys)
    inputs = zip(model.graph.inputs, editor.model.graph.inputs, strict=True)
    editor.doubt(Change.NARROWED, [new.name for old, new in inputs if old.type != new.type])
    fixed = editor.finish()
    # Exporters write expressions that hold only for some inputs. So they are worked out last, and
    # inferred sizes win.
    if fixing.postponed:
        fixed = rewrite_bodies(fixed, fixing.rest().body)
    others = [name for name in dims if name not in fixing.of_inputs]
    if others and infer(fixed).stale and not infer(model).stale:
        refuse([f"the inputs do not give {names_text(others)} that size; set their dims"], force)
    return fixed


class _Fixing:
    """Replaces symbols. An expression that no input has is `postponed` if it would get a size."""

    def __init__(self, dims: Mapping[str, int | str], model: Model | None = None) -> None:
        self.dims = dims
        self.sizes = {
            name: symbol(to) if isinstance(to, str) else operator.index(to)
            for name, to in dims.items()
        }
        self.seen: dict[str, None] = {}
        self.postponed: dict[str, int | str] = {}
        self.of_inputs: set[str] = set()
        for value in () if model is None else model.graph.inputs:
            self.of_inputs.update(symbols_in(from_type(value.type, symbol)))

    def rest(self) -> _Fixing:
        rest = _Fixing(self.postponed)
        rest.sizes = {}
        return rest

    def substitute(self, dim: Dim) -> Dim:
        if not isinstance(dim, str) or not dim:
            return dim
        is_name = dim in self.of_inputs and _HYPHENATED.fullmatch(dim)
        parsed = symbol(dim) if is_name else parse_dim(dim)
        self.seen |= dict.fromkeys([dim, *sorted(symbols_of(parsed))])
        if dim in self.dims or not (named := symbols_of(parsed) & self.sizes.keys()):
            return self.dims.get(dim, dim)
        # Optimum declares a mask as "past + 1" even where any number of new tokens may come.
        if dim in self.of_inputs and parsed == symbol(min(named)) + 1:
            if isinstance(self.dims[min(named)], str):
                return declared_dim(substitute(parsed, self.sizes))
            return dim
        try:
            new = substitute(parsed, self.sizes)
        except ZeroDivisionError:
            new = -1
        if isinstance(new, int) and new < 0:
            raise EditError(f"these sizes leave no size for the dim {quoted(dim)}")
        result = new if isinstance(new, int) else str(new)
        renames = any(isinstance(to, str) and to in named for to in self.dims.values())
        if dim in self.of_inputs or renames:
            return result
        self.postponed[dim] = result
        return dim

    def body(self, scope: Scope, body: B) -> B:
        if isinstance(body, Function):
            body = map_attributes(body, self.attribute)
        typed = flags.holding(body.nodes, flags.TYPE | flags.DEVICES)
        return map_children_at(map_declarations(body, self.value), "nodes", typed, self.node)

    def value(self, value: ValueInfo) -> ValueInfo:
        return map_children(value, _type=self.type)

    def node(self, node: Node) -> Node:
        return map_children(
            node, attributes=self.attribute, device_configurations=self.configuration
        )

    def attribute(self, attribute: Attribute) -> Attribute:
        return map_children(attribute, _tp=self.type, _type_protos=self.type)

    def type(self, kind: Type) -> Type:
        if isinstance(kind, _ShapedType):
            dims = kind.dims or ()
            shape = [self.dim(dim) for dim in dims]
            return kind if all(map(operator.is_, dims, shape)) else kind.replace(shape=shape)
        if isinstance(kind, (_ContainerType, MapType)):
            inner = getattr(kind, field := inner_field(kind))
            if inner is not None and (new := self.type(inner)) is not inner:
                return kind.replace(**{field: new})
        return kind

    def dim(self, dim: Dimension) -> Dimension:
        return update_fields(dim, value=self.substitute(dim.value))

    def configuration(self, configuration: NodeDeviceConfiguration) -> NodeDeviceConfiguration:
        return map_children(
            configuration,
            sharding_spec=lambda spec: map_children(
                spec, sharded_dim=lambda axis: map_children(axis, simple_sharding=self.sharded)
            ),
        )

    def sharded(self, dim: SimpleShardedDim) -> SimpleShardedDim:
        new = self.substitute(dim.dim_param)
        if isinstance(new, str):
            return update_fields(dim, dim_param=new)
        return dim.replace(dim_param=None, dim_value=new)


def set_input_shapes(
    model: Model, shapes: Mapping[str, Iterable[Dim]], *, force: bool = False
) -> Model:
    """The model with `shapes` on its inputs or outputs. A dim is a size, a symbol, or None.

    -1 is the same as None. What is declared after an input is brought up to date. A name that the
    model lacks raises `KeyError`. Without `force`, these raise `EditError`: another rank, another
    size where the model has a fixed one, and a shape that a node cannot take.

    >>> edit.set_input_shapes(lx.open("model.onnx"), {"x": [8, 16]}).graph.outputs[0].type.shape
    (8, 10)
    """
    editor = Editor(model, force=force)
    inputs = {value.name: value.type for value in model.graph.inputs}
    known = [*inputs, *output_names(model.graph)]
    for name in shapes:
        if name not in known:
            raise MissingNameError(name, "input", known.copy)
    types = {
        name: _type_with_shape(f"input {quoted(name)}", inputs[name], shape, force)
        for name, shape in shapes.items()
        if name in inputs
    }
    narrowed = _only_fixes_symbols(inputs, types)
    for name, kind in types.items():
        editor.declare(editor.main, name, kind)
        editor.doubt(Change.NARROWED if narrowed else change_between(inputs[name], kind), [name])
    outputs = {name: shape for name, shape in shapes.items() if name not in inputs}
    return _set_output_shapes(editor.finish(), outputs, force) if outputs else editor.finish()


def _only_fixes_symbols(old: Mapping[str, Type | None], new: Mapping[str, Type]) -> bool:
    """Whether the new inputs are the old ones with sizes for some symbols, each at every use."""
    meanings: dict[Dim, Dim] = {}
    for name, kind in old.items():
        was, now = (getattr(each, "shape", None) for each in (kind, new.get(name, kind)))
        if was is None or now is None:
            continue
        if len(was) != len(now):
            return False
        for before, after in zip(was, now, strict=True):
            if isinstance(before, str):
                fits = _is_size(after) or after == before
                if not fits or meanings.setdefault(before, after) != after:
                    return False
            elif before is not None and before >= 0 and before != after:
                return False
    return True


def _set_output_shapes(model: Model, shapes: Mapping[str, Iterable[Dim]], force: bool) -> Model:
    editor = Editor(model)
    found = editor.inference
    declared = {value.name: value.type for value in model.graph.outputs}
    for name, shape in shapes.items():
        kind, inferred = declared[name], found.graph.named(name)
        kind = inferred.to_type() if kind is None else kind
        if isinstance(kind, _ShapedType) and inferred.shape is not None:
            kind = set_shape(kind, inferred.declared_shape)  # the declaration may be what is wrong
        kind = _type_with_shape(f"output {quoted(name)}", kind, shape, force)
        require_true_output(name, kind, found, force)
        editor.declare(editor.main, name, kind)
    return editor.finish()


def _type_with_shape(subject: str, kind: Type | None, shape: Iterable[Dim], force: bool) -> Type:
    if isinstance(shape, str):
        raise TypeError("a shape is a list of dims, not a str")
    if not isinstance(kind, _ShapedType):
        raise EditError(f"{subject} has no shape to set: its type is {type_text(kind)}")
    new = tuple(None if dim == -1 else dim for dim in shape)
    if any(_is_size(dim) and operator.index(dim) < 0 for dim in new):  # type: ignore[arg-type]
        raise EditError(f"{subject} cannot have the shape {shape_text(new)}")
    if kind.shape is not None and not force and contradicts(kind.shape, new):
        raise EditError(
            f"{subject} is {type_text(kind)}, which {shape_text(new)} contradicts; "
            "use force=True to set it all the same"
        )
    return set_shape(kind, new)


def _is_size(dim: Dim) -> bool:
    return dim is not None and not isinstance(dim, str)


def contradicts(old: Sequence[Dim], new: Sequence[Dim]) -> bool:
    """Whether two shapes differ in rank, or in a size that both fix."""
    # Some exporters store -1 for a dim that they do not know.
    return len(old) != len(new) or any(
        isinstance(was, int) and was >= 0 and _is_size(to) and was != to
        for was, to in zip(old, new, strict=True)
    )
