"""Surgery on models of any size.

An edit takes a model and returns another, and reads no weights: `lazyonnx.save` writes the result
of any number of them in one pass.
"""

from ..compare.comparing import diff
from ..compare.differences import Difference
from ..draw.drawing import draw
from ..errors import EditError
from ..formats.npy import open_npy
from ..formats.safetensors import open_safetensors
from ..transform.batching import make_batch_dynamic
from ..transform.cutting import cut
from ..transform.inferring import infer_shapes
from ..transform.inlining import inline_functions
from ..transform.inputs import freeze_inputs
from ..transform.merging import merge
from ..transform.metadata import set_metadata
from ..transform.ordering import sort
from ..transform.outputs import add_outputs
from ..transform.pruning import prune
from ..transform.renaming import rename
from ..transform.rewriting import replace_uses, rewrite
from ..transform.shapes import set_dims, set_input_shapes
from ..transform.skeletons import skeleton
from ..transform.splitting import split
from ..transform.weights import set_tensors
from ..weights.checkpoints import load_checkpoint
from ..weights.deduping import dedupe
from ..weights.mapping import map_tensors

__all__ = [
    "Difference",
    "EditError",
    "add_outputs",
    "cut",
    "dedupe",
    "diff",
    "draw",
    "freeze_inputs",
    "infer_shapes",
    "inline_functions",
    "load_checkpoint",
    "make_batch_dynamic",
    "map_tensors",
    "merge",
    "open_npy",
    "open_safetensors",
    "prune",
    "rename",
    "replace_uses",
    "rewrite",
    "set_dims",
    "set_input_shapes",
    "set_metadata",
    "set_tensors",
    "skeleton",
    "sort",
    "split",
]
