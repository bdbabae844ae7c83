"""Infers a model: the inputs' symbols, the state that all bodies share, and what is believed."""

from __future__ import annotations

from collections.abc import Mapping

from ..errors import MissingNameError
from ..graph.bodies import input_names
from ..graph.scopes import Scope, top_scopes
from ..ir.bulk.columns import IN_BULK_FROM
from ..ir.graph import Function
from ..ir.model import Model
from ..ir.opsets import FunctionKey, function_key, imported_opsets
from ..ir.types import Type
from .confirm import keep_confirmed, repeats_a_symbol
from .declarations import Mismatch
from .dims import symbol
from .plan import Plan
from .results import Inference
from .values import Value, from_type, map_dims
from .visit import Shared, Visit


def infer(
    model: Model,
    *,
    inputs: Mapping[str, Type] | None = None,
    declarations: bool = True,
    equal_symbols: bool = True,
    confirm: bool = False,
    as_onnx: bool = False,
) -> Inference:
    """Infer every value of `model`. The package's docstring describes the arguments."""
    main, *others = top_scopes(model)
    functions: dict[FunctionKey, Scope | Plan] = {
        function_key(scope.body): scope for scope in others if isinstance(scope.body, Function)
    }
    if len(nodes := main.body.nodes) < IN_BULK_FROM:
        for position in range(len(nodes)):
            nodes.kept(position)  # the index, the signatures and the rules then share one decoding
    plan, names, overrides = Plan(main), input_names(main.body), inputs or {}
    for name in overrides.keys() - names:
        raise MissingNameError(name, "input", names.copy)
    given = [
        from_type(overrides[name], symbol) if name in overrides else declared
        for name, declared in zip(names, plan.declared_inputs, strict=True)
    ]
    unnamed = [map_dims(each, lambda d: d if isinstance(d, int) else None) for each in given]

    def run(values: list[Value], doubt: Mismatch) -> Visit:
        shared = Shared(model, functions, doubt, declarations)
        shared.as_onnx = as_onnx
        visit = Visit(shared, plan, None, imported_opsets(model), {}, "graph", 0)
        visit.run([shared.symbols.of_input(value) for value in values])
        return visit

    doubt = Mismatch.TYPE if not declarations else Mismatch.SHAPE if inputs else Mismatch.NONE
    while True:
        visit = run(given if equal_symbols else unnamed, doubt)
        shared = visit.shared
        if shared.worst <= doubt or not shared.believed:
            break
        # One declaration is out of date, so those that were believed may be too.
        doubt = max(shared.worst, Mismatch.SHAPE)
    if confirm and equal_symbols and repeats_a_symbol(given):
        keep_confirmed(visit, run(unnamed, doubt))
    return Inference(
        visit.types,
        {} if shared.skipped_a_call else shared.calls,
        visit.types.contradictions,
        frozenset(shared.symbols.given),
        frozenset(shared.symbols.made),
        stale=max(doubt, shared.worst) > Mismatch.NONE,
        believed=shared.believed,
        disputed=shared.disputed,
    )
