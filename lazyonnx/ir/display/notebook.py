"""How a notebook shows a model, a graph and a tensor. The rules of `reprs` hold here too.

All text from a model goes through `_code`. It is escaped, and MathJax leaves `$x$` alone there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from itertools import islice
from typing import Any

from ..datatype import LAYOUTS
from ..graph import Graph
from ..internals import needs_ir_version, source_of
from ..model import Model
from ..node import Node
from ..proto.message import Message
from ..tensor import Tensor, element_count
from ..types import ValueInfo
from ..values import payload
from .reprs import (
    UNREADABLE,
    attributes_text,
    count_text,
    fault_text,
    first_few,
    is_at_hand,
    members,
)
from .text import clipped, listing, printable, size_text, tensor_text, type_text

_MOST_ROWS = 10
_MOST_LINES = 24
_WIDTH = 120
# Totals take a pass, so they are left out of lists that are longer than these.
_MOST_NODES_COUNTED = 50_000
_MOST_TENSORS_ADDED = 2_000

_CELL = '<td style="text-align:left;vertical-align:top;padding:2px 10px">'


def html_of(message: Message) -> str | None:
    """The display of a model, a graph or a tensor. None for other messages, which show a repr."""
    for kind, show in _DISPLAYS.items():
        if isinstance(message, kind):
            return f"<div><b>{kind.__name__}</b> {_guard(show, message)}</div>"
    return None


def _guard(show: Callable[..., str], *arguments: Any) -> str:
    try:
        return show(*arguments)
    except UNREADABLE as error:
        return f"<div>{_code(fault_text(error))}</div>"


def _code(text: str, width: int = _WIDTH) -> str:
    shown = escape(printable(clipped(text, width)))
    return f'<code style="background:none;padding:0">{shown}</code>' if text else ""


def _table(rows: Iterable[Sequence[str]]) -> str:
    cells = ("".join(f"{_CELL}{cell}</td>" for cell in row) for row in rows)
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    return f'<table style="margin:4px 0 4px 12px;table-layout:auto">{body}</table>'


def _facts(facts: Mapping[str, str]) -> str:
    return _table((label, _code(text, 400)) for label, text in facts.items() if text)


def _pairs(entries: Mapping[str, Any], spell: Callable[[str, Any], str]) -> str:
    first = [clipped(spell(*entry), 60) for entry in islice(entries.items(), 6)]
    return listing(first, 6, len(entries))


def _model(model: Model) -> str:
    source = source_of(model)
    facts = {
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        "IR version": "" if needs_ir_version(model) else str(model.ir_version),
        "opsets": _pairs(model.opsets, lambda domain, opset: f"{domain or 'ai.onnx'} {opset}"),
        "metadata": _pairs(model.metadata, lambda key, value: f"{key}={value}"),
    }
    title = f"from {_code(source.name)}" if source and source.name else ""
    functions = _guard(_section, model.functions, "function", lambda f: [f.domain, f.name])
    return title + _facts(facts) + _guard(_sections, model.graph) + functions


def _graph(graph: Graph) -> str:
    return _code(graph.name) + _sections(graph)


def _sections(graph: Graph) -> str:
    sections = (
        (graph.inputs, "input", _value_row),
        (graph.outputs, "output", _value_row),
        (graph.nodes, "node", _node_row, _operators),
        (graph.initializers, "initializer", _tensor_row, _total),
        (graph.sparse_initializers, "sparse initializer", lambda t: [t.name, tensor_text(t)]),
    )
    return "".join(_guard(_section, *section) for section in sections)


def _section(
    messages: Any,
    noun: str,
    row: Callable[[Any], list[str]],
    totals: Callable[[Sequence[Any]], str] | None = None,
) -> str:
    """A count that opens to the first rows. A list without `totals` is open from the start."""
    if (listed := members(messages)) is None:
        return f"<div>{count_text(messages, noun)}</div>"
    if not listed:
        return ""
    rows = [[*map(_code, row(message))] for message in first_few(listed, _MOST_ROWS)]
    rows += [[f"and {len(listed) - len(rows):,} more"]] if len(listed) > len(rows) else []
    total = totals(listed) if totals else ""
    title = count_text(listed, noun) + (f": {_code(total, 400)}" if total else "")
    summary = f'<summary style="display:list-item;cursor:pointer">{title}</summary>'
    return f"<details{'' if totals else ' open'}>{summary}{_table(rows)}</details>"


def _value_row(value: ValueInfo) -> list[str]:
    return [value.name, type_text(value.type)]


def _node_row(node: Node) -> list[str]:
    inputs, outputs = (listing(names, 4) for names in (node.inputs, node.outputs))
    return [node.op_type, node.name, f"{inputs} \u2192 {outputs}", attributes_text(node)]


def _tensor_row(tensor: Tensor) -> list[str]:
    nbytes = _nbytes(tensor)
    return [tensor.name, tensor_text(tensor), "" if nbytes is None else size_text(nbytes)]


def _nbytes(tensor: Tensor) -> int | None:
    """The size that the header gives. Strings would have to be read to be measured."""
    count, layout = element_count(tensor.shape), LAYOUTS.get(tensor.dtype)
    return None if count is None or layout is None else layout.nbytes(count)


def _operators(nodes: Sequence[Node]) -> str:
    if len(nodes) > _MOST_NODES_COUNTED:
        return ""
    counts = Graph(nodes=nodes).op_counts()
    commonest = [f"{clipped(op, 40)} {count:,}" for op, count in counts.most_common(6)]
    return ", ".join(commonest) + (", ..." if len(counts) > len(commonest) else "")


def _total(tensors: Sequence[Tensor]) -> str:
    if len(tensors) > _MOST_TENSORS_ADDED:
        return ""
    sizes = [*map(_nbytes, tensors)]
    return "" if None in sizes else size_text(sum(filter(None, sizes)))


def _tensor(tensor: Tensor) -> str:
    name, kind, size = _tensor_row(tensor)
    facts = {"type": kind, "size": size}
    if (where := payload.reference(tensor)) is not None:
        facts["data file"] = f"{where.location}, at byte {where.offset:,}"
    return _code(name) + _facts(facts) + _guard(_values, tensor)


def _values(tensor: Tensor) -> str:
    if not is_at_hand(tensor):
        return f"<div>The values are not read for a display. Call {_code('numpy()')}.</div>"
    from .tensor_values import values_text

    lines = values_text(tensor).splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = [" ..."]
    text = "\n".join(escape(printable(clipped(line, _WIDTH))) for line in lines)
    return f'<pre style="margin:4px 0 4px 22px;font-family:monospace">{text}</pre>'


_DISPLAYS: dict[type, Callable[[Any], str]] = {Model: _model, Graph: _graph, Tensor: _tensor}
