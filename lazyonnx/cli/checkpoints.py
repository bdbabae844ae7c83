"""The flags of `lazyonnx edit` that load a checkpoint, and what it says about them."""

from __future__ import annotations

import argparse
from functools import partial
from typing import TYPE_CHECKING

from ..formats.checkpoints import open_checkpoint
from ..ir.display.text import listing, quoted
from ..ir.model import Model
from ..write.needs import Input
from .display import note
from .flags import with_flags

if TYPE_CHECKING:
    from ..pytorch.load_checkpoint import CheckpointReport


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        metavar="PATH",
        help="load PyTorch weights from a .safetensors file or a folder of shards, or merge a PEFT "
        "LoRA adapter",
    )
    parser.add_argument(
        "--base",
        metavar="PATH",
        help="the checkpoint that MODEL was exported from; weights are then matched by value",
    )


def with_checkpoint(model: Model, arguments: argparse.Namespace, inputs: list[Input]) -> Model:
    """The model with the weights of `--checkpoint`. The files that are read join `inputs`."""
    if arguments.checkpoint is None:
        if arguments.base is not None:
            raise ValueError("--base needs --checkpoint")
        return model
    from ..pytorch.load_checkpoint import load_checkpoint

    new = open_checkpoint(arguments.checkpoint)
    base = None if arguments.base is None else open_checkpoint(arguments.base)
    inputs += [*new.files, *(base.files if base else ())]
    return load_checkpoint(
        model,
        new,
        base,
        force=arguments.force,
        report=partial(_show, arguments),
    )


def _show(arguments: argparse.Namespace, report: CheckpointReport) -> None:
    from ..pytorch.load_checkpoint import list_remarks

    matched = len(report.matched)
    line = f"{matched:,} of the checkpoint's {matched + len(report.unused):,} weights matched"
    if any(report.prefix):
        line += f", with the prefix {quoted(report.prefix[0])} read as {quoted(report.prefix[1])}"
    note(line)
    for label, keys in (
        ("merged with LoRA matrices", report.merged),
        ("transposed", report.transposed),
        ("converted", report.converted),
    ):
        if keys:
            note(f"{len(keys):,} {label}: {listing([*map(quoted, keys[:2])], 2, len(keys))}")
    for line in list_remarks(report):
        note(with_flags(line, arguments))
