"""`lazyonnx tokenize`: text or JSON Lines to ByT5 token files."""

from __future__ import annotations

import argparse
import dataclasses
import sys

from ..byt5 import tokenize_corpus
from ..byt5.npy import DTYPES
from ..byt5.options import ERRORS, FORMATS, SPLITS
from ..report.wording import printable
from .display import print_json, progress_line


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="FILE", help="a file, a folder, or - for standard input")
    add("-o", "--output", required=True, metavar="OUT", help="ends in .npy, .bin or .pb")
    add("--format", choices=FORMATS, help="how to read every source (default: by its extension)")
    add("--split", choices=SPLITS, default="line", help="a document of plain text (default: line)")
    add("--field", metavar="NAME", help="the field of a JSON Lines record (default: text)")
    add("--encoding", default="utf-8", metavar="E", help="of the sources (default: utf-8)")
    add(
        "--errors",
        choices=ERRORS,
        default="strict",
        help="at a fault: stop (default), put U+FFFD for broken text, or drop the document",
    )
    add("--skip-empty", action="store_true", help="drop empty documents")
    add("--dtype", choices=DTYPES, help="the type of the ids (default: uint16; int64 in .pb)")
    add("--jobs", type=int, default=1, metavar="N", help="processes to use (default: 1)")
    add("--json", action="store_true", help="print the counts as JSON")


def run(arguments: argparse.Namespace) -> int:
    with progress_line("tokenizing") as progress:
        summary = tokenize_corpus(
            [sys.stdin.buffer if source == "-" else source for source in arguments.sources],
            arguments.output,
            format=arguments.format,
            split=arguments.split,
            field=arguments.field,
            encoding=arguments.encoding,
            errors=arguments.errors,
            skip_empty=arguments.skip_empty,
            dtype=arguments.dtype,
            jobs=arguments.jobs,
            progress=progress,
        )
    if arguments.json:
        print_json(dataclasses.asdict(summary))
        return 0
    counts = [_count(summary.documents, "document"), _count(summary.tokens, "token")]
    if summary.replaced:
        counts.append(_count(summary.replaced, "broken character") + " replaced")
    if summary.skipped:
        counts.append(_count(summary.skipped, "faulty document") + " skipped")
    if summary.cut_off:
        counts.append(_count(summary.cut_off, "archive") + " cut off")
    print(f"{printable(arguments.output)}: {', '.join(counts)}")
    return 0


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
