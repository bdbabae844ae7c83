"""Gives each use of a weight its new values, and parts a tensor whose uses no longer agree.

before                                  after new values for `embed` alone
Gather(embed.weight, ids)               Gather(embed.weight, ids)       new values
MatMul(x, Transpose(embed.weight))      MatMul(x, head.weight)          the old ones, transposed
"""

from __future__ import annotations

from ..editor.editor import Editor
from ..errors import EditError
from ..graph.constants import cast_type, transposes
from ..graph.scopes import NodeRef
from ..ir.datatype import LAYOUTS, DataType
from ..ir.display.text import quoted, tensor_text
from ..ir.model import Model
from ..ir.tensor import Tensor
from ..ir.values.computed import first_overflow, transposed
from ..passes.set_tensors import refill_tensor
from .compare_values import convert
from .lora import Update
from .match_keys import Match, Matches
from .parameter_use import ParameterUse
from .tensor_views import concatenate, reshape, squeeze_shape

Parts = list[ParameterUse]
"""One input of one node: a single use, or one for each parameter that its tensor joins."""


def refill_weights(model: Model, matches: Matches) -> Model:
    editor = Editor(model)
    for uses in matches.parameters.by_weight:
        inputs: list[Parts] = []
        for use in [use for use in uses if use.consumer is not None] or uses:
            if use.rows and use.rows.start:
                inputs[-1].append(use)
            else:
                inputs.append([use])
        if any(use in matches.of_use for parts in inputs for use in parts):
            _refill_weight(editor, matches, inputs)
    return editor.finish(drop_unused=True)


def _refill_weight(editor: Editor, matches: Matches, inputs: list[Parts]) -> None:
    weight = inputs[0][0].weight
    # The tensor stays with the use that has its name or, failing that, reads it directly.
    keeper = min(inputs, key=lambda parts: (parts[0].name != weight.name, len(parts[0].via)))
    if any(use in matches.of_use for use in keeper):
        values = _compute_input(matches, keeper, weight.tensor.dtype, turn=False)
        tensor = refill_tensor(weight.name, weight.tensor, values, False, False)
        editor.replace_weight(weight, tensor)
    by_copy: dict[int | None, list[Parts]] = {}
    for parts in inputs:
        by_copy.setdefault(_find_copy(parts[0]), []).append(parts)
    for position, group in by_copy.items():
        differing = [parts for parts in group if not _agree(matches, parts, keeper)]
        if position is None or not all(_agree(matches, parts, group[0]) for parts in group):
            _repoint_consumers(editor, matches, differing)
        elif differing:
            # A tensor takes the place of the Identity that stood for it, and so keeps its name.
            identity = group[0][0].via[0]
            values = _compute_input(matches, group[0], weight.tensor.dtype, turn=False)
            editor.remove(identity)
            editor.add_weight(weight.scope, _name_tensor(identity.node.outputs[0], values))


def _find_copy(use: ParameterUse) -> int | None:
    """The position of the Identity, in the weight's own body, that a use reads."""
    if use.via and use.via[0].node.op_type == "Identity" and use.via[0].scope is use.weight.scope:
        return use.via[0].position
    return None


def _agree(matches: Matches, one: Parts, other: Parts) -> bool:
    """Whether two inputs that read one tensor get the same values."""
    if len(one) != len(other):
        return False
    for first, second in zip(one, other, strict=True):
        a, b = matches.of_use.get(first), matches.of_use.get(second)
        if a is None or b is None:
            is_same = a is b
        else:
            is_same = a.transposed == b.transposed and matches.are_same(a.key, b.key)
        if not is_same or matches.find_update(first) is not matches.find_update(second):
            return False
    return True


def _repoint_consumers(editor: Editor, matches: Matches, inputs: list[Parts]) -> None:
    """Make each consumer take a tensor of its own."""
    made: dict[tuple[object, ...], str] = {}
    for parts in inputs:
        use = parts[0]
        assert use.consumer is not None
        dtype, turn = cast_type(use.via) or use.weight.tensor.dtype, transposes(use.via)
        kind = dtype, turn, id(matches.find_update(use)), *map(matches.of_use.get, parts)
        if kind not in made:
            made[kind] = editor.names.like(use.name or use.weight.name)
            values = _compute_input(matches, parts, dtype, turn)
            editor.add_weight(use.weight.scope, _name_tensor(made[kind], values))
        consumer = NodeRef(use.consumer.modules.scope, use.consumer.position, use.consumer.node)
        editor.set_input(consumer, use.slot, made[kind])


def _name_tensor(name: str, values: Tensor) -> Tensor:
    return refill_tensor(name, Tensor(name, values.dtype, values.shape), values, False, False)


def _compute_input(matches: Matches, parts: Parts, dtype: DataType, turn: bool) -> Tensor:
    """The new values, laid out as the stored tensor is or, with `turn`, as its transpose."""
    values = [_compute_part(matches, use, dtype, turn) for use in parts]
    return values[0] if len(parts) == 1 else concatenate(values, int(parts[0].transposed != turn))


def _compute_part(matches: Matches, use: ParameterUse, dtype: DataType, turn: bool) -> Tensor:
    match, values, flip = matches.of_use.get(use), use.view_stored(), turn
    if match is not None and match.key in matches.new.tensors:
        values, flip = matches.new.tensors[match.key], turn != match.transposed
        if (value := first_overflow(values, dtype)) is not None:
            raise EditError(
                f"{quoted(match.key)} holds {value:g}, which would be NaN or infinite as the "
                f"model's {dtype.name}; load the checkpoint into a model of a wider type"
            )
    shape = use.stored_shape[::-1] if turn else use.stored_shape
    values = convert(reshape(transposed(values) if flip else values, shape), dtype)
    if match is not None and (update := matches.find_update(use)) is not None:
        return update.add_to(values, _has_inputs_first(use, match, update) != turn)
    return values


def _has_inputs_first(use: ParameterUse, match: Match, update: Update) -> bool:
    # PEFT goes by the type of each layer, and saves `fan_in_fan_out` as the last layer left it.
    # So the graph decides, where it can.
    if use.inputs_first is not None:
        return use.inputs_first
    return update.inputs_first != match.transposed


def require_fit(matches: Matches) -> None:
    """Raise EditError unless each key has the shape of its place, and a type that can go there."""
    for use, match in matches.of_use.items():
        if match.key in matches.new.tensors:
            _require_shape(use, match, matches.new.tensors[match.key], match.key in matches.base)
            _require_type(match.key, matches.new.tensors[match.key].dtype, use.weight.tensor.dtype)
        if (update := matches.find_update(use)) is not None:
            shape = update.result_shape(_has_inputs_first(use, match, update))
            dtype = use.weight.tensor.dtype
            if shape != use.stored_shape or not dtype.is_float or LAYOUTS[dtype].bits <= 8:
                raise EditError(
                    f"the adapter adds the shape {list(shape)} to {quoted(match.key)}, but the "
                    f"model's {quoted(use.weight.name)} is {tensor_text(use.view_stored())}"
                )


def _require_shape(use: ParameterUse, match: Match, new: Tensor, has_base: bool) -> None:
    needed = use.stored_shape[::-1] if match.transposed else use.stored_shape
    if use.flat or has_base:
        if squeeze_shape(new.shape) == squeeze_shape(needed):
            return
        needed = use.shape if use.flat else needed
    if new.shape != needed:
        is_turned = new.shape[::-1] == needed and not has_base
        raise EditError(
            f"{quoted(match.key)} is {tensor_text(new)} in the checkpoint, but the model's "
            f"{quoted(use.weight.name)} needs the shape {list(needed)}"
            + ("; if the export transposed it, base= finds that out" if is_turned else "")
        )


def _require_type(key: str, new: DataType, old: DataType) -> None:
    if new.is_float and not old.is_float:
        raise EditError(
            f"{quoted(key)} is {new.name} in the checkpoint, and would be cut to {old.name} in "
            "the model"
        )
    # Values of eight bits or fewer mean nothing without their scales.
    if LAYOUTS[new].bits <= 8 and new not in (old, DataType.BOOL) and old.is_float:
        raise EditError(
            f"{quoted(key)} is quantized to {new.name} in the checkpoint, and {old.name} in the "
            "model; dequantize it first"
        )
