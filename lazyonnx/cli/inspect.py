"""`lazyonnx inspect`. The screen shortens long lists; the JSON has them whole."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Iterator
from typing import Any

from ..ir.display.text import clipped, printable, shape_text, size_text, type_text
from ..ir.internals import source_of, stored_size
from ..ir.model import Model
from ..ir.types import ValueInfo
from ..report.summary import summarize
from .arguments import add_json, add_model, open_model
from .display import print_json
from .flags import with_flags

_MOST_ROWS = 6
_MOST_OPS = 24
_BAR = 16


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        report = _report(model, arguments.model)
    for file in report["data_files"]:
        file["problem"] = file["problem"] and with_flags(file["problem"], arguments)
    if arguments.json:
        print_json(report)
        return 0
    for title, rows in _sections(report):
        shown = rows if len(rows) <= _MOST_ROWS + 1 else rows[:_MOST_ROWS]
        more = [f"... and {len(rows) - len(shown):,} more"] if shown is not rows else []
        for at, row in enumerate([*shown, *more]):
            print(f"{'' if at else title:<11}{printable(row)}")
    return 0


def _report(model: Model, path: str) -> dict[str, Any]:
    graph = model.graph
    name, summary = graph.name, summarize(model)
    report = {
        "path": path,
        "file_size": stored_size(model),
        "ir_version": model.ir_version,
        "producer_name": model.producer_name,
        "producer_version": model.producer_version,
        "opsets": dict(model.opsets),
        "graph": name,
        # Old exporters list every weight among the inputs.
        "inputs": [_value(v) for v in graph.inputs if v.name not in graph.initializers],
        "outputs": [_value(value) for value in graph.outputs],
        "nodes": summary.nodes,
        "functions": len(model.functions),
        "op_counts": dict(summary.op_counts.most_common()),
        "parameters": summary.parameters,
        "nbytes": summary.nbytes,
        "dtypes": {dtype.name: total._asdict() for dtype, total in summary.by_type.items()},
        "packed": summary.packed._asdict(),
        "largest": [
            {"name": label, "dtype": t.dtype.name, "shape": t.shape, "nbytes": t.nbytes}
            for label, t, _ in summary.largest
        ],
        "metadata": dict(model.metadata),
        "data_files": [file._asdict() for file in summary.data_files],
    }
    if (source := source_of(model)) is not None and source.fetched is not None:
        report["fetched"] = source.fetched
    return report


def _value(value: ValueInfo) -> dict[str, Any]:
    shape = getattr(value.type, "shape", None)
    return {"name": value.name, "type": type_text(value.type), "shape": shape}


def _sections(report: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    yield "model", [f"{report['path']}, {size_text(report['file_size'])}"]
    producer = f"{report['producer_name']} {report['producer_version']}".strip() or "not given"
    yield "producer", [f"{_cut(producer)}, IR version {report['ir_version']}"]
    opsets = [f"{domain or 'ai.onnx'} {version}" for domain, version in report["opsets"].items()]
    yield "opsets", _wrap(opsets)
    for side in ("inputs", "outputs"):
        yield side, _columns([[value["name"], value["type"]] for value in report[side]])
    ops = [f"{op} {count:,}" for op, count in report["op_counts"].items()]
    ops[_MOST_OPS:] = [f"and {len(ops) - _MOST_OPS} more kinds"] if len(ops) > _MOST_OPS else []
    functions = f", with those of {report['functions']:,} functions" if report["functions"] else ""
    yield "nodes", [f"{report['nodes']:,}{functions}", *_wrap(ops)]
    by_type = [
        [dtype, f"{t['parameters']:,} in {t['tensors']:,} tensors", size_text(t["nbytes"])]
        for dtype, t in report["dtypes"].items()
    ]
    total = f"{report['parameters']:,}, {size_text(report['nbytes'])}"
    if (packed := report["packed"])["tensors"]:
        total += f"; {packed['parameters']:,} are packed into {size_text(packed['nbytes'])}"
    yield "parameters", [total, *_columns(by_type)]
    most = max((tensor["nbytes"] for tensor in report["largest"]), default=0)
    yield "largest", _columns([_with_bar(tensor, most) for tensor in report["largest"]])
    yield "metadata", _columns([[key, value] for key, value in report["metadata"].items()])
    files = sorted(report["data_files"], key=lambda file: file["problem"] is None)
    yield "data files", [_data_file(file) for file in files]
    if "fetched" in report:
        total = report["file_size"] + sum(file["size"] or 0 for file in files)
        yield "fetched", [f"{size_text(report['fetched'])}, for a model of {size_text(total)}"]


def _with_bar(tensor: dict[str, Any], most: int) -> list[str]:
    bar = "#" * -(-_BAR * tensor["nbytes"] // (most or 1))
    kind = f"{tensor['dtype']} {shape_text(tensor['shape'])}"
    return [bar, size_text(tensor["nbytes"]), kind, tensor["name"]]


def _data_file(file: dict[str, Any]) -> str:
    facts = [f"needs {file['needed']:,} bytes"]
    facts += [f"has {file['size']:,}"] if file["size"] is not None else []
    facts += [file["problem"]] if file["problem"] else []
    return f"{_cut(file['location'])}: {', '.join(facts)}"


def _cut(text: str) -> str:
    return printable(clipped(text, 64))


def _columns(rows: list[list[str]]) -> list[str]:
    rows = [[_cut(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows[: _MOST_ROWS + 1], strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _wrap(items: list[str]) -> list[str]:
    # NUL stands for the spaces inside an item, so that lines break only between items.
    text = ", ".join(_cut(item).replace(" ", "\0") for item in items)
    lines = textwrap.wrap(text, 88, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]
