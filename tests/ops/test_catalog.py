import dataclasses
import subprocess
import sys

import pytest

from lazyonnx import ops
from lazyonnx.ops.catalog import BUILT_IN
from lazyonnx.ops.declaration import schema_of
from lazyonnx.ops.nodes import bounds
from lazyonnx.schema import NEWEST


@pytest.mark.parametrize("kind", BUILT_IN.values(), ids=lambda kind: kind.__name__)
def test_a_class_says_what_the_schema_does_at_every_opset(onnx, kind):
    ours = schema_of(kind)
    for opset in range(ours.since, NEWEST[ours.domain] + 1):
        theirs = onnx.defs.get_schema(ours.op_type, opset, ours.domain)
        fields = {
            name: field
            for name, field in ours.attributes.items()
            if (field.options.since or 1) <= opset < (field.options.until or 999)
        }
        assert set(fields) == set(theirs.attributes), opset
        for name, attribute in theirs.attributes.items():
            field, default = fields[name], attribute.default_value
            assert field.type.name == attribute.type.name, name
            value = onnx.helper.get_attribute_value(default) if default.name else None
            assert repr(field.default) == repr(value).removeprefix("b"), name
            # Constant had one attribute until opset 11, and so it was required.
            assert field.required == attribute.required or (kind is ops.Constant and opset < 11)
        assert theirs.deprecated == (opset >= (ours.until or 999))
    most = [None if n == 2**31 - 1 else n for n in (theirs.max_input, theirs.max_output)]
    assert bounds(ours.inputs) == (theirs.min_input, most[0])
    assert bounds(ours.outputs) == (theirs.min_output, most[1])


def test_every_ml_operator_has_a_class(onnx):
    names = {s.name for s in onnx.defs.get_all_schemas() if s.domain == "ai.onnx.ml"}
    assert names == {name for domain, name in BUILT_IN if domain}
    assert {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": 5} == NEWEST


def test_every_class_is_public_frozen_and_keyword_only():
    for (_, name), kind in BUILT_IN.items():
        assert getattr(ops, name) is kind
        assert name in ops.__all__
        assert kind.__dataclass_params__.frozen
        assert all(field.kw_only for field in dataclasses.fields(kind))


def test_operators_and_validation_import_little():
    code = """
import sys, lazyonnx as lx
assert lx.validate(lx.Model(lx.Graph("g"), opsets={"": 21})) == []
assert "lazyonnx.ops" not in sys.modules
lx.export_model(lx.ops.Scaler(offset=[1], scale=[2]))
assert "numpy" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
