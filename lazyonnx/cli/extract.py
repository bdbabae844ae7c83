"""`lazyonnx extract`."""

from __future__ import annotations

import argparse

from ..formats.extraction import extract
from ..report.selection import select_tensors
from ..report.wording import printable
from ..write.needs import refuse_overwriting
from .arguments import add_model, add_output, open_model
from .display import progress_line


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("names", metavar="NAME", nargs="*", help="a name or a glob")
    parser.add_argument("--all", action="store_true", help="take every tensor")
    add_output(parser, "a .npy, .npz, .safetensors or .pb file")


def run(arguments: argparse.Namespace) -> int:
    if bool(arguments.names) == arguments.all:
        raise ValueError("give either the names of tensors or --all")
    with open_model(arguments) as model, progress_line("extracting") as progress:
        refuse_overwriting(arguments.output, [model])
        renamed = extract(select_tensors(model, arguments.names), arguments.output, progress)
    for name, key in renamed.items():
        print(printable(f"{name} is stored as {key}"))
    return 0
