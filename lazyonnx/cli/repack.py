"""`lazyonnx repack`: lays out the weights of one model anew, or of several in one data file."""

from __future__ import annotations

import argparse
import contextlib
import os
import re

from ..ir.internals import source_of
from ..ir.model import Model
from ..storage.maps import StrPath
from ..storage.output.atomic_file import entry_path
from .arguments import MODEL_HELP
from .opening import open_address
from .saving import add_model_output, write_model, write_models


def configure(parser: argparse.ArgumentParser) -> None:
    help = f"{MODEL_HELP}; several share one data file, in which equal weights stand once"
    parser.add_argument("models", metavar="MODEL", nargs="+", help=help)
    parser.add_argument("--data-dir", metavar="DIR", help="the folder or URL of the external data")
    add_model_output(parser, "the model to write, or a folder for several; it may be the input's")


def run(arguments: argparse.Namespace) -> int:
    with contextlib.ExitStack() as stack:
        models = [
            stack.enter_context(open_address(address, arguments.data_dir))
            for address in arguments.models
        ]
        if len(models) == 1:
            write_model(arguments, models[0], models, align=True, label="repacking")
        else:
            _repack_together(arguments, models)
    return 0


def _repack_together(arguments: argparse.Namespace, models: list[Model]) -> None:
    folder = arguments.output
    if arguments.weights == "inline":
        raise ValueError("several models share a data file, so their weights cannot be inline")
    if os.path.isfile(entry_path(folder)) or folder.lower().endswith(".onnx"):
        raise ValueError(f"with several models, -o takes a folder, not {folder}")
    group: dict[StrPath, Model] = {}
    for model in models:
        path = os.path.join(folder, _file_name(model))
        if group.setdefault(path, model) is not model:
            raise ValueError(f"two of the models would both be written to {path}")
    os.makedirs(folder, exist_ok=True)
    arguments.weights = "external"
    write_models(arguments, [group], models, align=True, label="repacking")


def _file_name(model: Model) -> str:
    """The name of a model's file, without its folder, server, archive or compression."""
    source = source_of(model)
    assert source and source.name
    if source.path:
        return os.path.basename(source.path)
    found = re.search(r"(?i)([^/\\:]+\.onnx)(\.gz|\.bz2|\.xz)?$", source.name)
    if found is None:
        raise ValueError(f"{source.name} has no .onnx file name to take in the folder")
    return found[1]
