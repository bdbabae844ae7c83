"""`lazyonnx edit`: any number of changes to a model, written in one pass."""

from __future__ import annotations

import argparse
from collections import Counter
from functools import partial
from typing import Any

from .. import edit
from ..editor.refusals import check_only_the_result
from ..graph.operators import op_counts
from ..graph.scopes import walk
from ..ir.display.text import printable, table_lines
from ..ir.model import Model
from ..write.needs import Input
from .arguments import add_model, open_model
from .checkpoints import add_checkpoint, with_checkpoint
from .parsers import by_name
from .passes import PASSES, Pass
from .saving import add_model_output, write_model


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_model_output(parser)
    parser.epilog = (
        "Edits apply in the order above. Flags with a value may be repeated. "
        "Every NAME is one that MODEL has now."
    )
    add_checkpoint(parser)
    for each in PASSES:
        each.add_to(parser)
    add = parser.add_argument
    for flag, metavar, help in (
        ("--remove-metadata", "K", "remove a metadata entry"),
        ("--set-tensors", "FILE", "as --set-tensor, for each tensor of a .safetensors file"),
    ):
        add(flag, action="append", default=[], metavar=metavar, help=help)
    add("--cast", action="store_true", help="convert new values to their tensor's element type")
    add(
        "--force",
        action="store_true",
        help="accept shapes and types that contradict the model's, a part of a checkpoint, or a "
        "result that cannot run",
    )


def run(arguments: argparse.Namespace) -> int:
    chosen, inputs = _read_flags(arguments)
    with open_model(arguments) as model:
        inputs.insert(0, model)
        with check_only_the_result() as check:
            edited = with_checkpoint(model, arguments, inputs)
            for each in PASSES:
                if each.flag == "--rename":
                    unrenamed = edited
                if each.flag in chosen:
                    edited = _apply(each, edited, chosen[each.flag], arguments)
        if arguments.rename:  # the check finds the original's values by their names
            check(edit.prune(unrenamed) if arguments.prune else unrenamed, model, arguments.force)
        else:
            check(edited, model, arguments.force)
        report = partial(_print_counts, model, edited) if arguments.simplify else None
        write_model(arguments, edited, inputs, report=report)
    return 0


def _print_counts(source: Model, edited: Model) -> None:
    """The operators whose number has changed, in subgraphs and functions too, and the totals."""
    before, after = _count_operators(source), _count_operators(edited)
    changed = [name for name in sorted(before | after) if before[name] != after[name]]
    counts = [(name, before[name], after[name]) for name in changed]
    counts.append(("all nodes", before.total(), after.total()))
    rows = [(printable(name), f"{old:,}", f"{new:,}") for name, old, new in counts]
    print(*table_lines([("operator", "before", "after"), *rows], "<>>"), sep="\n")


def _count_operators(model: Model) -> Counter[str]:
    return sum((op_counts(scope.body, nested=False) for scope in walk(model)), Counter[str]())


def _read_flags(arguments: argparse.Namespace) -> tuple[dict[str, Any], list[Input]]:
    """The argument for each pass that is asked for, by its flag, and the files that those read."""
    chosen = {}
    for each in PASSES:
        if (given := getattr(arguments, each.dest)) is not None:
            collect = each.values and each.values.collect
            chosen[each.flag] = collect(given) if collect else given
    inputs: list[Input] = [*arguments.set_tensors]
    for flag, pairs in (
        ("--set-tensor", arguments.set_tensor),
        ("--freeze-input", arguments.freeze_input),
    ):
        inputs += (*chosen.get(flag, {}).values(), *(path for _, path in pairs or ()))
    tensors = [
        item for path in arguments.set_tensors for item in edit.open_safetensors(path).items()
    ]
    removed = [(key, None) for key in arguments.remove_metadata]
    for flag, more in (("--set-tensor", tensors), ("--set-metadata", removed)):
        if more:
            chosen[flag] = by_name([*chosen.get(flag, {}).items(), *more])
    return chosen, inputs


def _apply(chosen: Pass, model: Model, value: Any, arguments: argparse.Namespace) -> Model:
    function = chosen.load()
    keywords = {"force", "cast"}.intersection(function.__kwdefaults__ or ())
    options = {name: getattr(arguments, name) for name in keywords}
    values = () if chosen.values is None else (value,)
    edited: Model = function(model, *values, **options)
    return edited
