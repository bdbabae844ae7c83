"""`lazyonnx extract`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from ..formats.extraction import extract
from ..ir.model import Model
from ..ir.tensor import Tensor
from ..report.selection import picked, select_tensors
from ..report.wording import printable
from ..write.needs import refuse_overwriting
from .arguments import add_model, add_output, open_model
from .display import progress_line


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    # With nargs="*", argparse would refuse names that follow a flag.
    names = parser.add_argument("names", metavar="NAME", nargs="+", help="a name or a glob")
    names.required, names.default = False, []
    parser.add_argument("--all", action="store_true", help="take every tensor")
    parser.add_argument(
        "--state-dict",
        action="store_true",
        help="use PyTorch's names and orientation; without NAME, take every weight",
    )
    parser.epilog = "Example: lazyonnx extract model.onnx --state-dict -o model.safetensors"
    add_output(parser, "a .npy, .npz, .safetensors or .pb file")


def run(arguments: argparse.Namespace) -> int:
    if bool(arguments.names) == arguments.all and (arguments.all or not arguments.state_dict):
        raise ValueError("give either the names of tensors or --all")
    with open_model(arguments) as model, progress_line("extracting") as progress:
        refuse_overwriting(arguments.output, [model])
        select = _from_state_dict if arguments.state_dict else select_tensors
        renamed = extract(select(model, arguments.names), arguments.output, progress)
    for name, key in renamed.items():
        print(printable(f"{name} is stored as {key}"))
    return 0


def _from_state_dict(model: Model, patterns: Sequence[str]) -> dict[str, Tensor]:
    from ..weights.states import state_dict

    if not (state := state_dict(model)):
        raise ValueError("none of the model's tensors has a name from PyTorch; use --all instead")
    return picked(state, patterns)
