"""`lazyonnx repack`."""

from __future__ import annotations

import argparse
import re

from ..write.save import save
from .arguments import add_model, add_output, open_model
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
        type=_size,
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


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 2GB or 512MiB")
    unit: int = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return round(float(match[1]) * unit)
