"""Gives one node the inputs with which it computes each sample as it did alone."""

from __future__ import annotations

from typing import Any

from ...editor.editor import Editor
from ...graph.scopes import Scope
from ...infer import product
from ...infer.call import NotKnownError
from ...ir.datatype import DataType
from .batch_axis import (
    BatchBuilder,
    BatchError,
    Operand,
    Place,
    is_fixed,
    places_after_reshape,
    with_entry,
)
from .constants import is_same_for_each_sample
from .operator_rules import ParallelAxis, TypedNode

Places = list[Place | None]


class Mender(BatchBuilder):
    """Mends the nodes of one body.

    A method that takes `inputs`, by slot, leaves there what the new node takes, and returns the
    places of the node's outputs.
    """

    def __init__(self, editor: Editor, scope: Scope, batch: int, count: str) -> None:
        super().__init__(editor.builder(scope), batch, count)
        self._editor = editor
        self._arranged: dict[tuple[str, Place, Any], Operand] = {}

    def is_repeatable(self, name: str, place: Place) -> bool:
        return self.batch == 1 or is_same_for_each_sample(
            self._editor, self.builder.scope, name, place, self.batch
        )

    def arrange(self, value: Operand, place: Place, size: Any = 1, source: str = "") -> Operand:
        """`value` with the sample index at `place`, and a dim of 1 there broadcast to `size`."""
        key = value.name, place, size
        if key in self._arranged:
            return self._arranged[key]
        broadcasts = size != 1 and (place.axis < 0 or value.dims[place.axis] == 1)
        if value.place == place and not broadcasts:
            return value
        if not value.is_tensor:
            raise BatchError("takes a sequence or an optional that does not fit the batch")
        if value.place is None:
            if not self.is_repeatable(source or value.name, place):
                raise BatchError("takes a constant that only fits the old batch")
            value = self.repeat(value, place)
        elif self.batch > 1:
            raise BatchError("pairs samples with each other")
        if place.axis < 0:
            value, place = self.add_leading_axes(value, -place.axis), place._replace(axis=0)
        if broadcasts:
            value = self.broadcast(value, place.axis, size)
        self._arranged[key] = value = self.move(value, place)
        return value

    def compute(self, node: TypedNode, inputs: dict[int, Operand]) -> Places:
        """Bring the sample index of all inputs to one parallel axis."""
        op_type = node.node.op_type
        read = {0: inputs[0]} if op_type == "CastLike" else inputs
        batched = {slot: value.place for slot, value in read.items() if value.place}
        axes = [each for each in node.parallel_axes() if batched.keys() <= each.inputs.keys()]
        for slot, place in batched.items():
            for each in axes:
                is_broadcast = node.dim(each, slot) == 1 and node.size(each) != 1
                if each.inputs[slot] == place.axis and not is_broadcast:
                    return self._compute_along(node, inputs, each, place.outer)
        if self.batch == 1 and op_type in ("Gather", "GatherND", "ScatterND") and node.opset >= 11:
            leading = node.rank(1) - (op_type != "Gather")
            if leading and not node.attribute("batch_dims"):
                return [self._index(node, inputs, leading)]
        if self.batch > 1:
            axes = [each for each in axes if not batched and node.size(each) == self.batch]
        if not axes:
            raise BatchError("has no axis along which it keeps the samples apart")
        return self._compute_along(node, inputs, min(axes, key=lambda a: node.size(a) != 1), 1)

    def _compute_along(
        self, node: TypedNode, inputs: dict[int, Operand], parallel: ParallelAxis, outer: Any
    ) -> Places:
        for slot in parallel.inputs.keys() & inputs.keys():
            value, broadcasts = inputs[slot], slot in parallel.broadcast
            if value.place or not (broadcasts and node.dim(parallel, slot) == 1):
                size = node.size(parallel) if broadcasts else 1
                inputs[slot] = self.arrange(value, Place(parallel.inputs[slot], outer), size)
        if parallel.entry:
            slot, at, number = parallel.entry
            sizes = node.types[node.node.inputs[slot]]
            name, (length,) = inputs[slot].name, node.shape(slot)
            if sizes.dtype != DataType.INT64:
                raise NotKnownError
            if number is None:
                name = self.scale_entry(name, length, at)
            elif sizes.contents is None or sizes.contents[at] != number:
                name = self.set_entry(name, length, at, number)
            inputs[slot] = inputs[slot]._replace(name=name)
        return [Place(axis, outer) for axis in parallel.outputs]

    def reshape(self, node: TypedNode, inputs: dict[int, Operand]) -> Place:
        data, target = inputs[0], node.output_shape()
        if any(value.place for slot, value in inputs.items() if slot):
            raise BatchError("takes a shape that differs from sample to sample")
        assert data.place is not None
        source, old = data.dims, data.place
        if node.node.op_type == "Flatten":
            split = len(source[: node.attribute("axis")])
            axis = int(old.axis >= split)
            return Place(axis, product(source[split * axis : old.axis]) * old.outer)
        places = places_after_reshape(source, old, target, self.batch)
        if not places and target and self.batch == 1:
            inputs[0], old, places = self.arrange(data, Place(0)), Place(0), [Place(0)]
        if not places:
            raise BatchError("mixes the samples")

        def need_to_move(place: Place) -> tuple[int, ...]:
            """Any place is right. An axis of its own tends to last, and the last axis does not."""
            if target[place.axis] == self.batch:
                return 0, abs(place.axis - old.axis)
            behind = target[place.axis + 1 :]
            return 1, not behind, behind != source[old.axis + 1 :], -place.axis

        place = min(places, key=need_to_move)
        entries, sizes = node.entries(1), inputs[1].name
        # A 0 copies a dim, which is wrong if only one of the two holds the batch.
        copies_wrongly = place.axis != old.axis and 0 in (
            entries[place.axis],
            *entries[old.axis :][:1],
        )
        if entries[place.axis] in (0, -1) and not copies_wrongly:
            return place
        if is_fixed(target) and (copies_wrongly or self.builder.constant(sizes)):
            sizes = self.builder.add_constant(with_entry(target, place.axis, -1))
        elif copies_wrongly or None in (entries[place.axis], *entries[old.axis :][:1]):
            raise NotKnownError
        else:
            sizes = self.scale_entry(sizes, len(target), place.axis)
        inputs[1] = inputs[1]._replace(name=sizes)
        return place

    def _index(self, node: TypedNode, inputs: dict[int, Operand], leading: int) -> Place:
        """Let each sample's indices point into its own block of the data.

        The first `leading` axes of the indices are those that the result or the updates have too.
        """
        op, is_gather = self.op, node.node.op_type == "Gather"
        indexed = [node.axis()] if is_gather else [*range(node.shape(1)[-1])]
        old = inputs[0].place
        axis = old.axis if old and old.axis in indexed else indexed[0]
        data = inputs[0] = self.arrange(inputs[0], Place(axis))
        others = [value.place for slot, value in inputs.items() if slot and value.place]
        place = next((each for each in others if each.axis < leading), Place(0))
        for slot in inputs.keys() - {0}:
            inputs[slot] = self.arrange(inputs[slot], place)
        sizes: Any = [data.dims[each] for each in indexed]
        if not is_fixed(sizes):
            whole = self.unscale_entry(op("Shape", data.name), len(data.dims), axis)
            sizes = op("Gather", whole, indexed)
        numbers = self.number_samples(node.rank(1), place.axis)
        numbers = self.arrange(numbers, place, node.shape(1)[place.axis])
        steps = op("Mul", sizes, [int(each == axis) for each in indexed])
        indices = op("Mod", op("Cast", inputs[1].name, to=DataType.INT64), sizes)  # -1 is the last
        inputs[1] = inputs[1]._replace(name=op("Add", indices, op("Mul", numbers.name, steps)))
        if node.node.op_type == "ScatterND":
            return Place(axis)
        return place._replace(axis=indexed[0] + place.axis)

    def old_size(self, node: TypedNode, data: Operand, name: str) -> str:
        """What a Shape or a Size gave for the old batch, from `name`, which it gives now."""
        assert data.place is not None
        if node.node.op_type == "Size":
            return self.op("Reshape", self.unscale_entry(name, 1, 0), [])
        axes = range(len(data.dims))[node.attribute("start") : node.attribute("end")]
        if data.place.axis not in axes:
            return name
        at = axes.index(data.place.axis)
        if data.dims[data.place.axis] == self.batch:  # no division, so an empty batch runs too
            return self.set_entry(name, len(axes), at, self.batch)
        return self.unscale_entry(name, len(axes), at)
