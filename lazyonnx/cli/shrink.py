"""`lazyonnx shrink`: a model in float16, int8 or int4."""

from __future__ import annotations

import argparse

from ..ir.display.text import names_text, printable, shape_text, size_text
from ..ir.model import Model
from ..passes.shrink.context import Job
from ..passes.shrink.shrink import TARGETS, shrink_job
from .arguments import add_json, add_model, open_model
from .display import print_json
from .saving import add_model_output, write_model

_MOST_SHOWN = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_model_output(parser)
    parser.add_argument(
        "--to",
        choices=TARGETS,
        required=True,
        help="float16 is for GPUs; int8 is the fastest on a CPU; int4 is the smallest",
    )
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="leave these weights, nodes or modules as they are; may be repeated",
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        shrunk, job = shrink_job(model, arguments.to, arguments.exclude)
        before, after = _weight_bytes(model), _weight_bytes(shrunk)

        def report() -> None:
            if arguments.json:
                _print_as_json(job, before, after)
            else:
                _print_as_text(job, before, after, arguments.to)

        write_model(arguments, shrunk, [model], label="shrinking", expected=after, report=report)
    return 0


def _weight_bytes(model: Model) -> int:
    return sum(tensor.nbytes for tensor in model.tensors())


def _print_as_json(job: Job, before: int, after: int) -> None:
    weights = [
        {"name": loss.name, "error": loss.relative, "clamped": loss.clamped} for loss in job.losses
    ]
    print_json({"bytes_before": before, "bytes_after": after, "shrunk": weights, "left": job.left})


def _print_as_text(job: Job, before: int, after: int, to: str) -> None:
    def section(label: str, lines: list[str]) -> None:
        for number, line in enumerate(lines):
            print(printable(f"{'' if number else label:<9}{line}"))

    count = len({id(loss.original) for loss in job.losses})
    sizes = f"{size_text(before)} -> {size_text(after)} ({after / max(1, before):.0%})"
    section("weights", [f"{sizes}, {count:,} shrunk to {to}"])
    left = job.left.most_common(_MOST_SHOWN)
    section("left", [f"{size_text(size):>8}  that {reason}" for reason, size in left])
    worst = sorted(job.losses, key=lambda loss: -loss.relative)[:_MOST_SHOWN]
    section(
        "errors",
        [f"{loss.relative:>8.3%}  {loss.name} {shape_text(loss.original.shape)}" for loss in worst],
    )
    if clamped := [loss.name for loss in job.losses if loss.clamped]:
        section("clamped", [names_text(clamped)])
