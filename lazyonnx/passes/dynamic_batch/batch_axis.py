"""Where the batch goes in the constant shapes of a model that was exported for one batch size.

A dim that holds the batch is `count*N`. Flat in memory, such a dim is an outer part, the batch and
an inner part, and a Reshape keeps samples apart only if it leaves as many elements in front of the
batch as there were. With a batch of 1 several axes can do that, so the caller tries them in turn.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from ...infer import Dim, Value, substitute, symbol
from ...infer.call import Call
from ...infer.dims import symbols_of
from ...infer.values import Shape

SHAPE_INPUT = {"Expand": 1, "Reshape": 1, "Resize": 3}
"""The operators whose constants are mended, and which of their inputs is the shape."""
RECURRENT = ("GRU", "LSTM", "RNN")
JOINING = ("Concat", *RECURRENT)
"""The operators that do not broadcast a constant which stands for one sample."""

# For arithmetic on sizes, every other symbol stands for this prime.
_ANY_SIZE = 1009


class Site(NamedTuple):
    """What decides the fate of a node. The layers of a model repeat a few of these."""

    op_type: str
    source: Shape
    target: Shape
    """The contents of its shape input."""


def site_of(op_type: str, source: Value, target: Value) -> Site | None:
    """None where inference does not know enough."""
    if source.shape is None or target.contents is None or None in (*source.shape, *target.contents):
        return None
    if any(isinstance(size, float) for size in target.contents):  # the node is invalid
        return None
    return Site(op_type, source.shape, target.contents)


class BatchAxes:
    """Follows the batch during one inference. `choices` says which option to take at a site."""

    def __init__(self, name: str, size: int, choices: Mapping[Site, int]) -> None:
        self.name, self.size, self._choices = name, size, choices
        self.options: dict[Site, list[int | None]] = {}
        """The axes of each site's target that could take the batch. None changes nothing."""
        self._outer_parts = {1: 1}
        """For each `count` of a dim that holds the batch, the size of its outer part."""

    def axes(self, shape: Shape) -> list[int]:
        return [axis for axis, dim in enumerate(shape) if self.name in symbols_of(dim)]

    def chosen(self, site: Site) -> int | None:
        options = self.options.get(site)
        return options[min(self._choices.get(site, 0), len(options) - 1)] if options else None

    def static(self, dim: Dim) -> int:
        """A dim's size at the batch that the model was exported for."""
        sizes = dict.fromkeys(symbols_of(dim), _ANY_SIZE) | {self.name: self.size}
        return int(substitute(dim, sizes))  # type: ignore[arg-type]

    def adjust(self, call: Call) -> None:
        """Let inference go on as if the node had been mended."""
        if call.op_type in JOINING:
            inputs = [*call.inputs]
            for at, axis in self.to_repeat(call.op_type, inputs).items():
                shape = [*call.shape(at)]
                shape[axis] = symbol(self.name)
                inputs[at] = Value(call.input(at).dtype, (*shape,))
            call.inputs = inputs
        if (place := SHAPE_INPUT.get(call.op_type)) is None or not call.has(place):
            return
        site = site_of(call.op_type, call.input(0), given := call.whole(place))
        if site is None:
            return
        if site not in self.options:
            reshapes = site.op_type == "Reshape"
            self.options[site] = self._reshaped(site) if reshapes else self._expanded(site)
        if (chosen := self.chosen(site)) is not None:
            target = [*site.target]
            target[chosen] = target[chosen] // self.size * symbol(self.name)
            inputs = [*call.inputs]
            inputs[place] = given._replace(contents=(*target,))
            call.inputs = inputs

    def to_repeat(self, op_type: str, inputs: Sequence[Value | None]) -> dict[int, int]:
        """The inputs of a `JOINING` node that must be repeated for each sample, with the axis."""
        shapes = [(value and value.shape) or () for value in inputs]
        batch = symbol(self.name)
        axis = next((shape.index(batch) for shape in shapes if batch in shape), None)
        if self.size != 1 or axis is None:
            return {}
        # A recurrent node's inputs 4 to 6 are the lengths and the first states.
        axes = (
            {4: 0, 5: axis, 6: axis}
            if op_type in RECURRENT
            else dict.fromkeys(range(len(shapes)), axis)
        )
        return {
            at: axes[at]
            for at, shape in enumerate(shapes)
            if at in axes and shape[axes[at] : axes[at] + 1] == (1,)
        }

    def resolved(self, site: Site) -> list[int]:
        """The sizes that a Reshape gives at the old batch."""
        source, target = ([*map(self.static, dims)] for dims in (site.source, site.target))
        target = [size or prod(source[axis : axis + 1]) for axis, size in enumerate(target)]
        known = abs(prod(target)) or 1
        return [prod(source) // known if size == -1 else size for size in target]

    def _expanded(self, site: Site) -> list[int | None]:
        _, source, target = site
        if self.axes(target):
            return [None]
        if axes := self.axes(source):
            axis = axes[0] + len(target) - len(source)
            # Any other size is a broadcast, or repeats the one sample, which is then a fault.
            holds_batch = axis >= 0 and target[axis] == self.static(source[axes[0]])
            broadcasts = holds_batch and site.op_type == "Expand" and target[axis] == 1
            return [axis] if holds_batch and not broadcasts else [None]
        if site.op_type != "Expand":
            return [None]
        # A weight, such as a class token, may be repeated for each sample.
        padded = (1,) * len(target) + source
        free = [
            a for a, size in enumerate(target) if size == self.size and padded[a - len(target)] == 1
        ]
        return [*free[:1], None, *free[1:]] if self.size > 1 else [None, *free]

    def _reshaped(self, site: Site) -> list[int | None]:
        if len(axes := self.axes(site.source)) != 1:
            return [None]
        source, target, old = [*map(self.static, site.source)], self.resolved(site), axes[0]
        outer = self._outer_parts.get(source[old] // self.size, 1)
        in_front, fitting = prod(source[:old]) * outer, {}
        for axis, size in enumerate(target):
            part, left = divmod(in_front, prod(target[:axis]) or 1)
            fits = part and not left and size % (part * self.size) == 0
            fits = fits and self._outer_parts.get(size // self.size, part) == part
            if fits and (site.target[axis] != 0 or axis == old):
                fitting[axis] = part
        if stated := self.axes(site.target):
            fitting = {axis: fitting[axis] for axis in stated if axis in fitting}

        def unlikeliness(axis: int) -> tuple[int, ...]:
            alone = target[axis] == self.size
            same_tail = target[axis + 1 :] == source[old + 1 :]
            return not alone, abs(axis - old) * alone, site.target[axis] != -1, not same_tail, -axis

        order = sorted(fitting, key=unlikeliness)
        if order:
            taken = order[min(self._choices.get(site, 0), len(order) - 1)]
            self._outer_parts[target[taken] // self.size] = fitting[taken]
        return [None if stated or site.target[axis] in (0, -1) else axis for axis in order]
