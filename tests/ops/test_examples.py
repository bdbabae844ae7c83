import runpy

import numpy as np
import pytest


@pytest.fixture
def example(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(pytestconfig.rootpath / "docs" / "examples" / name))


@pytest.mark.parametrize(
    ("name", "written", "given", "expected"),
    [
        ("scaler_by_hand.py", "scaler.onnx", [3, -2], [1, -1]),
        ("scaler_by_decorator.py", "scaler.onnx", [3, -2], [1, -1]),
        ("pipeline.py", "pipeline.onnx", [np.nan, 40, 0], [0, 2]),
        ("import_with_visitor.py", "doubled.onnx", [3, -2], [2, 0]),
    ],
)
def test_an_example_writes_a_model_that_runs(example, run_model, name, written, given, expected):
    example(name)
    np.testing.assert_allclose(run_model(written, {"X": np.float32([given])})[0], [expected])


def test_the_classifier_example_agrees_with_scikit_learn(example, run_model, capsys):
    pytest.importorskip("sklearn")
    example("linear_classifier.py")
    assert "150 of 150 labels agree" in capsys.readouterr().out
