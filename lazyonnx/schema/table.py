"""Looks operators up in operators.txt, and parses only the lines that are asked for.

Each line is one version of an operator: its domain, its name, its first opset, and its facts in
JSON. The lines are sorted. In a type, `<float>` is short for `tensor(float)`.
"""

from __future__ import annotations

import json
import os
from bisect import bisect_right
from functools import cache
from typing import Any

from ..ir.attribute import AttributeType
from ..ir.datatype import DataType
from .signature import AttributeSchema, OpSchema, Parameter

ML = "ai.onnx.ml"

NEWEST = {"": 29, ML: 5}
"""The domains in the table, each with the last opset that the table describes."""

_IR_OF_NEWEST_ML = 10


def find_schema(domain: str, name: str, opset: int) -> OpSchema | None:
    """The version of an operator that is in force in `opset`, which may be a deprecated one.

    The default domain is "". Returns None for an operator that the table lacks, or that came
    after `opset`. An opset past `NEWEST` gets the newest version: see `is_future`.
    """
    if (lines := _lines().get((domain, name))) is None:
        return None
    count = bisect_right(lines[0], opset)
    return _parse(domain, name, count - 1) if count else None


def schema_versions(domain: str, name: str) -> tuple[OpSchema, ...]:
    """Every version of an operator, oldest first. Empty for one that the table lacks."""
    opsets, _ = _lines().get((domain, name), ((), ()))
    return tuple(_parse(domain, name, index) for index in range(len(opsets)))


def operator_names(domain: str) -> list[str]:
    """The names of a domain's operators in any opset, sorted."""
    return [name for home, name in _lines() if home == domain]


def is_future(domain: str, opset: int, ir_version: int) -> bool:
    """Whether an opset of one of the table's domains is so new that the table may be wrong."""
    # Old converters gave the ml domain the default domain's number. The IR version tells.
    return opset > NEWEST[domain] and not (domain == ML and ir_version < _IR_OF_NEWEST_ML)


def is_runtimes_own(domain: str, op_type: str, opset: int) -> bool:
    """Whether onnxruntime has an operator in the default domain, in an opset that lacks it."""
    own = ("Affine", "ImageScaler", "LayerNormalization", "SimplifiedLayerNormalization")
    return not domain and op_type in own and find_schema(domain, op_type, opset) is None


@cache
def _lines() -> dict[tuple[str, str], tuple[list[int], list[str]]]:
    """For each operator, the first opset and the unparsed facts of each version."""
    found: dict[tuple[str, str], tuple[list[int], list[str]]] = {}
    with open(os.path.join(os.path.dirname(__file__), "operators.txt"), encoding="ascii") as file:
        next(file)  # a comment
        for line in file:
            domain, name, since, facts = line.split(" ", 3)
            opsets, texts = found.setdefault((domain.removesuffix("ai.onnx"), name), ([], []))
            opsets.append(int(since))
            texts.append(facts)
    return found


@cache
def _parse(domain: str, name: str, index: int) -> OpSchema:
    opsets, texts = _lines()[domain, name]
    facts = json.loads(texts[index])
    return OpSchema(
        domain=domain,
        name=name,
        since=opsets[index],
        until=opsets[index + 1] if index + 1 < len(opsets) else None,
        deprecated="deprecated" in facts,
        inputs=tuple(_parameter(facts["types"], *each) for each in facts["inputs"]),
        outputs=tuple(_parameter(facts["types"], *each) for each in facts["outputs"]),
        min_inputs=facts["least"][0],
        min_outputs=facts["least"][1],
        output_counts=tuple(facts.get("output_counts", ())),
        attributes={key: _attribute(*each) for key, each in facts["attributes"].items()},
        any_attribute="any_attribute" in facts,
    )


def _parameter(
    variables: dict[str, str], name: str, type: str, option: str, mixed: str = ""
) -> Parameter:
    allowed, dtypes = _types(variables.get(type, type))
    optional, variadic = option == "optional", option == "variadic"
    return Parameter(name, _in_full(type), allowed, dtypes, optional, variadic, not mixed)


@cache
def _types(listed: str) -> tuple[frozenset[str], frozenset[DataType]]:
    dtypes = (DataType[each[1:-1].upper()] for each in listed.split() if each[0] == "<")
    return frozenset(_in_full(listed).split()), frozenset(dtypes)


def _in_full(types: str) -> str:
    return types.replace("<", "tensor(").replace(">", ")")


def _attribute(kind: str, option: str, default: Any = None) -> AttributeSchema:
    value = tuple(default) if isinstance(default, list) else default
    return AttributeSchema(AttributeType[kind], option == "required", value)
