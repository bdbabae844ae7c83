"""Replaces the values of tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..editor.update_types import Consequences
from ..errors import EditError, ExternalDataError, MissingNameError
from ..graph.replace import materialize_generators, message_at, replace_at
from ..graph.select import listed_tensors, located_tensors
from ..ir.constant_node import with_constant_value
from ..ir.datatype import LAYOUTS, DataType
from ..ir.display.text import quoted, tensor_text
from ..ir.model import Model
from ..ir.node import Node
from ..ir.proto.message import Message, Path
from ..ir.tensor import Tensor, as_tensor
from ..ir.values import payload
from ..storage.maps import release
from ..storage.tempfiles import spool
from ..write.placement import without_payload

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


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
    date, with a warning for a node that cannot take it. Raises EditError for values that are
    refused, and KeyError for an unknown name.

    >>> model = edit.set_tensors(lx.open("model.onnx"), {"hidden.bias": np.ones(32)}, cast=True)
    >>> model.graph.initializers["hidden.bias"][:2].tolist()
    [1.0, 1.0]
    """
    materialize_generators(model)
    replacements: dict[Path, Message] = {}
    consequences = Consequences(model)
    unused = dict(tensors)
    for path, (name, old, role) in located_tensors(model):
        if name in unused:
            new = refill_tensor(name, old, unused.pop(name), cast, force)
            if path[-1][0] is Node.attributes:  # a Constant's list, which becomes a tensor
                replacements[path[:-1]] = with_constant_value(message_at(model, path[:-1]), new)
            else:
                replacements[path] = new
            consequences.add(path, old, new, is_value=role in ("initializer", "constant"))
    if unused:
        known = [found.name for _, found in located_tensors(model)]
        raise MissingNameError(next(iter(unused)), "tensor", known.copy)
    return consequences.declared_in(replace_at(model, replacements))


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
    if dtype != new.dtype and not _castable(new.dtype, dtype):
        raise EditError(f"tensor {quoted(name)}: {new.dtype.name} cannot become {dtype.name}")
    header = without_payload(old).replace(dtype=dtype, shape=new.shape, segment=None)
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


def _castable(source: DataType, target: DataType) -> bool:
    if source not in LAYOUTS or target not in LAYOUTS:
        return False
    return "COMPLEX" in target.name or "COMPLEX" not in source.name


# Passes every weight through a function, with one of them in memory at a time.


def map_tensors(model: Model, fn: Callable[[Tensor], Tensor | ArrayLike | None]) -> Model:
    """The model with `fn(tensor)` in place of each initializer and each Constant's value.

    `fn` is called once for each, those of subgraphs and functions included. The tensor has the
    name that `set_tensors` takes. `fn` returns a Tensor, an array, or None to keep it. An array
    of the type that `tensor.numpy()` gives keeps the element type, such as bfloat16. Any other
    type or shape is taken, and the tensor's declarations follow; the nodes that read it are not
    changed. What `fn` raises is passed on.

    Results wait in a temporary file, so memory holds one at a time. For a tensor that is itself
    too large, return `Tensor.from_chunks(...)`, which is computed while the model is written.

    >>> def halved(tensor):
    ...     return tensor.numpy() / 2 if tensor.name.endswith(".bias") else None
    >>> old = lx.open("model.onnx")
    >>> new = edit.map_tensors(old, halved)
    >>> len(list(edit.diff(old, new)))
    1
    """
    materialize_generators(model)
    results: dict[str, Tensor] = {}
    spans: dict[str, tuple[int, int]] = {}

    def computed_bytes() -> Iterator[memoryview]:
        end = 0
        for name, tensor, role in listed_tensors(model):
            if role not in ("initializer", "constant"):
                continue
            given = as_tensor(tensor, name)
            if (result := fn(given)) is not None and result is not given:
                new = results[name] = payload.counted(_tensor_of(result, given))
                if new.dtype in LAYOUTS and payload.chunks_of(new) is None:
                    yield from payload.raw_pieces(new)
                    spans[name], end = (end, end + new.nbytes), end + new.nbytes
                    results[name] = Tensor(name, new.dtype, new.shape)
                del new
            del result
            _release(tensor)

    spooled = spool(computed_bytes())
    for name, span in spans.items():
        results[name] = results[name].replace(raw_data=spooled.part(*span))
    return set_tensors(model, results, force=True)


def _release(tensor: Tensor) -> None:
    """Let go of the pages that the function has read. A file that is missing has none."""
    with suppress(ExternalDataError):
        if (region := payload.stored(tensor)) is not None:
            release(region.buffer, region.start, region.end)


def _tensor_of(result: Tensor | ArrayLike, given: Tensor) -> Tensor:
    if isinstance(result, Tensor):
        return as_tensor(result, given.name)
    # numpy has no bfloat16 or int4, say, so `given.numpy()` comes in a wider type.
    layout = LAYOUTS.get(given.dtype)
    same = layout is not None and hasattr(result, "dtype") and result.dtype == layout.values
    try:
        return Tensor.from_array(result, given.name, dtype=given.dtype if same else None)
    except TypeError as error:
        raise TypeError(f"the function's result for tensor {given.name!r}: {error}") from None
