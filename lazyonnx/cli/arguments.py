"""Arguments that several commands take."""

from __future__ import annotations

import argparse
import re

from ..ir.internals import source_of
from ..ir.model import Model
from .opening import open_address

MODEL_HELP = "an .onnx file, a URL, hf://org/repo/file, ARCHIVE[::MEMBER], or - for standard input"


def add_model(parser: argparse.ArgumentParser, name: str = "model") -> None:
    parser.add_argument(name, metavar=name.upper(), help=MODEL_HELP)
    parser.add_argument("--data-dir", metavar="DIR", help="the folder or URL of its external data")


def open_model(arguments: argparse.Namespace) -> Model:
    """Open MODEL. A URL among the arguments then loses its password and query, to be shown."""
    model = open_address(arguments.model, arguments.data_dir)
    source = source_of(model)
    if source is not None and "://" in arguments.model and source.path is None:
        arguments.model = source.name
    return model


def add_output(parser: argparse.ArgumentParser, help: str = "the file to write") -> None:
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help=help)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, one value to a line")


def parse_size(text: str) -> int:
    """A count of bytes, as in 2GB or 512MiB."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 2GB or 512MiB")
    unit: int = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return round(float(match[1]) * unit)
