"""What every command that writes a model shares: its flags, the save, and the notes after it."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..ir.display.text import listing
from ..ir.model import Model
from ..storage.maps import StrPath
from ..write.commit import commit
from ..write.needs import Input
from ..write.options import SaveOptions
from ..write.save import write_pending
from .arguments import parse_size
from .display import note, progress_line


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
    arguments: argparse.Namespace, model: Model, inputs: Sequence[Input], **options: Any
) -> None:
    """Save `model` to `-o`. `inputs` and `options` are as for `write_models`."""
    write_models(arguments, [{arguments.output: model}], inputs, **options)


def write_models(
    arguments: argparse.Namespace,
    groups: Sequence[Mapping[StrPath, Model]],
    inputs: Sequence[Input],
    *,
    align: bool | None = None,
    label: str = "writing",
    expected: int | None = None,
    report: Callable[[], None] | None = None,
) -> None:
    """Save models in one commit, as the flags of `add_model_output` say.

    Each group maps paths to models that share their weights. `inputs` are all that the command
    read: models that are still open, and the paths of other files. None of their files is
    replaced, but for a model that is itself an output. `expected` is about how many bytes it takes.

    On Windows a model that is replaced gets closed, so do not read the inputs afterwards. `report`
    may: it runs once the weights are written, and what it prints appears after the commit.
    """
    options = SaveOptions(arguments.weights, arguments.shard_size, align, arguments.data_name)
    printed = io.StringIO()
    with progress_line(label, expected) as progress, contextlib.ExitStack() as stack:
        saves = []
        for group in groups:
            pending = write_pending(
                group, options, progress, inputs=inputs, deduplicate=len(group) > 1
            )
            saves.append(stack.enter_context(pending))
        if report is not None:
            with contextlib.redirect_stdout(printed):
                report()
        data_reports = commit(saves, report=True)
    for group, (shared, unused) in zip(groups, data_reports, strict=True):
        path = os.fspath(next(iter(group)))
        subject = path if len(group) == 1 else os.path.dirname(path)
        if shared:
            note(
                f"{subject} shares {_list_files(shared, path)} with its source; "
                "for weights of its own, repack it or pass --data-name"
            )
        if unused:
            files = _list_files(unused, path)
            note(f"{subject} no longer uses {files}; delete what no other model needs")
    if report is not None:
        print(printed.getvalue(), end="")


def _list_files(files: Sequence[str], model: str) -> str:
    folder = os.path.realpath(os.path.dirname(model))
    names = [os.path.relpath(file, folder) for file in files]
    return f"the data file{'s' if len(files) > 1 else ''} {listing(names)}"
