"""Which of PyTorch's parameters a stored tensor stands for, wherever it is read.

Exporters keep the name of a parameter that an operator takes as it is. They compute the rest ahead:
a Linear's matrix is transposed and gets a generated name, and a batch norm is folded into its Conv.
They also store equal tensors once. So a name belongs to a use of a tensor, and not to the tensor:

    node                                            the use of its weight
    /embed/Gather(embed.weight, ids)                embed.weight, by its own name
    /head/MatMul(x, Transpose(embed.weight))        head.weight, by the module that borrows it
    /fc/MatMul(x, onnx::MatMul_7)                   fc.weight transposed, by its place
    /conv/Conv(x, onnx::Conv_8)                     conv.weight folded, by its place

The dynamo exporter records the call behind each node, and that gives the name instead.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property

from ..graph.constants import Weight, stored_weights, weight_uses
from ..graph.modules import ModuleNode, Modules, lineage, named_module
from ..graph.scopes import top_scopes
from ..ir.datatype import LAYOUTS, DataType
from ..ir.model import Model
from ..ir.node import Node
from .export_records import ExportRecords, TorchCall
from .genai_names import has_genai_names, rename_for_pytorch
from .parameter_use import ParameterUse

_GENERATED = re.compile(r"::|/|^$|^(val_|_v_|_val_)?\d+$|\.weight_(scales?|zero_points?)$")
_DYNAMO_LITERAL = re.compile(r"val_\d|scalar_tensor")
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


class Parameters:
    """The uses of every tensor in a model that may come from a checkpoint."""

    def __init__(self, model: Model, rename_genai: bool = True) -> None:
        self.records = ExportRecords(model)
        self.bodies = [each for scope in top_scopes(model) for each in Modules(scope).walk()]
        self.by_weight: list[list[ParameterUse]] = []
        for modules in self.bodies:
            for weight in stored_weights(modules.scope, model.ir_version):
                own = self._read_own_name(weight)
                if weight.tensor.dtype in LAYOUTS and (own or self.may_hold_weights(weight)):
                    self.by_weight.append(self._find_uses(modules, weight, own))
        if rename_genai and has_genai_names(use.weight.name for use in self.uses):
            for uses in self.by_weight:
                # A weight goes by its stored name only if nothing reads it.
                read = [use for use in uses if use.consumer is not None] or uses
                uses[:] = [part for use in read for part in rename_for_pytorch(use)]

    @property
    def uses(self) -> list[ParameterUse]:
        return [use for uses in self.by_weight for use in uses]

    def list_unexplained(self) -> list[ParameterUse]:
        """The uses of tensors that are no parameter as it is, and may be computed from some."""
        return [
            use
            for use in self.uses
            if use.consumer and (use.folded or not use.name)
            if use.weight.name not in self.records.others
        ]

    @cached_property
    def origins(self) -> dict[str, list[str]]:
        """By stored tensor: the parameters that the dynamo exporter computed it from."""
        return self.records.read_origins(modules.scope for modules in self.bodies)

    @cached_property
    def has_lost_records(self) -> bool:
        """Whether dynamo exported the model, as its names show, and a tool dropped the metadata."""
        names = (node.name for modules in self.bodies for node in modules.scope.body.nodes)
        return not self.records.state and any(name.startswith("node_") for name in names)

    def is_derived(self, weight: Weight) -> bool:
        """Whether the exporter says that it computed a tensor from the state dict.

        The legacy exporter makes an initializer of such a value, and a Constant of any other.
        """
        is_generated = weight.field == "initializers" and weight.name.startswith("onnx::")
        return is_generated or bool(self.origins.get(weight.name))

    def may_hold_weights(self, weight: Weight) -> bool:
        """False for shapes, and for the program's own masks and indices."""
        dtype = weight.tensor.dtype
        if dtype.is_float or dtype in _QUANTIZED or self.origins.get(weight.name):
            return True
        is_mask = dtype == DataType.BOOL or (weight.tensor.size > 1 and _is_index(weight))
        return is_mask and not is_literal(weight) and weight.name not in self.origins

    def _read_own_name(self, weight: Weight) -> str | None:
        name, state = weight.name, self.records.state
        # `shrink` stores a small weight twice if nodes of both precisions take it.
        if weight.scope.index.defines(original := name.removesuffix("_float16")):
            name = original
        if name in state:
            return name
        if _GENERATED.search(name) or name in self.records.others:
            return None
        if weight.tensor.dtype in _QUANTIZED and "weight" in name.rpartition(".")[2]:
            return None
        if weight.field == "nodes" and not weight.tensor.dtype.is_float:
            return None
        plain = not state and weight.field == "initializers"
        return name if plain or named_module(name) is not None else None

    def _find_uses(self, modules: Modules, weight: Weight, own: str | None) -> list[ParameterUse]:
        found = [
            ParameterUse(weight, modules.locate(ref), slot, via)
            for ref, slot, via in weight_uses(weight)
        ]
        if weight.field == "initializers" or own:
            found = [self._name_use(use, own, len(found) > 1) for use in found]
        if own and not self.records.state and any(u.module == named_module(own) for u in found):
            found = [self._name_borrower(use, own) for use in found]
        if own and not any(use.name == own or use.folded for use in found):
            first = next((use for use in found if use.name), ParameterUse(weight, None))
            found.append(ParameterUse(weight, None, name=own, transposed=first.transposed))
        return found

    def _name_use(self, use: ParameterUse, own: str | None, shared: bool) -> ParameterUse:
        assert use.consumer is not None
        node = use.consumer.node
        if use.via and use.via[0].node.op_type == "Identity":
            # The legacy exporter gives each copy of a tensor an Identity, under the copy's name.
            copy = use.via[0].node.outputs[0]
            own = copy if named_module(copy) is not None else None if "::" in copy else own
        call, role = self.records.find_call(node), _find_role(node, use.slot)
        if node.op_type in _FOLDED_INTO and use.slot and call and "batch_norm" in call.operator:
            return replace(use, name=own, folded=True)
        if call is not None and self.records.state:
            return self._name_by_call(use, own, call, role, shared)
        if own is not None:
            return replace(use, name=own)
        if use.weight.tensor.dtype in _QUANTIZED or not role:
            return use
        return self._name_by_place(use, role)

    def _name_borrower(self, use: ParameterUse, own: str) -> ParameterUse:
        """Where another module reads a parameter as its own, as a tied head does, name it so."""
        assert use.consumer is not None
        home, _, role = own.rpartition(".")
        related = not use.module or use.module in lineage(home) or home in lineage(use.module)
        if related or use.name != own or _find_role(use.consumer.node, use.slot) != role:
            return use
        if use.consumer.node.op_type in ("MatMul", "Gemm") and role == "weight":
            linear = use.inputs_first is False and self._is_only_matrix(use)
            return replace(use, name=f"{use.module}.weight") if linear else use
        return replace(use, name=f"{use.module}.{role}")

    def _name_by_call(
        self, use: ParameterUse, own: str | None, call: TorchCall, role: str, shared: bool
    ) -> ParameterUse:
        """Name a use by the arguments of the operator that the exporter saw."""
        assert use.consumer is not None
        node, given = use.consumer.node, call.parameters
        fitting = [name for name in given if role and name.endswith(role)]
        if use.weight.tensor.dtype in _QUANTIZED:
            return replace(use, name=own)
        if call.operator == "linear" and use.inputs_first is not None:
            name = call.arguments[1] if len(call.arguments) > 1 else None
            return replace(use, name=name or own, transposed=use.inputs_first and name is not None)
        if call.operator in ("group_norm", "prelu") and _is_channel_vector(use):
            return replace(use, name=next(iter(fitting), None), flat=True)
        if own is None or (call.operator == "group_norm" and node.op_type.startswith("Instance")):
            return use
        if own not in self.records.state:
            return replace(use, name=own)
        local = f"{use.module}.{own.rpartition('.')[2]}"
        if local in self.records.state and (call.operator == "embedding" or not given):
            return replace(use, name=local)  # tied parameters are one argument
        if shared and len(fitting) == 1 and (own not in given or node.op_type != "Add"):
            return replace(use, name=fitting[0])
        return replace(use, name=given[0] if shared and len(given) == 1 else own)

    def _name_by_place(self, use: ParameterUse, role: str) -> ParameterUse:
        """Name a tensor that has a generated name, by the module and the input that read it."""
        assert use.consumer is not None
        op_type, module = use.consumer.node.op_type, use.module
        name = f"{module}.{role}" if module else None
        if use.inputs_first is not None:
            if (bias := self._find_bias_after(use.consumer)) is not None:
                name = bias.removesuffix("bias") + "weight"
            elif not self._is_only_matrix(use):
                name = None
            return replace(use, name=name, transposed=use.inputs_first, inferred=True)
        if op_type in ("Conv", "ConvTranspose"):
            return replace(use, name=name, folded=True)
        if _is_channel_vector(use) and (op_type == "PRelu" or module in self._group_norms):
            return replace(use, name=name, flat=True, inferred=True)
        return use

    def _find_bias_after(self, product: ModuleNode) -> str | None:
        """The name of the bias that is added to a product, if it is one of the same module."""
        modules, node = product.modules, product.node
        after = [r for output in node.outputs[:1] for r in modules.consumers(output)]
        added = [*node.inputs[2:]]
        if len(after) == 1 and after[0].node.op_type == "Add" and after[0].module == product.module:
            added += after[0].node.inputs
        biases = (name for name in added if name.endswith("bias") and not _GENERATED.search(name))
        return next((name for name in biases if _pairs_with_weight(name)), None)

    def _is_only_matrix(self, use: ParameterUse) -> bool:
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
                    found.setdefault(module, set()).add(_skip_identity(modules, node.inputs[1]))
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


def is_literal(weight: Weight) -> bool:
    """Whether a tensor is the value of a Constant node, or was before a tool moved it."""
    if weight.field == "nodes" or "/Constant" in weight.name:
        return True
    return weight.tensor.size == 1 and _DYNAMO_LITERAL.match(weight.name) is not None


def _is_index(weight: Weight) -> bool:
    uses = weight_uses(weight)
    return any(slot == 1 and ref.node.op_type.startswith("Gather") for ref, slot, _ in uses)


def _skip_identity(modules: Modules, name: str) -> str:
    index = modules.scope.index
    at = index.producer(index.names.add(name))
    copied = at >= 0 and index.nodes[at].op_type == "Identity" and index.nodes[at].inputs
    return index.nodes[at].inputs[0] if copied else name


def _find_role(node: Node, slot: int) -> str:
    roles = _ROLES.get(node.op_type, ())
    return roles[slot] if slot < len(roles) else ""


def _pairs_with_weight(bias: str) -> bool:
    """`fc.bias` and attention's `in_proj_bias` do; `relative_bias` does not."""
    return bias.rpartition(".")[2] in ("bias", "in_proj_bias")


def _is_channel_vector(use: ParameterUse) -> bool:
    assert use.consumer is not None
    shape = use.weight.tensor.shape
    scaled = use.consumer.node.op_type in ("Mul", "Add", "PRelu")
    return scaled and len(shape) > 1 and max(shape) == use.weight.tensor.size
