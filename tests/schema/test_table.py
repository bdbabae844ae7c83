import runpy
from pathlib import Path

import pytest

from lazyonnx import AttributeType, DataType
from lazyonnx.schema import ML, NEWEST, find_schema, is_future, operator_names, schema_versions

ROOT = Path(__file__).parents[2]


def test_the_table_is_current():
    pytest.importorskip("onnx")
    generator = runpy.run_path(str(ROOT / "tools" / "generate_schemas.py"))
    assert generator["TABLE"].read_text("ascii") == generator["table"]()


def test_every_operator_in_every_opset_is_what_onnx_says():
    defs = pytest.importorskip("onnx.defs")
    for domain, newest in NEWEST.items():
        assert defs.C.schema_version_map()[domain][1] == newest
        for name in operator_names(domain):
            for opset in range(newest + 1):
                ours = find_schema(domain, name, opset)
                if not defs.has(name, opset, domain):
                    assert ours is None
                    continue
                theirs = defs.get_schema(name, opset, domain)
                assert (ours.since, ours.deprecated) == (theirs.since_version, theirs.deprecated)
                if opset != ours.since:
                    continue
                assert ours.max_inputs in (theirs.max_input, None)
                assert (ours.max_outputs or 2**31 - 1) == theirs.max_output
                formals = zip(
                    ours.inputs + ours.outputs, theirs.inputs + theirs.outputs, strict=True
                )
                for mine, formal in formals:
                    assert mine.type == formal.type_str
                    assert len(mine.allowed) == len(formal.types)


def test_a_schema_has_parameters_attributes_and_defaults():
    conv = find_schema("", "Conv", 13)
    assert (conv.since, conv.until, conv.min_inputs, conv.max_inputs) == (11, 22, 2, 3)
    assert [(each.name, each.optional) for each in conv.inputs] == [
        ("X", False),
        ("W", False),
        ("B", True),
    ]
    assert conv.inputs[0].dtypes == {DataType.FLOAT16, DataType.FLOAT, DataType.DOUBLE}
    assert conv.attributes["pads"] == (AttributeType.INTS, False, None)
    assert (conv.default("group"), conv.default("auto_pad")) == (1, "NOTSET")
    assert conv.input_at(3) is None
    assert find_schema("", "LeakyRelu", 16).default("alpha") == 0.01
    assert find_schema("", "Shape", 21).outputs[0].allowed == {"tensor(int64)"}


def test_a_variadic_parameter_stands_for_all_the_rest():
    loop = find_schema("", "Loop", 21)
    assert loop.max_inputs is None
    assert (loop.input_at(7).name, loop.input_at(7).homogeneous) == ("v_initial", False)


def test_operators_are_found_only_in_their_own_domain_and_opsets():
    assert find_schema("", "Gelu", 19) is None
    assert find_schema("", "Scaler", 21) is None
    assert find_schema("com.microsoft", "Gelu", 21) is None
    assert find_schema(ML, "Scaler", 3).since == 1
    assert [each.deprecated for each in schema_versions("", "Scatter")] == [False, True]
    assert schema_versions("", "Rellu") == ()


def test_an_ml_opset_past_the_table_is_new_only_in_a_new_model():
    assert is_future("", NEWEST[""] + 1, 3)
    assert is_future(ML, 9, 10)
    assert not is_future(ML, 9, 4)
