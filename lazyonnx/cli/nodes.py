"""`lazyonnx nodes`."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ..errors import MissingNameError
from ..graph.select import PlacedNode, list_nodes, matches
from ..ir.attribute import VALUE_FIELDS, Attribute
from ..ir.display.text import attribute_text, printable, value_text
from ..ir.internals import attribute_list
from ..ir.model import Model
from ..ir.proto.message import Message
from ..ir.proto.scalar_fields import Repeated
from .arguments import add_json, add_model, open_model
from .display import json_text, note, print_json

if TYPE_CHECKING:
    from ..infer import Inference, Value


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--op", metavar="TYPE", action="append", help="only this operator; repeats")
    parser.add_argument("--name", metavar="GLOB", help="only nodes whose name matches")
    parser.add_argument("--module", metavar="GLOB", help="only nodes in a module that matches")
    parser.add_argument("--reads", metavar="VALUE", help="only nodes that read this value")
    parser.add_argument("--writes", metavar="VALUE", help="only the node that makes this value")
    parser.add_argument("--shapes", action="store_true", help="infer and show the outputs' types")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        chosen = (
            (placed, module)
            for placed, module in _in_module(model, arguments)
            if (not arguments.op or placed.node.op_type in arguments.op)
            and (arguments.name is None or matches(placed.node.name, arguments.name))
        )
        found = _infer(model) if arguments.shapes else None
        for count, (placed, module) in enumerate(chosen):
            values = found and _output_values(found, placed)
            if arguments.json:
                _print_as_json(placed, module, values)
            else:
                print(printable(_as_line(placed, values)))
            if count < 50:  # a pipe would otherwise hold back the first screen
                sys.stdout.flush()
    return 0


def _in_module(
    model: Model, arguments: argparse.Namespace
) -> Iterator[tuple[PlacedNode, str | None]]:
    """Modules take a pass over the graph before the first line, so they are found on request."""
    nodes, pattern = list_nodes(model, arguments.reads, arguments.writes), arguments.module
    if pattern is None:
        yield from ((placed, None) for placed in nodes)
        return
    from ..graph.modules import module_paths, nodes_in_module

    found = None
    for found in nodes_in_module(nodes, pattern):
        yield found
    if found is None:
        paths = module_paths(model)
        if not any(matches(path, pattern) for path in paths):
            raise MissingNameError(pattern, "module", paths.copy)


def _infer(model: Model) -> Inference:
    from ..infer import infer

    found = infer(model)
    if stuck := [each.message for each in found.contradictions if not each.declared]:
        note(f"{stuck[0]}; `validate --shapes` lists all contradictions")
    return found


def _output_values(found: Inference, placed: PlacedNode) -> list[Value]:
    from ..infer import UNKNOWN

    types = found.of(placed.scope)
    if types is None:
        return [UNKNOWN] * len(placed.node.outputs)
    return [types.by_id(id) for id in types.plan.index.node_outputs[placed.position]]


# A graph has few distinct types, and spelling one takes several messages.
@lru_cache(1024)
def _describe_type(value: Value) -> dict[str, Any]:
    is_tensor = value.kind == "tensor"
    return {
        "type": str(value),
        "dtype": value.dtype.name if is_tensor and value.dtype else None,
        "shape": value.declared_shape,
    }


def _print_as_json(placed: PlacedNode, module: str | None, values: list[Value] | None) -> None:
    node = placed.node
    row: dict[str, Any] = {
        "graph": placed.graph,
        "index": placed.position,
        "op_type": node.op_type,
        "domain": node.domain,
        "name": node.name,
        "inputs": node.inputs,
        "outputs": node.outputs,
        "metadata": dict(node.metadata),
    }
    if module is not None:
        row["module"] = module
    if values is not None:
        row["output_types"] = list(map(_describe_type, values))
    attributes = {attribute.name: attribute for attribute in attribute_list(node)}
    if not any(map(_long_list, attributes.values())):
        print_json(row | {"attributes": {name: _value(a) for name, a in attributes.items()}})
        return
    # A forest's lists would take gigabytes as Python objects, so the line goes out in pieces.
    print(json_text(row).removesuffix("}"), end=', "attributes": {')
    for position, (name, attribute) in enumerate(attributes.items()):
        print(", " if position else "", json_text(name), ": ", sep="", end="")
        sys.stdout.writelines(_json_pieces(attribute))
    print("}}")


def _long_list(attribute: Attribute) -> Repeated[Any] | None:
    """The field that holds an attribute's value, if that is a long list."""
    field = VALUE_FIELDS.get(attribute.type)
    if isinstance(field, Repeated) and field.is_long(attribute) and not attribute.ref_attr_name:
        return field
    return None


def _json_pieces(attribute: Attribute) -> Iterator[str]:
    if (field := _long_list(attribute)) is None:
        yield json_text(_value(attribute))
        return
    yield "["
    for position, batch in enumerate(filter(len, field.batches(attribute))):
        try:
            text = json_text(batch)
        except ValueError:  # NaN and the infinities are rare, and looking for them is slow
            text = json_text(_plain(tuple(batch)))
        yield (", " if position else "") + text[1:-1]
    yield "]"


def _as_line(placed: PlacedNode, values: list[Value] | None) -> str:
    node = placed.node
    number = f"{placed.graph}.{placed.position}" if placed.graph else str(placed.position)
    attributes = (f"{each.name}={attribute_text(each)}" for each in attribute_list(node))
    arguments = ", ".join([*node.inputs, *attributes])
    operator = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    name = f"  # {node.name}" if node.name else ""
    outputs = list(node.outputs)
    for at, value in enumerate(values or ()):
        outputs[at] += f": {_describe_type(value)['type']}" if outputs[at] else ""
    return f"{number:>5}  {', '.join(outputs)} = {operator}({arguments}){name}"


def _value(attribute: Attribute) -> Any:
    return f"@{attribute.ref_attr_name}" if attribute.ref_attr_name else _plain(attribute.value)


def _plain(value: Any) -> Any:
    """A value that JSON can hold. Messages, NaN and the infinities become text."""
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Message):
        return value_text(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
