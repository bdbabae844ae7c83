"""Runs two models side by side, and finds where they part and which modules are the cause.

Each stage of B runs twice. On B's own values, it shows how far the models have drifted. With each
node reading the values of A, it shows the error that the node adds of its own. If B has `w1`
scaled by 1.1, in `y = MatMul(Relu(MatMul(x, w1)), w2)`:

    value                relative   own
    MatMul(x, w1)        0.1        0.08
    Relu, MatMul         0.1        0
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ..editor.sort import sort
from ..errors import EditError
from ..graph.bodies import output_names
from ..graph.modules import Modules
from ..graph.replace import materialize_generators
from ..ir.display.text import node_text
from ..ir.model import Model
from ..passes.inline_functions import inline_functions
from ..passes.inputs_outputs import hide_weight_inputs
from ..progress import Progress, Tally
from ..wire.bulk import Array
from .feed import Feed, feeds_for
from .measure import (
    as_array,
    count_not_finite,
    describe_form,
    distance,
    is_only_masked,
    share_of_equal_choices,
)
from .report import ModuleReport, RunReport, ValueReport, fold_numbers
from .stages import Runtime, Stage, StagedModel

ATOL, RTOL = 1e-6, 1e-3
# A module with less than this share of the largest one's error only rounds differently.
_NEGLIGIBLE = 0.01


def diff_outputs(
    a: Model,
    b: Model,
    inputs: Mapping[str, Any],
    *,
    runtime: Runtime,
    atol: float = ATOL,
    rtol: float = RTOL,
    progress: Progress | None = None,
) -> RunReport:
    """Run `a` and `b` on the arrays `inputs`, a stage at a time, and report where they part.

    `runtime` takes the path of a model and gives an object with `run(None, feed)`, as
    `onnxruntime.InferenceSession` does. An empty cache may be left out of `inputs`. Values are
    paired by name. They agree where `|a - b| <= atol + rtol * max(|a|, m)`, with `m` the median
    magnitude of a's elements; `atol` and `rtol` by default pass sums of float32 in another order.
    `progress` is called with the bytes of weights that have been run, and with their total.

    Print the result, or read its `agree`, `outputs`, `values`, `first_parted`, `first_not_finite`,
    `modules` and `exclude`. Raises EditError for an input that is lacking or does not fit, and for
    a stage that the runtime refuses.

    >>> model, x = lx.open("model.onnx"), np.ones((2, 16), "float32")
    >>> zeroed = edit.set_tensors(model, {"hidden.bias": np.zeros(32, "float32")})
    >>> run = onnxruntime.InferenceSession  # doctest: +SKIP
    >>> edit.diff_outputs(model, zeroed, {"x": x}, runtime=run).first_parted.name  # doctest: +SKIP
    'hidden'
    """
    if not (atol >= 0 and rtol >= 0):
        raise ValueError(f"a tolerance is zero or more, not {rtol if atol >= 0 else atol}")
    for model in (a, b):
        materialize_generators(model)
    with np.errstate(over="ignore"):
        feeds = feeds_for(a, b, inputs)
    sides = _Side(a, "A", feeds[0]), _Side(b, "B", feeds[1])
    return _Comparison(*sides, runtime, atol, rtol, progress).run()


class _Side:
    """One model's run."""

    def __init__(self, model: Model, label: str, feed: Feed) -> None:
        # `shrink` inlines too, so the values of functions get the same names.
        with contextlib.suppress(EditError):
            model = inline_functions(model)
        self.staged = StagedModel(hide_weight_inputs(sort(model)), label, feed)
        self.feed, self.carried = feed, dict(feed)
        self.results = output_names(model.graph)
        self.forms: dict[str, Any] = {}
        """Of the outputs that have been computed."""
        self.names = {name for stage in self.staged.stages for name in stage.outputs}

    def carry(self, stage: Stage, values: Mapping[str, Any]) -> None:
        self.carried = _needed_later(stage, self.carried, values)
        self.forms |= {name: describe_form(values[name]) for name in values.keys() & self.results}

    def position(self, name: str) -> int:
        index = self.staged.scope.index
        return index.producer(index.names.add(name))

    def place(self, name: str) -> tuple[str, str]:
        """The node that makes a value, and its module."""
        if (at := self.position(name)) < 0:
            return "", ""
        return node_text(self.staged.scope.index.nodes[at]), self._modules[at]

    def pattern(self, name: str) -> str:
        """What excludes the node that makes a value from shrinking."""
        if (at := self.position(name)) < 0:
            return name
        node = self.staged.scope.index.nodes[at]
        return self._modules[at] or node.name or self.staged.weight_name(at) or name

    @cached_property
    def _modules(self) -> list[str]:
        return Modules(self.staged.scope).of_nodes


def _needed_later(stage: Stage, carried: Mapping[str, Any], values: Mapping[str, Any]) -> Feed:
    """The values that later stages read. A runtime's array may keep all its memory alive."""
    kept = {name: carried[name] for name in stage.needed_later if name not in values}
    return kept | {name: _copy(values[name]) for name in stage.needed_later if name in values}


def _copy(value: Any) -> Any:
    return value if isinstance(value, list) else np.array(value)


class _Comparison:
    def __init__(
        self,
        a: _Side,
        b: _Side,
        runtime: Runtime,
        atol: float,
        rtol: float,
        progress: Progress | None,
    ) -> None:
        self._a, self._b, self._runtime, self._tolerance = a, b, runtime, (atol, rtol)
        stages = [*a.staged.stages, *b.staged.stages]
        self._tally = Tally(progress, sum(stage.weight_bytes for stage in stages))
        self._notes: list[str] = []
        self._twins = self._pair_names()
        """For each value of B that A has too, its name there."""
        self._paired_in_a = {*self._twins.values()}
        self._stages_of_a = iter(a.staged.stages)
        self._waiting: dict[str, Array] = {}
        """The values of A whose twins B has yet to compute."""
        self._guided = dict(b.feed)
        """As `b.carried`, for the run of B on A's values."""
        self._reports: list[ValueReport] = []
        self._not_finite: list[tuple[bool, ValueReport]] = []
        """Each with whether it is only a mask."""

    def _pair_names(self) -> dict[str, str]:
        a, b = self._a, self._b
        twins = {name: name for name in a.names & b.names}
        if not twins.keys() - {*a.results, *b.results}:
            self._notes.append("No inner value has one name in both, so only outputs are compared.")
        if {*a.results}.isdisjoint(b.results) and len(a.results) == len(b.results):
            self._notes.append("The outputs have other names, and are paired by their order.")
            twins = {name: name for name in twins.keys() - {*a.results, *b.results}}
            pairs = zip(b.results, a.results, strict=True)
            twins |= {
                ours: theirs for ours, theirs in pairs if ours in b.names and theirs in a.names
            }
        return twins

    def run(self) -> RunReport:
        stages = self._b.staged.stages
        twins = [{self._twins[n] for n in stage.outputs if n in self._twins} for stage in stages]
        for at, stage in enumerate(stages):
            # Where one node of A is several stages of B, A runs before B holds their values.
            wanted = next(filter(None, twins[at:]), set[str]())
            while not wanted <= self._waiting.keys():
                self._run_a(next(self._stages_of_a))
            self._run_b(stage)
        for stage in self._stages_of_a:
            self._run_a(stage)
        return self._report()

    def _run_a(self, stage: Stage) -> None:
        a = self._a
        with a.staged.write(stage, a.carried) as file:
            values = file.run(self._runtime, a.carried)
        a.carry(stage, values)
        for name, value in values.items():
            if name in self._paired_in_a:
                self._waiting[name] = np.array(as_array(value))
            else:
                self._record(name, as_array(value), None)
        self._tally.add(stage.weight_bytes)

    def _run_b(self, stage: Stage) -> None:
        b = self._b
        theirs = {n: self._waiting.pop(self._twins[n]) for n in stage.outputs if n in self._twins}
        with b.staged.write(stage, b.carried) as file:
            values = file.run(self._runtime, b.carried)
            b.carry(stage, values)
            start = len(self._reports)
            # Whole numbers are not given: under one name, another model's may be out of range.
            given = {}
            for name, value in values.items():
                self._record(name, theirs.get(name), as_array(value))
                if name in theirs and _are_like_floats(theirs[name], value):
                    with np.errstate(over="ignore"):
                        given[name] = theirs[name].astype(value.dtype, copy=False)
            if any(report.relative for report in self._reports):
                del values
                values = file.with_given(given).run(self._runtime, self._guided | given)
        self._guided = _needed_later(stage, self._guided, values | given)
        names = {self._twins[name]: name for name in given}
        for at in range(start, len(self._reports)):
            if self._reports[at].name in names:
                name = names[self._reports[at].name]
                own = distance(theirs[name], values[name], *self._tolerance, masks=True).by_element
                self._reports[at] = self._reports[at]._replace(own=own)
        self._tally.add(stage.weight_bytes)

    def _record(self, name: str, first: Array | None, second: Array | None) -> None:
        """Compare one value. `name` is B's if B has it."""
        arrays = first, second
        in_results = second is not None and name in self._b.results
        if first is not None and second is not None:
            name = self._twins[name]
        is_result = in_results or (first is not None and name in self._a.results)
        counts = [(None, None) if each is None else count_not_finite(each) for each in arrays]
        (nan_a, inf_a), (nan_b, inf_b) = counts
        is_finite = not (nan_a or inf_a or nan_b or inf_b)
        if is_finite and not is_result and (first is None or second is None):
            return
        shape_a, shape_b = (None if each is None else each.shape for each in arrays)
        node, module = (self._b if first is None else self._a).place(name)
        report = ValueReport(name, node, module, (shape_a, shape_b), (nan_a, nan_b), (inf_a, inf_b))
        if first is None or second is None:
            report = report._replace(parts=is_result and second is None)
        else:
            found = distance(first, second, *self._tolerance, masks=not is_result)
            top = share_of_equal_choices(first, second) if is_result else None
            report = report._replace(
                relative=found.relative, max_abs=found.max_abs, parts=found.parts, top=top
            )
        self._reports.append(report)
        if not is_finite:
            sides = zip(counts, arrays, arrays[::-1], strict=True)
            masked = all(is_only_masked(as_array(x), y) for count, x, y in sides if any(count))
            self._not_finite.append((masked and not is_result, report))

    def _report(self) -> RunReport:
        a, b, reports = self._a, self._b, self._reports
        by_name = {each.name: each for each in reports}
        of_b = [self._twins.get(name, name) for name in b.results]
        for name in {*a.results}.difference(of_b):
            # B has lost this output, even if it still has the value as an inner one or an input.
            if (known := by_name.get(name)) is None:
                shapes = as_array(a.feed[name]).shape, None
                known = ValueReport(name, "", "", shapes, (None, None), (None, None))
            by_name[name] = known._replace(shapes=(known.shapes[0], None), parts=True)
        for ours, name in zip(b.results, of_b, strict=True):
            if name in a.forms and ours in b.forms and a.forms[name] != b.forms[ours]:
                by_name[name] = by_name[name]._replace(parts=True)
        results = dict.fromkeys([*a.results, *of_b])
        outputs = [by_name[name] for name in results if name in by_name]
        parted = next((each for each in reports if each.parts and None not in each.shapes), None)
        not_finite = next((report for masked, report in self._not_finite if not masked), None)
        modules = _sum_by_module(a, reports)
        exclude = [module.pattern for module in modules[:1]]
        return RunReport(outputs, reports, parted, not_finite, modules, exclude, self._notes)


def _are_like_floats(theirs: Array, ours: Any) -> bool:
    floats = isinstance(ours, np.ndarray) and theirs.dtype.kind == ours.dtype.kind == "f"
    return floats and theirs.shape == ours.shape


def _sum_by_module(a: _Side, reports: list[ValueReport]) -> list[ModuleReport]:
    largest = max((each.own for each in reports if each.own and each.own < math.inf), default=0)
    members: dict[str, list[ValueReport]] = {}
    for each in reports:
        if each.own and each.own > _NEGLIGIBLE * largest:
            members.setdefault(a.pattern(each.name), []).append(each)
    modules = []
    for pattern, group in fold_numbers(members).items():
        values = [value for name in group for value in members[name]]
        error = math.hypot(*(value.own or 0 for value in values))
        worst = max(values, key=lambda value: value.own or 0)
        modules.append(ModuleReport(pattern, len(group), error, worst))
    return sorted(modules, key=lambda module: -module.error)
