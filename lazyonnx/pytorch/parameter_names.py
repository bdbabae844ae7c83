"""Which of PyTorch's parameters a stored tensor stands for, wherever it is read.

Exporters keep the name of a parameter that an operator takes as it is. They compute the rest ahead:
a Linear's matrix is transposed and gets a generated name, and a batch norm is folded into its Conv.
They also store equal tensors once. So a name belongs to a use of a tensor, and not to the tensor.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ..graph.constants import Weight, cast_type, stored_weights, transposes, weight_uses
from ..graph.modules import ModuleNode, Modules, lineage, named_module
from ..graph.scopes import NodeRef, top_scopes
from ..ir.datatype import LAYOUTS, DataType
from ..ir.model import Model
from ..ir.node import Node
from ..schema.attributes import attribute_of

_GENERATED = re.compile(r"::|/|^$|^(val_|_v_|_val_)?\d+$|\.weight_(scales?|zero_points?)$")
_QUANTIZED = {
    dtype for dtype, layout in LAYOUTS.items() if layout.bits <= 8 and "int" in layout.values
}
_AFFINE = ("", "weight", "bias")
_ROLES = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"), _AFFINE),
    **{f"{kind}Normalization": _AFFINE for kind in ("Layer", "RMS", "Group", "Instance")},
    "BatchNormalization": (*_AFFINE, "running_mean", "running_var"),
    "Gather": ("weight",),
    "Mul": ("weight", "weight"),
    "Add": ("bias", "bias"),
}
"""What PyTorch's modules call each input of an operator."""
_FOLDED_INTO = ("Conv", "ConvTranspose", "Gemm")
_PRODUCTS = ("MatMul", "Gemm", "Conv", "LSTM", "GRU", "RNN")


@dataclass(frozen=True, eq=False)
class Use:
    """An input of a node that is a stored tensor, directly or by Identity, Cast and Transpose."""

    weight: Weight
    consumer: ModuleNode | None
    """None stands for the tensor's own name, if no consumer goes by that."""
    slot: int = 0
    way: tuple[NodeRef, ...] = ()
    """The nodes between the tensor and the consumer."""
    name: str | None = None
    """The parameter, if it is known."""
    transposed: bool = False
    """Whether the stored tensor is the parameter's transpose."""
    flat: bool = False
    """Whether the parameter is a vector, and the stored tensor has axes of size 1 as well."""
    folded: bool = False
    """Whether the stored tensor was computed from the parameter and others."""
    inferred: bool = False
    """Whether only the graph gives the name. A `weight * scale` would look just the same."""

    @property
    def is_weight(self) -> bool:
        """False for a tensor without a name that may as well be a mask or a table."""
        if self.consumer is None or self.name or self.folded:
            return self.consumer is not None
        product = any(part in self.consumer.node.op_type for part in _PRODUCTS)
        return product and self.weight.field == "initializers" and len(self.shape) > 1

    @property
    def module(self) -> str:
        return "" if self.consumer is None else self.consumer.module

    @property
    def turned(self) -> bool:
        """Whether the consumer gets the stored tensor's transpose."""
        return transposes(self.way)

    @property
    def dtype(self) -> DataType:
        """The element type that the consumer gets."""
        return cast_type(self.way) or self.weight.tensor.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The parameter's shape."""
        tensor = self.weight.tensor
        return (tensor.size,) if self.flat else tensor.shape[:: -1 if self.transposed else 1]


class Parameters:
    """The uses of every tensor in a model that may come from a checkpoint."""

    def __init__(self, model: Model) -> None:
        self.signature = Signature(model)
        self.bodies = [each for scope in top_scopes(model) for each in Modules(scope).walk()]
        self.by_weight: list[list[Use]] = []
        for modules in self.bodies:
            for weight in stored_weights(modules.scope, model.ir_version):
                dtype, own = weight.tensor.dtype, self._own_name(weight)
                if dtype in LAYOUTS and (own or dtype.is_float or dtype in _QUANTIZED):
                    self.by_weight.append(self._uses(modules, weight, own))
        self.uses = [use for uses in self.by_weight for use in uses]

    def unexplained(self) -> list[Use]:
        """The uses of tensors that are no parameter as it is, and may be computed from some."""
        return [
            use
            for use in self.uses
            if use.consumer and (use.folded or not use.name)
            if use.weight.name not in self.signature.others
        ]

    def _own_name(self, weight: Weight) -> str | None:
        name, state = weight.name, self.signature.state
        # `shrink` stores a small weight twice if nodes of both precisions take it.
        if weight.scope.index.defines(original := name.removesuffix("_float16")):
            name = original
        if name in state:
            return name
        if _GENERATED.search(name) or name in self.signature.others:
            return None
        if weight.tensor.dtype in _QUANTIZED and "weight" in name.rpartition(".")[2]:
            return None
        if weight.field == "nodes" and not weight.tensor.dtype.is_float:
            return None
        plain = not state and weight.field == "initializers"
        return name if plain or named_module(name) is not None else None

    def _uses(self, modules: Modules, weight: Weight, own: str | None) -> list[Use]:
        found = [
            Use(weight, modules.locate(ref), slot, via) for ref, slot, via in weight_uses(weight)
        ]
        if weight.field == "initializers" or own:
            found = [self._named(use, own, len(found) > 1) for use in found]
        if own and not self.signature.state and any(u.module == named_module(own) for u in found):
            found = [self._borrowed(use, own) for use in found]
        if own and not any(use.name == own or use.folded for use in found):
            first = next((use for use in found if use.name), Use(weight, None))
            found.append(Use(weight, None, name=own, transposed=first.transposed))
        return found

    def _named(self, use: Use, own: str | None, shared: bool) -> Use:
        assert use.consumer is not None
        node = use.consumer.node
        if use.way and use.way[0].node.op_type == "Identity":
            # The legacy exporter gives each copy of a tensor an Identity, under the copy's name.
            copy = use.way[0].node.outputs[0]
            own = copy if named_module(copy) is not None else None if "::" in copy else own
        call, role = self.signature.call_of(node), _role(node, use.slot)
        if node.op_type in _FOLDED_INTO and use.slot and call and "batch_norm" in call.operator:
            return replace(use, name=own, folded=True)
        if call is not None and self.signature.state:
            return self._by_call(use, own, call, role, shared)
        if own is not None:
            return replace(use, name=own)
        if use.weight.tensor.dtype in _QUANTIZED or not role:
            return use
        return self._by_place(use, role)

    def _borrowed(self, use: Use, own: str) -> Use:
        """Where another module reads a parameter as its own, as a tied head does, name it so."""
        assert use.consumer is not None
        home, _, role = own.rpartition(".")
        related = not use.module or use.module in lineage(home) or home in lineage(use.module)
        if related or use.name != own or _role(use.consumer.node, use.slot) != role:
            return use
        if use.consumer.node.op_type in ("MatMul", "Gemm") and role == "weight":
            linear = _linear_orientation(use) is False and self._is_only_matrix(use)
            return replace(use, name=f"{use.module}.weight") if linear else use
        return replace(use, name=f"{use.module}.{role}")

    def _by_call(self, use: Use, own: str | None, call: Call, role: str, shared: bool) -> Use:
        """Name a use by the arguments of the operator that the exporter saw."""
        assert use.consumer is not None
        node, given = use.consumer.node, call.parameters
        fitting = [name for name in given if role and name.endswith(role)]
        if use.weight.tensor.dtype in _QUANTIZED:
            return replace(use, name=own)
        if call.operator == "linear" and (transposed := _linear_orientation(use)) is not None:
            name = call.arguments[1] if len(call.arguments) > 1 else None
            return replace(use, name=name or own, transposed=transposed and name is not None)
        if call.operator in ("group_norm", "prelu") and _is_channel_vector(use):
            return replace(use, name=next(iter(fitting), None), flat=True)
        if own is None or (call.operator == "group_norm" and node.op_type.startswith("Instance")):
            return use
        if own not in self.signature.state:
            return replace(use, name=own)
        local = f"{use.module}.{own.rpartition('.')[2]}"
        if local in self.signature.state and (call.operator == "embedding" or not given):
            return replace(use, name=local)  # tied parameters are one argument
        if shared and len(fitting) == 1 and (own not in given or node.op_type != "Add"):
            return replace(use, name=fitting[0])
        return replace(use, name=given[0] if shared and len(given) == 1 else own)

    def _by_place(self, use: Use, role: str) -> Use:
        """Name a tensor that has a generated name, by the module and the input that read it."""
        assert use.consumer is not None
        op_type, module = use.consumer.node.op_type, use.module
        name = f"{module}.{role}" if module else None
        if (transposed := _linear_orientation(use)) is not None:
            if (bias := self._bias_after(use.consumer)) is not None:
                name = bias.removesuffix("bias") + "weight"
            elif not self._is_only_matrix(use):
                name = None
            return replace(use, name=name, transposed=transposed, inferred=True)
        if op_type in ("Conv", "ConvTranspose"):
            return replace(use, name=name, folded=True)
        if _is_channel_vector(use) and (op_type == "PRelu" or module in self._group_norms):
            return replace(use, name=name, flat=True, inferred=True)
        return use

    def _bias_after(self, product: ModuleNode) -> str | None:
        """The name of the bias that is added to a product, if it is one of the same module."""
        modules, node = product.modules, product.node
        after = [r for output in node.outputs[:1] for r in modules.consumers(output)]
        added = [*node.inputs[2:]]
        if len(after) == 1 and after[0].node.op_type == "Add" and after[0].module == product.module:
            added += after[0].node.inputs
        biases = (name for name in added if name.endswith("bias") and not _GENERATED.search(name))
        return next((name for name in biases if _pairs_with_weight(name)), None)

    def _is_only_matrix(self, use: Use) -> bool:
        """Whether the use's module multiplies by no other matrix, as a Linear does not."""
        return len(self._matrices.get(use.module, ())) <= 1

    @cached_property
    def _matrices(self) -> dict[str, set[str]]:
        """By module: the second inputs of its products, in the body that has the most of them."""
        most: dict[str, set[str]] = {}
        for modules in self.bodies:
            found: dict[str, set[str]] = {}
            for node, module in zip(modules.scope.body.nodes, modules.of_nodes, strict=True):
                if node.op_type in ("MatMul", "Gemm") and len(node.inputs) > 1:
                    found.setdefault(module, set()).add(_original(modules, node.inputs[1]))
            most |= {m: names for m, names in found.items() if len(names) > len(most.get(m, ()))}
        return most

    @cached_property
    def _group_norms(self) -> set[str]:
        """A GroupNorm is exported as an InstanceNormalization, a Mul and an Add."""
        inside: dict[str, set[str]] = {}
        for modules in self.bodies:
            for node, module in zip(modules.scope.body.nodes, modules.of_nodes, strict=True):
                inside.setdefault(module, set()).add(node.op_type)
        return {m for m, ops in inside.items() if {"InstanceNormalization", "Reshape"} <= ops}


def _original(modules: Modules, name: str) -> str:
    index = modules.scope.index
    at = index.producer(index.names.add(name))
    copied = at >= 0 and index.nodes[at].op_type == "Identity" and index.nodes[at].inputs
    return index.nodes[at].inputs[0] if copied else name


def _role(node: Node, slot: int) -> str:
    roles = _ROLES.get(node.op_type, ())
    return roles[slot] if slot < len(roles) else ""


def _pairs_with_weight(bias: str) -> bool:
    """`fc.bias` and attention's `in_proj_bias` do; `relative_bias` does not."""
    return bias.rpartition(".")[2] in ("bias", "in_proj_bias")


def _linear_orientation(use: Use) -> bool | None:
    """Whether the matrix of a Linear, which computes `x @ weight.T`, is stored transposed."""
    assert use.consumer is not None
    node = use.consumer.node
    if node.op_type not in ("MatMul", "Gemm") or use.slot != 1 or len(use.weight.tensor.shape) != 2:
        return None
    return use.turned == bool(attribute_of(node, "transB", 0))


def _is_channel_vector(use: Use) -> bool:
    assert use.consumer is not None
    shape = use.weight.tensor.shape
    scaled = use.consumer.node.op_type in ("Mul", "Add", "PRelu")
    return scaled and len(shape) > 1 and max(shape) == use.weight.tensor.size


# What PyTorch's dynamo exporter records of the program: its parameters, and each node's call.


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
