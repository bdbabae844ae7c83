"""Before two models are merged: renames the second's symbols, functions and nodes that clash."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from .. import ints
from ..graph.bodies import Body
from ..graph.changes import mapped, mapped_at
from ..graph.names import FreshNames, node_name_ids
from ..graph.scopes import Scope, rewrite_bodies, walk
from ..ir.domains import call_key, function_key
from ..ir.graph import Function, Graph
from ..ir.model import Model
from ..ir.node import Node
from ..ir.sequences import joined
from ..ir.types import Dim, Type, ValueInfo, _ContainerType, _ShapedType
from .declarations import map_declarations
from .rewriting import nodes_of
from .shapes import set_dims

FIRST, SECOND = "first_", "second_"

# A dim may be an expression in symbols. Some exporters call every unknown dim "None".
_SYMBOL = re.compile(r"\b(?!None\b)[^\W\d]\w*\b(?!\()")


def with_own_symbols(
    second: Model, first: Model, links: Iterable[tuple[Type | None, Type | None]]
) -> Model:
    """`second` with a symbol of `first` only where it is the same size. Runtimes rely on that.

    `links` are the two types of each value that the models have in common.
    """
    names: dict[str, str] = {}
    for given, taken in links:
        for mine, theirs in zip(_dims(given), _dims(taken), strict=False):
            if not isinstance(mine, str) or not isinstance(theirs, str):
                continue
            if mine == theirs:
                names.update({name: name for name in _SYMBOL.findall(mine)})
            elif _SYMBOL.fullmatch(mine) and _SYMBOL.fullmatch(theirs):
                names.setdefault(theirs, mine)
    dims = _symbolic_dims(second)
    used, own = ({*_SYMBOL.findall(" ".join(each))} for each in (_symbolic_dims(first), dims))
    fresh = FreshNames()
    fresh.taken.update(used, own)
    names |= {name: fresh.like(SECOND + name) for name in sorted(used & own - names.keys())}
    spelled = {dim: _SYMBOL.sub(lambda found: names.get(found[0], found[0]), dim) for dim in dims}
    changes = {old: new for old, new in spelled.items() if new != old}
    return set_dims(second, changes) if changes else second


def _symbolic_dims(model: Model) -> set[str]:
    found: set[str] = set()

    def note(value: ValueInfo) -> ValueInfo:
        found.update(dim for dim in _dims(value.type) if isinstance(dim, str))
        return value

    for scope in walk(model):
        map_declarations(scope.body, note)
    return found


def _dims(kind: Type | None) -> Iterator[Dim]:
    while isinstance(kind, _ContainerType):
        kind = kind.elem_type
    return iter(kind.shape or () if isinstance(kind, _ShapedType) else ())


def with_own_functions(second: Model, first: Model) -> Model:
    """`second` with other names for the functions that `first` has too, unless all are equal.

    One that is equal may call one that is not, so they are shared all or none.
    """
    theirs = {function_key(each): each for each in first.functions}
    both = {key: each for each in second.functions if (key := function_key(each)) in theirs}
    if all(theirs[key] == each for key, each in both.items()):
        return second
    fresh = FreshNames()
    fresh.taken.update(each.name for each in (*first.functions, *second.functions))
    names = {key: fresh.like(SECOND + each.name) for key, each in both.items()}

    def call(node: Node) -> Node:
        return node.replace(op_type=names[key]) if (key := call_key(node)) in names else node

    def definition(each: Function) -> Function:
        return each.replace(name=names[key]) if (key := function_key(each)) in names else each

    def change(_: Scope, body: Body) -> Body:
        return mapped_at(body, "nodes", nodes_of(body.nodes, [key[1] for key in names]), call)

    return mapped(rewrite_bodies(second, change), functions=definition)


def with_own_node_names(second: Graph, first: Graph) -> Graph:
    """`second` with other names for the nodes whose names `first` has too."""
    names, ids = node_name_ids(joined(first.nodes, second.nodes))
    taken = ints.marks(ids[: len(first.nodes)], len(names))
    own = ids[len(first.nodes) :]
    clashing = ints.where(lambda name, flag: (name != 0) & (flag != 0), own, ints.take(taken, own))
    fresh = FreshNames()
    fresh.others.append(names)
    return mapped_at(
        second, "nodes", clashing, lambda node: node.replace(name=fresh.like(SECOND + node.name))
    )
