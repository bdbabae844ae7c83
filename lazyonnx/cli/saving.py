"""What every command that writes a model shares: its flags, the save, and the notes after it."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from ..ir.model import Model
from ..write.needs import Input
from ..write.options import Options
from ..write.save import save_derived
from .arguments import parse_size
from .display import note, progress_line

_MOST_NAMED = 8


def add_model_output(
    parser: argparse.ArgumentParser,
    help: str = "the model to write; it may be MODEL itself",
    names: tuple[str, ...] | None = None,
) -> None:
    """Add `-o` and the flags that place weights. With `names`, `-o` takes one path for each."""
    add = parser.add_argument
    count = len(names) if names else None
    add("-o", "--output", metavar=names or "OUT", nargs=count, required=True, help=help)
    add(
        "--weights",
        choices=["auto", "inline", "external"],
        default="auto",
        help="where weights go; auto leaves each inline or external, as far as 2 GiB allows",
    )
    add(
        "--shard-size",
        metavar="SIZE",
        type=parse_size,
        help="the most bytes in a data file, as in 2GB or 512MiB; implies external weights",
    )
    add(
        "--data-name",
        metavar="NAME",
        help="the data file's name, as in model.onnx_data; implies external weights",
    )


def write_model(
    arguments: argparse.Namespace,
    model: Model,
    inputs: Sequence[Input],
    *,
    path: str | None = None,
    align: bool | None = None,
    label: str = "writing",
    expected: int | None = None,
) -> None:
    """Save `model` to `-o`, or to `path`, as the flags of `add_model_output` say.

    `inputs` are all that the command read: models that are still open, and the paths of other
    files. None of their files is replaced, but for a model that is itself the output. A command
    with several outputs writes such a one last. `expected` is about how many bytes it will take.
    """
    path = arguments.output if path is None else path
    options = Options(arguments.weights, arguments.shard_size, align, arguments.data_name)
    with progress_line(label, expected) as progress:
        saved = save_derived(model, path, options, inputs, progress)
    if saved.shared:
        note(
            f"{path} shares {_listed(saved.shared, path)} with its source; "
            "for weights of its own, repack it or pass --data-name"
        )
    if saved.unused:
        note(
            f"{path} no longer uses {_listed(saved.unused, path)}; delete what no other model needs"
        )


def _listed(files: Sequence[str], model: str) -> str:
    folder = os.path.realpath(os.path.dirname(model))
    names = [os.path.relpath(file, folder) for file in files[:_MOST_NAMED]]
    more = f" and {len(files) - len(names):,} more" if len(files) > len(names) else ""
    return f"the data file{'s' if len(files) > 1 else ''} {', '.join(names)}{more}"
