"""Applies the small passes of this folder in rounds, until one changes nothing.

A round is one editor and one inference, which all the passes share. That is safe because each puts
an equal value in the place of another, and builds it only from values that come earlier.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Set
from contextlib import suppress

from ... import ints
from ...editor.doubts import Change
from ...editor.editor import Editor, Rule
from ...editor.prune import drop_unused_functions, prune
from ...errors import EditError, ExternalDataError, FormatError
from ...graph.bodies import input_names
from ...graph.operators import nodes_of
from ...graph.replace import materialize_generators
from ...graph.scopes import Scope
from ...ir.model import Model
from ...ir.proto.message import Path
from ..fold.fold import Folding
from . import no_ops
from .batch_norm import fold_batch_norm
from .chains import join_concats, join_slices, join_transposes
from .duplicates import Duplicates
from .matching import is_standard
from .pads import fold_pad
from .reshapes import RESHAPING, simplify_reshape
from .sequences import split_without_sequence

_RULES: dict[str, list[Rule]] = {
    **{name: [simplify_reshape] for name in RESHAPING},
    "BatchNormalization": [fold_batch_norm],
    "Concat": [join_concats],
    "Conv": [fold_pad],
    "Dropout": [no_ops.drop_dropout],
    "Expand": [no_ops.drop_if_same_shape],
    "Pad": [no_ops.drop_empty_pad],
    "Slice": [no_ops.drop_whole_slice, join_slices],
    "Split": [no_ops.drop_single_split],
    "Tile": [no_ops.drop_if_same_shape],
    "Transpose": [join_transposes],
}
"""For each standard operator, the rules that are tried in turn."""
_MOST_ROUNDS = 32


def simplify(model: Model, *, force: bool = False) -> Model:
    """The model with fewer nodes, in subgraphs and functions too. Inputs and outputs stay.

    It does what `fold` does, makes Constants initializers, merges equal constants and equal nodes,
    drops nodes that change nothing, joins chains, gives Reshapes constant targets, replaces
    SplitToSequence by Split, and folds a Pad or a BatchNormalization into its Conv or Gemm. Results
    are equal bit for bit, apart from the rounding of a folded BatchNormalization.

    Raises EditError for a model with training graphs and, without `force`, for a node that cannot
    run.

    >>> nodes = [lx.Node("Transpose", [a], [b]) for a, b in ("xa", "ab", "by")]
    >>> ends = [lx.ValueInfo("x", "float[2,3]")], [lx.ValueInfo("y", "float[3,2]")]
    >>> edit.simplify(lx.Model(lx.Graph("g", nodes, *ends), opsets={"": 21})).graph.op_counts()
    Counter({'Transpose': 1})
    """
    materialize_generators(model)
    if model.training_info:
        raise EditError("the model has training graphs, which may change what seems constant")
    editor = Editor(prune(model), force=force, trust=False)
    compared = defaultdict[Path, set[str]](set)
    for _ in range(_MOST_ROUNDS):
        _simplify_once(editor, compared)
        model = drop_unused_functions(editor.finish(drop_unused=True))
        if model is editor.model:
            break
        editor = Editor(model, force=force, trust=False)
    editor.doubt(Change.NARROWED, input_names(model.graph))
    return editor.finish()


def _simplify_once(editor: Editor, compared: Mapping[Path, set[str]]) -> None:
    folding = Folding(editor)
    for scope in editor.scopes():
        if (types := folding.types_of(scope)) is not None:
            duplicates = Duplicates(editor, scope, types, compared[scope.model_path])
            duplicates.merge_constants()
            folded = folding.fold_body(scope, duplicates.reuse_constant)
            duplicates.merge_nodes(folded)
            _apply_rules(editor, scope, folded)


def _apply_rules(editor: Editor, scope: Scope, folded: Set[int]) -> None:
    opset = editor.opset(scope)
    found = nodes_of(scope.body.nodes, {*_RULES, "SplitToSequence"})
    for ref in editor.nodes_at(scope, ints.vector(at for at in found if at not in folded)):
        if editor.is_changed(scope, ref.position) or not is_standard(ref.node, opset):
            continue
        with suppress(ExternalDataError, FormatError):  # a constant's values are not there
            if ref.node.op_type == "SplitToSequence":
                split_without_sequence(editor, ref)
                continue
            builder = editor.builder(ref)
            for rule in _RULES[ref.node.op_type]:
                if (values := rule(ref.node, builder)) is not None:
                    builder.commit(values)
                    break
