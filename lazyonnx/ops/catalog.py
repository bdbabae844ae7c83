"""The operators whose classes are written by hand, by name."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

from . import categories, control, features, predictors, standard, trees
from .declaration import schema_of
from .nodes import Misfit, attributes_of, build, match_fields


def by_name(classes: Iterable[type]) -> dict[tuple[str, str], type]:
    """Operator classes by domain and op_type."""
    named: dict[tuple[str, str], type] = {}
    for kind in classes:
        schema = schema_of(kind)
        if (first := named.setdefault((schema.domain, schema.op_type), kind)) is not kind:
            raise ValueError(f"{first.__name__} and {kind.__name__} are both {schema.op_type}")
    return named


BUILT_IN = by_name(
    kind
    for module in (categories, control, features, predictors, standard, trees)
    for name, kind in vars(module).items()
    if hasattr(kind, "__onnx_schema__") and not name.startswith("_")
)


def forms_of(op: object) -> list[Any]:
    """`op` and, if its class redeclares a built-in operator, the same as that class.

    The built-in class knows the counts, types and opsets that a short declaration leaves out.
    """
    schema = schema_of(type(op))
    kind = BUILT_IN.get((schema.domain, schema.op_type))
    if kind is not None and not isinstance(op, kind):
        with contextlib.suppress(Misfit):  # validation will say why
            return [op, build(kind, match_fields(schema_of(kind), attributes_of(op), None))]
    return [op]
