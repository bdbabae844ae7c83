"""`lazyonnx tree`."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator

from ..ir.display.text import (
    bar_text,
    clipped,
    count_text,
    listing,
    printable,
    size_text,
    table_lines,
)
from ..report.costs import Cost, Row, Tree, module_tree, rows
from .arguments import add_json, add_model, open_model
from .display import print_json
from .parsers import assignment, by_name

_WIDEST_LABEL = 48


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("--depth", metavar="N", type=_count, help="show only this many levels of modules")
    add(
        "--set-dim",
        metavar="NAME=N",
        type=assignment(_count),
        action="append",
        default=[],
        help="the size of a symbolic dim of the inputs, which is otherwise 1; repeats",
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        tree = module_tree(model, by_name(arguments.set_dim))
    if arguments.json:
        for row in rows(tree.root, arguments.depth, fold=False):
            assumed = {} if row.depth else {"assumed_dims": dict.fromkeys(tree.assumed, 1)}
            print_json({"module": row.path, **row.cost._asdict(), **assumed})
        return 0
    table = [["module", "parameters", "bytes", "", "multiply-adds", ""]]
    table += (_cells(row, tree.root.cost) for row in rows(tree.root, arguments.depth))
    print(*table_lines(table, "<>><><"), sep="\n")
    for line in _remarks(tree):
        print(printable(line))
    return 0


def _cells(row: Row, whole: Cost) -> list[str]:
    cost = row.cost
    label = printable(clipped(row.label, _WIDEST_LABEL)) if row.depth else "(model)"
    return [
        "  " * row.depth + label + (f" x{row.times}" if row.times > 1 else ""),
        count_text(cost.parameters),
        size_text(cost.nbytes) if cost.nbytes else "",
        bar_text(cost.nbytes, whole.nbytes),
        count_text(cost.multiply_adds) + ("+?" if cost.uncounted else ""),
        bar_text(cost.multiply_adds, whole.multiply_adds),
    ]


def _remarks(tree: Tree) -> Iterator[str]:
    cost = tree.root.cost
    if not tree.root.children:
        yield "The names and metadata of this model show no modules."
    if tree.assumed and (cost.multiply_adds or cost.uncounted):
        sizes = listing([f"{symbol}=1" for symbol in tree.assumed])
        yield f"Multiply-adds are for {sizes}; --set-dim gives other sizes."
    if cost.uncounted:
        yield f"+? marks {cost.uncounted:,} nodes whose sizes or numbers of turns are not known."


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
