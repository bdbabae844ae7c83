import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import ops


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"nodes_values": [1]}, "nodes_treeids has 3 entries and nodes_values has 1"),
        ({"nodes_featureids": None}, "nodes_featureids has 0"),
        ({"nodes_hitrates": [1]}, "one length"),
        ({"target_ids": [0]}, "one length"),
        ({"nodes_values_as_tensor": np.zeros(3)}, "alternatives"),
        ({"nodes_modes": ["LEQ", "LEAF", "LEAF"]}, "not 'LEQ'"),
        ({"nodes_nodeids": [0, 1, 1]}, "tree 0 has two nodes with the id 1"),
        ({"nodes_truenodeids": [7, 0, 0]}, "names node 7, which tree 0 does not have"),
        ({"nodes_falsenodeids": [2 + (1 << 32), 0, 0]}, "does not have"),
        ({"nodes_treeids": [0, 0, 1]}, "nodes_falsenodeids names node 2"),
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle: 0 -> 0"),
        ({"nodes_modes": ["BRANCH_LT", "BRANCH_LT", "LEAF"]}, "cycle: 0 -> 1 -> 0"),
        ({"nodes_featureids": [-1, 0, 0]}, "negative"),
        ({"target_nodeids": [1, 3]}, "target_nodeids names node 3"),
        ({"target_ids": [0, 1]}, r"target_ids\[1\] is 1, which must be less than 1"),
        ({"base_values": [1, 2]}, "one for each target"),
        ({"aggregate_function": "MEAN"}, "AVERAGE"),
    ],
)
def test_a_node_table_that_is_no_forest_is_refused(regressor, changes, words):
    with pytest.raises(ValueError, match=words):
        ops.TreeEnsembleRegressor(**regressor | changes)


def test_ids_may_be_any_numbers_in_any_order(regressor):
    big = 1 << 40
    changes = {
        "nodes_treeids": [-5] * 3,
        "target_treeids": [-5] * 2,
        "nodes_nodeids": [big, -1, 0],
        "nodes_modes": ["LEAF", "LEAF", "BRANCH_GT"],
        "nodes_truenodeids": [0, 0, big],
        "nodes_falsenodeids": [0, 0, -1],
        "target_nodeids": [big, -1],
    }
    assert ops.TreeEnsembleRegressor(**regressor | changes).nodes_nodeids[0] == big


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tree_roots": [2]}, "tree_roots"),
        ({"nodes_trueleafs": [1]}, "one length"),
        ({"nodes_falsenodeids": [2, 2]}, r"nodes_falsenodeids\[0\] is 2"),
        ({"nodes_falsenodeids": [1, 3]}, r"nodes_falsenodeids\[1\] is 3"),
        ({"nodes_falsenodeids": [1, 0], "nodes_falseleafs": [0, 0]}, "cycle: 0 -> 1 -> 0"),
        ({"leaf_targetids": [0, 0, 1]}, "leaf_targetids"),
        ({"nodes_modes": np.int64([0, 6])}, "UINT8"),
        ({"nodes_modes": np.uint8([7, 6])}, "from 0 to 6"),
        ({"nodes_modes": lx.Tensor(None, 2, [2], int32_data=[0, 9])}, "not 9"),
        ({"leaf_weights": np.float64([1, 2, 3])}, "must hold FLOAT"),
        ({"membership_values": None}, "0 sets for 1"),
        ({"post_transform": 5}, "one of 0"),
    ],
)
def test_a_branch_table_that_is_no_forest_is_refused(ensemble, changes, words):
    with pytest.raises(ValueError, match=words):
        ops.TreeEnsemble(**ensemble | changes)


def test_a_very_deep_tree_needs_no_recursion():
    count = 100_000
    ids = np.arange(count)
    chain = {
        "nodes_treeids": ids * 0,
        "nodes_nodeids": ids,
        "nodes_featureids": ids * 0,
        "nodes_values": ids,
        "nodes_truenodeids": (ids - 1) % count,
        "nodes_falsenodeids": (ids - 1) % count,
    }
    modes = ["BRANCH_LT"] * count
    assert ops.TreeEnsembleRegressor(**chain, nodes_modes=["LEAF", *modes[1:]]).n_targets is None
    with pytest.raises(ValueError, match=r"0 -> 99999 -> .* \(99,977 more\) -> 3 -> 2 -> 1 -> 0$"):
        ops.TreeEnsembleRegressor(**chain, nodes_modes=modes)
