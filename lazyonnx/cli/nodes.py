"""`lazyonnx nodes`."""

from __future__ import annotations

import argparse
import math
import sys
from typing import Any

from ..ir.attribute import Attribute
from ..ir.internals import attribute_list
from ..ir.message import Message
from ..report.selection import PlacedNode, listed_nodes, matches
from ..report.wording import attribute_text, printable, value_text
from .arguments import add_json, add_model, open_model
from .display import print_json


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--op", metavar="TYPE", action="append", help="only this operator; repeats")
    parser.add_argument("--name", metavar="GLOB", help="only nodes whose name matches")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        chosen = (
            placed
            for placed in listed_nodes(model)
            if (not arguments.op or placed.node.op_type in arguments.op)
            and (arguments.name is None or matches(placed.node.name, arguments.name))
        )
        for count, placed in enumerate(chosen):
            if arguments.json:
                print_json(_as_json(placed))
            else:
                print(printable(_as_line(placed)))
            if count < 50:  # a pipe would otherwise hold back the first screen
                sys.stdout.flush()
    return 0


def _as_json(placed: PlacedNode) -> dict[str, Any]:
    node = placed.node
    return {
        "graph": placed.graph,
        "index": placed.position,
        "op_type": node.op_type,
        "domain": node.domain,
        "name": node.name,
        "inputs": node.inputs,
        "outputs": node.outputs,
        "attributes": {a.name: _plain(_value(a)) for a in attribute_list(node)},
    }


def _as_line(placed: PlacedNode) -> str:
    node = placed.node
    number = f"{placed.graph}.{placed.position}" if placed.graph else str(placed.position)
    attributes = (f"{each.name}={attribute_text(each)}" for each in attribute_list(node))
    arguments = ", ".join([*node.inputs, *attributes])
    operator = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    name = f"  # {node.name}" if node.name else ""
    return f"{number:>5}  {', '.join(node.outputs)} = {operator}({arguments}){name}"


def _value(attribute: Attribute) -> Any:
    return f"@{attribute.ref_attr_name}" if attribute.ref_attr_name else attribute.value


def _plain(value: Any) -> Any:
    """A value that JSON can hold. Messages, NaN and the infinities become text."""
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Message):
        return value_text(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
