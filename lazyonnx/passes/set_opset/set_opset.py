"""Moves a model to another opset, in which every node computes what it did.

Going up, a node whose form or meaning changed is rewritten (`steps.py`). Going down, a node must
mean the same as it stands, but for attributes that only state a default. Any other node is named,
and the model is refused. `schema/meaning.py` knows what changed in which opset.

    opset 11                      opset 13
    Squeeze(x, axes=[0])     ->   Squeeze(x, [0])
    Softmax(x, axis=1)       ->   Reshape(Softmax(Flatten(x, axis=1)), Shape(x))
    Relu(x)                 <->   Relu(x), if x is no bfloat16
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ... import ints
from ...editor.editor import Editor
from ...editor.refusals import refuse
from ...errors import EditError, warn
from ...graph.replace import map_children, materialize_generators, update_fields
from ...graph.scopes import NodeRef, Scope
from ...ir.bulk.grouping import representatives
from ...ir.display.text import listing, node_text
from ...ir.graph import Function
from ...ir.internals import attribute_list
from ...ir.ir_version import opsets_need
from ...ir.model import Model
from ...ir.opsets import call_key, domain_of, function_key, imported_opsets
from ...schema import NEWEST, OpSchema, find_schema
from ...schema.fit import misfits
from ...schema.meaning import (
    FIRST_OPSET,
    IN_EVERY_OPSET,
    LAST_OPSET,
    changed_corner,
    computes_differently,
    lost_types,
    name_at,
    newly_accepted,
    versions_between,
)
from .steps import Conversion, Unconvertible, raise_node
from .values import KnownValues


def set_opset(model: Model, version: int, *, force: bool = False) -> Model:
    """The model with the opset `version` of `ai.onnx`, in its subgraphs and functions too.

    Raising rewrites the nodes whose form or meaning changed, and raises the IR version to match.
    Lowering works only where every node means the same in both opsets.

    Raises EditError, which names the nodes that cannot be converted. With `force`, they stay as
    they are, and there is a warning.

    >>> edit.set_opset(lx.open("model.onnx"), 23).opsets[""]
    23
    """
    if not FIRST_OPSET <= version <= LAST_OPSET:
        raise EditError(f"the opset must be from {FIRST_OPSET} to {LAST_OPSET}, not {version}")
    result = _convert(model, {"": version})
    if result.reasons:
        refuse([f"cannot convert to opset {version}: {listing(result.reasons)}"], force)
    return result.editor.finish(drop_unused=True)


def require_opset(model: Model, least: int, purpose: str) -> Model:
    """The model with the opset `least` or a later one. A warning tells of a change."""
    if (opset := imported_opsets(model).get("", 0)) >= least:
        return model
    result = _convert(model, {"": least})
    need = f"{purpose} needs opset {least}"
    if result.reasons:
        raise EditError(f"{need}, to which these cannot be raised: {listing(result.reasons)}")
    warn(f"{need}, so the model is raised from opset {opset}")
    return result.editor.finish(drop_unused=True)


def unify_opsets(models: Sequence[Model], preferred: Mapping[str, int]) -> list[Model]:
    """The models with the same imports, which their functions agree with.

    A domain gets its `preferred` version if all nodes can be converted to that, and else the newest
    that will do among and between those imported. A warning tells if nodes are rewritten.
    """
    imported: dict[str, set[int]] = {}
    for model in models:
        for opsets in (imported_opsets(model), *(each.opsets for each in model.functions)):
            for domain, version in opsets.items():
                imported.setdefault(domain, set()).add(version)
    chosen = {domain: max(versions) for domain, versions in imported.items()}
    for domain, versions in imported.items():
        if len(versions) > 1:
            chosen[domain], models = _unify_domain(models, domain, versions, preferred.get(domain))
    return [_convert(model, chosen).editor.finish() for model in models]


def _unify_domain(
    models: Sequence[Model], domain: str, versions: set[int], preferred: int | None
) -> tuple[int, list[Model]]:
    oldest, newest = min(versions), max(versions)
    subject = f"opsets {oldest} and {newest} of {domain or 'ai.onnx'}"
    between = range(max(oldest, 1), min(newest, NEWEST.get(domain, 0)) + 1)
    failures = {}
    for version in sorted({*versions, *between}, key=lambda each: (each != preferred, -each)):
        results = [_convert(model, {domain: version}) for model in models]
        if reasons := [reason for result in results for reason in result.reasons]:
            failures[version] = f"for opset {version}, {listing(reasons)}"
            continue
        if count := sum(result.rewritten for result in results):
            nodes = "1 node is" if count == 1 else f"{count:,} nodes are"
            warn(f"{subject} meet in {version}, for which {nodes} rewritten")
        return version, [result.editor.finish(drop_unused=True) for result in results]
    raise EditError(f"{subject} cannot be brought together: {failures[newest]}; {failures[oldest]}")


class _Result(NamedTuple):
    editor: Editor
    rewritten: int
    reasons: list[str]
    """The nodes that stay as they are although they may not, each with the cause."""


def _convert(model: Model, targets: Mapping[str, int]) -> _Result:
    """An editor that holds the changes for these imports, and is yet to be finished."""
    materialize_generators(model)
    own, values = imported_opsets(model), KnownValues(model)
    editor = Editor(_set_imports(model, targets))
    if newer := {domain: to for domain, to in targets.items() if to > own.get(domain, 0)}:
        editor.require_ir_version(opsets_need(newer))
    imports = {function_key(each): {**own, **each.opsets} for each in model.functions}
    rewritten, failed = 0, dict[tuple[str, str], tuple[str, int]]()
    for scope in editor.scopes():
        root, values.scope = scope.root.body, scope
        opsets = imports[function_key(root)] if isinstance(root, Function) else own
        opsets = {"": 0, **opsets}
        moves = {d: (opsets[d], to) for d, to in targets.items() if opsets.get(d, to) != to}
        for positions in _group_alike(scope) if moves else ():
            for ref in editor.nodes_at(scope, positions):
                if (move := moves.get(domain_of(ref.node))) is None:
                    break
                questions = values.questions
                try:
                    changed = _convert_node(
                        editor, ref, *move, values, call_key(ref.node) in imports
                    )
                except Unconvertible as error:
                    key = ref.node.op_type, error.args[0]
                    first, count = failed.get(key, (node_text(ref.node), 0))
                    failed[key] = first, count + 1
                    continue
                rewritten += changed
                if not changed and values.questions == questions:
                    break  # the same holds for the nodes like it
    reasons = [
        f"{first}{f' and {count - 1:,} like it' if count > 1 else ''} ({reason})"
        for (_, reason), (first, count) in failed.items()
    ]
    return _Result(editor, rewritten, reasons)


def _set_imports(model: Model, targets: Mapping[str, int]) -> Model:
    def set_function(function: Function) -> Function:
        opsets = {domain: targets.get(domain, old) for domain, old in function.opsets.items()}
        return update_fields(function, opsets=opsets)

    opsets = {**imported_opsets(model), **targets}
    return update_fields(map_children(model, functions=set_function), opsets=opsets)


def _group_alike(scope: Scope) -> list[ints.Ints]:
    """The positions of a body's nodes, by operator, attributes and omitted values."""
    firsts = scope.index.signatures
    groups = ints.grouped(firsts, ints.counting(0, len(firsts)), len(firsts))
    return [groups[first] for first in representatives(firsts)]


def _convert_node(
    editor: Editor, ref: NodeRef, opset: int, target: int, values: KnownValues, is_call: bool
) -> bool:
    """Returns whether the node is rewritten. Raises `Unconvertible`."""
    node, domain = ref.node, domain_of(ref.node)
    if not opset and not is_call:
        raise Unconvertible("the model does not say which opset it is in")
    old, new = (find_schema(domain, node.op_type, each) for each in (opset, target))
    if old is None and not domain and node.op_type in IN_EVERY_OPSET:
        old = new
    elif old is None and not (is_call and new is None):
        raise Unconvertible(f"opset {opset} has no such operator that is known")
    if old is None:
        return False
    if max(opset, target) > NEWEST[domain]:
        raise Unconvertible(f"opsets after {NEWEST[domain]} are not known")
    if new is None:
        raise Unconvertible("it does not exist yet")
    if new is old:
        return False
    # The steps rely on a node's form.
    if reason := next(misfits(old, attribute_list(node), node.inputs, node.outputs), ""):
        raise Unconvertible(f"it is not valid in opset {opset}: {reason}")

    converted = Conversion(editor, ref, target, values)
    if target > opset:
        raise_node(converted, opset)
        new = find_schema(domain, converted.op_type, target) or new
    else:
        _lower_node(converted, old, new)
    _require_fit(converted, old, new)
    return converted.commit()


def _lower_node(converted: Conversion, old: OpSchema, new: OpSchema) -> None:
    node, values = converted.original, converted.values
    for version in versions_between(old.domain, old.name, new.since, old.since):
        reason = changed_corner(node, version, values)
        if reason := reason or next(newly_accepted(node, new, version, values), ""):
            raise Unconvertible(reason)
        if computes_differently(node, version.since - 1, version.since, values):
            raise Unconvertible(f"it computes something else before opset {version.since}")
    for name, attribute in node.attributes.items():
        is_default = not attribute.ref_attr_name and attribute.value == old.default(name)
        if is_default and name not in new.attributes:
            del converted.attributes[name]


def _require_fit(converted: Conversion, old: OpSchema, new: OpSchema) -> None:
    if new.deprecated:
        raise Unconvertible("it is deprecated")
    node, inputs, outputs = converted.original, converted.inputs, converted.outputs
    # A step gives its own inputs the right types.
    kept = [name if name == name_at(node.inputs, at) else "" for at, name in enumerate(inputs)]
    reason = next(misfits(new, [*converted.attributes.values()], inputs, outputs), "")
    if not reason and not converted.values.is_never_called():
        reason = next(lost_types(kept, outputs, old, new, converted.values), "")
    if reason:
        raise Unconvertible(reason)
