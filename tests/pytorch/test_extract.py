"""`lx.extract`, apart from what the command's tests cover."""

import numpy as np
import pytest

import lazyonnx as lx
from tests.samples import runnable


@pytest.fixture
def model(tmp_path):
    lx.save(runnable(), tmp_path / "m.pb", data_name="data.npz")
    return lx.open(tmp_path / "m.pb")


@pytest.mark.parametrize("name", ["m.pb", "data.npz"])
@pytest.mark.parametrize("rebuilt", [False, True])
def test_a_file_of_the_model_is_not_replaced(tmp_path, model, name, rebuilt):
    before, first = (tmp_path / name).read_bytes(), next(iter(model.graph.initializers))
    with pytest.raises(lx.SaveError, match="file of the model itself"):
        lx.extract(lx.Model(model.graph) if rebuilt else model, tmp_path / name, first)
    assert (tmp_path / name).read_bytes() == before


def test_none_takes_every_tensor_and_an_empty_list_is_refused(tmp_path, model):
    lx.extract(model, tmp_path / "all.npz")
    with np.load(tmp_path / "all.npz") as arrays:
        for name, tensor in model.graph.initializers.items():
            assert np.array_equal(arrays[name], tensor)
    with pytest.raises(ValueError, match="no names"):
        lx.extract(model, tmp_path / "none.npz", [])
