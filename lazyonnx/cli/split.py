"""`lazyonnx split`: two stages that run in turn."""

from __future__ import annotations

import argparse
import os

from .. import edit
from ..ir.bulk.find_tensors import may_have_external_data
from ..ir.display.text import names_text
from ..storage.output.atomic_file import entry_path
from ..write.needs import refuse_overwriting
from .arguments import add_model, open_model
from .display import note
from .parsers import add_types, by_name
from .saving import add_model_output, write_models


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    help = "the module, node or value that the first stage ends with"
    parser.add_argument("--after", metavar="NAME", required=True, help=help)
    add_model_output(parser, "the two models to write", ("FIRST", "SECOND"))
    add_types(parser)
    parser.add_argument("--force", action="store_true", help="accept a result that cannot run")


def run(arguments: argparse.Namespace) -> int:
    paths = [os.path.realpath(entry_path(path)) for path in arguments.output]
    if paths[0] == paths[1]:
        raise ValueError("the two stages need two different files")
    if arguments.data_name and os.path.dirname(paths[0]) == os.path.dirname(paths[1]):
        raise ValueError("with --data-name, the two stages need two different folders")
    with open_model(arguments) as model:
        stages = edit.split(
            model, arguments.after, types=by_name(arguments.type), force=arguments.force
        )
        for path, real in zip(arguments.output, paths, strict=True):
            refuse_overwriting(path, [model])
            # These fail now, rather than after the first stage has been prepared.
            os.scandir(os.path.dirname(real)).close()
            if os.path.isdir(real):
                raise ValueError(f"{path} is a folder")
        # Laid out afresh, a stage shares no data file that holds the other's weights too.
        tensors = model.tensors() if may_have_external_data(model) else ()
        align = any(tensor.data_location for tensor in tensors) or None
        groups = [{path: stage} for path, stage in zip(arguments.output, stages, strict=True)]
        write_models(arguments, groups, [model], align=align)
        outputs = [value.name for value in stages[0].graph.outputs]
        crossing = [name for name in outputs if name in stages[1].graph.inputs]
        note(f"the first stage gives the second {names_text(crossing) or 'nothing'}")
    return 0
