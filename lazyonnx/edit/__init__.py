"""Surgery on models of any size.

An edit takes a model and returns another, and reads no weights: `lazyonnx.save` writes the result
of any number of them in one pass.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..compare.comparing import diff
    from ..compare.differences import Difference
    from ..draw.drawing import draw
    from ..errors import EditError
    from ..formats.npy import open_npy
    from ..formats.safetensors import open_safetensors
    from ..transform.batching import make_batch_dynamic
    from ..transform.cutting import cut
    from ..transform.folding import fold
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
    from ..weights.shrinking import shrink

# A command needs one or two of these, and importing them all takes as long as a small job.
_HOMES = {
    "Difference": "compare.differences",
    "EditError": "errors",
    "add_outputs": "transform.outputs",
    "cut": "transform.cutting",
    "dedupe": "weights.deduping",
    "diff": "compare.comparing",
    "draw": "draw.drawing",
    "fold": "transform.folding",
    "freeze_inputs": "transform.inputs",
    "infer_shapes": "transform.inferring",
    "inline_functions": "transform.inlining",
    "load_checkpoint": "weights.checkpoints",
    "make_batch_dynamic": "transform.batching",
    "map_tensors": "weights.mapping",
    "merge": "transform.merging",
    "open_npy": "formats.npy",
    "open_safetensors": "formats.safetensors",
    "prune": "transform.pruning",
    "rename": "transform.renaming",
    "replace_uses": "transform.rewriting",
    "rewrite": "transform.rewriting",
    "set_dims": "transform.shapes",
    "set_input_shapes": "transform.shapes",
    "set_metadata": "transform.metadata",
    "set_tensors": "transform.weights",
    "shrink": "weights.shrinking",
    "skeleton": "transform.skeletons",
    "sort": "transform.ordering",
    "split": "transform.splitting",
}

__all__ = [
    "Difference",
    "EditError",
    "add_outputs",
    "cut",
    "dedupe",
    "diff",
    "draw",
    "fold",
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
    "shrink",
    "skeleton",
    "sort",
    "split",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(
            name, getattr(_import_module(f"..{_HOMES[name]}", __name__), name)
        )

    def __dir__() -> list[str]:
        return __all__
