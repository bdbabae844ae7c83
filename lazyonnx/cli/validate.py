"""`lazyonnx validate`: one line for each problem."""

from __future__ import annotations

import argparse

from ..ir.display.text import printable
from ..validation import validate
from .arguments import add_json, add_model, open_model
from .display import print_json
from .flags import with_flags


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--shapes", action="store_true", help="also check every type and shape")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        problems = validate(model)
        if arguments.shapes:
            from ..validation.shapes import shape_problems

            problems += shape_problems(model)
        problems = [p._replace(message=with_flags(p.message, arguments)) for p in problems]
    arguments.status = 1 if problems else 0
    if arguments.json:
        for problem in problems:
            print_json(problem._asdict())
    else:
        for problem in problems:
            print(printable(str(problem)))
        count = f"{len(problems):,} problem{'s' if len(problems) > 1 else ''}"
        print(printable(f"{arguments.model}: {count if problems else 'valid'}"))
    return int(arguments.status)
