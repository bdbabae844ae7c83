"""Arguments that several commands take."""

from __future__ import annotations

import argparse
import re

from ..ir import reading
from ..ir.model import Model


def add_model(parser: argparse.ArgumentParser, name: str = "model") -> None:
    parser.add_argument(name, metavar=name.upper(), help="an .onnx file")
    parser.add_argument("--data-dir", metavar="DIR", help="where its external data is")


def open_model(arguments: argparse.Namespace) -> Model:
    return reading.open(arguments.model, data_dir=arguments.data_dir)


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
