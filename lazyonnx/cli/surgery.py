"""The flags of `lazyonnx edit` that change a model's interface or its structure."""

from __future__ import annotations

import argparse
from collections.abc import Mapping

from .. import edit
from ..ir.display.text import names_text
from ..ir.model import Model
from ..ir.tensor import Tensor
from .display import note
from .parsers import assignment, parse_dim


def add_surgery(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("interface and structure").add_argument
    for flag, metavar, kind, help in (
        ("--add-output", "GLOB", str, "make inner values outputs, with inferred types"),
        ("--remove-output", "NAME", str, "remove an output; --prune drops what only it needed"),
        (
            "--freeze-input",
            "NAME=FILE",
            assignment(str),
            "make an input a weight, from .npy or .pb",
        ),
    ):
        add(flag, action="append", default=[], type=kind, metavar=metavar, help=help)
    add("--dynamic-batch", type=_symbol, metavar="SYMBOL", help="take a batch of any size")
    add("--ir-version", type=int, metavar="N", help="set the IR version, if the content allows it")
    for flag, help in (
        ("--hide-weight-inputs", "take the initializers out of the inputs"),
        ("--inline-functions", "replace each call of a function by its nodes"),
        ("--unique-node-names", "number the nodes whose names repeat"),
    ):
        add(flag, action="store_true", help=help)


def restructured(
    model: Model, arguments: argparse.Namespace, frozen: Mapping[str, Tensor]
) -> Model:
    """Apply the flags that take the model's names, so before any value is renamed."""
    if arguments.inline_functions:
        model = edit.inline_functions(model)
    if frozen:
        model = edit.freeze_inputs(model, frozen, cast=arguments.cast)
    if arguments.hide_weight_inputs:
        from ..passes.inputs_outputs import hide_weight_inputs

        model = hide_weight_inputs(model)
    if arguments.add_output:
        count = len(model.graph.outputs)
        model = edit.add_outputs(model, arguments.add_output)
        if untyped := [value.name for value in model.graph.outputs[count:] if not value.type]:
            note(f"no type is known for {names_text(untyped)}, which onnxruntime accepts")
    if arguments.remove_output:
        from ..passes.inputs_outputs import remove_outputs

        model = remove_outputs(model, arguments.remove_output)
    if arguments.dynamic_batch:
        model = edit.make_batch_dynamic(model, arguments.dynamic_batch)
    return model


def finished(model: Model, arguments: argparse.Namespace) -> Model:
    """Apply the flags that must see the result of all others."""
    if arguments.unique_node_names:
        from ..passes.rename import unique_node_names

        model = unique_node_names(model)
    if arguments.ir_version is not None:
        from ..editor.ir_version import set_ir_version

        model = set_ir_version(model, arguments.ir_version, force=arguments.force)
    return model


def _symbol(text: str) -> str:
    if isinstance(symbol := parse_dim(text), int):
        raise argparse.ArgumentTypeError(
            f"takes a symbol such as N; for a batch of {symbol}, then use --set-dim N={symbol}"
        )
    return symbol
