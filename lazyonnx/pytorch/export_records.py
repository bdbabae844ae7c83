"""What PyTorch's dynamo exporter records of the program, in the metadata of a model.

    of the graph    p_fc_weight: PARAMETER target='fc.weight'
    of a node       call_function[target=torch.ops.aten.linear.default](args = (%x, %p_fc_weight))
    of a constant   ['fc.weight', 'permute']

The first is the state dict. The second is the call that became the node, here `linear` with the
arguments `[None, "fc.weight"]`. The third lists the values that the constant was computed from.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..graph.scopes import Scope
from ..ir.model import Model
from ..ir.node import Node

SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
FX_NODE = "pkg.torch.onnx.fx_node"
FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"

_ENTRY = re.compile(r"^(\w+): (\w+) target='([^'\n]*)'(.*)$", re.MULTILINE)
_CALL = re.compile(r"target=torch\.ops\.\w+\.(\w+)[\w.]*\]\(args = (.*)")


class TorchCall(NamedTuple):
    """The PyTorch operator that a node came from."""

    operator: str
    arguments: list[str | None]
    """For each argument that is a tensor: its name in the state dict, if it is in there."""

    @property
    def parameters(self) -> list[str]:
        return [name for name in self.arguments if name is not None]


class ExportRecords:
    """The exported program's tensors. There are none in a model from any other exporter."""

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

    def find_call(self, node: Node) -> TorchCall | None:
        found = _CALL.search(node.metadata.get(FX_NODE, ""))
        if found is None:
            return None
        return TorchCall(found[1], [*map(self._arguments.get, re.findall(r"%(\w+)", found[2]))])

    def read_origins(self, scopes: Iterable[Scope]) -> dict[str, list[str]]:
        """For each folded constant, the entries of the state dict that it was computed from."""
        origins = {}
        for scope in scopes if self.state else ():
            for value in scope.body.value_info:
                if FOLDED_FROM in value.metadata:
                    names = re.findall(r"'([^']*)'", value.metadata[FOLDED_FROM])
                    origins[value.name] = [name for name in names if name in self.state]
        return origins
