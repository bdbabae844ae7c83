"""What PyTorch's dynamo exporter records of the program: its parameters, and each node's call."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..ir.model import Model
from ..ir.node import Node

SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
FX_NODE = "pkg.torch.onnx.fx_node"

# As in "b_bn_running_var: BUFFER target='bn.running_var' persistent=True".
_ENTRY = re.compile(r"^(\w+): (\w+) target='([^'\n]*)'(.*)$", re.MULTILINE)
# As in "%y : ... call_function[target=torch.ops.aten.linear.default](args = (%x, %p_fc_weight)".
_CALL = re.compile(r"target=torch\.ops\.\w+\.(\w+)[\w.]*\]\(args = (.*)")


class Call(NamedTuple):
    """The PyTorch operator that a node came from."""

    operator: str
    arguments: list[str | None]
    """For each argument that is a tensor: its name in the state dict, if it is in there."""

    @property
    def parameters(self) -> list[str]:
        return [name for name in self.arguments if name is not None]


class Signature:
    """The exported program's tensors. It is empty for a model from any other exporter."""

    def __init__(self, model: Model) -> None:
        self._arguments: dict[str, str] = {}
        self.others: set[str] = set()
        """The constants and buffers that a state dict leaves out."""
        for argument, kind, name, rest in _ENTRY.findall(model.graph.metadata.get(SIGNATURE, "")):
            if kind == "PARAMETER" or (kind == "BUFFER" and "persistent=False" not in rest):
                self._arguments[argument] = name
            else:
                self.others.add(name)
        self.state = set(self._arguments.values())
        """The names in the state dict."""

    def call_of(self, node: Node) -> Call | None:
        found = _CALL.search(node.metadata.get(FX_NODE, ""))
        if found is None:
            return None
        return Call(found[1], [*map(self._arguments.get, re.findall(r"%(\w+)", found[2]))])
