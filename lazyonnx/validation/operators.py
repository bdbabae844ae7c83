"""Holds a node against the schema of its operator, or against the function that it calls."""

from __future__ import annotations

from ..ir.display.text import quoted
from ..ir.internals import attribute_list
from ..ir.node import Node
from ..ir.opsets import imported_opsets
from ..schema import ML, NEWEST, OpSchema, find_schema, is_future, operator_names, schema_versions
from ..schema.fit import misfits
from .calls import check_call
from .context import Context
from .problems import Code, titled

# The `ai.onnx` operators whose classes check rules that their schemas state only in prose.
_WITH_BODIES = frozenset(("If", "Loop", "Scan"))
_WITH_CHOICES = frozenset(("Cast", "Constant"))

# Early releases of ONNX had these without a version. Old models use them, and runtimes take them.
_EXPERIMENTAL = frozenset(
    (
        *("ATen", "Affine", "ConstantFill", "Crop", "DynamicSlice", "GRUUnit", "GivenTensorFill"),
        *("ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"),
    )
)


def check_operator(context: Context, node: Node, domain: str, place: str) -> None:
    """Check a node whose attributes are well formed and whose domain is imported."""
    if domain not in NEWEST:
        check_call(context, node, domain, place)
    elif not is_future(domain, context.opsets[domain], context.ir_version):
        for code, reason in _problems(context, node, domain):
            context.report.add(code, place, f"{titled(node)}: {reason}")


def _problems(context: Context, node: Node, domain: str) -> list[tuple[Code, str]]:
    opset = context.opsets[domain]
    schema = find_schema(domain, node.op_type, opset)
    if schema is None or schema.deprecated:
        if not domain and node.op_type in _EXPERIMENTAL:
            return []
        # Runtimes add operators of their own to ai.onnx, but none to ai.onnx.ml.
        code = Code.OPERATOR if domain == ML else Code.UNKNOWN_OPERATOR
        return [(code, _why_unknown(context, node, domain, schema))]
    reasons = list(misfits(schema, attribute_list(node), node.inputs, node.outputs))
    # The classes take a while to import, so a node that they could not fault does not ask them.
    if _has_prose_rules(node, domain):
        from .classes import class_misfit

        if reason := class_misfit(node, domain, opset):
            return [(Code.OPERATOR, reason)]
    if reasons or context.parameters is None:
        return [(Code.SCHEMA, reason) for reason in reasons]
    # A function may import another opset than its model, if the operator is the same in both.
    outer = imported_opsets(context.model).get(domain, opset)
    if find_schema(domain, node.op_type, outer) is schema:
        return []
    reason = f"it differs between its function's opset {opset} and the model's opset {outer}"
    return [(Code.FUNCTION_OPSET, reason)]


def _has_prose_rules(node: Node, domain: str) -> bool:
    """Whether the operator's class could fault a node that its schema allows."""
    if node.op_type not in _WITH_CHOICES:
        return domain == ML or node.op_type in _WITH_BODIES
    attributes = attribute_list(node)
    return len(attributes) != 1 or attributes[0].name.startswith("__")


def _why_unknown(context: Context, node: Node, domain: str, schema: OpSchema | None) -> str:
    opset, op_type = context.opsets[domain], node.op_type
    if schema is not None:
        return f"it is deprecated from opset {schema.since}, and {opset} is imported"
    if versions := schema_versions(domain, op_type):
        return f"it needs opset {versions[0].since}, but {opset} is imported"
    reason = f"{domain or 'ai.onnx'} has no such operator"
    homes = [home for home in NEWEST if schema_versions(home, op_type)]
    homes += context.callees.positions.get(op_type, ())
    if domain in homes:
        return f"{reason}, and a function must be in another domain to be called"
    if homes:
        return f"{reason}; did you mean the one in {quoted(homes[0] or 'ai.onnx')}?"
    if not domain and op_type == "SimplifiedLayerNormalization":
        return f"{reason}; it is onnxruntime's own, which other runtimes may lack"
    return reason + context.report.hint(op_type, lambda: _find_misspelled(op_type, domain))


def _find_misspelled(op_type: str, domain: str) -> list[str]:
    """The operators that `op_type` may be a slip for. With a word more, it is another operator."""
    import difflib

    alike = [name for name in operator_names(domain) if abs(len(name) - len(op_type)) <= 2]
    return difflib.get_close_matches(op_type, alike, cutoff=0.75)
