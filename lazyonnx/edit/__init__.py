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
    from ..editor.ir_version import set_ir_version
    from ..editor.prune import prune
    from ..editor.sort import sort
    from ..errors import EditError
    from ..formats.npy import open_npy
    from ..formats.safetensors import open_safetensors
    from ..passes.cut import cut
    from ..passes.dedupe import dedupe
    from ..passes.dynamic_batch.dynamic_batch import make_batch_dynamic
    from ..passes.fold.fold import fold
    from ..passes.infer_shapes import infer_shapes
    from ..passes.inline_functions import inline_functions
    from ..passes.inputs_outputs import (
        add_outputs,
        freeze_inputs,
        hide_weight_inputs,
        remove_outputs,
    )
    from ..passes.merge import merge
    from ..passes.rename import rename, unique_node_names
    from ..passes.rewrite import replace_uses, rewrite
    from ..passes.set_metadata import set_metadata
    from ..passes.set_opset.set_opset import set_opset
    from ..passes.set_shapes import set_dims, set_input_shapes
    from ..passes.set_tensors import map_tensors, set_tensors
    from ..passes.shrink.shrink import shrink
    from ..passes.simplify.simplify import simplify
    from ..passes.split import split
    from ..pytorch.load_checkpoint import load_checkpoint
    from ..run.diff_outputs import diff_outputs
    from ..write.skeleton import skeleton

# A command needs one or two of these, and importing them all takes as long as a small job.
_HOMES = {
    "Difference": "compare.differences",
    "EditError": "errors",
    "add_outputs": "passes.inputs_outputs",
    "cut": "passes.cut",
    "dedupe": "passes.dedupe",
    "diff": "compare.comparing",
    "diff_outputs": "run.diff_outputs",
    "draw": "draw.drawing",
    "fold": "passes.fold.fold",
    "freeze_inputs": "passes.inputs_outputs",
    "hide_weight_inputs": "passes.inputs_outputs",
    "infer_shapes": "passes.infer_shapes",
    "inline_functions": "passes.inline_functions",
    "load_checkpoint": "pytorch.load_checkpoint",
    "make_batch_dynamic": "passes.dynamic_batch.dynamic_batch",
    "map_tensors": "passes.set_tensors",
    "merge": "passes.merge",
    "open_npy": "formats.npy",
    "open_safetensors": "formats.safetensors",
    "prune": "editor.prune",
    "remove_outputs": "passes.inputs_outputs",
    "rename": "passes.rename",
    "replace_uses": "passes.rewrite",
    "rewrite": "passes.rewrite",
    "set_dims": "passes.set_shapes",
    "set_input_shapes": "passes.set_shapes",
    "set_ir_version": "editor.ir_version",
    "set_metadata": "passes.set_metadata",
    "set_opset": "passes.set_opset.set_opset",
    "set_tensors": "passes.set_tensors",
    "shrink": "passes.shrink.shrink",
    "simplify": "passes.simplify.simplify",
    "skeleton": "write.skeleton",
    "sort": "editor.sort",
    "split": "passes.split",
    "unique_node_names": "passes.rename",
}

__all__ = [
    "Difference",
    "EditError",
    "add_outputs",
    "cut",
    "dedupe",
    "diff",
    "diff_outputs",
    "draw",
    "fold",
    "freeze_inputs",
    "hide_weight_inputs",
    "infer_shapes",
    "inline_functions",
    "load_checkpoint",
    "make_batch_dynamic",
    "map_tensors",
    "merge",
    "open_npy",
    "open_safetensors",
    "prune",
    "remove_outputs",
    "rename",
    "replace_uses",
    "rewrite",
    "set_dims",
    "set_input_shapes",
    "set_ir_version",
    "set_metadata",
    "set_opset",
    "set_tensors",
    "shrink",
    "simplify",
    "skeleton",
    "sort",
    "split",
    "unique_node_names",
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
