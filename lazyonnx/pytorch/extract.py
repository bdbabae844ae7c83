"""`extract`: some of a model's tensors, copied to a file that other tools read."""

from __future__ import annotations

from collections.abc import Iterable

from ..errors import SaveError
from ..formats import write_tensors
from ..graph.select import pick_tensors, select_tensors
from ..ir.internals import source_of
from ..ir.model import Model
from ..progress import Progress
from ..storage.maps import StrPath
from ..write.needs import refuse_overwriting


def extract(
    model: Model,
    path: StrPath,
    names: str | Iterable[str] | None = None,
    *,
    state_dict: bool = False,
    progress: Progress | None = None,
) -> dict[str, str]:
    """Copy tensors of `model` to `path`, in flat memory. The file appears whole or not at all.

    `path` ends in .npz or .safetensors or, for one tensor, in .npy or .pb. `names` are names or
    globs, and None takes every tensor. With `state_dict`, names and orientation are PyTorch's, as
    `lx.state_dict` gives them. `progress` is called with the bytes written and expected.

    Returns the key in the file of each tensor whose name the format cannot take. Raises KeyError
    for a name that picks nothing, and SaveError if the format cannot hold what is picked, or if
    `path` is one of the model's own files.

    >>> lx.extract(lx.open("model.onnx"), "weights.npz", "*.weight")
    {}
    >>> with np.load("weights.npz") as arrays:
    ...     list(arrays)
    ['hidden.weight', 'head.weight']
    """
    if not isinstance(model, Model):
        raise TypeError(f"extract takes a Model, as from lx.open, not {type(model).__name__}")
    patterns = [names] if isinstance(names, str) else list(names or ())
    if names is not None and not patterns:
        raise ValueError("no names are given; pass None to take every tensor")
    if state_dict:
        from .state_dict import state_dict as parameters_of

        if not (state := parameters_of(model)):
            raise SaveError(
                "none of the model's tensors has a name from PyTorch; leave out state_dict=True"
            )
        tensors = pick_tensors(state, patterns)
    else:
        tensors = select_tensors(model, patterns)
    # A model that was built or merged can have tensors from the files of others.
    own = source_of(model)
    borrowed = {
        (source, tensor.external_data.get("location")): tensor
        for tensor in (tensors.values() if own else model.tensors())
        if (source := source_of(tensor)) is not own
    }
    refuse_overwriting(path, [model, *borrowed.values()])
    return write_tensors.extract(tensors, path, progress)
