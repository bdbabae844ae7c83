"""Which operator or function a node names, and in which opset."""

from __future__ import annotations

from collections.abc import Mapping

from .graph import Function
from .model import Model
from .node import Node

FunctionKey = tuple[str, str, str]
"""A domain, a name and an overload."""


def domain_of(message: Node | Function) -> str:
    """The domain as `opsets` spells it."""
    return Model.opsets.spell(message.domain)


def function_key(function: Function) -> FunctionKey:
    """What a node must name in order to call `function`."""
    return domain_of(function), function.name, function.overload


def call_key(node: Node) -> FunctionKey:
    """The key of the function that `node` calls, if the model has one by that key."""
    return domain_of(node), node.op_type, node.overload


def imported_opsets(model: Model) -> Mapping[str, int]:
    """The model's opsets. Before IR version 3 there were no imports, and the opset was 1."""
    early = not model._needs_ir_version and 0 < model.ir_version < 3
    return model.opsets or ({"": 1} if early else {})
