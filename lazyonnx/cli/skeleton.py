"""`lazyonnx skeleton`: a small model that points into a large one."""

from __future__ import annotations

import argparse
import os

from .. import edit
from ..ir.display.text import printable, size_text
from .arguments import add_model, add_output, open_model


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_output(parser, "the file to write, in MODEL's folder or one above it")
    parser.epilog = "A skeleton is right only while MODEL and its data files are unchanged."


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        edit.skeleton(model, arguments.output)
    size = size_text(os.path.getsize(arguments.output))
    caution = f"it is right only while {arguments.model} and its data are unchanged"
    print(printable(f"{arguments.output}: {size}; {caution}"))
    return 0
