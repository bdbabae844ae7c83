"""Surgery on models of any size.

An edit takes a model and returns another, and reads no weights: `lazyonnx.save` writes the result
of any number of them in one pass.
"""

from .comparing import diff
from .cutting import cut
from .differences import Difference
from .drawing import draw
from .errors import EditError
from .metadata import set_metadata
from .ordering import sort
from .pruning import prune
from .renaming import rename
from .shapes import set_dims, set_input_shapes
from .skeletons import skeleton
from .weightfiles import open_npy, open_safetensors
from .weights import set_tensors

__all__ = [
    "Difference",
    "EditError",
    "cut",
    "diff",
    "draw",
    "open_npy",
    "open_safetensors",
    "prune",
    "rename",
    "set_dims",
    "set_input_shapes",
    "set_metadata",
    "set_tensors",
    "skeleton",
    "sort",
]
