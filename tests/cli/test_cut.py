import pytest

import lazyonnx as lx
from lazyonnx import DataType
from tests.edit.models import layers, outputs_of


@pytest.fixture
def path(tmp_path):
    lx.save(layers(), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(
    ("text", "dtype", "shape"),
    [
        ("float[N, 4]", DataType.FLOAT, ("N", 4)),
        ("FLOAT [?,-1]", DataType.FLOAT, (None, None)),
        ("float64[]", DataType.DOUBLE, ()),
        ("int64", DataType.INT64, None),
    ],
)
def test_a_cut_over_its_source_takes_types_from_the_command(cli, path, text, dtype, shape):
    flags = ["--inputs", "a", "w1", "--outputs", "h2", "a", "--type", f"w1={text}"]
    assert cli("cut", path, "-o", path, *flags) == (0, "", "")
    part = lx.open(path).graph
    assert (outputs_of(part), list(part.initializers)) == (["h2"], ["w2"])
    assert (part.inputs[1].type.dtype, part.inputs[1].type.shape) == (dtype, shape)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--outputs h2 --type h2=int64[N,4]", "output 'h2' is FLOAT [N, 4], not INT64 [N, 4]"),
        ("--outputs h2 --type h2=flaot[1]", "not a type"),
        ("--outputs h2 --type h2=float[1", "not a type"),
        ("--outputs h22", "did you mean 'h2'"),
        ("--inputs w1", "leaves 'x' dangling"),
    ],
)
def test_a_refused_cut_writes_nothing(cli, path, flags, reason):
    status, _, err = cli("cut", path, "-o", path.with_name("cut.onnx"), *flags.split())
    assert status == 2
    assert reason in err
    assert list(path.parent.iterdir()) == [path]
