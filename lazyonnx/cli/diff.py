"""`lazyonnx diff`: what differs between two models."""

from __future__ import annotations

import argparse
import math

from .. import edit
from ..ir.display.text import printable
from .arguments import MODEL_HELP, add_json
from .display import print_json
from .opening import open_address


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("a", metavar="A", help=f"the old model: {MODEL_HELP}")
    add("b", metavar="B", help="the new one")
    add("--atol", type=float, default=0.0, metavar="X", help="absolute tolerance (default: 0)")
    add("--rtol", type=float, default=0.0, metavar="X", help="tolerance relative to B (default: 0)")
    add("--no-values", action="store_true", help="compare only the types and shapes of tensors")
    add("--data-dir-a", metavar="DIR", help="where the external data of A is")
    add("--data-dir-b", metavar="DIR", help="where the external data of B is")
    add_json(parser)
    parser.epilog = "Exits with 0 if the models are equal, and 1 if they differ."


def run(arguments: argparse.Namespace) -> int:
    with (
        open_address(arguments.a, arguments.data_dir_a) as a,
        open_address(arguments.b, arguments.data_dir_b) as b,
    ):
        values = not arguments.no_values
        for difference in edit.diff(a, b, atol=arguments.atol, rtol=arguments.rtol, values=values):
            arguments.status = 1
            if arguments.json:
                # JSON has no infinity.
                fields = difference._asdict().items()
                print_json({key: "inf" if value == math.inf else value for key, value in fields})
            else:
                print(printable(str(difference)))
    return int(arguments.status)
