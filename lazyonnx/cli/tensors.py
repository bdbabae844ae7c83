"""`lazyonnx tensors`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from typing import Any

from ..graph.select import list_tensors, matches
from ..ir.bulk.find_tensors import Found
from ..ir.display.text import printable, shape_text, size_text
from ..ir.values import payload
from .arguments import add_json, add_model, open_model
from .display import json_text, print_json


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--name", metavar="GLOB", help="only tensors whose name matches")
    parser.add_argument(
        "--stats", action="store_true", help="add min, max, mean, and NaN, Inf and zero counts"
    )
    parser.add_argument(
        "--values",
        action="store_true",
        help="print the values: of a large tensor those at its edges, but with --json all",
    )
    parser.add_argument(
        "--duplicates",
        action="store_true",
        help="only tensors that equal another or its transpose, in groups",
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:

        def is_wanted(found: Found) -> bool:
            return arguments.name is None or matches(found.name, arguments.name)

        if arguments.duplicates:
            _print_duplicates(list(list_tensors(model)), is_wanted, arguments)
            return 0
        for count, found in enumerate(filter(is_wanted, list_tensors(model))):
            _print(found, arguments)
            if count < 50 or arguments.stats:  # a pipe would otherwise hold lines back
                sys.stdout.flush()
    return 0


def _print_duplicates(
    listed: list[Found], is_wanted: Callable[[Found], bool], arguments: argparse.Namespace
) -> None:
    """Print each group that has a wanted tensor. Without --name, tiny tensors are left out."""
    from ..ir.values.equal_tensors import equal_groups
    from ..write.inline import SMALL

    if arguments.name is None:
        listed = [found for found in listed if found.tensor.nbytes >= SMALL]
    else:
        sizes = {found.tensor.nbytes for found in listed if is_wanted(found)}
        listed = [found for found in listed if found.tensor.nbytes in sizes]
    copies = spare = 0
    for group in equal_groups({at: found.tensor for at, found in enumerate(listed)}):
        if any(is_wanted(listed[at]) for at, _ in group):
            first = listed[group[0].key]
            for at, turned in group:
                original = None if listed[at] is first else first.name
                _print(listed[at], arguments, copy_of=original, transposed=turned)
            copies += len(group) - 1
            spare += (len(group) - 1) * first.tensor.nbytes
    if not arguments.json:
        counted = "1 copy takes" if copies == 1 else f"{copies:,} copies take"
        print(f"{counted} {size_text(spare)}" if copies else "no duplicates")


def _print(found: Found, arguments: argparse.Namespace, **more: Any) -> None:
    row = _row(found, arguments.stats) | more
    if not arguments.json:
        print(printable(_as_line(row)))
        if arguments.values:
            from ..ir.display.tensor_values import values_text

            for line in values_text(found.tensor).splitlines():
                print(printable(f"  {line}".rstrip()))
    elif arguments.values:
        from ..ir.display.tensor_values import plain_values

        batches = (json_text(batch)[1:-1] for batch in plain_values(found.tensor))
        first = next(batches, "")  # a tensor that cannot be read leaves no half of a line
        print(json_text(row)[:-1], ', "values": [', first, sep="", end="")
        for batch in batches:
            print(",", batch, end="")
        print("]}")
    else:
        print_json(row)


def _row(found: Found, with_statistics: bool) -> dict[str, Any]:
    tensor, where = found.tensor, payload.reference(found.tensor)
    row = {
        "name": found.name,
        "dtype": tensor.dtype.name,
        "shape": tensor.shape,
        "nbytes": tensor.nbytes,
        "role": found.role,
        "location": where and where.location,
    }
    if with_statistics:
        from ..report.statistics import statistics

        row |= statistics(tensor)._asdict()
    return row


def _as_line(row: dict[str, Any]) -> str:
    # The name comes last, since a stream cannot know how wide the longest will be.
    line = f"{row['dtype']:<9} {shape_text(row['shape']):<20} {size_text(row['nbytes']):>8}"
    if "mean" in row:
        for key in ("min", "max", "mean"):
            line += f"  {key}=" + ("-" if row[key] is None else f"{row[key]:.4g}").ljust(10)
        line += f"  nan={row['nan']} inf={row['inf']} zeros={row['zeros']:<6}"
    notes = [row["role"]] if row["role"] != "initializer" else []
    notes += [f"in {row['location']}"] if row["location"] is not None else []
    if row.get("copy_of") is not None:
        notes.append(f"{'transpose' if row['transposed'] else 'copy'} of {row['copy_of']}")
    return f"{line}  {row['name']}" + (f"  ({', '.join(notes)})" if notes else "")
