"""If, Loop and Scan. How many inputs and outputs their nodes have follows from their bodies."""

from __future__ import annotations

from ..ir.datatype import DataType
from ..ir.graph import Graph
from ..ir.types import TensorType, Type, ValueInfo
from .checks import length
from .declaration import Count, attr, operator
from .lists import Ints
from .signatures import number_inputs, parts, position


def _arguments(body: Graph) -> list[ValueInfo]:
    """The inputs that the node feeds. Before IR version 4, initializers were inputs too."""
    return [value for value in body.inputs if value.name not in body.initializers]


def _type(value: ValueInfo) -> Type:
    if value.type is None:
        raise ValueError(f"the body's value {value.name!r} has no type to derive one from")
    return value.type


def _stack_type(value: ValueInfo, axis: int) -> Type:
    """The type of one `value` for each step, along `axis`."""
    dtype, shape = parts(_type(value))
    at = position(axis, len(shape) + 1)
    return TensorType(dtype, (*shape[:at], None, *shape[at:]))


@operator(inputs=1, outputs=(1, None))
class If:
    """Runs one of two graphs, as its one boolean input says, and gives that graph's outputs."""

    then_branch: Graph = attr()
    else_branch: Graph = attr()

    def __post_init__(self) -> None:
        one, other = len(self.then_branch.outputs), len(self.else_branch.outputs)
        if one != other or not one:
            reason = f"then_branch has {one} outputs and else_branch has {other}"
            raise ValueError(f"{reason}; they need the same number, and at least one")

    def input_types(self) -> dict[str, Type]:
        return {"condition": TensorType(DataType.BOOL, [])}

    def _counts(self) -> tuple[Count, Count]:
        return 1, len(self.then_branch.outputs)


@operator(inputs=(2, None), outputs=(1, None))
class Loop:
    """Repeats `body`. The inputs are a trip count, a condition (either may be "") and N states.

    The body takes the step's number, the condition and the states. It gives the condition, the
    states and K more values. The node gives the last states, then those K, stacked.
    """

    body: Graph = attr()

    def __post_init__(self) -> None:
        inputs, outputs = len(_arguments(self.body)), len(self.body.outputs)
        if inputs < 2:
            raise ValueError("the body's first two inputs must be the step and the condition")
        if outputs < max(2, inputs - 1):
            wanted = f"the condition and {inputs - 2} states" if inputs > 2 else "a condition"
            raise ValueError(f"the body has {outputs} outputs, too few for {wanted} and a result")

    def input_types(self) -> dict[str, Type]:
        return {
            "trip_count": TensorType(DataType.INT64, []),
            "condition": TensorType(DataType.BOOL, []),
            **number_inputs(map(_type, _arguments(self.body)[2:])),
        }

    def _counts(self) -> tuple[Count, Count]:
        inputs = len(_arguments(self.body))
        return (inputs, inputs), len(self.body.outputs) - 1


@operator(since=9, inputs=(1, None), outputs=(1, None))
class Scan:
    """Runs `body` on each slice of its last `num_scan_inputs` inputs. The others are states.

    The body takes the states and the slices, and gives the states and K more values. The node
    gives the last states, then those K, stacked. A direction of 1 is backward.
    """

    body: Graph = attr()
    num_scan_inputs: int = attr()
    scan_input_axes: Ints | None = attr(default=None)
    scan_input_directions: Ints | None = attr(default=None)
    scan_output_axes: Ints | None = attr(default=None)
    scan_output_directions: Ints | None = attr(default=None)

    def __post_init__(self) -> None:
        inputs, outputs = len(_arguments(self.body)), len(self.body.outputs)
        if not 1 <= self.num_scan_inputs <= inputs:
            reason = f"num_scan_inputs is {self.num_scan_inputs}"
            raise ValueError(f"{reason}; it must be from 1 to the body's {inputs} inputs")
        states = inputs - self.num_scan_inputs
        if outputs < max(1, states):
            raise ValueError(f"the body has {outputs} outputs, but needs {max(1, states)} or more")
        for side, wanted in (("input", self.num_scan_inputs), ("output", outputs - states)):
            for name in (f"scan_{side}_axes", f"scan_{side}_directions"):
                if (count := length(getattr(self, name))) not in (0, wanted):
                    raise ValueError(f"{name} has {count} entries for {wanted} scan {side}s")
            if not set(getattr(self, f"scan_{side}_directions") or ()) <= {0, 1}:
                raise ValueError(f"each of scan_{side}_directions is 0 or 1")

    def input_types(self) -> dict[str, Type]:
        arguments = _arguments(self.body)
        states = len(arguments) - self.num_scan_inputs
        axes = self.scan_input_axes
        along = axes if axes is not None and len(axes) else [0] * self.num_scan_inputs
        return number_inputs(
            [*map(_type, arguments[:states]), *map(_stack_type, arguments[states:], along)]
        )

    def _counts(self) -> tuple[Count, Count]:
        return len(_arguments(self.body)), len(self.body.outputs)
