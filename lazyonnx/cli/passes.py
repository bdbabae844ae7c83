"""The passes that `lazyonnx edit` offers, in the order in which it applies them.

A pass is a function from a model, and the flag's value if it has one, to a model. It also gets
`--force` and `--cast` if it has keywords of those names.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, NamedTuple

from .parsers import assignment, by_name, open_values, parse_dim, parse_shape, parse_symbol


class Values(NamedTuple):
    """What a flag takes."""

    metavar: str
    parse: Callable[[str], Any] = str
    collect: Callable[[list[Any]], Any] | None = list
    """Makes the pass's argument from all uses of the flag. None if it takes one value."""


class Pass(NamedTuple):
    flag: str
    function: str
    """Where it is, as `module:name`. It is imported only if the flag is given."""
    help: str
    values: Values | None = None

    @property
    def name(self) -> str:
        return self.function.rpartition(":")[2]

    @property
    def dest(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")

    def load(self) -> Callable[..., Any]:
        function: Callable[..., Any] = resolve_name(f"lazyonnx.{self.function}")
        return function

    def add_to(self, parser: argparse.ArgumentParser) -> None:
        if self.values is None:
            parser.add_argument(self.flag, action="store_true", default=None, help=self.help)
            return
        metavar, parse, collect = self.values
        action = "append" if collect else "store"
        parser.add_argument(self.flag, action=action, type=parse, metavar=metavar, help=self.help)


def _open_files(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    return by_name((name, open_values(path)) for name, path in pairs)


_FILES = Values("NAME=FILE", assignment(str), _open_files)

# Those that take names come before --rename, so every name is one that the source has.
# fmt: off
PASSES = (
    Pass("--set-metadata", "passes.set_metadata:set_metadata", "set a metadata entry",
         Values("K=V", assignment(str), by_name)),
    Pass("--inline-functions", "passes.inline_functions:inline_functions",
         "replace each call of a function by its nodes"),
    Pass("--freeze-input", "passes.inputs_outputs:freeze_inputs",
         "make an input a weight, from .npy or .pb", _FILES),
    Pass("--hide-weight-inputs", "passes.inputs_outputs:hide_weight_inputs",
         "take the initializers out of the inputs"),
    Pass("--add-output", "passes.inputs_outputs:add_outputs",
         "make inner values outputs, with inferred types", Values("GLOB")),
    Pass("--remove-output", "passes.inputs_outputs:remove_outputs",
         "remove an output; --prune drops what only it needed", Values("NAME")),
    Pass("--opset", "passes.set_opset.set_opset:set_opset",
         "convert to this opset of ai.onnx", Values("N", int, None)),
    Pass("--dynamic-batch", "passes.dynamic_batch.dynamic_batch:make_batch_dynamic",
         "take a batch of any size", Values("SYMBOL", parse_symbol, None)),
    Pass("--set-dim", "passes.set_shapes:set_dims", "fix a symbolic dim everywhere",
         Values("NAME=N", assignment(parse_dim), by_name)),
    Pass("--set-shape", "passes.set_shapes:set_input_shapes", "set an input's or output's shape",
         Values("NAME=1,N,?", assignment(parse_shape), by_name)),
    Pass("--set-tensor", "passes.set_tensors:set_tensors",
         "replace a tensor from .npy or .pb", _FILES),
    Pass("--fold", "passes.fold.fold:fold", "compute shape arithmetic and small constants; prune"),
    Pass("--simplify", "passes.simplify.simplify:simplify",
         "fold; merge equal nodes; drop and join others"),
    Pass("--rename", "passes.rename:rename", "rename a value at every use",
         Values("OLD=NEW", assignment(str), by_name)),
    Pass("--prune", "editor.prune:prune", "drop what no output needs"),
    Pass("--dedupe", "passes.dedupe:dedupe", "keep one copy of equal weights"),
    Pass("--sort", "editor.sort:sort", "put nodes in topological order"),
    Pass("--infer-shapes", "passes.infer_shapes:infer_shapes",
         "declare the type and shape of every value"),
    Pass("--unique-node-names", "passes.rename:unique_node_names",
         "number the nodes whose names repeat"),
    Pass("--ir-version", "editor.ir_version:set_ir_version",
         "set the IR version, if the content allows it", Values("N", int, None)),
)
# fmt: on
