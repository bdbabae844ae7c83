"""`lazyonnx diff`: what differs between two models, or between what they compute."""

from __future__ import annotations

import argparse
import math
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .. import edit
from ..ir.display.text import printable, table_lines
from ..ir.model import Model
from ..run.report import report_text
from .arguments import MODEL_HELP, add_json
from .display import print_json, progress_line
from .opening import open_address

if TYPE_CHECKING:
    from ..compare.differences import Difference
    from ..run.stages import Runtime

# After this many lines, only the first few of each kind are shown.
_MOST_LINES, _MOST_OF_A_KIND = 30, 2
_NAME = re.compile(r""" (of )?('([^'\\]|\\.)*'|"([^"\\]|\\.)*")""")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("a", metavar="A", help=f"the old model: {MODEL_HELP}")
    add("b", metavar="B", help="the new one")
    add(
        "--run",
        dest="runtime",
        metavar="MODULE",
        help="compare what they compute, in onnxruntime or in MODULE:CLASS",
    )
    add("--inputs", metavar="FEED.npz", help="for --run: an array for each input, by its name")
    add("--atol", type=float, metavar="X", help="absolute tolerance (default: 0; with --run, 1e-6)")
    add("--rtol", type=float, metavar="X", help="relative tolerance (default: 0; with --run, 1e-3)")
    add("--no-values", action="store_true", help="compare only the types and shapes of tensors")
    add("--data-dir-a", metavar="DIR", help="where the external data of A is")
    add("--data-dir-b", metavar="DIR", help="where the external data of B is")
    add_json(parser)
    parser.epilog = "Exits with 0 if the models, or their outputs, agree, and 1 if they differ."


def run(arguments: argparse.Namespace) -> int:
    if arguments.runtime is None and arguments.inputs is not None:
        raise ValueError("--inputs needs --run, as in --run onnxruntime")
    if arguments.runtime is not None and arguments.no_values:
        raise ValueError("--no-values does not go with --run")
    tolerances = {"atol": arguments.atol, "rtol": arguments.rtol}
    tolerances = {name: given for name, given in tolerances.items() if given is not None}
    with (
        open_address(arguments.a, arguments.data_dir_a) as a,
        open_address(arguments.b, arguments.data_dir_b) as b,
    ):
        if arguments.runtime is not None:
            _diff_outputs(a, b, arguments, tolerances)
        else:
            _print_differences(
                edit.diff(a, b, values=not arguments.no_values, **tolerances), arguments
            )
    return int(arguments.status)


def _print_differences(differences: Iterable[Difference], arguments: argparse.Namespace) -> None:
    counts, largest, hidden = Counter[str](), dict[str, "Difference"](), 0
    for number, difference in enumerate(differences):
        arguments.status = 1
        if arguments.json:
            print_json(_for_json(difference))
            continue
        kind = f"{difference.kind} {_NAME.sub('', difference.place)}"
        counts[kind] += 1
        if (difference.max_abs or 0) > (largest[kind].max_abs or 0 if kind in largest else 0):
            largest[kind] = difference
        if number < _MOST_LINES or counts[kind] <= _MOST_OF_A_KIND:
            print(printable(str(difference)))
        else:
            hidden += 1
    if hidden:
        print(f"\n{counts.total():,} differences, of which {hidden:,} are shown only by --json:")
        most = {kind: f"most in {d.place}, by {d.max_abs:.3g}" for kind, d in largest.items()}
        rows = [[f"{count:,}", kind, most.get(kind, "")] for kind, count in counts.most_common()]
        print(*map(printable, table_lines(rows, "><<")), sep="\n")


def _diff_outputs(
    a: Model, b: Model, arguments: argparse.Namespace, tolerances: dict[str, Any]
) -> None:
    from ..formats.npy import read_npz

    feed = {} if arguments.inputs is None else read_npz(arguments.inputs)
    runtime = _import_runtime(arguments.runtime)
    with progress_line("running") as progress:
        report = edit.diff_outputs(a, b, feed, runtime=runtime, progress=progress, **tolerances)
    arguments.status = int(not report.agree)
    if arguments.json:
        print_json({"agree": report.agree, **_for_json(report)})
    else:
        flags = (f"--exclude {shlex.quote(pattern)}" for pattern in report.exclude)
        print(report_text(report, " ".join(flags)))


def _import_runtime(name: str) -> Runtime:
    from pkgutil import resolve_name

    try:
        runtime: Runtime = resolve_name(name if ":" in name else f"{name}:InferenceSession")
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"the runtime {name!r} cannot be loaded: {error}") from None
    return runtime


def _for_json(value: Any) -> Any:
    """Reports as objects, and "inf" for an infinity, which JSON lacks."""
    if hasattr(value, "_asdict"):
        return {key: _for_json(each) for key, each in value._asdict().items()}
    if isinstance(value, (list, tuple)):
        return [*map(_for_json, value)]
    return "inf" if value == math.inf else value
