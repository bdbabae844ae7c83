"""Changes a model's interface: inputs become weights, and outputs come and go."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import ints
from ..editor.branches import drop_exposed_branches
from ..editor.check import require_loadable
from ..editor.doubts import Change
from ..editor.editor import Editor
from ..editor.ir_version import drop_weight_inputs
from ..editor.refusals import distinct_names
from ..editor.value_info import drop_named, encode_declarations
from ..errors import EditError, MissingNameError, warn
from ..graph.bodies import output_names
from ..graph.replace import keep_children_at, materialize_generators
from ..graph.scopes import Scope, walk
from ..graph.select import matches
from ..infer import BodyTypes, infer
from ..ints import Ints
from ..ir.datatype import DataType
from ..ir.display.text import names_text, node_text, quoted, tensor_text, type_text
from ..ir.graph import Graph
from ..ir.ir_version import WEIGHTS_APART
from ..ir.model import Model
from ..ir.proto.lists import join_lists
from ..ir.proto.scalar_fields import is_array
from ..ir.tensor import Tensor
from ..ir.types import TensorType, ValueInfo
from .set_shapes import contradicts
from .set_tensors import refill_tensor, tensor_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def freeze_inputs(
    model: Model,
    values: Mapping[str, Tensor | ArrayLike],
    *,
    cast: bool = False,
    force: bool = False,
) -> Model:
    """The model in which each input named in `values` is a weight with that value, and no input.

    An array or a tensor must have the input's element type, unless `cast` converts it. Python's
    numbers and lists take that type. Raises KeyError for a name that is no input, and EditError for
    a value of another type, rank or fixed size and, without `force`, for a result that cannot run.

    >>> frozen = edit.freeze_inputs(lx.open("model.onnx"), {"x": np.ones((2, 16), "float32")})
    >>> len(frozen.graph.inputs), frozen.graph.initializers["x"].shape
    (0, (2, 16))
    """
    editor = Editor(model, force=force)
    inputs = {value.name: value for value in model.graph.inputs}
    for name, value in values.items():
        if name not in inputs:
            raise MissingNameError(name, "input", inputs.keys)
        editor.drop_input(name)
        editor.add_weight(editor.main, _freeze_value(inputs[name], value, cast))
        editor.doubt(Change.NARROWED, [name])
    return editor.finish()


def hide_weight_inputs(model: Model, *, force: bool = False) -> Model:
    """The model without the inputs that have an initializer, so that those are constants.

    Without `force`, raises EditError if the model cannot run on them.

    >>> model = lx.open("model.onnx")
    >>> inputs = [*model.graph.inputs, lx.ValueInfo("hidden.bias", "float[32]")]
    >>> listed = model.replace(graph=model.graph.replace(inputs=inputs))
    >>> edit.hide_weight_inputs(listed) == model
    True
    """
    editor = Editor(model, force=force)
    graph = drop_weight_inputs(editor.main, model.graph)
    if graph is model.graph:
        return model
    editor.restart(model.replace(graph=graph))
    editor.require_ir_version(WEIGHTS_APART)
    if model.ir_version >= WEIGHTS_APART:  # a runtime now knows their sizes and values
        editor.doubt(Change.NARROWED)
    return editor.finish()


def _freeze_value(declared: ValueInfo, value: Any, cast: bool) -> Tensor:
    kind, name = declared.type, declared.name
    subject = f"input {quoted(name)} is {type_text(kind)}"
    if kind is not None and not isinstance(kind, TensorType):
        raise EditError(f"{subject}, and only a tensor can be a weight")
    tensor = value if isinstance(value, Tensor) else tensor_of(value)
    dtype = (kind and kind.dtype) or tensor.dtype
    if kind and kind.shape is not None and contradicts([*kind.shape], [*tensor.shape]):
        raise EditError(f"{subject}, but its value is {tensor_text(tensor)}")
    plain = not isinstance(value, Tensor) and not is_array(value)
    loses_fractions = tensor.dtype == DataType.DOUBLE and dtype.is_integer
    if dtype != tensor.dtype and not cast and (not plain or loses_fractions):
        raise EditError(f"{subject}, but its value is {tensor_text(tensor)}; cast=True converts it")
    header = Tensor(name, dtype, tensor.shape, doc_string=declared.doc_string or None)
    return refill_tensor(name, header, tensor, cast=True, force=False)


def add_outputs(model: Model, names: Iterable[str], *, force: bool = False) -> Model:
    """The model with more outputs, after those that it has: values of the main graph.

    Each of `names` is a value, or a glob that picks from the outputs of nodes. The types are
    inferred. A value whose type is not known gets none, with a warning; onnxruntime accepts that.
    Raises KeyError for a name that picks nothing, and EditError for one that picks only values
    inside a subgraph or a function. Without `force`, it is an EditError too if onnxruntime would
    reject the model once it sees those types.

    >>> [value.name for value in edit.add_outputs(lx.open("model.onnx"), ["act*"]).graph.outputs]
    ['y', 'activated']
    """
    materialize_generators(model)
    graph, main = model.graph, Scope(model.graph)
    chosen: dict[str, None] = {}
    for pattern in distinct_names(names, "names"):
        if not (picked := _pick_values(main, pattern)):
            raise not_in_main_graph(model, pattern)
        chosen.update(dict.fromkeys(picked))
    for name in output_names(graph):
        chosen.pop(name, None)
    if not chosen:
        return model
    index, types = main.index, infer(model, confirm=True).graph
    added = _declare_outputs(graph, types, ints.vector(map(index.names.add, chosen)))
    if untyped := [value.name for value in added if not value.type]:
        warn(f"no type is known for {names_text(untyped)}, which onnxruntime accepts")
    graph = drop_named(graph, index, chosen, "value_info")
    graph = graph.replace(outputs=join_lists(graph.outputs, added))
    model = drop_exposed_branches(model.replace(graph=graph))
    require_loadable(model, force)
    return model


def _declare_outputs(graph: Graph, types: BodyTypes, values: Ints) -> Sequence[ValueInfo]:
    """An output for each value. One that was declared keeps its doc string and metadata."""
    index = types.plan.index
    chosen = ints.vector(map(types.numbers.__getitem__, values))
    kinds = {number: types.table.values[number].to_type() for number in {*chosen}}
    templates = {number: ValueInfo("", kind) for number, kind in kinds.items()}
    places = {value: at for at, value in enumerate(values)}
    for position in ints.among(index.value_info, places):
        old, at = graph.value_info[position], places[index.value_info[position]]
        kind = kinds.get(chosen[at])
        if chosen[at] >= 0 and (kind is None or old.doc_string or old.metadata):
            templates[~position] = old if kind is None else old.replace(type=kind)
            chosen[at] = ~position
    return encode_declarations(graph, "outputs", index.names, values, templates, chosen)


def remove_outputs(model: Model, names: Iterable[str]) -> Model:
    """The model without these outputs. What computes them stays until `prune`.

    Raises KeyError for one of `names` that is no output, and EditError if none would be left.

    >>> both = edit.add_outputs(lx.open("model.onnx"), ["activated"])
    >>> [value.name for value in edit.remove_outputs(both, ["y"]).graph.outputs]
    ['activated']
    """
    materialize_generators(model)
    outputs, removed = output_names(model.graph), distinct_names(names, "names")
    for name in removed:
        if name not in outputs:
            raise MissingNameError(name, "output", outputs.copy)
    kept = ints.vector(at for at, name in enumerate(outputs) if name not in removed)
    if not kept:
        raise EditError("a model needs at least one output")
    return model.replace(graph=keep_children_at(model.graph, "outputs", kept))


def not_in_main_graph(model: Model, pattern: str) -> Exception:
    """Why the main graph has no value that `pattern` picks."""
    for scope in walk(model):
        if not scope.is_main and (picked := _pick_values(scope, pattern)):
            place = quoted(scope.body.name)
            place = f"a subgraph of {node_text(scope.node)}" if scope.node else place
            return EditError(f"{quoted(picked[0])} is inside {place}, not in the main graph")
    return MissingNameError(pattern, "value", Scope(model.graph).index.defined_names)


def _pick_values(scope: Scope, pattern: str) -> list[str]:
    """An exact name is never read as a glob."""
    index = scope.index
    if index.defines(pattern):
        return [pattern]
    made = map(index.names.text, filter(None, index.node_outputs.items))
    return [name for name in made if matches(name, pattern)]
