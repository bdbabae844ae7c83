"""Checks that the lists of a tree ensemble really are trees, for all their nodes at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph.order import cycle_in, cyclic_components, spell_cycle
from ..ir.datatype import LAYOUTS, DataType
from ..ir.tensor import Tensor
from ..ir.values import payload
from ..wire.bulk import Array
from .checks import at_most_one, length, same_length

_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "LEAF")
_MEMBER = 6
_SIDES = ("true", "false")
_TRACKS = "nodes_missing_value_tracks_true"


def check_node_table(op: Any, votes: str, columns: int | None) -> None:
    """The older form. `votes` is "class" or "target", of which there are `columns`."""

    def either(name: str) -> str:
        return at_most_one(op, name, f"{name}_as_tensor")

    lists = ("treeids", "nodeids", "featureids", "modes", "truenodeids", "falsenodeids")
    needed = [*(f"nodes_{name}" for name in lists), either("nodes_values")]
    count = same_length(op, *needed, optional=(either("nodes_hitrates"), _TRACKS))
    ids = f"{votes}_treeids", f"{votes}_nodeids", f"{votes}_ids"
    same_length(op, *ids, either(f"{votes}_weights"))
    _check_range(op, f"{votes}_ids", columns)
    modes = op.nodes_modes or ()
    if unknown := set(modes).difference(_MODES):
        raise ValueError(f"each of nodes_modes is one of {_MODES}, not {min(unknown)[:80]!r}")

    branches = np.flatnonzero(np.fromiter(map("LEAF".__ne__, modes), bool, count))
    _check_range(op, "nodes_featureids", None, branches)
    table = _Rows(_ints(op, "nodes_treeids"), _ints(op, "nodes_nodeids"))
    children = np.full((2, count), -1)
    for found, side in zip(children, _SIDES, strict=True):
        name = f"nodes_{side}nodeids"
        found[branches] = table.find(table.trees[branches], _ints(op, name)[branches], name)
    table.find(_ints(op, ids[0]), _ints(op, ids[1]), ids[1])
    if cycle := _cycle(children):
        spelled = spell_cycle(map(str, table.nodes[cycle].tolist()))
        raise ValueError(f"the nodes of tree {table.trees[cycle[0]]} form a cycle: {spelled}")


def check_branch_table(op: Any) -> None:
    """The form of TreeEnsemble."""
    lists = ("featureids", "modes", "splits", "truenodeids", "falsenodeids")
    needed = (f"nodes_{name}" for name in (*lists, "trueleafs", "falseleafs"))
    count = same_length(op, *needed, optional=("nodes_hitrates", _TRACKS))
    leaves = same_length(op, "leaf_targetids", "leaf_weights")
    _check_range(op, "tree_roots", count)
    _check_range(op, "nodes_featureids", None)
    _check_range(op, "leaf_targetids", op.n_targets)
    _check_modes(op)
    children = np.empty((2, count), np.int64)
    for found, side in zip(children, _SIDES, strict=True):
        name, to_leaf = f"nodes_{side}nodeids", _ints(op, f"nodes_{side}leafs") != 0
        _check_range(op, name, leaves, np.flatnonzero(to_leaf))
        _check_range(op, name, count, np.flatnonzero(~to_leaf))
        found[:] = np.where(to_leaf, -1, _ints(op, name))
    if cycle := _cycle(children):
        raise ValueError(f"the nodes form a cycle: {spell_cycle(map(str, cycle))}")


def _check_modes(op: Any) -> None:
    dtype = op.nodes_splits.dtype
    if dtype not in (DataType.FLOAT, DataType.DOUBLE, DataType.FLOAT16):
        raise ValueError(f"nodes_splits holds FLOAT, DOUBLE or FLOAT16, not {dtype.name}")
    wanted = {"nodes_modes": DataType.UINT8, "leaf_weights": dtype, "membership_values": dtype}
    for name, dtype in wanted.items():
        if (tensor := getattr(op, name)) is not None and tensor.dtype != dtype:
            raise ValueError(f"{name} must hold {dtype.name}, not {tensor.dtype.name}")
    modes = _values(op.nodes_modes)
    if modes.max(initial=0) > _MEMBER:
        raise ValueError(f"each of nodes_modes is from 0 to {_MEMBER}, not {modes.max()}")
    sets = 0
    if length(op.membership_values):
        # NaN ends each set, though the last may go without.
        sets = int(np.isnan(_values(op.membership_values)[:-1]).sum()) + 1
    if sets != (tests := int((modes == _MEMBER).sum())):
        raise ValueError(f"membership_values has {sets:,} sets for {tests:,} membership nodes")


def _values(tensor: Tensor) -> Array:
    """A tensor's values, flat, by way of a copy of its header that is in no file.

    An error in a file takes a pass over the graph to find its place, and any node may have one.
    """
    if not (count := length(tensor)):
        return np.empty(0)
    region, typed = payload.stored(tensor), LAYOUTS[tensor.dtype].field
    storage = {typed: getattr(tensor, typed)} if region is None else {"raw_data": region.view()}
    return Tensor(tensor.name, tensor.dtype, [count], **storage).numpy()


def _ints(op: Any, name: str) -> Array:
    return np.asarray(getattr(op, name) or (), np.int64)


def _check_range(op: Any, name: str, stop: int | None, among: Array | None = None) -> None:
    values = _ints(op, name) if among is None else _ints(op, name)[among]
    wrong = values < 0 if stop is None else (values < 0) | (values >= stop)
    if wrong.any():
        first = int(wrong.argmax())
        at = first if among is None else among[first]
        reason = "is negative" if values[first] < 0 else f"must be less than {stop:,}"
        raise ValueError(f"{name}[{at}] is {values[first]}, which {reason}")


class _Rows:
    """Finds rows of the node table by tree id and node id."""

    def __init__(self, trees: Array, nodes: Array) -> None:
        self.trees, self.nodes = trees, nodes
        self._tree_number, self._node_number = _numbering(trees), _numbering(nodes)
        keys = self._keys(trees, nodes)
        self._order = keys.argsort(kind="stable")
        self._sorted = keys[self._order]
        if len(repeats := np.flatnonzero(self._sorted[1:] == self._sorted[:-1])):
            row = self._order[repeats[0]]
            raise ValueError(f"tree {trees[row]} has two nodes with the id {nodes[row]}")

    def find(self, trees: Array, nodes: Array, name: str) -> Array:
        rows, missing = np.zeros(len(trees), np.intp), np.ones(len(trees), bool)
        if len(self._order):
            rows = self._order.take(
                self._sorted.searchsorted(self._keys(trees, nodes)), mode="clip"
            )
            missing = (self.trees[rows] != trees) | (self.nodes[rows] != nodes)
        if missing.any():
            at = missing.argmax()
            raise ValueError(f"{name} names node {nodes[at]}, which tree {trees[at]} does not have")
        return rows

    def _keys(self, trees: Array, nodes: Array) -> Array:
        return np.asarray(self._tree_number(trees) << 32 | self._node_number(nodes))


def _numbering(ids: Array) -> Callable[[Array], Array]:
    """A function that gives each of `ids` its own number of 31 bits."""
    if ids.min(initial=0) >= 0 and ids.max(initial=0) < 1 << 31:
        return np.asarray
    distinct = np.unique(ids)
    return lambda values: distinct.searchsorted(values).astype(np.int64)


def _cycle(children: Array) -> list[int]:
    """The rows of one cycle, if there is any. `children` has -1 where a side has no branch."""
    if ((children < 0) | (children > np.arange(children.shape[1]))).all():
        return []  # every converter that lists parents first ends here
    edges = [[row for row in pair if row >= 0] for pair in zip(*children.tolist(), strict=True)]
    component = next(cyclic_components(edges), None)
    return [] if component is None else cycle_in(component, edges)
