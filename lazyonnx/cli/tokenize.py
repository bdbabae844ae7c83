"""`lazyonnx tokenize`: text, JSON Lines, CSV or TSV to ByT5 token files."""

from __future__ import annotations

import argparse
import dataclasses
import os
import sys
import warnings

from ..byt5 import tokenize_corpus
from ..byt5.corpus.options import ERRORS, FORMATS, SPLITS
from ..byt5.tokenfiles.npy import DTYPES
from ..ir.display.text import printable
from .arguments import parse_size
from .display import note, print_json, progress_line


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="FILE", help="a file, a folder, or - for standard input")
    add("-o", "--output", required=True, metavar="OUT", help="ends in .npy, .bin or .pb")
    add("--format", choices=FORMATS, help="how to read every source (default: by its extension)")
    add("--split", choices=SPLITS, default="line", help="a document of plain text (default: line)")
    add("--field", metavar="NAME", help="a column, or a JSON key such as a.0.b (default: text)")
    add("--target-field", metavar="NAME", help="a second field, for OUT's .target file")
    add("--no-header", action="store_true", help="a table has none: fields are numbers, from 0")
    add("--include", action="append", metavar="GLOB", help="read only such files of a folder")
    add("--encoding", default="utf-8", metavar="E", help="of the sources (default: utf-8)")
    add(
        "--errors",
        choices=ERRORS,
        default="strict",
        help="at a fault: stop (default), put U+FFFD for broken text, or drop the document",
    )
    add("--skip-empty", action="store_true", help="drop empty documents")
    add("--dtype", choices=DTYPES, help="the type of the ids (default: uint16; int64 in .pb)")
    add("--shard-size", type=parse_size, metavar="SIZE", help="the most in a file, such as 2GB")
    add("--holdout", type=float, metavar="FRACTION", help="the share for OUT's .holdout file")
    add("--jobs", type=int, default=1, metavar="N", help="processes to use (default: 1)")
    add("--json", action="store_true", help="print the counts as JSON")


def run(arguments: argparse.Namespace) -> int:
    for source in arguments.sources:
        if source != "-":
            os.stat(source)  # the library's message for a missing file has advice about Python
    with progress_line("tokenizing") as progress, warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = _show_hint
        summary = tokenize_corpus(
            [sys.stdin.buffer if source == "-" else source for source in arguments.sources],
            arguments.output,
            format=arguments.format,
            split=arguments.split,
            field=arguments.field,
            target_field=arguments.target_field,
            header=not arguments.no_header,
            include=arguments.include,
            encoding=arguments.encoding,
            errors=arguments.errors,
            skip_empty=arguments.skip_empty,
            dtype=arguments.dtype,
            shard_size=arguments.shard_size,
            holdout=arguments.holdout,
            jobs=arguments.jobs,
            progress=progress,
        )
    if arguments.json:
        print_json(dataclasses.asdict(summary))
        return 0
    counts = [_count(summary.documents, "document"), _count(summary.tokens, "token")]
    if arguments.holdout is not None:
        counts.append(_count(summary.held_out, "document") + " held out")
    if summary.replaced:
        counts.append(_count(summary.replaced, "broken character") + " replaced")
    if summary.skipped:
        counts.append(_count(summary.skipped, "faulty document") + " skipped")
    if summary.cut_off:
        counts.append(_count(summary.cut_off, "archive") + " cut off")
    files = summary.files
    shown = ", ".join(files) if len(files) <= 4 else f"{files[0]} and {len(files) - 1} more files"
    print(f"{printable(shown)}: {', '.join(counts)}")
    return 0


def _show_hint(message: object, *place: object, **options: object) -> None:
    note(str(message))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
