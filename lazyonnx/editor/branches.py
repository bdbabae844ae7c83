"""Replaces an If by one of its branches.

A runtime checks both branches when it loads a model. PyTorch exports `x.squeeze(1)` as

    If(x.shape[1] == 1, then: Squeeze(x, 1), else: Identity(x))

and once that dim is known to be 5, the Squeeze is an error although it never runs. So a branch
that cannot run has to go.
"""

from __future__ import annotations

from typing import cast

from .. import ints
from ..graph.rename import rename_within
from ..graph.scopes import NodeRef, Scope
from ..infer import BodyTypes, Inference, infer
from ..ir.datatype import DataType
from ..ir.graph import Function, Graph
from ..ir.model import Model
from ..ir.opsets import domain_of
from .editor import Editor

BRANCHES = ("else_branch", "then_branch")
"""By the value of the condition."""


def inline_branch(editor: Editor, ref: NodeRef, taken: bool, *, guard: bool = False) -> bool:
    """Put the nodes of one branch in the place of its If. Returns whether that can be done.

    With `guard`, a run in which the condition chooses the other branch fails.
    """
    attribute = ref.node.attributes.get(BRANCHES[taken])
    branch = None if attribute is None or attribute.ref_attr_name else attribute.value
    if not isinstance(branch, Graph) or branch.sparse_initializers:
        return False
    if branch.quantization_annotation or len(branch.outputs) != len(ref.node.outputs):
        return False
    scope = Scope(branch)
    names = {name: editor.names.like(name) for name in scope.index.defined_names()}
    branch = cast(Graph, rename_within(scope, names, editor.names))
    for tensor in branch.initializers.values():
        editor.add_weight(ref.scope, tensor)
    nodes, values = [*branch.nodes], [value.name for value in branch.outputs]
    if guard:
        # Each result is the only item of a list, and the wrong condition asks for a second.
        b, (condition,) = editor.builder(ref), ref.node.inputs
        wrong = b.op("Cast", b.op("Not", condition) if taken else condition, to=DataType.INT64)
        item = b.op("Reshape", wrong, [])
        name = f"{ref.node.name or 'If'}/{BRANCHES[not taken]}_cannot_run_at_these_sizes"
        lists = [b.op("Unsqueeze", value, axes=[0]) for value in values]
        values = [b.node("Gather", [each, item], name=name)[0] for each in lists]
        nodes += b.nodes  # type: ignore[arg-type]
    editor.replace(ref, nodes, values)
    return True


def drop_unrunnable_branches(model: Model, found: Inference, *, even_if_open: bool) -> Model:
    """The model without the branches in which `found` has a node that cannot run.

    Such a branch goes if the condition is known or, with `even_if_open`, if the other can run.
    In a function it must be known, since another call may need the branch.
    """
    editor = Editor(model)
    holders = (ref for s in editor.scopes() for ref in editor.nodes_at(s, ints.vector(s.holders())))
    for ref in holders:
        types, node = found.of(ref.scope), ref.node
        if types is None or node.op_type != "If" or domain_of(node) or len(node.inputs) != 1:
            continue
        branches = [types.subgraphs.get((ref.position, name, 0)) for name in BRANCHES]
        condition = types[ref.node.inputs[0]].contents
        if condition in ((0,), (1,)):
            if any(each and each.contradictions for each in branches):
                inline_branch(editor, ref, condition == (1,))
        elif even_if_open and not isinstance(ref.scope.root.body, Function):
            runs = [*map(_can_run, branches)]
            tensors = all(types.named(name).kind == "tensor" for name in ref.node.outputs)
            if tensors and runs.count(True) == 1:
                inline_branch(editor, ref, runs[1], guard=True)
    return editor.finish(drop_unused=True)


def drop_exposed_branches(model: Model) -> Model:
    """The model without the branches that a runtime would refuse, now that more is declared."""
    while any(Editor(model).nodes("If")):
        simpler = drop_unrunnable_branches(model, infer(model, confirm=True), even_if_open=True)
        if simpler is model:
            break
        model = simpler
    return model


def _can_run(branch: BodyTypes | None) -> bool:
    return branch is None or all(c.declared or c.conditional for c in branch.contradictions)
