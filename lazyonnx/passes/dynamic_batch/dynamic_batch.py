"""Makes a model that was exported for one batch size take any.

The model is inferred once, at its old size. Each value is then either shared by all samples, or
has a `Place`: where in it the sample index lies. From a batch of 1 to one of N:

    node                          old shape   new shape   place            what changes
    x                             [1,5,6]     [N,5,6]     axis 0
    t = Transpose(x)              [5,1,6]     [5,N,6]     axis 1
    r = Reshape(t, [5,6])         [5,6]       [5*N,6]     axis 0, outer 5  the shape is [-1,6]
    h = MatMul(r, w)              [5,4]       [5*N,4]     axis 0, outer 5
    u = Reshape(h, [5,1,4])       [5,1,4]     [5,N,4]     axis 1           the shape is [5,-1,4]
    y = Concat(token, u, axis=0)  [6,1,4]     [6,N,4]     axis 1           `token` is repeated

The index may only lie on an axis along which a node treats each slice by itself. `operator_rules`
lists those axes, `batch_axis` moves the index onto one, and `trace` takes the nodes in order. A
Shape still gives the old sizes, so whatever is computed from them keeps its value. An output must
end with `outer` 1: its samples are then blocks along one axis, in order.
"""

from __future__ import annotations

from ... import infer
from ...editor.branches import inline_branch
from ...editor.doubts import Change
from ...editor.editor import Editor
from ...editor.value_info import set_shape, set_types
from ...errors import EditError
from ...graph.replace import update_fields
from ...infer.symbols import is_name
from ...infer.values import Shape
from ...ir.display.text import quoted
from ...ir.model import Model
from ...ir.opsets import domain_of
from ...ir.types import Dim, TensorType, Type, ValueInfo
from ..inline_functions import inline_functions
from .batch_axis import Place, is_fixed
from .operator_rules import RECURRENT
from .trace import Trace

_PASSING_STATE = ("Cast", "Gather", "Identity", "Slice", "Split", "Squeeze", "Unsqueeze")


def make_batch_dynamic(model: Model, symbol: str) -> Model:
    """The model for a batch of any size, which is called `symbol`, in place of a fixed one.

    The batch is the first dim of the first input, and of every input whose first dim is the same.
    In the state of an RNN, GRU or LSTM it is the last dim but one. Each output, cut into equal
    blocks along the axis that has `symbol`, is the samples' own outputs in order. Functions are
    inlined.

    Raises EditError, which names the node, where that cannot be shown, and if the first input has
    no fixed first dim.

    >>> static = edit.set_dims(lx.open("model.onnx"), {"N": 1})
    >>> edit.make_batch_dynamic(static, "batch").graph.outputs[0].type.shape
    ('batch', 10)
    """
    if not symbol or not is_name(symbol):
        raise EditError("the batch needs a symbol, such as N")
    editor = _settle_choices(inline_functions(model) if model.functions else model)
    fed = _fed_tensors(editor)
    batch, axes = _find_batch(editor, fed)
    if any(symbol in (kind.shape or ()) for kind in fed.values()):
        raise EditError(f"the model already has a dim {quoted(symbol)}; choose another symbol")

    first, b = next(iter(axes)), editor.builder(editor.main)
    count = b.op("Gather", b.op("Shape", first), [axes[first]])
    trace = Trace(editor, editor.main, batch, count)
    names = [each.name for each in editor.model.graph.inputs]
    try:
        places = trace.run([Place(axes[name]) if name in axes else None for name in names])
    except EditError as error:
        raise EditError(f"the batch cannot be traced: {error}{_advise(editor, batch)}") from None
    b.commit()
    trace.commit()
    model = editor.finish(drop_unused=True)

    types: dict[str, Type] = {}
    for name, axis in axes.items():
        dims = [*(fed[name].dims or ())]
        dims[axis] = update_fields(dims[axis], value=symbol)
        types[name] = fed[name].replace(shape=dims)
    editor = Editor(model.replace(graph=set_types(model.graph, types)))
    editor.doubt(Change.SIZES, types)
    model = editor.finish()

    types = {}
    outputs = zip(trace.editor.model.graph.outputs, model.graph.outputs, places, strict=True)
    for old, new, place in outputs:
        shape = trace.types.named(old.name).shape
        if place and shape and isinstance(new.type, TensorType):
            types[old.name] = set_shape(new.type, _batch_dims(old, shape, place, batch, symbol))
    return model.replace(graph=set_types(model.graph, types))


def _batch_dims(
    old: ValueInfo, shape: Shape, place: Place, batch: int, symbol: str
) -> tuple[Dim, ...]:
    """An output's new dims. Inference alone may lose its names, or not show the batch's axis."""
    declared = getattr(old.type, "shape", None) or ()
    dims: list[Dim] = [size if isinstance(size, int) else None for size in shape]
    for axis, name in enumerate(declared if len(declared) == len(dims) else ()):
        if dims[axis] is None and isinstance(name, str) and is_name(name):
            dims[axis] = name
    size = dims[place.axis]
    block = infer.symbol(f"{old.name}_size") if size is None else infer.parse_dim(str(size))
    dims[place.axis] = str(block // batch * infer.symbol(symbol))
    return (*dims,)


def _settle_choices(model: Model) -> Editor:
    """An editor of the model with what the old sizes decide spelled out.

    That is the branch which an If takes, and the axes of a Squeeze that names none.
    """
    while True:
        editor = Editor(model, trust=False)
        for ref in editor.nodes(("If", "Squeeze")):
            if domain_of(ref.node) or not ref.node.inputs:
                continue
            b, name = editor.builder(ref), ref.node.inputs[0]
            value = editor.type(ref.scope, name)
            if ref.node.op_type == "If":
                if value.contents in ((0,), (1,)):
                    inline_branch(editor, ref, value.contents == (1,))
            elif not b.attribute(ref.node, "axes") and value.shape and is_fixed(value.shape):
                axes = [axis for axis, dim in enumerate(value.shape) if dim == 1]
                b.commit(b.op("Squeeze", name, axes=axes) if axes else name)
        model = editor.finish(drop_unused=True)
        if model is editor.model:
            return editor


def _advise(editor: Editor, batch: int) -> str:
    """What may help after a refusal."""
    if any(weight.overridable for weight in editor.weights()):
        return "; the model lists weights as inputs, so try edit.hide_weight_inputs first"
    return "; an export for a batch of 1 may work" if batch > 1 else ""


def _fed_tensors(editor: Editor) -> dict[str, TensorType]:
    """The inputs that have no default, and at least one dim."""
    index = editor.main.index
    pairs = zip(editor.model.graph.inputs, index.inputs, strict=True)
    fed = [each for each, value in pairs if not index.is_initializer(value)]
    if len({each.name for each in fed}) < len(fed):
        raise EditError("the model lists an input twice; `lazyonnx validate` names it")
    return {v.name: v.type for v in fed if isinstance(v.type, TensorType) and v.type.shape}


def _find_batch(editor: Editor, fed: dict[str, TensorType]) -> tuple[int, dict[str, int]]:
    """The old batch size, and its axis in each input that has it."""
    states, sizes = _recurrent_states(editor), {}
    for name, kind in fed.items():
        assert kind.shape is not None
        axis = max(len(kind.shape) - 2, 0) if name in states else 0
        sizes[name, axis] = kind.shape[axis]
    batch = next(iter(sizes.values()), None)
    if not isinstance(batch, int) or batch < 1:
        raise EditError("the model has no fixed batch: its first input has no fixed first dim")
    return batch, dict(key for key, size in sizes.items() if size == batch)


def _recurrent_states(editor: Editor) -> set[str]:
    """The values from which recurrent nodes take states of the form `[layers, batch, size]`."""
    found = set()
    for ref in editor.nodes(RECURRENT):
        if editor.builder(ref).attribute(ref.node, "layout"):
            continue
        for name in ref.node.inputs[5:7]:
            while name not in found:
                found.add(name)
                source = editor.producer(ref.scope, name)
                if source and source.node.op_type in _PASSING_STATE and source.node.inputs:
                    name = source.node.inputs[0]
    return found
