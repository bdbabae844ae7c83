"""Follows the sample index through the nodes of one body, and mends each as it goes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ...editor.editor import Editor
from ...editor.new_nodes import Draft, reads_of
from ...errors import EditError
from ...graph.bodies import input_names, output_names
from ...graph.scopes import NodeRef, Scope
from ...infer.call import NotKnownError
from ...ir.display.text import node_text, quoted
from ...ir.opsets import domain_of
from .batch_axis import BatchError, Operand, Place, is_fixed
from .mend_nodes import Mender, Places
from .operator_rules import UNDECIDED, TypedNode, shape_of

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormalLike", "RandomUniformLike")
"""Each sample draws its own numbers, even from a shared input."""
_UNKNOWN = "is not known to keep the samples apart"
_VARYING_CONDITION = "has a condition or a count that may differ from sample to sample"


class Trace:
    """One pass over a body. Its changes wait for `commit`, so a subgraph can be traced again."""

    def __init__(self, editor: Editor, scope: Scope, batch: int, count: str) -> None:
        self.editor, self.scope, self.batch = editor, scope, batch
        self.mender = Mender(editor, scope, batch, count)
        if (types := editor.inference.of(scope)) is None:
            raise NotKnownError
        self.types = types
        self.values: ChainMap[str, Operand] = ChainMap()
        """The values that are batched, or that have another name now."""
        self._outputs: dict[str, Place | None] = dict.fromkeys(output_names(scope.body))
        """The place that is demanded of each output of the body, if any is."""
        self._results: dict[str, Operand] = {}
        self._changes: list[Callable[[], None]] = []
        self._settled: dict[object, Places] = {}
        """The places that subgraphs have agreed on. It keeps nested ones from doubling the work."""

    def run(self, inputs: Sequence[Place | None], outputs: Sequence[Place | None] = ()) -> Places:
        """The places of the body's outputs, given those of its inputs and any that are demanded."""
        names = output_names(self.scope.body)
        self._outputs.update(pair for pair in zip(names, outputs, strict=False) if pair[1])
        for name in self.scope.index.defined_names() if self.scope.outer else ():
            if name in self.values:  # it hides an outer value
                self.values[name] = self._shared(name)
        for name, place in zip(input_names(self.scope.body), inputs, strict=False):
            self.values[name] = self._shared(name)._replace(place=place)
        for position in self.types.plan.order:
            ref = NodeRef(self.scope, position, self.types.plan.node(position))
            try:
                self._follow(ref)
            except BatchError as error:
                raise EditError(f"{node_text(ref.node)} {error}") from None
            except EditError:  # it names a node of a subgraph
                raise
            except UNDECIDED:
                raise EditError(f"{node_text(ref.node)} {_UNKNOWN}") from None
        for name in names:
            if name not in self._results:  # an input, a weight or an outer value: it stays as it is
                self._results[name] = self._operand(name)
        for name, demanded in zip(names, outputs, strict=False):
            if demanded not in (None, self._results[name].place):
                raise BatchError(f"cannot bring the samples of {quoted(name)} into one order")
        return [self._results[name].place for name in names]

    def commit(self) -> None:
        self.mender.builder.commit()
        for change in self._changes:
            change()

    def _shared(self, name: str) -> Operand:
        value = self.types.named(name)
        return Operand(name, shape_of(value), None, value.kind == "tensor")

    def _operand(self, name: str) -> Operand:
        return self.values.get(name) or self._shared(name)

    def _follow(self, ref: NodeRef) -> None:
        node = ref.node
        op_type, standard = node.op_type, not domain_of(node)
        typed = TypedNode(node, self.types, self.editor.opset(self.scope, domain_of(node)))
        inputs = {slot: self._operand(node.inputs[slot]) for slot in typed.slots}
        batched = any(value.place for value in inputs.values())
        places: Places = []
        if standard and op_type == "If":
            places = self._branch(ref, inputs)
        elif standard and op_type in ("Loop", "Scan"):
            places = self._iterate(ref, typed, inputs)
        elif standard and op_type in ("RandomNormal", "RandomUniform"):
            raise BatchError("would draw the same numbers for every sample")
        elif node.subgraphs() and any(name in self.values for name in reads_of(node)):
            raise NotKnownError
        elif (
            (not batched and op_type not in _RANDOM)
            or (standard and op_type in ("OptionalHasElement", "SequenceLength", "Shape", "Size"))
            or (standard and op_type == "CastLike" and not inputs[0].place)
        ):
            pass
        elif standard and op_type in ("Flatten", "Reshape"):
            places = [self.mender.reshape(typed, inputs)]
        elif op_type == "ZipMap" and typed.rank() == 2:  # a map for each row
            inputs[0], places = self.mender.arrange(inputs[0], Place(0)), [Place(0)]
        else:
            places = self.mender.compute(typed, inputs)
        for slot, value in inputs.items():
            if value.name != node.inputs[slot]:
                self._changes.append(partial(self.editor.set_input, ref, slot, value.name))
        measures = batched and standard and op_type in ("Shape", "Size")
        for slot, name in enumerate(node.outputs):
            place = places[slot] if slot < len(places) else None
            if name and (place or measures or name in self._outputs):
                self._define(ref, slot, place, typed if measures else None)

    def _define(
        self, ref: NodeRef, slot: int, place: Place | None, measure: TypedNode | None
    ) -> None:
        """Note a node's output. If it leaves the body in another form, that form gets its name.

        `measure` is the node, if it is a Shape or a Size of a batched value.
        """
        name = ref.node.outputs[slot]
        inner = self.editor.names.like(name) if name in self._outputs else name
        value = self._shared(name)._replace(name=inner, place=place)
        if measure:
            data = self.values[ref.node.inputs[0]]
            value = value._replace(name=self.mender.old_size(measure, data, inner))
        if name in self._outputs:
            demanded = (
                self._output_place(name, value) if self.scope.is_main else self._outputs[name]
            )
            result = self.mender.arrange(value, demanded, source=name) if demanded else value
            self._results[name] = result
            if result.name == inner:
                value = value._replace(name=name)
            else:
                self._changes.append(partial(self.editor.set_output, ref, slot, inner))
                self.mender.builder.nodes.append(Draft("Identity", [result.name], [name]))
        if value.place or value.name != name:
            self.values[name] = value

    def _output_place(self, name: str, value: Operand) -> Place | None:
        """A place that gives each sample one block of an output of the model."""
        shape, place = value.shape, value.place
        if not value.is_tensor or not shape:
            return place and place._replace(outer=1)
        if place is None:
            has_batch = shape[0] == self.batch and self.mender.is_repeatable(name, Place(0))
            return Place(0) if has_batch else None
        if self.batch > 1:
            if place.outer != 1:
                raise BatchError(f"interleaves the samples in the output {quoted(name)}")
            return place
        could_be_first = shape[0] == 1 and shape[place.axis] != 1 and is_fixed(shape)
        return Place(0) if could_be_first or place.outer != 1 else place

    def _enter(self, scope: Scope) -> Trace:
        inner = Trace(self.editor, scope, self.batch, self.mender.count)
        inner.values, inner._settled = self.values.new_child(), self._settled
        return inner

    def _branch(self, ref: NodeRef, inputs: Mapping[int, Operand]) -> Places:
        """Where the branches leave an output in different places, both take the first."""
        if inputs[0].place:
            raise BatchError(_VARYING_CONDITION)
        scopes = [*self.scope.inside(ref.position, ref.node)]
        key = scopes[0].model_path
        while True:
            traces = [*map(self._enter, scopes)]
            first, second = (each.run([], self._settled.get(key, ())) for each in traces)
            if first == second:
                self._changes += [each.commit for each in traces]
                return first
            self._settled[key] = [a or b for a, b in zip(first, second, strict=True)]

    def _iterate(self, ref: NodeRef, node: TypedNode, inputs: dict[int, Operand]) -> Places:
        """A carried value keeps one place. A shared start is repeated if the body batches it."""
        (scope,) = self.scope.inside(ref.position, ref.node)
        is_loop = ref.node.op_type == "Loop"
        end = len(ref.node.inputs) - node.attribute("num_scan_inputs", 0)
        carried = range(2 if is_loop else 0, end)
        if node.opset < 9 and not is_loop:  # that Scan had a batch axis of its own
            raise NotKnownError
        if any(value.place for slot, value in inputs.items() if slot < carried.start):
            raise BatchError(_VARYING_CONDITION)
        scanned: Places = []
        for at, slot in enumerate(range(end, len(ref.node.inputs))):
            place = inputs[slot].place
            if place:
                axis = _entry(node.attribute("scan_input_axes"), at) % node.rank(slot)
                if place.axis == axis:
                    if self.batch > 1 or node.rank(slot) == 1:
                        raise BatchError("scans along the batch")
                    place = Place(int(axis == 0))
                    inputs[slot] = self.mender.arrange(inputs[slot], place)
                place = place._replace(axis=place.axis - (place.axis > axis))
            scanned.append(place)
        before: Places = [None] if is_loop else []  # a Loop's number and condition are shared
        settled = self._settled.get(scope.model_path, [None] * len(carried))
        state = [inputs[slot].place or place for slot, place in zip(carried, settled, strict=True)]
        while True:
            body = self._enter(scope)
            results = body.run([*before, *before, *state, *scanned], [*before, *state])
            if is_loop and results.pop(0):
                raise BatchError(_VARYING_CONDITION)
            if results[: len(state)] == state:
                break
            state = self._settled[scope.model_path] = results[: len(state)]
        self._changes.append(body.commit)
        for slot, place in zip(carried, state, strict=True):
            if place:
                inputs[slot] = self.mender.arrange(inputs[slot], place)
        for at, place in enumerate(results[len(state) :]):
            axis = _entry(node.attribute("scan_output_axes"), at)
            if place:
                axis += len(node.output_shape(len(state) + at)) if axis < 0 else 0
                results[len(state) + at] = place._replace(axis=place.axis + (place.axis >= axis))
        return results


def _entry(axes: Sequence[int] | None, at: int) -> int:
    return axes[at] if axes else 0
