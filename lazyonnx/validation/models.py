"""`validate`, and the rules for a model as a whole."""

from __future__ import annotations

import contextlib

from ..errors import FormatError
from ..graph.order import cycle_in, cyclic_components, spell_cycle
from ..ir.display.text import quoted
from ..ir.graph import Function
from ..ir.internals import is_untouched, needs_ir_version, read_through, stored_size
from ..ir.model import Model
from ..ir.opsets import function_key, imported_opsets
from ..wire.scalars import LARGEST_MESSAGE
from .bodies import check_function, check_graph
from .context import Context
from .problems import Code, Problem, Report, TooDamaged


def validate(model: Model) -> list[Problem]:
    """Return a `Problem` for each way in which `model` breaks the ONNX specification.

    No weights are loaded. A damaged part is a problem too, and the rest is still checked.

    >>> lx.validate(lx.open("model.onnx"))
    []
    """
    if not isinstance(model, Model):
        raise TypeError(f"validate takes a Model, as from lx.open, not {type(model).__name__}")
    report = Report()
    with contextlib.suppress(TooDamaged):
        try:
            _check_model(report, model)
        except FormatError as error:
            report.add_unreadable("model", error)
    return report.problems


def _check_model(report: Report, model: Model) -> None:
    # A model that was changed or built is no file yet, and `save` keeps it under the limit.
    if is_untouched(model) and (size := stored_size(model)) > LARGEST_MESSAGE:
        reason = f"the file has {size:,} bytes, and other readers open none past 2 GiB"
        report.add(Code.FILE_SIZE, "model", f"{reason}; repack it to move its weights out")
    if not needs_ir_version(model) and model.ir_version < 1:
        report.add(Code.IR_VERSION, "ir_version", "the model has no IR version")
    context = Context(report, model, imported_opsets(model))
    check_graph(context, model.graph, "graph")
    if not context.opsets and not context.unimported:
        report.add(Code.MISSING_OPSET, "opset_import", "the model imports no opset")
    _check_functions(report, model, context)
    read_through(model, ("graph", "functions"))


def _check_functions(report: Report, model: Model, outer: Context) -> None:
    numbers: dict[tuple[str, str, str], int] = {}
    places: list[str] = []
    calls: list[set[tuple[str, str, str]]] = []

    def check(function: Function, place: str) -> None:
        context = Context(report, model, function.opsets, outer)
        if (key := function_key(function)) in numbers:
            reason = f"there is already a function {quoted(function.name)} in {quoted(key[0])}"
            report.add(Code.DUPLICATE_FUNCTION, place, reason)
        else:
            numbers[key] = len(numbers)
            places.append(place)
            calls.append(context.calls)
        check_function(context, function, place)

    report.check_each(model.functions, "functions", check)
    edges = [sorted(numbers[key] for key in called if key in numbers) for called in calls]
    names = [name for _, name, _ in numbers]
    for component in cyclic_components(edges):
        cycle = cycle_in(component, edges)
        spelled = spell_cycle(quoted(names[number]) for number in cycle)
        report.add(
            Code.RECURSIVE_FUNCTION, places[cycle[0]], f"functions call in a cycle: {spelled}"
        )
