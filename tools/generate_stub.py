"""Writes lazyonnx/ops/generated.pyi, which shows the classes made from the table to type checkers.

Run `python tools/generate_stub.py` after tools/generate_schemas.py.
"""

import textwrap
from pathlib import Path

from lazyonnx import ops
from lazyonnx.ops.declaration import schema_of

STUB = Path(__file__).resolve().parents[1] / "lazyonnx" / "ops" / "generated.pyi"

HEAD = """\
# Written by tools/generate_stub.py. Do not edit.

from dataclasses import dataclass
from typing import Literal

from ..ir.graph import Graph
from ..ir.types import Type
from .lists import Floats, Ints, Strings, TensorLike
"""

ANNOTATIONS = {
    "FLOAT": "float",
    "FLOATS": "Floats",
    "GRAPH": "Graph",
    "INT": "int",
    "INTS": "Ints",
    "STRING": "str",
    "STRINGS": "Strings",
    "TENSOR": "TensorLike",
    "TYPE_PROTO": "Type",
}


def declared(field):
    if field.required:
        ending = ""
    elif field.default is None:
        ending = " | None = None"
    else:
        ending = f" = {tuple(field.default) if field.form.listed else field.default!r}"
    choices = [repr(choice) for choice in field.form.choices]
    hint = f"Literal[{', '.join(choices)}]" if choices else ANNOTATIONS[field.type.name]
    if len(f"    {field.name}: {hint}{ending}") > 100:
        hint = "Literal[\n" + "".join(f"    {choice},\n" for choice in choices) + "]"
    return f"{field.name}: {hint}{ending}".replace("'", '"')


def described(kind):
    wrap = textwrap.TextWrapper(96, subsequent_indent="    ")
    doc = "\n".join(map(wrap.fill, kind.__doc__.splitlines()))
    fields = "".join(f"{declared(field)}\n" for field in schema_of(kind).attributes.values())
    body = f'"""{doc}\n"""\n' + (fields and f"\n{fields}")
    head = f"@dataclass(frozen=True, kw_only=True)\nclass {kind.__name__}:\n"
    return head + textwrap.indent(body, "    ")


def stub():
    return "\n".join([HEAD, *(described(k) for k in ops.STANDARD if schema_of(k).versions)])


if __name__ == "__main__":
    STUB.write_text(stub(), "ascii", newline="\n")
