"""`lazyonnx repack`."""

from __future__ import annotations

import argparse

from .arguments import add_model, open_model
from .saving import add_model_output, write_model


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_model_output(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        write_model(arguments, model, [model], align=True, label="repacking")
    return 0
