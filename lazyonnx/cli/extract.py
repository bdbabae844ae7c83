"""`lazyonnx extract`."""

from __future__ import annotations

import argparse

from ..ir.display.text import printable
from ..pytorch.extract import extract
from .arguments import add_model, add_output, open_model
from .display import progress_line


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    # With nargs="*", argparse would refuse names that follow a flag.
    names = parser.add_argument("names", metavar="NAME", nargs="+", help="a name or a glob")
    names.required, names.default = False, []
    parser.add_argument("--all", action="store_true", help="take every tensor")
    parser.add_argument(
        "--state-dict",
        action="store_true",
        help="use PyTorch's names and orientation; without NAME, take every weight",
    )
    add_output(parser, "a .npy, .npz, .safetensors or .pb file")


def run(arguments: argparse.Namespace) -> int:
    if bool(arguments.names) == arguments.all and (arguments.all or not arguments.state_dict):
        raise ValueError("give either the names of tensors or --all")
    with open_model(arguments) as model, progress_line("extracting") as progress:
        names, state_dict = arguments.names or None, arguments.state_dict
        renamed = extract(model, arguments.output, names, state_dict=state_dict, progress=progress)
    for name, key in renamed.items():
        print(printable(f"{name} is stored as {key}"))
    return 0
