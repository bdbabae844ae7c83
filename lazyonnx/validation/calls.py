"""Holds a node against the function of its model that it calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..ir.display.text import listing, quoted
from ..ir.internals import attribute_list
from ..ir.node import Node
from ..schema.fit import no_such_attribute
from .callees import Callee
from .context import Context
from .problems import Code, titled


def check_call(context: Context, node: Node, domain: str, place: str) -> None:
    """A node that names no function of the model may be an operator that its runtime knows."""
    overloads = context.callees.positions.get(node.op_type, {}).get(domain)
    if overloads is None:
        return
    reasons: Iterable[str] = ()
    if node.overload not in overloads:
        known = listing([quoted(overload) for overload in overloads])
        reasons = [f"its function has no overload {quoted(node.overload)}, only {known}"]
    elif callee := context.callees.at(overloads[node.overload]):
        reasons = _misfits(node, callee)
    for reason in reasons:
        context.report.add(Code.FUNCTION_CALL, place, f"{titled(node)}: {reason}")


def _misfits(node: Node, callee: Callee) -> Iterator[str]:
    # A call may leave out inputs, outputs and attributes.
    for noun, names, most in (
        ("inputs", node.inputs, callee.inputs),
        ("outputs", node.outputs, callee.outputs),
    ):
        if len(names) > most:
            yield f"it has {len(names)} {noun}, but its function has {most}"
    for attribute in attribute_list(node):
        name = attribute.name
        if name not in callee.attributes:
            if not name.startswith("__"):
                yield no_such_attribute(name, callee.attributes)
        elif (wanted := callee.attributes[name]) and wanted != attribute.type:
            yield f"its attribute {quoted(name)} is {wanted.name}, not {attribute.type.name}"
