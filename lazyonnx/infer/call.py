"""One use of an operator as its rule sees it, and the register of rules.

A rule takes a `Call` and returns its outputs. It gives shapes alone wherever the schema settles
the element type. It needs no check for what is not known: asking for that ends the rule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import Any, Protocol

from ..ir.attribute import Attribute
from ..ir.datatype import DataType
from ..schema import OpSchema
from ..schema.attributes import attribute_of
from .contents import MOST, filled
from .dims import Dim, Expr, short
from .ordering import broadcast, equal
from .values import UNKNOWN, Element, Shape, Value, dims_text


class NotKnownError(Exception):
    """The rule needs something that is not known, so its outputs have no shapes."""


class UnreadError(Exception):
    """The rule needs the contents of an initializer. The driver reads them and calls it again."""


class ContradictionError(Exception):
    """The node cannot run on its inputs. The message is a clause about the node."""


class Context(Protocol):
    """What a rule may ask of the driver."""

    def new_symbol(self) -> Expr:
        """A symbol that nothing else has."""

    def simplest(self, a: Dim, b: Dim) -> Dim:
        """Which of two dims that are equal tells a reader more."""

    def disputed(self, by_onnx: Dim) -> Dim | None:
        """The dim to give where `onnx` infers one size and onnxruntime computes another."""

    def may_repeat(self) -> bool:
        """Whether there is time left to infer a subgraph more than once."""

    def declared_inputs(self, attribute: str) -> list[Value]:
        """What the node's subgraph declares of its inputs."""

    def declared_outputs(self, attribute: str) -> list[Value]:
        """What the node's subgraph declares of its outputs."""

    def run(self, attribute: str, inputs: Sequence[Value], *, live: bool = True) -> list[Value]:
        """The outputs of the node's subgraph, with None for a dim whose symbol was made inside.

        The last run of a subgraph is the one that is kept. Unless `live`, it can never execute,
        and its contradictions do not count.
        """


_REQUIRED: Any = object()


class Call:
    """An operator, its attributes and what is known of its inputs. None is an omitted input."""

    def __init__(
        self,
        op_type: str,
        opset: int,
        schema: OpSchema | None,
        attributes: Mapping[str, Attribute],
        inputs: Sequence[Value | None],
        output_count: int,
        context: Context,
    ) -> None:
        self.op_type, self.opset, self.schema = op_type, opset, schema
        self.attributes, self.inputs, self.output_count = attributes, inputs, output_count
        self.context = context
        self.repeatable = True
        """Whether an equal call may share the result. A new symbol belongs to one node."""

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        """An attribute's value, or else its default in the schema, or else `default`."""
        value = attribute_of(self, name, default, self.schema)
        if value is _REQUIRED or (value is None and name in self.attributes):
            raise NotKnownError
        return value

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int) -> Value:
        """The type of an input. For its contents, use the methods below."""
        return (self.inputs[index] if index < len(self.inputs) else None) or UNKNOWN

    def whole(self, index: int) -> Value:
        """An input with its contents, to be passed on."""
        if (value := self.input(index)).stored:
            raise UnreadError
        return value

    def shape(self, index: int, rank: int | None = None) -> Shape:
        """An input's dims, none of which is None. `rank` is what the operator demands."""
        if (shape := self.input(index).shape) is None:
            if rank is None or rank > MOST:
                raise NotKnownError
            return tuple(self.new_symbol() for _ in range(rank))
        if rank is not None and rank != len(shape):
            raise ContradictionError(f"needs rank {rank} for input {index}, not {dims_text(shape)}")
        return shape

    def has_contents(self, index: int) -> bool:
        """Whether `contents` may give any, without reading them."""
        value = self.input(index)
        return value.stored or value.contents is not None

    def contents(self, index: int) -> tuple[Element, ...] | None:
        return self.whole(index).contents

    def elements(self, index: int) -> tuple[Any, ...]:
        """The contents of an input that is known to be small, with None for each unknown one."""
        return self.contents(index) or (None,) * prod(self.shape(index))

    def scalar(self, index: int) -> Any:
        """The only element of an input, or None if it is not known."""
        contents = self.contents(index)
        return contents[0] if contents and len(contents) == 1 else None

    def vector(self, index: int, length: int | None = None) -> tuple[Any, ...]:
        """The elements of a list of sizes or axes. `length` serves if its own is not known."""
        if (contents := self.contents(index)) is not None:
            return contents
        shape = self.input(index).shape
        if shape is not None and len(shape) < 2 and isinstance(count := prod(shape), int):
            length = count
        if length is None or length > MOST:
            raise NotKnownError
        return (None,) * length

    def listed(self, name: str, index: int) -> tuple[Any, ...] | None:
        """A list that older opsets have as an attribute and newer as an input. None if absent."""
        return self.vector(index) if self.has(index) else self.attribute(name, None)

    def integers(self, shape: Shape, elements: Iterable[Element]) -> Value:
        return filled(DataType.INT64, shape, elements)

    def new_symbol(self) -> Expr:
        self.repeatable = False
        return self.context.new_symbol()

    def require(self, condition: bool, fault: str) -> None:
        if not condition:
            raise ContradictionError(fault)

    def axis(self, axis: int, rank: int) -> int:
        """`axis` counted from the front."""
        if not -rank <= axis < rank:
            raise ContradictionError(f"has the axis {axis}, out of range for {self.input(0)}")
        return axis % rank

    def axes(self, axes: Iterable[int], rank: int) -> list[int]:
        return [self.axis(axis, rank) for axis in axes]

    def with_dim(self, shape: Shape, axis: int, dim: Dim | None) -> Shape:
        axis = self.axis(axis, len(shape))
        return (*shape[:axis], dim, *shape[axis + 1 :])

    def same(self, a: Dim, b: Dim, verb: str, left: Shape, right: Shape) -> Dim:
        """The dim that `a` and `b` must both be. They are from the shapes `left` and `right`."""
        if equal(a, b) is False:
            raise ContradictionError(f"{verb} {dims_text(left)} and {dims_text(right)}")
        return self.context.simplest(a, b)

    def broadcast(self, *shapes: Shape, shown: tuple[Shape, Shape] | None = None) -> Shape:
        """The shape that all of `shapes` broadcast to. A contradiction names those `shown`."""
        result = shapes[0]
        for shape in shapes[1:]:
            if shape == result:
                continue
            extra = len(shape) - len(result)
            dims: list[Dim | None] = []
            for a, b in zip((1,) * extra + result, (1,) * -extra + shape, strict=True):
                if a == 1 or b == 1 or a == b:
                    dims.append(b if a == 1 else a)
                elif a is None or b is None:
                    known = b if a is None else a
                    dims.append(known if equal(known, 1) is False else None)
                elif all(equal(x, y) is False for x, y in ((a, 1), (b, 1), (a, b))):
                    left, right = map(dims_text, shown or (result, shape))
                    raise ContradictionError(f"cannot broadcast {left} and {right}")
                else:
                    dims.append(short(broadcast(a, b)))
            result = tuple(dims)
        return result


Output = Value | Shape | None
Outputs = Output | list[Output]
"""A list has one entry for each output, and may have more. Anything else is the first output."""

Rule = Callable[[Call], Outputs]
RULES: dict[tuple[str, str], Rule] = {}


def rule(op_types: str, domain: str = "") -> Callable[[Rule], Rule]:
    """Register a function as the rule for some operators, whose names are split at spaces."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(((domain, name) for name in op_types.split()), function))
        return function

    return register
