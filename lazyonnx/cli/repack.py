"""`lazyonnx repack`."""

from __future__ import annotations

import argparse

from ..write.save import save
from .arguments import add_model, add_output, open_model, parse_size
from .display import progress_line


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_output(parser, "the model to write; it may be MODEL itself")
    parser.add_argument(
        "--weights",
        choices=["auto", "inline", "external"],
        default="auto",
        help="where weights go; auto leaves each inline or external, as far as 2 GiB allows",
    )
    parser.add_argument(
        "--shard-size",
        metavar="SIZE",
        type=parse_size,
        help="the most bytes in a data file, as in 2GB or 512MiB; implies external weights",
    )


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model, progress_line("repacking") as progress:
        save(
            model,
            arguments.output,
            weights=arguments.weights,
            shard_size=arguments.shard_size,
            align=True,
            progress=progress,
        )
    return 0
