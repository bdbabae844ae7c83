"""The three `ai.onnx.ml` tree ensembles. Their checks need numpy, which is imported on use."""

from __future__ import annotations

from typing import Literal

from ..ir.tensor import Tensor
from ..ir.types import TensorType, Type
from ..schema import ML
from .checks import at_most_one, length, one_of
from .declaration import attr, operator
from .lists import Floats, Ints, Strings, TensorLike
from .predictors import PostTransform


@operator(domain=ML)
class _NodeTable:
    """What the two older ensembles share: a row for each branch or leaf, named by two ids."""

    nodes_treeids: Ints | None = attr(default=None)
    nodes_nodeids: Ints | None = attr(default=None)
    nodes_featureids: Ints | None = attr(default=None)
    nodes_modes: Strings | None = attr(default=None)
    nodes_values: Floats | None = attr(default=None)
    nodes_values_as_tensor: TensorLike | None = attr(default=None, since=3)
    nodes_truenodeids: Ints | None = attr(default=None)
    nodes_falsenodeids: Ints | None = attr(default=None)
    nodes_missing_value_tracks_true: Ints | None = attr(default=None)
    nodes_hitrates: Floats | None = attr(default=None)
    nodes_hitrates_as_tensor: TensorLike | None = attr(default=None, since=3)
    base_values: Floats | None = attr(default=None)
    base_values_as_tensor: TensorLike | None = attr(default=None, since=3)
    post_transform: PostTransform = attr(default="NONE")

    def _check(self, votes: str, columns: int | None) -> None:
        from .forests import check_node_table

        check_node_table(self, votes, columns)
        base = at_most_one(self, "base_values", "base_values_as_tensor")
        count = length(getattr(self, base))
        shared = count == 1 and columns == 2 and votes == "class"  # two classes, one score
        if columns is not None and count not in (0, columns) and not shared:
            raise ValueError(f"{base} has {count:,} entries, not one for each {votes}: {columns:,}")


@operator(domain=ML, until=5, inputs=1, outputs=2)
class TreeEnsembleClassifier(_NodeTable):
    """Gives a label and scores, summed from the `class_*` votes of the leaves that are reached.

    Deprecated from ml opset 5.
    """

    class_treeids: Ints | None = attr(default=None)
    class_nodeids: Ints | None = attr(default=None)
    class_ids: Ints | None = attr(default=None)
    class_weights: Floats | None = attr(default=None)
    class_weights_as_tensor: TensorLike | None = attr(default=None, since=3)
    classlabels_int64s: Ints | None = attr(default=None)
    classlabels_strings: Strings | None = attr(default=None)

    def __post_init__(self) -> None:
        labels = one_of(self, "classlabels_int64s", "classlabels_strings")
        self._check("class", length(getattr(self, labels)))


@operator(domain=ML, until=5, inputs=1, outputs=1)
class TreeEnsembleRegressor(_NodeTable):
    """Aggregates the `target_*` votes of the leaves that are reached.

    Deprecated from ml opset 5.
    """

    target_treeids: Ints | None = attr(default=None)
    target_nodeids: Ints | None = attr(default=None)
    target_ids: Ints | None = attr(default=None)
    target_weights: Floats | None = attr(default=None)
    target_weights_as_tensor: TensorLike | None = attr(default=None, since=3)
    n_targets: int | None = attr(default=None)
    aggregate_function: Literal["AVERAGE", "SUM", "MIN", "MAX"] = attr(default="SUM")

    def __post_init__(self) -> None:
        self._check("target", self.n_targets)


@operator(domain=ML, since=5, inputs=1, outputs=1)
class TreeEnsemble:
    """Trees as one table of branches (`nodes_*`) and one of leaves, linked by position.

    `aggregate_function` 0 to 3 are AVERAGE, SUM, MIN and MAX. `post_transform` 0 to 4 are NONE,
    SOFTMAX, LOGISTIC, SOFTMAX_ZERO and PROBIT. `nodes_modes` is a uint8 tensor, whose 0 to 6 are
    <=, <, >=, >, ==, != and membership.
    """

    tree_roots: Ints = attr()
    nodes_featureids: Ints = attr()
    nodes_modes: TensorLike = attr()
    nodes_splits: TensorLike = attr()
    nodes_truenodeids: Ints = attr()
    nodes_trueleafs: Ints = attr()
    nodes_falsenodeids: Ints = attr()
    nodes_falseleafs: Ints = attr()
    nodes_missing_value_tracks_true: Ints | None = attr(default=None)
    nodes_hitrates: TensorLike | None = attr(default=None)
    membership_values: TensorLike | None = attr(default=None)
    leaf_targetids: Ints = attr()
    leaf_weights: TensorLike = attr()
    n_targets: int | None = attr(default=None)
    aggregate_function: Literal[0, 1, 2, 3] = attr(default=1)
    post_transform: Literal[0, 1, 2, 3, 4] = attr(default=0)

    def __post_init__(self) -> None:
        from .forests import check_branch_table

        check_branch_table(self)

    def input_types(self) -> dict[str, Type]:
        assert isinstance(self.nodes_splits, Tensor)
        return {"X": TensorType(self.nodes_splits.dtype, (None, None))}
