"""`lazyonnx merge`: one model that runs two in turn."""

from __future__ import annotations

import argparse

from .. import edit
from ..graph.bodies import input_names, output_names
from ..ir.display.text import names_text
from .arguments import MODEL_HELP
from .display import note
from .opening import open_address
from .parsers import assignment
from .saving import add_model_output, write_model


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("a", metavar="A", help=f"the model that runs first: {MODEL_HELP}")
    add("b", metavar="B", help="the model that runs second")
    for side in "ab":
        add(f"--data-dir-{side}", metavar="DIR", help=f"where {side.upper()}'s external data is")
    add_model_output(parser, "the model to write")
    add(
        "--connect",
        action="append",
        type=assignment(str),
        metavar="OUTPUT=INPUT",
        help="feed an output of A to an input of B (default: those that have the same name)",
    )
    help = "leave a connected output among the outputs"
    add("--keep-output", action="append", default=[], metavar="NAME", help=help)
    add("--force", action="store_true", help="accept a result that cannot run at every size")


def run(arguments: argparse.Namespace) -> int:
    connections: dict[str, list[str]] = {}
    for output, name in arguments.connect or ():
        connections.setdefault(output, []).append(name)
    with (
        open_address(arguments.a, arguments.data_dir_a) as first,
        open_address(arguments.b, arguments.data_dir_b) as second,
    ):
        kept, force = arguments.keep_output, arguments.force
        merged = edit.merge(first, second, connections or None, keep_outputs=kept, force=force)
        # Inputs may have been shared, and names may have got a prefix.
        inputs, outputs = (names_text(of(merged.graph)) for of in (input_names, output_names))
        write_model(arguments, merged, [first, second])
        note(f"{arguments.output} takes {inputs or 'nothing'} and gives {outputs}")
    return 0
