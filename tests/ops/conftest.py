import numpy as np
import pytest


@pytest.fixture
def stump():
    """The nodes of a tree that tests x[0] <= 0.5, in the older form."""
    return {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [0.5, 0, 0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
    }


@pytest.fixture
def regressor(stump):
    votes = {"target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0]}
    return {**stump, **votes, "target_weights": [10, 20], "n_targets": 1}


@pytest.fixture
def ensemble():
    """10 if x[0] <= 0.5, else 20 if x[1] is 1 or 3, else 30."""
    return {
        "tree_roots": [0],
        "nodes_featureids": [0, 1],
        "nodes_modes": np.uint8([0, 6]),
        "nodes_splits": np.float32([0.5, 0]),
        "nodes_truenodeids": [0, 1],
        "nodes_trueleafs": [1, 1],
        "nodes_falsenodeids": [1, 2],
        "nodes_falseleafs": [0, 1],
        "membership_values": np.float32([1, 3, np.nan]),
        "leaf_targetids": [0, 0, 0],
        "leaf_weights": np.float32([10, 20, 30]),
        "n_targets": 1,
    }
