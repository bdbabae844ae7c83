"""Makes a model's weights and arithmetic float16, with a Cast wherever the two types meet.

The inputs and outputs of every graph keep their types, those of subgraphs too. A value keeps its
name in the type that its node gives. Its Cast comes right after that node, and serves all readers.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ...graph.constants import Weight, passes_weight_on
from ...graph.order import topological_order
from ...graph.scopes import NodeRef, Scope, consumers, is_exposed
from ...infer import UNKNOWN, BodyTypes, Value, infer
from ...ir.datatype import DataType
from ...ir.model import Model
from ...ir.node import Node
from ...ir.opsets import domain_of, imported_opsets
from ...ir.tensor import Tensor
from ...schema import find_schema
from ...schema.attributes import attribute_of
from .context import EXCLUDED, OVERRIDABLE, Job, Loss
from .float16_ranges import Role, Span, State, half_slots, output_span, runs_in_half, stored_state
from .float16_values import as_float16

FLOAT, FLOAT16 = DataType.FLOAT, DataType.FLOAT16

# A weight of this many elements is stored in float16 even for readers that need float32.
_WORTH_A_CAST = 1 << 10
# Before this opset, Cast names its type in a string.
_FIRST_WITH_NUMBERED_TYPES = 6
_BUILDS_ANGLES = ("Mul", "Div", "Add", "MatMul", "Einsum", "Concat", "Transpose", "Unsqueeze")
_MOST_STEPS_TO_ANGLE = 4


@dataclass
class _Float:
    """A float32 value of the original model, and how it is read."""

    scope: Scope
    name: str
    state: State = State()  # noqa: RUF009
    weight: Weight | None = None
    excluded: bool = False
    readers: dict[bool, list[tuple[NodeRef, int]]] = field(default_factory=dict)
    """By whether they want float16: a node, and which of its inputs."""


def halve(job: Job) -> Model:
    """The model in float16."""
    return _Halver(job).run()


class _Halver:
    def __init__(self, job: Job) -> None:
        self._job, self._opsets = job, imported_opsets(job.model)
        self._types = infer(job.model)
        self._floats: dict[tuple[Scope, str], _Float] = {}
        self._inner: dict[tuple[Scope, int | None], list[Scope]] = {}
        for scope in job.scopes:
            if scope.outer is not None:
                self._inner.setdefault((scope.outer, scope.position), []).append(scope)

    def run(self) -> Model:
        for weight in self._job.weights:
            self._note(weight)
        self._decide_body(self._job.scopes[0])
        for value in self._floats.values():
            if value.weight is None:
                self._connect(value, value.state.half)
            else:
                self._store(value, value.weight)
        return self._job.editor.finish()

    def _note(self, weight: Weight) -> None:
        job, tensor = self._job, weight.tensor
        if tensor.dtype in (DataType.DOUBLE, DataType.BFLOAT16):
            job.left[f"are {tensor.dtype.name}"] += tensor.nbytes
        elif tensor.dtype == FLOAT:
            value = self._floats[weight.scope, weight.name] = _Float(weight.scope, weight.name)
            # A small constant may be shared by the whole model, and must not exclude all of it.
            value.excluded = job.exclusion.names(weight) or (
                tensor.size >= _WORTH_A_CAST and job.exclusion.reaches(weight)
            )
            if value.excluded or weight.overridable:
                job.left[EXCLUDED if value.excluded else OVERRIDABLE] += tensor.nbytes
            else:
                value.weight, value.state = weight, stored_state(tensor)

    def _decide_body(self, scope: Scope) -> None:
        types = self._types.of(scope)
        for position in topological_order(scope.index):
            node = scope.index.nodes[position]
            if node.op_type != "Constant" or domain_of(node):
                self._decide(scope, position, node, types)
            for inner in self._inner.get((scope, position), ()):
                self._decide_body(inner)

    def _decide(self, scope: Scope, position: int, node: Node, types: BodyTypes | None) -> None:
        """Choose a node's precision, and record what that asks of its inputs and outputs."""
        given, made = (
            [
                None if not name else UNKNOWN if types is None else types.named(name)
                for name in names
            ]
            for names in (node.inputs, node.outputs)
        )
        inputs = self._floats_among(scope, node.inputs, given)
        outputs = self._floats_among(scope, node.outputs, made)
        excluded = self._job.exclusion.has_node(scope, position) or any(
            v.excluded for v in inputs.values()
        )
        domain, slots = domain_of(node), None
        schema = find_schema(domain, node.op_type, self._opsets.get(domain, 0))
        if schema and node.outputs and not (excluded or domain or (scope, position) in self._inner):
            slots = half_slots(node, schema, given, made)
        states = [value.state for value in inputs.values()]
        span = output_span(node, states, given[0] if given else None)
        counts = node.op_type == "CastLike" and span is Span.WHOLE
        if slots and (counts or _moves_batch_for_product(scope, node)):
            slots = None
        if slots and not any(state.half for state in states) and _gives_angle(scope, node):
            slots = None
        if slots and not runs_in_half(node, [inputs[slot].state for slot in slots[0]]):
            slots = None
        half_inputs, half_outputs = slots or ([], [])
        for slot, value in inputs.items():
            value.readers.setdefault(slot in half_inputs, []).append(
                (NodeRef(scope, position, node), slot)
            )
        if slots and span is not Span.BOUNDED:
            span = Span.ORDINARY
        role = (
            states[0].role
            if states and node.op_type != "Cast" and passes_weight_on(node, 2)
            else Role.COMPUTED
        )
        for slot, value in outputs.items():
            value.state = State(span, role, slot in half_outputs)
        if node.op_type == "Cast" and half_outputs:
            cast = {**node.attributes, **self._cast_to(FLOAT16)}
            self._job.editor.update(NodeRef(scope, position, node), attributes=cast)
        elif node.op_type == "ConstantOfShape" and 0 in outputs and not (domain or excluded):
            self._fill(scope, position, node, outputs[0])

    def _fill(self, scope: Scope, position: int, node: Node, output: _Float) -> None:
        """Go by the value of a ConstantOfShape, from which exporters build causal masks."""
        value = attribute_of(node, "value", None)
        if not isinstance(value, Tensor):
            return
        state = stored_state(value)
        output.state = State(state.span, half=state.role is Role.MASK)
        if output.state.half:
            fill = {"value": Tensor.from_array(as_float16(Loss(output.name, value)))}
            self._job.editor.update(NodeRef(scope, position, node), attributes=fill)

    def _floats_among(
        self, scope: Scope, names: tuple[str, ...], types: list[Value | None]
    ) -> dict[int, _Float]:
        found = {}
        for slot, (name, value) in enumerate(zip(names, types, strict=True)):
            if value is not None and (owner := scope.owner(name)) is not None:
                if value.kind == "tensor" and value.dtype == FLOAT:
                    self._floats.setdefault((owner, name), _Float(owner, name))
                if (owner, name) in self._floats:
                    found[slot] = self._floats[owner, name]
        return found

    def _store(self, value: _Float, weight: Weight) -> None:
        job, tensor = self._job, weight.tensor
        exposed = is_exposed(weight.scope, weight.name)
        needed_whole = exposed or False in value.readers
        large = tensor.size >= _WORTH_A_CAST and value.state.span is Span.ORDINARY
        if needed_whole and not large:
            # A small constant stays exact for the readers that stay, and the others get a copy.
            if True in value.readers:
                name = job.editor.names.like(f"{weight.name}_float16")
                job.editor.add_weight(
                    weight.scope, as_float16(job.new_loss(weight)).replace(name=name)
                )
                self._redirect(value, True, name)
            elif value.state.span is not Span.ORDINARY:
                job.left["float16 cannot hold"] += tensor.nbytes
        elif large or True in value.readers:
            halved = as_float16(job.new_loss(weight))
            if exposed:
                name = job.editor.names.like(f"{weight.name}_float16")
                job.editor.drop_weight(weight)
                job.editor.add_weight(weight.scope, halved.replace(name=name))
                job.editor.insert(weight.scope, self._cast(name, weight.name, FLOAT))
                self._redirect(value, True, name)
            else:
                job.editor.replace_weight(weight, halved)
                self._connect(value, True)

    def _connect(self, value: _Float, half: bool) -> None:
        """Give each reader of a value that is made as float16, or not, the type that it wants."""
        job, scope, name = self._job, value.scope, value.name
        if half and is_exposed(scope, name):
            inner = job.editor.names.like(f"{name}_float16")
            producer = job.editor.producer(scope, name)
            assert producer is not None
            job.editor.set_output(producer, producer.node.outputs.index(name), inner)
            job.editor.insert(scope, self._cast(inner, name, FLOAT))
            self._redirect(value, True, inner)
            return
        if half:
            job.editor.declare(scope, name, FLOAT16)
        if (not half) in value.readers:
            other = job.editor.names.like(f"{name}_float32" if half else f"{name}_float16")
            job.editor.insert(scope, self._cast(name, other, FLOAT if half else FLOAT16))
            self._redirect(value, not half, other)

    def _redirect(self, value: _Float, half: bool, name: str) -> None:
        for ref, slot in value.readers.get(half, ()):
            self._job.editor.set_input(ref, slot, name)

    def _cast(self, source: str, target: str, dtype: DataType) -> Node:
        return Node("Cast", [source], [target], attributes=self._cast_to(dtype))

    def _cast_to(self, dtype: DataType) -> dict[str, int | str]:
        numbered = self._opsets.get("", 0) >= _FIRST_WITH_NUMBERED_TYPES
        return {"to": int(dtype) if numbered else dtype.name}


def _moves_batch_for_product(scope: Scope, node: Node) -> bool:
    """Whether a node is a Transpose that moves the first axis back, and that a MatMul reads.

    onnxruntime 1.32 fuses the two across a Cast, and crashes if it does not know the rank.
    """
    order = attribute_of(node, "perm", None) if node.op_type == "Transpose" else None
    if not isinstance(order, tuple) or len(order) < 3 or order[0] != 1:
        return False
    return any(reader.node.op_type == "MatMul" for reader in consumers(scope, node.outputs[0]))


def _gives_angle(scope: Scope, node: Node, steps: int = _MOST_STEPS_TO_ANGLE) -> bool:
    """Whether a node's result goes to Sin or Cos. Near 1,000, float16 is off by up to 0.25."""
    if not steps or not node.outputs or node.op_type not in _BUILDS_ANGLES:
        return False
    return any(
        reader.node.op_type in ("Sin", "Cos") or _gives_angle(reader.scope, reader.node, steps - 1)
        for reader in consumers(scope, node.outputs[0])
    )
