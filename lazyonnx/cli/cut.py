"""`lazyonnx cut`: the sub-model between named values."""

from __future__ import annotations

import argparse

from .. import edit
from .arguments import add_model, open_model
from .parsers import add_types, by_name
from .saving import add_model_output, write_model


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_model_output(parser)
    for flag, help in (
        ("--inputs", "where the cut starts (default: the model's inputs that it needs)"),
        ("--outputs", "where the cut ends (default: the model's outputs)"),
    ):
        parser.add_argument(flag, nargs="+", action="extend", metavar="NAME", help=help)
    add_types(parser)
    parser.add_argument("--force", action="store_true", help="accept a result that cannot run")


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        part = edit.cut(
            model,
            arguments.inputs,
            arguments.outputs,
            types=by_name(arguments.type),
            force=arguments.force,
        )
        write_model(arguments, part, [model])
    return 0
