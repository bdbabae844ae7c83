"""`lazyonnx tokenize`: text, JSON Lines, CSV or TSV to ByT5 token files."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import os
import shlex
import sys
from collections.abc import Iterator

from ..byt5 import tokenize_corpus
from ..byt5.corpus.options import ERRORS, FORMATS, SPLITS
from ..byt5.corpus.sources import CompressedError, CorpusError
from ..byt5.tokenfiles.npy import DTYPES
from ..ir.display.text import printable
from .arguments import parse_size
from .display import print_json, progress_line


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
    with progress_line("tokenizing") as progress, _advising_a_pipe(arguments):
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


@contextlib.contextmanager
def _advising_a_pipe(arguments: argparse.Namespace) -> Iterator[None]:
    """For a source that another program must decompress, give the whole command to run."""
    try:
        yield
    except CompressedError as error:
        flags = {
            "--format": error.format,
            "--field": arguments.field,
            "--target-field": arguments.target_field,
            "--split": None if arguments.split == "line" else arguments.split,
            "--encoding": None if arguments.encoding == "utf-8" else arguments.encoding,
            "-o": arguments.output,
        }
        words = ["--no-header"] if arguments.no_header else []
        words += (word for flag, value in flags.items() if value for word in (flag, value))
        file = shlex.quote(error.path) if os.path.exists(error.path) else "FILE"
        command = f"{error.tool} -dc {file} | lazyonnx tokenize - {shlex.join(words)}"
        raise CorpusError(f"{error.cause}; run {command}", error.path) from None


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
