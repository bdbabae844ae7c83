"""Passes every weight through a function, with one of them in memory at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from ..errors import ExternalDataError
from ..graph.changes import keep_generators
from ..ir import payload
from ..ir.datatype import LAYOUTS
from ..ir.model import Model
from ..ir.tensor import Tensor, as_tensor
from ..report.selection import listed_tensors
from ..storage.mapped import release
from ..storage.spooling import spool
from ..transform.weights import set_tensors

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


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
    keep_generators(model)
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
