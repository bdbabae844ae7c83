"""`lazyonnx shrink`: a model in float16, int8 or int4, or widened to float32."""

from __future__ import annotations

import argparse

from ..ir.display.text import printable, shape_text, size_text
from ..ir.model import Model
from ..passes.shrink.context import Report
from ..passes.shrink.shrink import BLOCK_SIZES, TARGETS, shrink_with_report
from .arguments import add_json, add_model, open_model
from .display import print_json
from .saving import add_model_output, write_model

_MOST_SHOWN = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_model_output(parser)
    add = parser.add_argument
    add(
        "--to",
        choices=TARGETS,
        required=True,
        help="int8 suits most CPUs; int4 is the smallest; float16 is for GPUs; float32 widens",
    )
    add(
        "--weights-only",
        action="store_true",
        help="lose the least: keep activations in float, or round them in small blocks",
    )
    add(
        "--block-size",
        type=int,
        choices=BLOCK_SIZES,
        metavar="N",
        help="weights that share a scale, in int4 and with --weights-only (default: 32)",
    )
    add(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="leave these weights, nodes or modules as they are; may be repeated",
    )
    add("--jobs", type=int, default=1, metavar="N", help="threads to use (default: 1)")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        before = _count_weight_bytes(model)
        shrunk, done = shrink_with_report(
            model,
            arguments.to,
            arguments.exclude,
            arguments.weights_only,
            arguments.block_size,
            arguments.jobs,
        )
        after = _count_weight_bytes(shrunk)

        def report() -> None:
            if arguments.json:
                _print_as_json(done, before, after)
            else:
                _print_as_text(done, before, after, arguments.to)

        write_model(arguments, shrunk, [model], label="shrinking", expected=after, report=report)
    return 0


def _count_weight_bytes(model: Model) -> int:
    return sum(tensor.nbytes for tensor in model.tensors())


def _print_as_json(report: Report, before: int, after: int) -> None:
    roundings = report.schedule.roundings
    print_json(
        {
            "bytes_before": before,
            "bytes_after": after,
            "shrunk": [{"name": r.name, "error": r.relative_error} for r in roundings],
            "left": report.skipped_bytes,
            "activations": report.activations,
        }
    )


def _print_as_text(report: Report, before: int, after: int, to: str) -> None:
    def section(label: str, lines: list[str]) -> None:
        for number, line in enumerate(lines):
            print(printable(f"{'' if number else label:<13}{line}"))

    sizes = f"{size_text(before)} -> {size_text(after)} ({after / max(1, before):.0%})"
    verb = "widened" if to == "float32" else "shrunk"
    section("weights", [f"{sizes}, {report.changed_weights:,} {verb} to {to}"])
    skipped = report.skipped_bytes.most_common(_MOST_SHOWN)
    section("left", [f"{size_text(size):>8}  that {reason}" for reason, size in skipped])
    ways = [
        f"{how} in {count:,} layer{'s' * (count != 1)}"
        for how, count in report.activations.most_common()
    ]
    section("activations", ["float32, inputs and outputs too"] if to == "float32" else ways)
    worst = sorted(report.schedule.roundings, key=lambda each: -each.relative_error)
    lines = [
        f"{each.relative_error:>8.3%}  {each.name} {shape_text(each.shape)}"
        for each in worst[:_MOST_SHOWN]
    ]
    if lines:
        section("rounding", [*lines, "of single weights; compare the outputs to judge the model"])
