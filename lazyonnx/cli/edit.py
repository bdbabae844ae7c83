"""`lazyonnx edit`: any number of changes to a model, written in one pass."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

from .. import edit
from ..editor.warnings import obstacles_of_the_result
from .arguments import add_model, open_model
from .checkpoints import add_checkpoint, with_checkpoint
from .parsers import assignment, by_name, open_values, parse_dim, parse_shape
from .saving import add_model_output, write_model
from .surgery import add_surgery, finished, restructured


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_model_output(parser)
    parser.epilog = "Flags with a value may be repeated. Every NAME is one that MODEL has now."

    def repeated(flag: str, metavar: str, help: str, type: Callable[[str], Any] = str) -> None:
        parser.add_argument(
            flag, action="append", default=[], type=type, metavar=metavar, help=help
        )

    repeated("--set-metadata", "K=V", "set a metadata entry", assignment(str))
    repeated("--remove-metadata", "K", "remove a metadata entry")
    repeated("--rename", "OLD=NEW", "rename a value at every use", assignment(str))
    repeated("--set-dim", "NAME=N", "fix a symbolic dim everywhere", assignment(parse_dim))
    repeated(
        "--set-shape", "NAME=1,N,?", "set an input's or output's shape", assignment(parse_shape)
    )
    repeated("--set-tensor", "NAME=FILE", "replace a tensor from .npy or .pb", assignment(str))
    repeated("--set-tensors", "FILE", "replace every tensor that a .safetensors file names")
    add = parser.add_argument
    add_checkpoint(parser)
    add("--cast", action="store_true", help="convert new values to their tensor's element type")
    add(
        "--force",
        action="store_true",
        help="accept shapes and types that contradict the model's, or a part of a checkpoint",
    )
    add("--fold", action="store_true", help="compute shape arithmetic and small constants; prune")
    add("--dedupe", action="store_true", help="keep one copy of equal weights")
    add("--sort", action="store_true", help="put nodes in topological order")
    add("--prune", action="store_true", help="drop what no output needs")
    add("--infer-shapes", action="store_true", help="declare the type and shape of every value")
    add_surgery(parser)


def run(arguments: argparse.Namespace) -> int:
    removed = [(key, None) for key in arguments.remove_metadata]
    metadata = by_name([*arguments.set_metadata, *removed])
    tensors = [(name, open_values(path)) for name, path in arguments.set_tensor]
    tensors += (item for f in arguments.set_tensors for item in edit.open_safetensors(f).items())
    frozen = by_name((name, open_values(path)) for name, path in arguments.freeze_input)
    with open_model(arguments) as model:
        inputs = [model, *arguments.set_tensors, *(path for _, path in arguments.set_tensor)]
        inputs += (tensor for _, tensor in tensors[: len(arguments.set_tensor)])
        model = with_checkpoint(model, arguments, inputs)
        inputs += (*frozen.values(), *(path for _, path in arguments.freeze_input))
        model = edit.set_metadata(model, metadata)
        with obstacles_of_the_result() as judge:
            model = restructured(model, arguments, frozen)
            if arguments.set_dim:
                model = edit.set_dims(model, by_name(arguments.set_dim))
            if arguments.set_shape:
                shapes = by_name(arguments.set_shape)
                model = edit.set_input_shapes(model, shapes, force=arguments.force)
            if tensors:
                named = by_name(tensors)
                model = edit.set_tensors(model, named, cast=arguments.cast, force=arguments.force)
            if arguments.fold:
                model = edit.fold(model)
            judge(model)
        if arguments.rename:
            model = edit.rename(model, by_name(arguments.rename))
        if arguments.prune:
            model = edit.prune(model)
        if arguments.dedupe:
            model = edit.dedupe(model)
        if arguments.sort:
            model = edit.sort(model)
        if arguments.infer_shapes:
            model = edit.infer_shapes(model)
        write_model(arguments, finished(model, arguments), inputs)
    return 0
