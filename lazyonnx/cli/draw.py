"""`lazyonnx draw`: a graph as DOT or Mermaid."""

from __future__ import annotations

import argparse
import sys

from .. import edit
from ..draw.drawing import MAX_NODES
from .arguments import add_model, open_model


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("--modules", action="store_true", help="draw modules, with repeated layers folded")
    add("--module", metavar="GLOB", help="draw only the inside of this module")
    add("--around", metavar="NAME", help="draw only what lies near this node or value")
    add(
        "--depth",
        type=int,
        metavar="N",
        help="levels of --modules (default: what fits a page), or steps from --around (default: 2)",
    )
    add("--format", choices=("dot", "mermaid"), default="dot", help="the language (default: dot)")
    add(
        "--max-nodes",
        type=int,
        default=MAX_NODES,
        metavar="N",
        help=f"refuse a drawing of more boxes (default: {MAX_NODES})",
    )


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        text = edit.draw(
            model,
            arguments.around,
            modules=arguments.modules,
            module=arguments.module,
            format=arguments.format,
            depth=arguments.depth,
            max_nodes=arguments.max_nodes,
        )
    sys.stdout.buffer.write(text.encode())  # both languages are UTF-8, whatever the locale
    return 0
