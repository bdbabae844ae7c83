"""Makes a model that was exported for one batch size take any."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...editor.builder import Builder
from ...editor.doubts import Change
from ...editor.editor import Editor
from ...editor.prune import prune
from ...editor.value_info import set_types
from ...errors import EditError
from ...graph.replace import materialize_generators, update_fields
from ...graph.scopes import Scope
from ...infer import BodyTypes, Inference, infer
from ...infer.dims import symbols_of
from ...infer.symbols import is_name
from ...ir.display.text import node_text, quoted
from ...ir.graph import Function
from ...ir.model import Model
from ...ir.node import Node
from ...ir.opsets import call_key, domain_of, function_key, imported_opsets
from ...ir.types import TensorType, Type
from ...schema import find_schema
from .batch_axis import JOINING, SHAPE_INPUT, BatchAxes, Site, site_of
from .operator_rules import READING, batch_fault

_MOST_TRIES = 40


def make_batch_dynamic(model: Model, symbol: str) -> Model:
    """The model for a batch of any size, which is called `symbol`, in place of a fixed one.

    The batch is the first dim of the first input, and of every input whose first dim is the same.
    Outputs and declarations follow, and so do the shapes of Reshape, Expand and Resize nodes that
    hold the old size. A constant for one sample, such as a class token, is repeated for each.
    Inference then confirms that each sample is computed as it was alone.

    Raises EditError, which names the node, where the batch cannot be traced or samples would mix,
    and if the first input has no fixed first dim.

    >>> static = edit.set_dims(lx.open("model.onnx"), {"N": 1})
    >>> edit.make_batch_dynamic(static, "batch").graph.outputs[0].type.shape
    ('batch', 10)
    """
    materialize_generators(model)
    batching = _Batching(model, symbol)
    best, waiting = None, list[dict[Site, int]]([{}])
    for _ in range(_MOST_TRIES):
        if not isinstance(result := batching.attempt(waiting.pop()), _Fault):
            return result
        if best is None or result.position > best.position:
            best, waiting = result, [*result.alternatives()]
        if not waiting:
            break
    assert best is not None
    raise EditError(f"the batch cannot be traced: {best.message}")


class _Fault(NamedTuple):
    position: int
    """That of the main graph's node which is at fault, or holds the one that is."""
    message: str
    choices: Mapping[Site, int]
    open_sites: Mapping[Site, int]
    """The sites up to the fault, with how many options each has."""

    def alternatives(self) -> Iterator[dict[Site, int]]:
        """Each change of one choice. The nearest to the fault come last."""
        for site, count in self.open_sites.items():
            for option in range(count):
                if option != self.choices.get(site, 0):
                    yield {**self.choices, site: option}


class _Batching:
    def __init__(self, model: Model, name: str) -> None:
        self.model, self.name, self.main = model, name, Scope(model.graph)
        self.functions = {function_key(f): Scope(f) for f in model.functions}
        index = self.main.index
        pairs = zip(model.graph.inputs, index.inputs, strict=True)
        fed = [each for each, value in pairs if not index.is_initializer(value)]
        if len({each.name for each in fed}) < len(fed):
            raise EditError("the model lists an input twice; `lazyonnx validate` names it")
        shapes = {v.name: v.type.shape or () for v in fed if isinstance(v.type, TensorType)}
        size = next((shape[0] for shape in shapes.values() if shape), None)
        if not name or not is_name(name):
            raise EditError("the batch needs a symbol, such as N")
        if not isinstance(size, int) or size < 1:
            raise EditError("the model has no fixed batch: its first input has no fixed first dim")
        if any(name in shape[1:] for shape in shapes.values()):
            raise EditError(f"the model already has a dim {quoted(name)}; choose another symbol")
        self.size = size
        self.inputs = [each for each in fed if shapes.get(each.name, ())[:1] == (self.size,)]
        self._tidy = prune(model) is model
        self._failing = {each.message for each in infer(model).contradictions if each.conditional}

    def attempt(self, choices: Mapping[Site, int]) -> Model | _Fault:
        """The dynamic model, if these choices lead to one."""
        batch = BatchAxes(self.name, self.size, choices)
        traced = infer(self.model, inputs=self._types(self.name), adjust=batch.adjust)
        sites: dict[Site, int] = {}
        faults = [*self._faults(self.main, traced, batch, sites, set())][:1]
        model = mend_nodes(self.model, traced, batch, self.inputs[0].name)
        # With a symbol, a dim that must be 1 is no contradiction. With a size, it is.
        for each in infer(model, inputs=self._types(2 * self.size + 5)).contradictions:
            if not each.declared and each.message not in self._failing:
                faults.append((self._position_in(model, each.where), each.message))
                break
        if faults:
            position, message = min(faults, key=lambda fault: fault[0])
            earlier = {
                site: len(batch.options[site]) for site, at in sites.items() if at <= position
            }
            return _Fault(position, message, choices, earlier)
        model, types = prune(model) if self._tidy else model, self._types(self.name)
        editor = Editor(model.replace(graph=set_types(model.graph, types)))
        editor.doubt(Change.SIZES, types)
        return editor.finish()

    def _types(self, size: int | str) -> dict[str, Type]:
        types: dict[str, Type] = {}
        for each in self.inputs:
            kind = each.type
            assert isinstance(kind, TensorType) and kind.dims
            types[each.name] = kind.replace(
                shape=[update_fields(kind.dims[0], value=size), *kind.dims[1:]]
            )
        return types

    def _position_in(self, model: Model, where: str) -> int:
        """The old position of the main graph's node at a place in the mended model."""
        if (found := re.match(r"graph\.node\[(\d+)", where)) is None:
            return len(self.main.index.nodes)
        outputs, index = model.graph.nodes[int(found[1])].outputs, self.main.index
        return max(index.producer(index.names.find(name) or 0) for name in (*outputs, ""))

    def _faults(
        self,
        scope: Scope,
        traced: Inference,
        batch: BatchAxes,
        sites: dict[Site, int],
        entered: set[Scope],
        top: int | None = None,
    ) -> Iterator[tuple[int, str]]:
        """The first fault in a body, if any. `sites` gets the position of each that is passed."""
        if (types := traced.of(scope)) is None or scope in entered:
            return
        entered.add(scope)
        opsets, in_function = imported_opsets(self.model), isinstance(scope.root.body, Function)
        for at, node in enumerate(scope.body.nodes):
            position = at if top is None else top
            inner = [*scope.inside(at, node)]
            schema = find_schema(domain_of(node), node.op_type, opsets.get(domain_of(node), 0))
            if schema is None and call_key(node) in self.functions:
                inner.append(self.functions[call_key(node)])
            for each in inner:
                for fault in self._faults(each, traced, batch, sites, entered, position):
                    yield fault
                    return
            reason = ""
            if (site := site_at(node, types)) is not None and site in batch.options:
                sites.setdefault(site, position)
                if not batch.options[site]:
                    reason = "mixes the samples"
            inputs = [types.named(name, read=node.op_type in READING) for name in node.inputs]
            outputs = [types.named(name) for name in node.outputs if name]
            reason = reason or batch_fault(
                batch, node, schema, inputs, outputs, nested=bool(inner), in_function=in_function
            )
            if reason:
                yield position, f"{node_text(node)} {reason}"
                return


def mend_nodes(model: Model, traced: Inference, batch: BatchAxes, source: str) -> Model:
    """The model as `traced` foresaw it. At run time, the input `source` tells the batch size."""
    editor = Editor(model)
    for ref in editor.nodes({*SHAPE_INPUT, *JOINING}):
        if (types := traced.of(ref.scope)) is not None:
            b, node = editor.builder(ref), ref.node
            if (inputs := _Mending(b, node, batch, source).inputs(types)) != node.inputs:
                b.commit(b.node(node.replace(inputs=inputs)))
    return editor.finish()


def site_at(node: Node, types: BodyTypes) -> Site | None:
    place = SHAPE_INPUT.get(node.op_type)
    if place is None or not any(node.inputs[place : place + 1]):
        return None
    return site_of(node.op_type, types.named(node.inputs[0]), types[node.inputs[place]])


class _Mending:
    """Makes the new inputs of one node."""

    def __init__(self, b: Builder, node: Node, batch: BatchAxes, source: str) -> None:
        self._b, self._node, self._batch, self._source = b, node, batch, source

    def inputs(self, types: BodyTypes) -> tuple[str, ...]:
        node, batch, inputs = self._node, self._batch, [*self._node.inputs]
        if node.op_type in JOINING:
            values = [types.named(name) for name in inputs]
            for at, axis in batch.to_repeat(node.op_type, values).items():
                shape = self._batch_at(axis, len(values[at].shape or ()), 1)
                inputs[at] = self._b.op("Expand", inputs[at], shape)
        elif (site := site_at(node, types)) and (chosen := batch.chosen(site)) is not None:
            place = SHAPE_INPUT[site.op_type]
            if (fixed := _constant_for(site, chosen, batch)) is not None:
                inputs[place] = self._b.add_constant([*fixed])
            else:  # the entry is scaled by the new batch over the old
                factors = self._batch_at(chosen, len(site.target), batch.size)
                scaled = self._b.op("Mul", inputs[place], factors)
                inputs[place] = self._b.op("Div", scaled, [batch.size])
        return (*inputs,)

    def _batch_at(self, axis: int, rank: int, otherwise: int) -> str:
        """A vector of `rank` entries that has the batch size at `axis`."""
        owner = self._b.scope.owner(self._source)
        if owner is None or not owner.is_main:
            raise EditError(
                f"{node_text(self._node)} needs the batch size, but cannot see the model's "
                "inputs; inline the functions first"
            )
        marks = [int(each == axis) for each in range(rank)]
        size = self._b.op("Gather", self._b.op("Shape", self._source), [0])
        others = [(1 - mark) * otherwise for mark in marks]
        return self._b.op("Add", self._b.op("Mul", size, marks), others)


def _constant_for(site: Site, axis: int, batch: BatchAxes) -> Sequence[int] | None:
    """A shape that serves for any batch, or None if it has to be computed at run time."""
    if site.op_type == "Resize" or not all(isinstance(size, int) for size in site.target):
        return None
    if site.op_type == "Expand":
        shape = [1 if at == axis else size for at, size in enumerate(site.target)]
        return shape if batch.axes(site.source) else None
    shape = [*site.target]
    if -1 in shape:
        if any(symbols_of(dim) - {batch.name} for dim in site.source):
            return None
        shape = batch.resolved(site)
    shape[axis] = -1
    return shape
