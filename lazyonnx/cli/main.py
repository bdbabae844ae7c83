"""Finds the command, runs it, and turns what it raises into one line and an exit status.

A command is the module of its name, with `configure(parser)` and `run(arguments) -> status`.
Only the chosen one is imported, so a command that needs no numpy does not wait for it.

The reader of its output may leave early, as `head` does. The exit status is then
`arguments.status`, which a command sets before it prints a finding.
"""

from __future__ import annotations

import argparse
import importlib
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from .. import __version__
from ..errors import LazyOnnxError, MissingNameError
from ..ir.display.text import printable
from .commands import COMMANDS, example, overview
from .display import note
from .flags import with_flags
from .opening import show_warnings, without_secrets
from .streams import ReaderLeftError, drop_what_cannot_be_written, prepare_streams

REPORTED: tuple[type[Exception], ...] = (LazyOnnxError, MissingNameError, OSError, ValueError)
"""The errors that are the file's or the user's, and get one line. Any other is a bug."""


# argparse makes a formatter for each argument. To size one, it imports shutil, which takes 2 ms.
_UNSIZED = partial(argparse.HelpFormatter, width=80)


class _Parser(argparse.ArgumentParser):
    def __init__(self, ending: Callable[[], str], **options: Any) -> None:
        """`ending` gives the last lines of the help, which argparse would wrap in an epilog."""
        super().__init__(formatter_class=_UNSIZED, **options)
        self._ending = ending

    def format_help(self) -> str:
        if self.formatter_class is _UNSIZED:
            self.formatter_class = argparse.HelpFormatter
        return f"{super().format_help()}\n{self._ending()}\n"

    def error(self, message: str) -> NoReturn:
        message = printable(without_secrets(message))
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. 0 is success, 1 a finding, 2 an error."""
    if argv is not None:
        return _run(argv)
    # Leaving by an exception lets temporary files be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    prepare_streams()
    try:
        return _run(sys.argv[1:])
    except Exception:
        sys.excepthook(*sys.exc_info())
        return 2  # Python would exit with 1, which means "invalid" or "different"
    finally:
        drop_what_cannot_be_written()


def _run(argv: Sequence[str]) -> int:
    arguments = argparse.Namespace(status=0)
    try:
        _parser(argv[0] if argv else None).parse_args(argv, arguments)
        with warnings.catch_warnings():
            show_warnings(arguments)
            arguments.status = arguments.run(arguments)
        sys.stdout.flush()
        return int(arguments.status)
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        message = "out of memory"  # it is printed once the handler has let go of the frames
    except ImportError as error:
        # With too little memory, loading numpy's libraries is what fails.
        message = f"a module cannot be loaded: {str(error).strip().splitlines()[-1]}"
    except ReaderLeftError:
        return int(arguments.status)
    except REPORTED as error:
        message = _describe(error)
    note(with_flags(without_secrets(message), arguments))
    return 2


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = _Parser(overview, prog="lazyonnx", description="Work on ONNX models of any size.")
    parser.add_argument("--version", action="version", version=f"lazyonnx {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True, help="one of those below")
    # The others are only for the message about a wrong name, and each takes 0.15 ms to set up.
    for name in [chosen] if chosen in COMMANDS else COMMANDS:
        summary, ending = COMMANDS[name][0], partial(example, name)
        # An abbreviated flag would stop working when a later release adds a similar one.
        command = commands.add_parser(name, ending=ending, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"{__package__}.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
