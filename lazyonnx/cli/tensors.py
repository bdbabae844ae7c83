"""`lazyonnx tensors`."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from ..ir import payload
from ..ir.traversal import Found
from ..report.selection import listed_tensors, matches
from ..report.wording import printable, shape_text
from .arguments import add_json, add_model, open_model
from .display import print_json, size_text


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--name", metavar="GLOB", help="only tensors whose name matches")
    parser.add_argument(
        "--stats", action="store_true", help="add min, max, mean, and NaN, Inf and zero counts"
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        chosen = (
            found
            for found in listed_tensors(model)
            if arguments.name is None or matches(found.name, arguments.name)
        )
        for count, found in enumerate(chosen):
            row = _row(found, arguments.stats)
            if arguments.json:
                print_json(row)
            else:
                print(printable(_as_line(row)))
            if count < 50 or arguments.stats:  # a pipe would otherwise hold lines back
                sys.stdout.flush()
    return 0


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
    return f"{line}  {row['name']}" + (f"  ({', '.join(notes)})" if notes else "")
