"""Writes lazyonnx/schema/operators.txt from the installed `onnx`: facts only, and no prose.

Run `python tools/generate_schemas.py` after a release of ONNX. lazyonnx/schema/table.py describes
the format.
"""

import json
import re
from pathlib import Path

import numpy as np
from onnx import AttributeProto, defs, helper

TABLE = Path(__file__).resolve().parents[1] / "lazyonnx" / "schema" / "operators.txt"
DOMAINS = ("", "ai.onnx.ml")


def parameter(formal):
    fields = [formal.name, shortened(formal.type_str), formal.option.name.lower()]
    return fields if formal.is_homogeneous else [*fields, "mixed"]


def shortened(type_string):
    return re.sub(r"tensor\((\w+)\)", r"<\1>", type_string).replace(" ", "")


def plain(value):
    """A default as JSON holds it. A float has the fewest digits that give the same float32."""
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, float):
        return float(str(np.float32(value)))
    return value.decode() if isinstance(value, bytes) else value


def attribute(formal):
    kind = AttributeProto.AttributeType.Name(int(formal.type))
    if formal.default_value.type:
        return [kind, "optional", plain(helper.get_attribute_value(formal.default_value))]
    return [kind, "required" if formal.required else "optional"]


def facts(schema):
    found = {
        "inputs": [parameter(each) for each in schema.inputs],
        "outputs": [parameter(each) for each in schema.outputs],
        "least": [schema.min_input, schema.min_output],
        "attributes": {name: attribute(each) for name, each in sorted(schema.attributes.items())},
        "types": {
            each.type_param_str: " ".join(sorted(map(shortened, each.allowed_type_strs)))
            for each in schema.type_constraints
        },
    }
    # Two facts that `onnx` checks, but does not show to Python.
    if schema.name == "BatchNormalization":
        found["output_counts"] = [1, schema.max_output]
    if schema.name == "LayerNormalization":
        found["any_attribute"] = True
    if schema.deprecated:
        found["deprecated"] = True
    return json.dumps(found, separators=(",", ":"), allow_nan=False)


def table():
    schemas = [each for each in defs.get_all_schemas_with_history() if each.domain in DOMAINS]
    schemas.sort(key=lambda each: (each.domain, each.name, each.since_version))
    lines = ["# Written by tools/generate_schemas.py. Do not edit."]
    lines += [
        f"{each.domain or 'ai.onnx'} {each.name} {each.since_version} {facts(each)}"
        for each in schemas
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    TABLE.write_text(table(), "ascii", newline="\n")
