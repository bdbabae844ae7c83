"""Pictures by module: the modules of a model, and the nodes inside one.

A picture of modules puts each node on a card, and keeps the arrows that cross between cards.

    node       module            card
    MatMul     h.0.attn.c_attn   `attn`, in the frame `h.0-5 x6`: modules below the depth are shut
    Add        h.0               `Add`, in that frame: the nodes of an open module itself
    MatMul     h.0.mlp.c_fc      `mlp`
    Add        h.0               a second `Add`, since one card would both feed `mlp` and read it
    MatMul     h.1.attn.c_attn   `attn` again: equal layers share their cards
    Shape      h.1.attn          none: inference knows what it computes
"""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from ..errors import EditError, MissingNameError
from ..graph.modules import Modules, lineage, module_paths
from ..graph.order import topological_order
from ..graph.select import matches
from ..ir.display.text import clipped, count_text, shape_text, size_text, type_text
from ..ir.model import Model
from ..ir.types import TensorType
from ..report.costs import Branch, Cost, module_tree, runs
from ..report.multiply_adds import counter_of
from .diagram import Box, Diagram, Frame, Value, picture_of
from .picture import Arrow, Card, Group, Picture

_CARDS_ON_A_PAGE = 30
_MOST_NAMES = 4
_MOST_OPERATORS = 3
_MOST_SHAPES = 2
_WIDEST_SHAPE = 72
_PLUMBING = frozenset(
    {"Cast", "Concat", "Expand", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
)
_LAYER_NUMBER = re.compile(r"(?<=\.)\d+(?=[./]|$)")  # as in `present.7.key`


class _Flow(NamedTuple):
    """A value on its way between two boxes. A graph's input or output counts as outside."""

    source: Box
    target: Box
    value: Value | None


class _Step(NamedTuple):
    """One level of a module's path, with equal siblings folded."""

    path: str
    """The folded path, as in `h.0-5.attn`."""
    label: str
    times: int
    cost: Cost
    """That of one of them."""


class _Place(NamedTuple):
    """Where a node lies in the tree of modules, from the chosen module down."""

    steps: tuple[_Step, ...]
    names: tuple[str, ...]
    """For each step, the name before folding."""

    def cut(self, length: int) -> _Place:
        return _Place(self.steps[:length], self.names[:length])


def picture_of_nodes(model: Model, pattern: str, most: int) -> Picture | None:
    """The nodes of the matching modules, and the values that enter and leave. None if too many."""
    main = Diagram(model).frames[0]
    paths = dict(_nodes(main, Modules(main.scope)))
    chosen = _choose(model, paths.values(), pattern)
    roots = {box: chosen[path] for box, path in paths.items() if path in chosen}
    if len(roots) > most:
        return None
    keys: dict[Box, Hashable] = {box: box for box in roots}
    for holder in keys:
        for frame in holder.frame.inner.get(holder.position, ()):
            roots |= {box: roots[holder] for box in frame.boxes() if box.kind != "node"}
    picture = picture_of([*roots])
    for box, root in roots.items():
        # One level of frames shows the module's parts. More would wrap nearly every node.
        parts = _names(paths.get(box, root))[len(_names(root)) :]
        groups = [Group(root, (root or "(model)",)), *box.frame.groups]
        groups += (Group(part, (part,)) for part in parts[:1])
        picture.cards[box] = picture.cards[box]._replace(groups=tuple(groups))
    _add_ports(picture, _flows(main, paths), keys)
    return picture


def picture_of_modules(model: Model, pattern: str | None, depth: int | None) -> Picture:
    """The modules down to `depth` levels, of the whole model or inside those that match."""
    main, tree = Diagram(model).frames[0], module_tree(model, {}).root
    if not tree.children:
        raise EditError(
            "the names and metadata of this model show no modules; draw its nodes, "
            "without modules=True"
        )
    paths = dict(_nodes(main, Modules(main.scope)))
    chosen = _choose(model, paths.values(), pattern)
    places = dict(_places(tree, chosen))
    paths = {box: path for box, path in paths.items() if not _computes_only_sizes(box)}
    flows = _leading_to_outputs(_flows(main, paths))
    needed = {flow.source for flow in flows}
    nodes = {box: places[path] for box, path in paths.items() if path in places and box in needed}
    if depth is not None:
        return _fold(nodes, flows, depth)
    picture = _fold(nodes, flows, 1)
    for levels in range(2, max((len(place.steps) for place in places.values()), default=0)):
        deeper = _fold(nodes, flows, levels)
        if len(deeper.cards) > _CARDS_ON_A_PAGE:
            break
        picture = deeper
    return picture


def _nodes(frame: Frame, modules: Modules) -> Iterator[tuple[Box, str]]:
    """Each node with its module, after those that it reads and the nodes of its subgraphs."""
    boxes = {box.position: box for box in frame.boxes() if box.kind == "node"}
    order = filter(boxes.__contains__, topological_order(frame.scope.index))
    for at in dict.fromkeys([*order, *boxes]):  # those that wait on a cycle come last
        if at in frame.inner:
            for inner in zip(frame.inner[at], modules.inside(at), strict=True):
                yield from _nodes(*inner)
        yield boxes[at], modules.of_nodes[at]


def _choose(model: Model, paths: Iterable[str], pattern: str | None) -> dict[str, str]:
    """The paths that lie in a matching module, each with the outermost such module."""
    if pattern is None:
        return dict.fromkeys(paths, "")
    chosen = {}
    for path in dict.fromkeys(paths):
        matching = [outer for outer in lineage(path) or [path] if matches(outer, pattern)]
        if matching:
            chosen[path] = matching[0]
    if not chosen:
        raise MissingNameError(pattern, "module", module_paths(model).copy)
    return chosen


def _places(tree: Branch, chosen: dict[str, str]) -> Iterator[tuple[str, _Place]]:
    """The place of each path. It ends at a module that costs nothing, which is never opened."""
    folded: dict[int, dict[str, tuple[str, int]]] = {}
    for path, root in chosen.items():
        branch = tree
        for name in _names(root):
            branch = branch.children.get(name, Branch())
        steps, names = [_Step(root, root or "(model)", 1, branch.cost)], [root]
        for name in _names(path)[len(_names(root)) :]:
            if not any(branch.cost):
                break
            if id(branch) not in folded:
                folded[id(branch)] = {
                    each: (label, len(run)) for label, run in runs(branch.children) for each in run
                }
            label, times = folded[id(branch)].get(name, (name, 1))
            branch = branch.children.get(name, Branch())
            steps.append(_Step(f"{steps[-1].path}.{label}", label, times, branch.cost))
            names.append(name)
        yield path, _Place(tuple(steps), tuple(names))


def _names(path: str) -> list[str]:
    return path.split(".", len(lineage(path)) - 1) if path else []


def _computes_only_sizes(box: Box) -> bool:
    """Such nodes are most of an export, and their arrows would join every module to every other."""
    index, types = box.frame.scope.index, box.frame.inference().of(box.frame.scope)
    outputs = index.node_outputs[box.position]
    if types is None or any(value in index.outputs for value in outputs):
        return False
    return all(types.by_id(value).contents is not None for value in outputs)


def _flows(main: Frame, nodes: dict[Box, str]) -> list[_Flow]:
    """The arrows among `nodes` and the model's inputs and outputs, in the order of their targets.

    The node that holds a subgraph stands for the inputs and outputs of that subgraph.
    """

    def sources(box: Box) -> Iterator[tuple[Box, Value | None]]:
        for source, value in box.sources():
            outer, position = source.frame.outer, source.frame.scope.position
            if source.kind == "output":
                yield from sources(source)
            elif source.kind == "input" and outer is not None and position is not None:
                yield Box(outer, "node", position), value
            elif source.kind == "input" or source in nodes:
                yield source, value

    outputs = [box for box in main.boxes() if box.kind == "output"]
    return [_Flow(a, b, value) for b in [*nodes, *outputs] for a, value in sources(b)]


def _leading_to_outputs(flows: list[_Flow]) -> list[_Flow]:
    """Leaves out what is computed only for its shape."""
    needed = {flow.target for flow in flows if flow.target.kind == "output"}
    for flow in reversed(flows):
        if flow.target in needed:
            needed.add(flow.source)
    return [flow for flow in flows if flow.target in needed]


def _fold(nodes: dict[Box, _Place], flows: list[_Flow], depth: int) -> Picture:
    """The picture in which the modules `depth` levels down are shut."""
    places = {box: place.cut(depth + 1) for box, place in nodes.items()}
    opened = {step.path for place in {*places.values()} for step in place.steps[:-1]}
    turns = _turns(places, flows)
    keys: dict[Box, Hashable] = {}
    for box, place in places.items():
        path = place.steps[-1].path
        keys[box] = (path, turns[box]) if path in opened else path
    picture = Picture(dict(_cards(places, keys)), [*_arrows(places, keys, flows)])
    _add_ports(picture, flows, keys)
    return picture


def _cards(places: dict[Box, _Place], keys: dict[Box, Hashable]) -> Iterator[tuple[Hashable, Card]]:
    members: dict[Hashable, list[Box]] = {}
    for box, key in keys.items():
        members.setdefault(key, []).append(box)
    parts: dict[str, set[str]] = {}  # the labels in each open module, with "" for its own nodes
    for key, boxes in members.items():
        steps = places[boxes[0]].steps
        for outer, inner in pairwise(steps):
            parts.setdefault(outer.path, set()).add(inner.label)
        if key != steps[-1].path:
            parts.setdefault(steps[-1].path, set()).add("")
    # A list, or a module with one part, gets no frame. Its name goes before those of its parts.
    framed = {
        path
        for path, labels in parts.items()
        if len(labels) > 1 and not all(label[:1].isdigit() for label in labels)
    }
    for key, boxes in members.items():
        place, groups, chain = places[boxes[-1]], list[Group](), list[_Step]()
        for step in place.steps:
            chain.append(step)
            if step.path in framed:
                groups.append(Group(step.path, tuple(_caption(chain))))
                chain = []
        lines = _caption(chain) if chain else []
        if len(lines) < 2:  # it has no size to show
            lines += _operators([box for box in boxes if places[box].names == place.names])
        yield key, Card(lines, "module" if chain else "node", tuple(groups))


def _arrows(
    places: dict[Box, _Place], keys: dict[Box, Hashable], flows: list[_Flow]
) -> Iterator[Arrow]:
    shapes: dict[tuple[Hashable, Hashable], dict[str, None]] = {}
    next_layer: dict[Hashable, Hashable] = {}
    for source, target, value in flows:
        if source not in keys or target not in keys or keys[source] == keys[target]:
            continue
        if _changes_layer(places[source], places[target]):
            next_layer.setdefault(keys[source], keys[target])
        else:
            shapes.setdefault((keys[source], keys[target]), {})[_shape(value)] = None
    for (start, end), found in shapes.items():
        yield Arrow(start, end, _first_few([*filter(None, found)], _MOST_SHAPES))
    for start, end in next_layer.items():
        yield Arrow(start, end, is_dashed=True, leads_back=True)


def _turns(places: dict[Box, _Place], flows: list[_Flow]) -> dict[Box, int]:
    """For each node, which run of its module's own nodes it is in, counted from the last.

    Runs are told apart by how often the longest way to an output passes from module to module.
    """
    distance = dict.fromkeys(places, 0)
    for source, target, _ in reversed(flows):
        if source in places and target in places:
            crosses = places[source].names != places[target].names
            distance[source] = max(distance[source], distance[target] + int(crosses))
    turns: dict[Box, int] = {}
    numbers: dict[tuple[Frame, tuple[str, ...]], dict[int, int]] = {}
    for box in sorted(places, key=distance.__getitem__):
        known = numbers.setdefault((box.frame, places[box].names), {})
        turns[box] = known.setdefault(distance[box], len(known))
    return turns


def _changes_layer(source: _Place, target: _Place) -> bool:
    """Whether an arrow leads from one layer of a folded run to another."""
    levels = zip(source.steps, target.steps, source.names, target.names, strict=False)
    return any(a.path == b.path and name_a != name_b for a, b, name_a, name_b in levels)


def _add_ports(picture: Picture, flows: list[_Flow], keys: dict[Box, Hashable]) -> None:
    """Add the values that enter and leave. Those with one type and the same arrows share a card."""
    names: dict[tuple[bool, str, str], set[str]] = {}
    ends: dict[tuple[bool, str, str], dict[Hashable, None]] = {}
    for source, target, value in flows:
        enters = target in keys
        if value is not None and enters != (source in keys):
            text = value.text(is_interface=source.kind == "input" or target.kind == "output")
            family = enters, text, _LAYER_NUMBER.sub("*", value.name)
            names.setdefault(family, set()).add(value.name)
            ends.setdefault(family, {})[keys[target if enters else source]] = None
    ports: dict[tuple[bool, str, tuple[Hashable, ...]], list[str]] = {}
    for family, named in names.items():
        enters, text, pattern = family
        title = f"{pattern} x{len(named)}" if len(named) > 1 else min(named)
        ports.setdefault((enters, text, tuple(ends[family])), []).append(title)
    for port, titles in ports.items():
        enters, text, cards = port
        picture.cards[port] = Card(
            [*_first_few(titles, _MOST_NAMES), *filter(None, [text])], "value"
        )
        picture.arrows.extend(Arrow(port, key) if enters else Arrow(key, port) for key in cards)


def _caption(steps: list[_Step]) -> list[str]:
    """The name and size of a module, which is the last of a chain with nothing else in it."""
    times, cost = math.prod(step.times for step in steps), steps[-1].cost
    name = ".".join(step.label for step in steps if step.path) or "(model)"
    size = f"{count_text(cost.parameters)} parameters, {size_text(cost.nbytes)}"
    if times > 1:
        name, size = f"{name} x{times}", f"{size} each"
    return [name, size] if cost.parameters else [name]


def _operators(boxes: list[Box]) -> list[str]:
    """The most telling operators among a card's nodes, and how many nodes it has."""
    # The branches of an If often repeat each other, so only the last body is counted.
    frame = boxes[-1].frame
    nodes = [frame.scope.index.nodes[box.position] for box in boxes if box.frame is frame]
    nodes.reverse()  # a run tends to end with what it is for, as attention does with its Softmax
    nodes.sort(key=lambda n: (counter_of(n) is None, n.op_type in _PLUMBING))
    kinds = [*dict.fromkeys(node.op_type for node in nodes)]
    lines = [", ".join(_first_few(kinds, _MOST_OPERATORS))]
    return lines if len(nodes) == len(kinds) <= _MOST_OPERATORS else [*lines, f"{len(nodes)} nodes"]


def _shape(value: Value | None) -> str:
    kind = None if value is None else value.type()
    if isinstance(kind, TensorType) and kind.shape is not None:
        return clipped(shape_text(kind.shape), _WIDEST_SHAPE)
    return "" if kind is None else type_text(kind)


def _first_few(texts: list[str], most: int) -> list[str]:
    return texts if len(texts) <= most else [*texts[:most], "..."]
