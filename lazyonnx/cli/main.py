"""Finds the command, runs it, and turns what it raises into one line and an exit status.

A command is the module of its name, with `configure(parser)` and `run(arguments) -> status`.
Only the chosen one is imported, so a command that needs no numpy does not wait for it.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from ..errors import LazyOnnxError, MissingNameError
from ..report.wording import printable
from .opening import show_download_warnings

COMMANDS = {
    "inspect": "summarise a model on one screen",
    "nodes": "list a model's nodes",
    "tensors": "list a model's tensors",
    "extract": "copy tensors to .npy, .npz, .safetensors or .pb",
    "validate": "check a model against the ONNX specification",
    "diff": "show what differs between two models",
    "repack": "inline, externalise, shard or align a model's weights",
    "edit": "change metadata, names, dims or weights; sort; prune",
    "cut": "take out the sub-model between named values",
    "skeleton": "write a small model that points into a large one",
    "draw": "print a graph as DOT or Mermaid",
    "tokenize": "turn text or JSON Lines into ByT5 token files",
    "detokenize": "print the documents of a token file",
}

REPORTED: tuple[type[Exception], ...] = (LazyOnnxError, MissingNameError, OSError, ValueError)
"""The errors that are the file's or the user's, and get one line. Any other is a bug."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. 0 is success, 1 a finding, 2 an error."""
    if argv is None:
        argv = sys.argv[1:]
        # Leaving by an exception lets temporary files be removed.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _parser(argv[0] if argv else None).parse_args(argv)
        with warnings.catch_warnings():
            show_download_warnings()
            status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, and would complain there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except REPORTED as error:
        print(f"lazyonnx: {printable(_describe(error))}", file=sys.stderr)
        return 2
    return status


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = _Parser(prog="lazyonnx", description="Work on ONNX models of any size.")
    parser.add_argument("--version", action="version", version=f"lazyonnx {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        # An abbreviated flag would stop working when a later release adds a similar one.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"{__package__}.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
