"""Replaces the values of tensors: by name, or by passing each through a function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ..editor.doubts import Change, change_between
from ..editor.editor import Editor
from ..editor.ir_version import ir_version_of
from ..errors import EditError, ExternalDataError, MissingNameError
from ..graph.replace import message_at, replace_at
from ..graph.scopes import walk
from ..graph.select import list_tensors_with_paths
from ..infer import infer
from ..infer.contents import may_decide_a_shape, read_tensor
from ..infer.values import Shape
from ..ir.constant_node import with_constant_value
from ..ir.datatype import LAYOUTS, DataType
from ..ir.display.text import quoted, tensor_text
from ..ir.graph import Function, Graph
from ..ir.internals import given_fields
from ..ir.model import Model
from ..ir.node import Node
from ..ir.proto.message import Message, Path
from ..ir.tensor import Tensor, as_tensor
from ..ir.types import TensorType
from ..ir.values import payload
from ..storage.maps import release
from ..storage.tempfiles import spool
from ..write.placement import without_payload

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_VALUES = ("initializer", "constant")


def set_tensors(
    model: Model,
    tensors: Mapping[str, Tensor | ArrayLike],
    *,
    cast: bool = False,
    force: bool = False,
) -> Model:
    """The model with new values from `tensors`, whose keys are the names that `extract` takes.

    A different element type or shape is refused. `cast` converts values to the tensor's type, and
    refuses a finite one that would become NaN or infinite. `force` takes the new shape and, without
    `cast`, the new type. What is declared of the values that depend on a tensor is brought up to
    date. Raises EditError for values that are refused and, without `force`, for a result that
    cannot run. Raises KeyError for an unknown name.

    >>> model = edit.set_tensors(lx.open("model.onnx"), {"hidden.bias": np.ones(32)}, cast=True)
    >>> model.graph.initializers["hidden.bias"][:2].tolist()
    [1.0, 1.0]
    """
    editor, unused, replacements = Editor(model, force=force), dict(tensors), []
    for path, (name, old, role) in list_tensors_with_paths(model):
        if name in unused:
            new = refill_tensor(name, old, unused.pop(name), cast, force)
            replacements.append(_Replacement(path, old, new, role in _VALUES))
    if unused:
        known = [found.name for _, found in list_tensors_with_paths(model)]
        raise MissingNameError(next(iter(unused)), "tensor", known.copy)
    return _replace_tensors(editor, replacements)


class _Replacement(NamedTuple):
    path: Path
    old: Tensor
    new: Tensor
    is_value: bool
    """Whether it is an initializer or a Constant's value, and not some other attribute."""


def _replace_tensors(editor: Editor, replacements: list[_Replacement]) -> Model:
    model, changes = editor.model, dict[Path, Message]()
    for path, _, new, _ in replacements:
        if path[-1][0] is Node.attributes:  # a Constant's list, which becomes a tensor
            changes[path[:-1]] = with_constant_value(message_at(model, path[:-1]), new)
        else:
            changes[path] = new
    editor.restart(replace_at(model, changes))

    # Few small float tensors are a Resize's scales or a Range's limits, so inference is asked.
    floats_matter = cache(lambda: _all_shapes(model) != _all_shapes(editor.model))
    scopes = cache(lambda: {scope.model_path: scope for scope in editor.scopes()})
    for path, old, new, is_value in replacements:
        was, kind = TensorType(old.dtype, old.shape), TensorType(new.dtype, new.shape)
        if (new.dtype, new.shape) != (old.dtype, old.shape):
            body, values = _values_holding(model, path)
            editor.doubt(change_between(was, kind), values, body)
            editor.require_ir_version(ir_version_of(kind))
            if is_value and values:
                editor.declare(scopes()[body], values[0], kind)
        elif is_value and _may_change_a_shape(old, new):
            if new.dtype.is_float and not floats_matter():
                continue
            body, values = _values_holding(model, path)
            editor.doubt(Change.SIZES, values, body)
    return editor.finish()


def _values_holding(model: Model, path: Path) -> tuple[Path, Sequence[str]]:
    """The body in which a tensor lies, and the value that it is or those of its node."""
    depth = max(n for n, (field, _) in enumerate(path, 1) if field.kind in (Graph, Function))
    holder = message_at(model, path[: depth + 1])
    return path[:depth], holder.outputs if isinstance(holder, Node) else [holder.name]


def _may_change_a_shape(old: Tensor, new: Tensor) -> bool:
    if not may_decide_a_shape(old.dtype, old.shape):
        return False
    before = read_tensor(old)
    return before.contents is None or before != read_tensor(new)


def _all_shapes(model: Model) -> list[Shape | None]:
    """The inferred shape of each output of each node."""
    return [
        types.table.values[types.numbers[value]].shape
        for types in filter(None, map(infer(model).of, walk(model)))
        for value in types.plan.index.node_outputs.items
    ]


def refill_tensor(name: str, old: Tensor, values: Any, cast: bool, force: bool) -> Tensor:
    """`old` with other values. Its name, doc string and metadata stay."""
    new = values if isinstance(values, Tensor) else tensor_of(values)
    new.size  # noqa: B018  (refuses a shape that is impossible, or not yet known)
    dtype = old.dtype if cast else new.dtype
    if not force and (new.shape != old.shape or dtype != old.dtype):
        advice = "use cast=True to convert them, or " if new.shape == old.shape else "use "
        raise EditError(
            f"tensor {quoted(name)} is {tensor_text(old)}, but its new values are "
            f"{tensor_text(new)}; {advice}force=True to change the tensor"
        )
    if dtype != new.dtype and not _can_cast(new.dtype, dtype):
        raise EditError(f"tensor {quoted(name)}: {new.dtype.name} cannot become {dtype.name}")
    header = without_payload(old).replace(dtype=dtype, shape=new.shape, segment=None)
    if dtype == new.dtype and _is_reference_by_hand(new):
        return header.replace(data_location=new.data_location, external_data=new.external_data)
    if dtype == DataType.STRING:
        return header.replace(string_data=new.numpy().reshape(-1).tolist())
    if dtype == new.dtype and (region := payload.checked(new)) is not None:
        return header.replace(raw_data=region)
    if dtype == new.dtype and (chunks := payload.chunks_of(new)) is not None:
        return header.replace(raw_data=chunks)
    from ..ir.values.computed import converted, first_overflow

    if (value := first_overflow(new, dtype)) is not None:
        raise EditError(
            f"tensor {quoted(name)}: its new value {value:g} would be NaN or infinite as "
            f"{dtype.name}; clip the values, or keep their type"
        )
    return header.replace(raw_data=payload.chunks_of(converted(new, dtype)))


def _is_reference_by_hand(tensor: Tensor) -> bool:
    """Whether it names a data file beside the output, which may not even exist yet."""
    return bool(tensor.data_location) and "external_data" in given_fields(tensor)


def tensor_of(values: ArrayLike) -> Tensor:
    """Values as a tensor with no name."""
    import numpy as np

    from ..ir.values.codec import type_of

    array = np.asarray(values)
    dtype = type_of(array)
    if array.flags.writeable or dtype == DataType.STRING:
        return Tensor.from_array(array)
    # A read-only array, such as a map of a file, need not be copied.
    return Tensor.from_chunks([array], dtype=dtype, shape=array.shape)


def _can_cast(source: DataType, target: DataType) -> bool:
    if source not in LAYOUTS or target not in LAYOUTS:
        return False
    return target.is_complex or not source.is_complex


def map_tensors(
    model: Model, fn: Callable[[Tensor], Tensor | ArrayLike | None], *, force: bool = False
) -> Model:
    """The model with `fn(tensor)` in place of each initializer and each Constant's value.

    `fn` is called once for each, those of subgraphs and functions included. The tensor has the
    name that `set_tensors` takes. `fn` returns a Tensor, an array, or None to keep it. An array
    of the type that `tensor.numpy()` gives keeps the element type, such as bfloat16. Any other
    type or shape is taken, and the tensor's declarations follow. The nodes that read it are not
    changed: without `force`, EditError is raised if one cannot take it. A Tensor that you made to
    refer to a data file is kept as that reference. What `fn` raises is passed on.

    Results wait in a temporary file, so memory holds one at a time. For a tensor that is itself
    too large, return `Tensor.from_chunks(...)`, which is computed while the model is written.

    >>> def halved(tensor):
    ...     return tensor.numpy() / 2 if tensor.name.endswith(".bias") else None
    >>> old = lx.open("model.onnx")
    >>> new = edit.map_tensors(old, halved)
    >>> len(list(edit.diff(old, new)))
    1
    """
    editor, replacements = Editor(model, force=force), list[_Replacement]()
    spans: dict[int, tuple[int, int]] = {}

    def compute_bytes() -> Iterator[memoryview]:
        end = 0
        for path, (name, old, role) in list_tensors_with_paths(model):
            if role not in _VALUES:
                continue
            given = as_tensor(old, name)
            if (result := fn(given)) is not None and result is not given:
                new = payload.counted(_result_as_tensor(result, given))
                if _is_in_memory(new):
                    yield from payload.raw_pieces(new)
                    spans[len(replacements)], end = (end, end + new.nbytes), end + new.nbytes
                    new = Tensor(name, new.dtype, new.shape)
                replacements.append(_Replacement(path, old, new, True))
                del new
            del result
            _release(old)

    spooled = spool(compute_bytes())
    for at, (path, old, new, _) in enumerate(replacements):
        new = new.replace(raw_data=spooled.part(*spans[at])) if at in spans else new
        replacements[at] = _Replacement(
            path, old, refill_tensor(new.name, old, new, False, True), True
        )
    return _replace_tensors(editor, replacements)


def _is_in_memory(tensor: Tensor) -> bool:
    lazy = payload.chunks_of(tensor) is not None or _is_reference_by_hand(tensor)
    return tensor.dtype in LAYOUTS and not lazy


def _release(tensor: Tensor) -> None:
    """Let go of the pages that the function has read. A file that is missing has none."""
    with suppress(ExternalDataError):
        if (region := payload.stored(tensor)) is not None:
            release(region.buffer, region.start, region.end)


def _result_as_tensor(result: Tensor | ArrayLike, given: Tensor) -> Tensor:
    if isinstance(result, Tensor):
        return as_tensor(result, given.name)
    # numpy has no bfloat16 or int4, say, so `given.numpy()` comes in a wider type.
    layout = LAYOUTS.get(given.dtype)
    same = layout is not None and hasattr(result, "dtype") and result.dtype == layout.values
    try:
        return Tensor.from_array(result, given.name, dtype=given.dtype if same else None)
    except TypeError as error:
        raise TypeError(f"the function's result for tensor {given.name!r}: {error}") from None
